"""The CPU kernel of quantised products."""

from libc.stdint cimport int64_t, uint8_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT32, FLOAT64
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.site cimport Epilogue, Site, finish
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.quantized cimport (
    PANEL_OUTPUTS, RUN_INPUTS, InputRun, QuantizedRows, QuantizedWeight, quantize_rows,
    quantized_tiles,
)

from c10.op.cpu.backend import kernel
from c10.op.nn.quantized import LEVELS, NORM_LIMIT

cdef enum:
    BAND_ROWS = 96  # the rows that one pass over the weight serves
    PIECE = 1 << 14  # results that are still in the cache when an epilogue gets them
    SMALL_WEIGHT = 1 << 20  # elements; a model of such weights is likely to fit the last cache
    THREAD_WORK = 500_000  # multiply-adds; reading a weight costs about as much as 16

cdef uint8_t[16] levels = [level + 128 for level in LEVELS]
cdef float norm_limit = NORM_LIMIT

# Each task quantises the rows that it needs, which costs little beside its share of the columns.
cdef struct QuantizedJob:
    QuantizedWeight weight
    const float* input
    float* out
    const Epilogue* epilogue
    int64_t count  # the rows of the input
    int64_t rows, columns  # of a task
    int64_t across  # the tasks of a band
    bint failed


cdef void run_task(void* context, int64_t task) noexcept nogil:
    cdef QuantizedJob* job = <QuantizedJob*>context
    cdef const QuantizedWeight* weight = &job.weight
    cdef int64_t top = task // job.across * job.rows, left = task % job.across * job.columns
    cdef int64_t right = min(left + job.columns, weight.outputs)
    cdef QuantizedRows rows
    rows.count, rows.length = min(job.rows, job.count - top), ceil_div(weight.inputs, RUN_INPUTS)
    rows.runs = <InputRun*>workspace(KERNEL, rows.count * (rows.length * sizeof(InputRun) + 4))
    if not rows.runs:
        job.failed = True
        return
    rows.overlaps = <float*>(rows.runs + rows.count * rows.length)
    quantize_rows(&rows, weight, job.input + top * weight.inputs)
    cdef int64_t width, widest = ceil_div(PIECE // PANEL_OUTPUTS, rows.count) * PANEL_OUTPUTS
    cdef float* out = job.out + top * weight.outputs
    while left < right:
        width = min(right - left, widest)
        quantized_tiles(&rows, weight, left, left + width, out)
        finish(job.epilogue, <char*>(out + left), rows.count, weight.outputs * sizeof(float), width)
        left += width


cdef int run_job(QuantizedJob* job) except -1:
    """Threads share out rows if each gets enough to pay for reading the whole weight."""
    cdef int64_t size = job.weight.outputs * job.weight.inputs
    cdef double work = (job.count + 16.0) * size
    cdef int64_t bands = 1, threads = <int64_t>max(min(work / THREAD_WORK, thread_count()), 1)
    cdef int64_t fewest = 8 if size <= SMALL_WEIGHT else BAND_ROWS // 2
    job.rows, job.columns, job.across, job.failed = job.count, job.weight.outputs, 1, False
    if job.count >= 2 * fewest:
        job.rows = ceil_div(job.count, ceil_div(job.count, BAND_ROWS * threads) * threads)
        job.rows = max(job.rows + job.rows % 2, fewest)
        bands = ceil_div(job.count, job.rows)
    if bands < 4 * threads and bands % threads:
        job.columns = ceil_div(job.columns, PANEL_OUTPUTS * threads) * PANEL_OUTPUTS
        job.across = ceil_div(job.weight.outputs, job.columns)
    share(run_task, job, bands * job.across, work >= 2 * THREAD_WORK)
    if job.failed:
        raise MemoryError("quantized_linear: no memory is left for scratch space")
    return 0


@kernel("quantized_linear", takes_site=True)
def quantized_linear(
    Tensor out not None, Tensor input not None, Tensor codes not None, Tensor scales not None,
    Tensor columns not None, Tensor bias, outputs, Site site=None,
):
    if not (out.impl.numel and input.impl.numel) or out.impl.dtype == FLOAT64:
        return NotImplemented
    cdef TensorImpl result = dense_room(out.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl rows = dense(input.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl weight = dense(codes.impl, codes.impl.dtype, "quantized_linear")
    cdef TensorImpl factors = dense(scales.impl, scales.impl.dtype, "quantized_linear")
    cdef TensorImpl addend = None if bias is None else dense(bias.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl by_column = dense(columns.impl, FLOAT32, "quantized_linear")
    cdef int64_t inputs = sizes_of(rows)[dim_of(rows) - 1]
    cdef QuantizedJob job
    job.weight = QuantizedWeight(
        data_of(weight), data_of(factors), <float*>data_of(by_column), NULL, NULL, outputs, inputs,
        norm_limit,
    )
    if sizes_of(weight)[2] == 4:
        job.weight.levels = levels
    if addend is not None:
        job.weight.bias = <float*>data_of(addend)
    job.input, job.out = <float*>data_of(rows), <float*>data_of(result)
    job.count = rows.numel // inputs
    job.epilogue = site.take_epilogue() if site is not None and result is out.impl else NULL
    run_job(&job)
    copy_elements(out.impl, result)
