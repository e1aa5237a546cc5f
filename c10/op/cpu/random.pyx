"""CPU kernels that draw random numbers and turn them into categories."""

from libc.math cimport INFINITY, nextafter, nextafterf
from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.ordering cimport Search, run_search
from c10.op.cpu.loops.random cimport DRAW_CHUNK, Distribution, Draw, fill
from c10.op.cpu.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.tile cimport pieces
from c10.op.random cimport Generator, current
from c10.op.registry cimport allocate_like

from c10.op.cpu.backend import kernel


cdef double value_below(double bound, int dtype) noexcept:
    """The greatest number of a floating dtype that is less than `bound` is, once rounded to it."""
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


@kernel("draw")
def draw(Tensor out not None, str distribution, first, second, generator):
    cdef Draw job
    describe(&job, distribution, first, second, out.impl.dtype)
    cdef TensorImpl room = dense_room(out.impl, job.dtype, distribution)
    job.out, job.count = data_of(room), room.numel
    cdef Generator source = current(generator)
    job.stream.seed, job.stream.draws = source.key, source.draws
    source.draws += 1
    if job.count <= DRAW_CHUNK:
        fill(&job)
    else:
        with nogil:
            fill(&job)
    copy_elements(out.impl, room)


cdef enum:
    CHUNK_COST = 8192

cdef struct Lookup:
    const char* weights
    char* totals  # room for the running sums of every row, in float64
    const double* fractions
    int64_t* out
    int dtype
    int64_t rows, categories, samples, rows_per_chunk
    bint invalid


cdef inline bint accumulate(const real* weights, int64_t count, double* totals) noexcept nogil:
    cdef double total = 0
    cdef bint negative = False
    cdef int64_t i
    for i in range(count):
        negative |= weights[i] < 0
        total += weights[i]
        totals[i] = total
    return not negative and 0 < total < INFINITY


cdef void look_up_rows(void* context, int64_t chunk) noexcept nogil:
    cdef Lookup* job = <Lookup*>context
    cdef int64_t row, i, first = chunk * job.rows_per_chunk, count = job.categories
    cdef double* totals = <double*>job.totals + first * count
    cdef const char* weights
    cdef bint valid
    cdef double total, ceiling
    cdef Search search = Search(
        <char*>totals, NULL, NULL, count - 1, job.samples, job.samples, True, DType.FLOAT64
    )
    for row in range(first, min(first + job.rows_per_chunk, job.rows)):
        weights = job.weights + row * count * itemsize(job.dtype)
        if job.dtype == DType.FLOAT32:
            valid = accumulate(<const float*>weights, count, totals)
        else:
            valid = accumulate(<const double*>weights, count, totals)
        if not valid:
            job.invalid = True
            return
        # Rounding must not reach the total, which trailing categories of weight zero share.
        total = totals[count - 1]
        ceiling = nextafter(total, 0)
        for i in range(row * job.samples, (row + 1) * job.samples):
            (<double*>job.out)[i] = min(job.fractions[i] * total, ceiling)
        search.out = job.out + row * job.samples
        search.values = <char*>search.out
        run_search(&search)


@kernel("inverse_cdf")
def inverse_cdf(Tensor out not None, Tensor weights not None, Tensor fractions not None):
    cdef Lookup job
    job.dtype, job.invalid = arithmetic_dtype(weights.impl.dtype), False
    cdef TensorImpl rows = dense(weights.impl, job.dtype, "multinomial")
    cdef TensorImpl points = dense(fractions.impl, DType.FLOAT64, "multinomial")
    cdef TensorImpl picks = out.impl
    cdef Tensor totals = allocate_like(rows, DType.FLOAT64, "multinomial")
    job.weights, job.fractions = data_of(rows), <const double*>data_of(points)
    job.totals, job.out = data_of(totals.impl), <int64_t*>data_of(picks)
    job.categories = sizes_of(rows)[dim_of(rows) - 1]
    job.samples = sizes_of(picks)[dim_of(picks) - 1]
    job.rows = rows.numel // job.categories
    job.rows_per_chunk = CHUNK_COST // (job.categories + 8 * job.samples) + 1
    cdef int64_t chunks = pieces(job.rows, job.rows_per_chunk)
    share(look_up_rows, &job, chunks, chunks > 1 or rows.numel + 8 * picks.numel >= CHUNK_COST)
    if job.invalid:
        raise RuntimeError(
            "multinomial: expected finite weights of zero or more with a positive sum, got others"
        )
