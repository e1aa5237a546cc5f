"""CPU kernels that draw from a Mersenne Twister. See Note [PyTorch's streams]."""

from libc.math cimport INFINITY, nextafterf
from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, itemsize
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.create.rand cimport describe, value_below
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.engine.sums cimport doubles
from c10.op.cpu.loops.ordering cimport Search, run_search
from c10.op.cpu.loops.random cimport Distribution, Draw, fill
from c10.op.cpu.loops.twister cimport Law, fill_given, fill_in_order
from c10.op.random cimport Generator, current
from c10.op.twister cimport TWISTER_WORDS, Twister

from c10.op.cpu.backend import kernel

cdef dict LAWS = {
    "normal": Law.PAIRED_NORMAL, "log_gamma": Law.LOG_GAMMA, "poisson": Law.POISSON,
    "binomial": Law.BINOMIAL, "uniform": Law.UNIFORM_IF, "remainder": Law.REMAINDER,
}


cdef bytearray twister_for(Generator generator, tuple draw):
    """The Twister that a draw is to move. See Note [Claims]."""
    cdef bytearray room = generator.twister
    cdef Draw words
    if room is None:  # A state of Threefry was set after the op was chosen, as by a trace.
        room = bytearray(sizeof(Twister))
        words.distribution, words.dtype = Distribution.INTEGERS, DType.INT64
        words.stream.seed, words.stream.draws = generator.key, generator.draws
        words.out, words.count, words.low, words.span = room, TWISTER_WORDS // 2, 0, 0
        generator.draws += not generator.is_claim
        fill(&words)
    elif generator.is_claim:
        if generator.made == draw:
            return bytearray(generator.start)
        generator.made, generator.start = draw, bytearray(room)
    return room


cdef double rounded(double value, int dtype) noexcept:
    cdef uint64_t bits = 0
    store_scalar(&bits, dtype, real_scalar(value))
    return load_scalar(&bits, dtype).real


cdef double last_below(double bound, int dtype) noexcept:
    """The greatest number of the arithmetic dtype that rounds to less than `bound` does."""
    cdef double below = value_below(bound, dtype)
    if itemsize(dtype) >= 4:
        return below
    cdef float tie = (below + rounded(bound, dtype)) / 2
    return tie if rounded(tie, dtype) == below else nextafterf(tie, -INFINITY)


def draw(Tensor out not None, str distribution, first, second, Generator generator not None):
    """What the kernel of `draw` does for a generator that has a Twister."""
    cdef Draw job
    describe(&job, distribution, first, second, out.impl.dtype)
    if job.distribution == Distribution.UNIFORM:
        job.ceiling = last_below(second, out.impl.dtype)
        job.scale = rounded(second, job.dtype) - rounded(first, job.dtype)
    cdef TensorImpl room = dense_room(out.impl, job.dtype, distribution)
    job.out, job.count = data_of(room), room.numel
    twister = twister_for(generator, (distribution, job.count, job.dtype))
    fill_in_order(<Twister*><char*>twister, &job, itemsize(out.impl.dtype) == 2)
    copy_elements(out.impl, room)


cdef int choose_categories(
    Twister* twister, TensorImpl weights, bint narrow, TensorImpl out
) except -1:
    """PyTorch adds the weights up in their own precision, which moves the boundaries."""
    cdef int64_t count = sizes_of(weights)[dim_of(weights) - 1], row, i
    cdef int64_t samples = sizes_of(out)[dim_of(out) - 1]
    cdef Storage room = doubles(count)
    cdef double* totals = <double*>room.data
    cdef const double* given = <double*>data_of(weights)
    cdef double total
    cdef Draw job
    describe(&job, "uniform", 0.0, 1.0, DType.FLOAT64)
    job.out, job.count = data_of(out), out.numel
    fill_in_order(twister, &job, False)
    cdef Search search = Search(
        room.data, NULL, NULL, count - 1, samples, samples, True, DType.FLOAT64
    )
    for row in range(out.numel // samples):
        total = 0
        for i in range(count):
            total += given[row * count + i]
            total = totals[i] = <double><float>total if narrow else total
        for i in range(count):
            totals[i] = <double><float>(totals[i] / total) if narrow else totals[i] / total
        search.out = <int64_t*>job.out + row * samples
        search.values = <char*>search.out
        run_search(&search)
    return 0


@kernel("draw_given")
def draw_given(
    Tensor out not None, str law, Tensor first not None, Tensor second not None, generator
):
    if not out.impl.numel:
        return
    cdef bint narrow = first.impl.dtype != DType.FLOAT64
    cdef TensorImpl room = dense_room(out.impl, out.impl.dtype, law)
    cdef TensorImpl a = dense(first.impl, DType.FLOAT64, law), b = a
    if second is not first and law != "category":
        b = dense(second.impl, DType.FLOAT64, law)
    cdef Law code = Law.NARROW_BINOMIAL if narrow and law == "binomial" else LAWS.get(law, 0)
    twister = twister_for(current(generator), (law, room.numel))
    if law == "category":
        choose_categories(<Twister*><char*>twister, a, narrow, room)
    else:
        fill_given(
            <Twister*><char*>twister, code, <double*>data_of(a), <double*>data_of(b), room.numel,
            <double*>data_of(room),
        )
    copy_elements(out.impl, room)
