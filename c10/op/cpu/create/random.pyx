"""CPU kernels that check the parameters of distributions and choose categories."""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, arithmetic_dtype, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport FEW, dense
from c10.op.cpu.engine.sums cimport doubles
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.ordering cimport Search, run_search
from c10.op.registry cimport backend_of

from c10.op.cpu.backend import kernel

cdef enum:
    CHUNK_COST = 8192

cdef struct InverseCdfJob:
    const char* weights
    char* totals  # room for the running sums of every row, in float64
    const char* fractions
    int64_t* out
    int dtype, fractions_dtype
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
    cdef InverseCdfJob* job = <InverseCdfJob*>context
    cdef int64_t row, i, first = chunk * job.rows_per_chunk, count = job.categories
    cdef double* totals = <double*>job.totals + first * count
    cdef const char* weights
    cdef bint valid
    cdef double total, ceiling, fraction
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
        # Stay below the total, or a trailing category of weight zero could be chosen.
        total = totals[count - 1]
        ceiling = nextafter(total, 0)
        for i in range(row * job.samples, (row + 1) * job.samples):
            if job.fractions_dtype == DType.FLOAT32:
                fraction = (<const float*>job.fractions)[i]
            else:
                fraction = (<const double*>job.fractions)[i]
            (<double*>job.out)[i] = min(fraction * total, ceiling)
        search.out = job.out + row * job.samples
        search.values = <char*>search.out
        run_search(&search)


@kernel("inverse_cdf")
def inverse_cdf(Tensor out not None, Tensor weights not None, Tensor fractions not None):
    cdef InverseCdfJob job
    job.dtype, job.invalid = arithmetic_dtype(weights.impl.dtype), False
    cdef TensorImpl rows = dense(weights.impl, job.dtype, "multinomial")
    job.fractions_dtype = arithmetic_dtype(fractions.impl.dtype)
    cdef TensorImpl points = dense(fractions.impl, job.fractions_dtype, "multinomial")
    cdef TensorImpl picks = out.impl
    cdef Storage totals = doubles(rows.numel)
    job.weights, job.fractions = data_of(rows), data_of(points)
    job.totals, job.out = <char*>totals.data, <int64_t*>data_of(picks)
    job.categories = sizes_of(rows)[dim_of(rows) - 1]
    job.samples = sizes_of(picks)[dim_of(picks) - 1]
    job.rows = rows.numel // job.categories
    job.rows_per_chunk = CHUNK_COST // (job.categories + 8 * job.samples) + 1
    cdef int64_t chunks = ceil_div(job.rows, job.rows_per_chunk)
    share(look_up_rows, &job, chunks, chunks > 1 or rows.numel + 8 * picks.numel >= CHUNK_COST)
    if job.invalid:
        raise RuntimeError(
            "multinomial: expected finite weights of zero or more with a positive sum, got others"
        )


def check_within(Tensor tensor not None, double low, double high, op):
    """Raise, in the name of `op`, unless every element lies from `low` to `high`."""
    cdef double few[FEW]
    cdef TensorImpl impl = tensor.impl
    cdef int64_t i = 0
    if 0 < impl.numel <= FEW and backend_of(impl).is_host:
        impl = dense(impl, impl.dtype, op)
        convert(few, DType.FLOAT64, 1, data_of(impl), impl.dtype, 1, impl.numel)
        while i < impl.numel and low <= few[i] <= high:
            i += 1
    if i < impl.numel:
        least, most = tensor.min().item(), tensor.max().item()
        if not low <= least <= most <= high:
            raise RuntimeError(
                f"{op}: expected elements from {low:g} to {high:g}, got from {least} to {most}"
            )


@kernel("check_range")
def within(Tensor input not None, double low, double high, op):
    check_within(input, low, high, op)
    return input.clone()
