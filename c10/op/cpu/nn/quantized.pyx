"""The CPU kernel of quantised products."""

from libc.stdint cimport int64_t, uint8_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT32, FLOAT64
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.row_calls cimport FIXED_ROWS, THREAD_WORK, RowCall
from c10.op.cpu.engine.site cimport Epilogue, Site, finish
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.engine.sums cimport data_or_null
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
    ELEMENT_WORK = 64  # rounding an input or finishing an output, in multiply-adds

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


cdef inline int64_t fewest_rows(int64_t size) noexcept nogil:
    """Threads share out rows if each gets so many, which pay for reading the whole weight."""
    return 8 if size <= SMALL_WEIGHT else BAND_ROWS // 2


cdef bint multiply_rows(
    const RowCall* call, int64_t top, int64_t count, bint shares
) noexcept nogil:
    """A RowLoop, whose operands are the op's and whose choice is the bits."""
    cdef QuantizedJob job
    cdef int64_t size = call.outputs * call.inputs, fewest = fewest_rows(size), bands = 1, task
    cdef double work = <double>(count + FIXED_ROWS) * size
    cdef int64_t threads = <int64_t>max(min(work / THREAD_WORK, thread_count()), 1) if shares else 1
    job.weight = QuantizedWeight(
        call.operands[0], call.operands[1], <const float*>call.operands[2], NULL,
        <const float*>call.operands[3], call.outputs, call.inputs, norm_limit,
    )
    if call.choice == 4:
        job.weight.levels = levels
    job.input = <const float*>(<size_t>call.input + top * call.inputs * sizeof(float))
    job.out = <float*>(<size_t>call.out + top * call.outputs * sizeof(float))
    job.epilogue, job.count, job.failed = call.epilogue, count, False
    job.rows, job.columns, job.across = count, call.outputs, 1
    if count >= 2 * fewest:
        job.rows = ceil_div(count, ceil_div(count, BAND_ROWS * threads) * threads)
        job.rows = max(job.rows + job.rows % 2, fewest)
        bands = ceil_div(count, job.rows)
    if bands < 4 * threads and bands % threads:
        # Memory serves the threads unevenly, and with one row short tasks let them end together.
        job.across = threads * (max(size // (threads * SMALL_WEIGHT), 1) if count == 1 else 1)
        job.columns = ceil_div(job.columns, PANEL_OUTPUTS * job.across) * PANEL_OUTPUTS
        job.across = ceil_div(call.outputs, job.columns)
    if threads > 1:
        parallel_for(run_task, &job, bands * job.across)
    else:
        for task in range(bands):
            run_task(&job, task)
    return not job.failed


def _by_rows(out, input, codes, scales, columns, bias, outputs):
    if columns.dtype is not out.dtype or bias is not None and bias.dtype is not out.dtype:
        return None
    cdef int64_t inputs = input.shape[-1], count = outputs
    work = (inputs + ELEMENT_WORK) * (count + ELEMENT_WORK)
    operands = codes, scales, columns, bias
    return <size_t>multiply_rows, operands, 0, codes.shape[2], work, fewest_rows(inputs * count)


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
    cdef RowCall call
    cdef bint done
    call.out, call.input, call.choice = data_of(result), data_of(rows), sizes_of(weight)[2]
    call.operands[0], call.operands[1] = data_of(weight), data_of(factors)
    call.operands[2], call.operands[3] = data_of(by_column), data_or_null(addend)
    call.inputs, call.outputs = sizes_of(rows)[dim_of(rows) - 1], outputs
    call.epilogue = site.take_epilogue() if site is not None and result is out.impl else NULL
    cdef int64_t count = rows.numel // call.inputs
    if <double>(count + FIXED_ROWS) * call.inputs * call.outputs < 2 * THREAD_WORK:
        done = multiply_rows(&call, 0, count, False)
    else:
        with nogil:
            done = multiply_rows(&call, 0, count, True)
    if not done:
        raise MemoryError("quantized_linear: no memory is left for scratch space")
    copy_elements(out.impl, result)


quantized_linear.by_rows = _by_rows
