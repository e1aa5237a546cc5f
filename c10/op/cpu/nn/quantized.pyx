"""The CPU kernel of quantised products."""

from libc.stdint cimport int8_t, int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT32, FLOAT64, UINT8
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.quantized cimport (
    PANEL_OUTPUTS, GroupScale, QuantizedRows, QuantizedWeight, quantize_rows, quantized_tiles,
)
from c10.op.cpu.loops.tiles cimport even_share

from c10.op.cpu.backend import kernel
from c10.op.nn.quantized import INPUT_GROUPS, LEVELS

cdef enum:
    BAND_ROWS = 96  # the rows that one pass over the weight serves
    THREAD_WORK = 1_000_000  # multiply-adds; reading a weight costs about as much as 16

cdef int8_t[16] levels = LEVELS
cdef int64_t[2] input_groups = [INPUT_GROUPS[8], INPUT_GROUPS[4]]

# Each task quantises the rows that it needs, which costs little beside its share of the columns.
cdef struct QuantizedJob:
    QuantizedRows rows  # a whole band, with no memory yet
    QuantizedWeight weight
    const float* input
    const float* by_column
    float* out
    int64_t count, length  # the rows of the input, and the size of each
    int64_t columns, across  # the columns of a task, and the tasks of a band
    bint failed


cdef void run_task(void* context, int64_t task) noexcept nogil:
    cdef QuantizedJob* job = <QuantizedJob*>context
    cdef QuantizedRows rows = job.rows
    cdef int64_t top = task // job.across * rows.count, left = task % job.across * job.columns
    cdef int64_t scale_bytes = ceil_div(rows.depth, rows.group) * sizeof(GroupScale)
    rows.count = min(rows.count, job.count - top)
    rows.codes = <int8_t*>workspace(KERNEL, rows.count * (rows.depth + scale_bytes + 4))
    if not rows.codes:
        job.failed = True
        return
    rows.scales = <GroupScale*>(rows.codes + rows.count * rows.depth)
    rows.overlaps = <float*>(rows.codes + rows.count * (rows.depth + scale_bytes))
    quantize_rows(&rows, job.input + top * job.length, job.by_column, job.length)
    quantized_tiles(
        &rows, &job.weight, left, min(left + job.columns, job.weight.outputs),
        job.out + top * job.weight.outputs,
    )


@kernel("quantized_linear")
def quantized_linear(
    Tensor out not None, Tensor input not None, Tensor codes not None, Tensor scales not None,
    Tensor columns not None, Tensor bias, outputs,
):
    if not (out.impl.numel and input.impl.numel) or out.impl.dtype == FLOAT64:
        return NotImplemented
    cdef TensorImpl result = dense_room(out.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl rows = dense(input.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl weight = dense(codes.impl, codes.impl.dtype, "quantized_linear")
    cdef TensorImpl factors = dense(scales.impl, scales.impl.dtype, "quantized_linear")
    cdef TensorImpl addend = None if bias is None else dense(bias.impl, FLOAT32, "quantized_linear")
    cdef TensorImpl by_column = dense(columns.impl, FLOAT32, "quantized_linear")
    cdef bint nibbles = weight.dtype == UINT8
    cdef QuantizedJob job
    job.weight = QuantizedWeight(data_of(weight), data_of(factors), NULL, NULL, outputs)
    if nibbles:
        job.weight.levels = levels
    if addend is not None:
        job.weight.bias = <float*>data_of(addend)
    job.input, job.out, job.failed = <float*>data_of(rows), <float*>data_of(result), False
    job.by_column = <float*>data_of(by_column)
    job.length = sizes_of(rows)[dim_of(rows) - 1]
    job.count = rows.numel // job.length
    job.rows.depth, job.rows.group = (job.length + 31) & -32, input_groups[<int>nibbles]
    job.rows.count = ceil_div(even_share(job.count, BAND_ROWS), 6) * 6
    cdef int64_t bands = ceil_div(job.count, job.rows.count), threads = thread_count()
    cdef int64_t panels = ceil_div(job.weight.outputs, PANEL_OUTPUTS)
    cdef double work = (job.count + 16.0) * job.weight.outputs * job.length
    job.across = 1
    if bands < 4 * threads and bands % threads:
        job.across = <int64_t>max(min(work / THREAD_WORK, threads), 1)
    job.columns = ceil_div(panels, job.across) * PANEL_OUTPUTS
    job.across = ceil_div(job.weight.outputs, job.columns)
    share(run_task, &job, bands * job.across, work >= 2 * THREAD_WORK)
    if job.failed:
        raise MemoryError("quantized_linear: no memory is left for scratch space")
    copy_elements(out.impl, result)
