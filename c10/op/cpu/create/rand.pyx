"""The CPU kernel that draws random numbers."""

from libc.math cimport INFINITY, nextafter, nextafterf
from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of
from c10.op.cpu.engine.staging cimport copy_elements, dense_room
from c10.op.cpu.loops.random cimport DRAW_CHUNK, Distribution, Draw, fill
from c10.op.random cimport Generator, current

from c10.op.cpu.backend import kernel


cdef double value_below(double bound, int dtype) noexcept:
    """The next number of a floating dtype below `bound`, after `bound` is rounded to that dtype."""
    cdef uint64_t bits = 0
    if dtype == DType.FLOAT64:
        return nextafter(bound, -INFINITY)
    if dtype == DType.FLOAT32:
        return nextafterf(<float>bound, -INFINITY)
    store_scalar(&bits, dtype, real_scalar(bound))
    bits = bits - 1 if 0 < bits < 0x8000 else (bits | 0x8000) + 1
    return load_scalar(&bits, dtype).real


cdef int describe(Draw* job, str distribution, first, second, int dtype) except -1:
    job.dtype = arithmetic_dtype(dtype)
    if distribution == "normal":
        job.distribution, job.shift, job.scale = Distribution.NORMAL, first, second
    elif distribution == "uniform":
        job.distribution, job.shift = Distribution.UNIFORM, first
        job.scale = <double>second - job.shift
        job.ceiling = max(value_below(second, dtype), job.shift)
    elif distribution == "bernoulli":
        job.distribution, job.probability, job.scale = Distribution.BERNOULLI, first, second
        if not is_floating(dtype):
            job.dtype, job.scale = DType.BOOL, job.scale != 0
    elif distribution == "exponential":
        job.distribution, job.scale = Distribution.EXPONENTIAL, 1 / <double>first
    else:
        job.dtype, job.low = DType.INT64, first
        job.span = <uint64_t>(<int64_t>second - job.low + 1)
        job.distribution = (
            Distribution.INTEGERS if distribution == "integers" else Distribution.PERMUTATION
        )
    return 0


cdef object draw_in_order = None  # loads on first use


@kernel("draw")
def draw(Tensor out not None, str distribution, first, second, generator):
    global draw_in_order
    cdef Generator source = current(generator)
    if source.twister is not None:
        if draw_in_order is None:
            from c10.op.cpu.create._in_order import draw as draw_in_order
        return draw_in_order(out, distribution, first, second, source)
    cdef Draw job
    describe(&job, distribution, first, second, out.impl.dtype)
    cdef TensorImpl room = dense_room(out.impl, job.dtype, distribution)
    job.out, job.count = data_of(room), room.numel
    job.stream.seed, job.stream.draws = source.key, source.draws
    source.draws += not source.is_claim
    if job.count <= DRAW_CHUNK:
        fill(&job)
    else:
        with nogil:
            fill(&job)
    copy_elements(out.impl, room)
