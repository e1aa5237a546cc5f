"""CPU kernels of the normalisations."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, share
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT32, FLOAT64, DType, arithmetic_dtype, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.images cimport has_channels_last
from c10.op.cpu.engine.lines cimport SHARED_ROW, Lines, add_lines, begin_lines, run_lines
from c10.op.cpu.engine.row_calls cimport RowCall
from c10.op.cpu.engine.staging cimport copy_elements, dense_room
from c10.op.cpu.engine.sums cimport data_or_null, doubles, staged, store_sums
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, LineBatch
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.normalization cimport (
    ChannelNorm, LayerNorm, channel_norm_task, layer_norm_loop,
)

from c10.op.cpu.backend import kernel

cdef enum:
    GRAIN = 16384  # elements in a chunk
    MAX_CHUNKS = 16  # in layer_norm's backward pass, where each chunk keeps its own sums
    ELEMENT_WORK = 60  # of a layer norm, in multiply-adds of bytes
    SHORT_RUN = 8
    LONG_RUN = 128  # elements that repay a call of `convert`
    MAX_WIDENED = 1 << 20  # elements of a channel

cdef struct NarrowNorm:
    ChannelNorm* norm  # whose input, gradient and result have `dtype`
    int dtype
    bint failed


cdef inline TensorImpl as_lines(Tensor tensor, int dims):
    """The tensor with its last `dims` dimensions as one."""
    return tensor.impl if dims == 1 else (<Tensor>tensor.flatten(-dims)).impl


@kernel("layer_norm")
@kernel("rms_norm")
def layer_norm(
    Tensor out, Tensor input, int dims, Tensor weight, Tensor bias, double eps, bint centered
):
    cdef DType dtype = arithmetic_dtype(out.impl.dtype)
    cdef TensorImpl source = as_lines(input, dims), result = as_lines(out, dims)
    cdef Lines lines
    cdef TensorImpl scale = staged(weight, dtype), shift = staged(bias, dtype)
    cdef LayerNorm norm = LayerNorm(
        data_or_null(scale), data_or_null(shift), eps, centered, NULL, False
    )
    begin_lines(&lines, source, dim_of(source) - 1, 1)
    add_lines(&lines, source, dtype)
    add_lines(&lines, result, dtype)
    lines.rows, lines.settings = layer_norm_loop(dtype, False), &norm
    run_lines(&lines)
    return NotImplemented if norm.out_of_range else None


cdef bint normalize_rows(const RowCall* call, int64_t top, int64_t count, bint _) noexcept nogil:
    """A RowLoop, whose number is eps and whose choice is whether to center."""
    cdef LayerNorm norm = LayerNorm(
        <char*>call.operands[0], <char*>call.operands[1], call.number, call.choice, NULL, False
    )
    cdef LineBatch batch
    cdef size_t start = top * call.inputs * sizeof(float)
    batch.data[0] = <void*>(<size_t>call.input + start)
    batch.data[1] = <void*>(<size_t>call.out + start)
    batch.pitch[0] = batch.pitch[1] = batch.n = call.inputs
    batch.count, batch.settings = count, &norm
    layer_norm_loop(FLOAT32, False)(&batch, NULL)
    return not norm.out_of_range


def _by_rows(out, input, shape, weight, *rest):
    """The rest are `bias, eps, cudnn_enable` of `layer_norm`, or `eps` of `rms_norm`."""
    centered = len(rest) > 1
    bias, eps = rest[:2] if centered else (None, rest[0])
    for value in weight, bias:
        if value is not None and value.dtype is not out.dtype:
            return None
    if len(shape) == 1 and eps is not None:
        return <size_t>normalize_rows, (weight, bias), eps, centered, ELEMENT_WORK * shape[0], 1


layer_norm.by_rows = _by_rows


@kernel("layer_norm_backward")
def layer_norm_backward(
    tuple out, Tensor grad, Tensor input, int dims, Tensor weight, double eps, bint centered,
    bint of_parameters,
):
    cdef DType dtype = arithmetic_dtype(input.impl.dtype)
    cdef TensorImpl source = as_lines(input, dims), incoming = as_lines(grad, dims)
    cdef TensorImpl result = as_lines(out[0], dims)
    cdef int64_t n = sizes_of(source)[dim_of(source) - 1], chunks
    cdef Storage sums
    cdef Lines lines
    cdef TensorImpl scale = staged(weight, dtype)
    cdef LayerNorm norm = LayerNorm(data_or_null(scale), NULL, eps, centered, NULL, False)
    begin_lines(&lines, source, dim_of(source) - 1, 2)
    add_lines(&lines, incoming, dtype)
    add_lines(&lines, source, dtype)
    add_lines(&lines, result, dtype)
    lines.rows, lines.settings = layer_norm_loop(dtype, True), &norm
    if of_parameters:
        lines.max_chunks = max(1, min(MAX_CHUNKS, source.numel // max(GRAIN, 8 * n)))
        lines.scratch_bytes = 2 * (n * itemsize(dtype) + 64)
        sums = doubles(2 * n * lines.max_chunks)
        norm.sums = <double*>memset(sums.data, 0, 16 * n * lines.max_chunks)
    chunks = run_lines(&lines)
    if of_parameters:
        store_sums(out[1], norm.sums, chunks, 2 * n)
        store_sums(out[2], norm.sums + n, chunks, 2 * n)
    return NotImplemented if norm.out_of_range else None


cdef void run_in_turn(ChannelNorm* norm, DType dtype, int64_t chunks) noexcept nogil:
    cdef int64_t chunk
    for chunk in range(chunks):
        channel_norm_task(dtype)(norm, chunk)


cdef void widen_channel(NarrowNorm* job, int64_t channel, char* room) noexcept nogil:
    """As the only channel of a job in which each run of the input is followed by the gradient's."""
    cdef const ChannelNorm* norm = job.norm
    cdef ChannelNorm own = norm[0]
    cdef int64_t n = norm.n, run, i
    cdef float* x = <float*>(room + 32 * norm.runs)
    own.channels = own.groups = own.groups_per_chunk = 1
    own.step, own.input, own.out = 2, <char*>x, <char*>x
    own.weight = <char*>norm.weight + 4 * channel if norm.weight else NULL
    own.bias = <char*>norm.bias + 4 * channel if norm.bias else NULL
    own.first, own.second = norm.first + channel, norm.second + channel
    if norm.grad:
        own.grad, own.first = <char*>(x + n), <double*>room
        own.second = own.first + 2 * norm.runs
    for i in range(norm.runs):
        run = i * norm.channels + channel
        convert(x + 2 * i * n, FLOAT32, 1, <char*>norm.input + 2 * run * n, job.dtype, 1, n)
        if norm.grad:
            convert(x + 2 * i * n + n, FLOAT32, 1, <char*>norm.grad + 2 * run * n, job.dtype, 1, n)
    channel_norm_task(FLOAT32)(&own, 0)
    for i in range(norm.runs):
        run = i * norm.channels + channel
        convert(<char*>norm.out + 2 * run * n, job.dtype, 1, x + 2 * i * n, FLOAT32, 1, n)
        if norm.grad:
            norm.first[run], norm.second[run] = own.first[2 * i], own.second[2 * i]
    if own.out_of_range:
        job.norm.out_of_range = True


cdef void widen_channels(void* context, int64_t chunk) noexcept nogil:
    cdef NarrowNorm* job = <NarrowNorm*>context
    cdef int64_t each = job.norm.groups_per_chunk, channel
    cdef char* room = workspace(KERNEL, job.norm.runs * (32 + 8 * job.norm.n))
    if not room:
        job.failed = True
        return
    for channel in range(chunk * each, min((chunk + 1) * each, job.norm.channels)):
        widen_channel(job, channel, room)


cdef inline bint is_dense_in(Tensor tensor, int dtype) noexcept:
    return tensor is None or tensor.impl.contiguous and tensor.impl.dtype == dtype


cdef bint suits_widening(const ChannelNorm* norm, Tensor out, Tensor grad, Tensor input) noexcept:
    """Whether batch norm can convert 16-bit planes a channel at a time, in the cache."""
    cdef int dtype = input.impl.dtype
    if itemsize(dtype) != 2 or norm.n < LONG_RUN or norm.n * norm.runs > MAX_WIDENED:
        return False
    return is_dense_in(input, dtype) and is_dense_in(out, dtype) and is_dense_in(grad, dtype)


cdef int run_channels(
    ChannelNorm* norm, Tensor out, Tensor grad, Tensor input, Tensor weight, Tensor bias,
    int64_t groups,
) except -1:
    """Fill in and run a job that has its `eps`, `given`, `first` and `second`."""
    cdef DType dtype = arithmetic_dtype(input.impl.dtype)
    cdef int64_t batch = sizes_of(input.impl)[0], total = input.impl.numel, chunk
    cdef Storage scratch
    norm.channels = sizes_of(input.impl)[1]
    if groups == 0 and norm.channels >= SHORT_RUN and has_channels_last(out.impl):
        input, out = input.movedim(1, -1), out.movedim(1, -1)  # Each pixel is a sample.
        grad = None if grad is None else grad.movedim(1, -1)
        batch = total // norm.channels
    norm.n = total // (batch * norm.channels)
    norm.columns = groups == 0 and norm.n == 1 and norm.channels >= SHORT_RUN
    if groups == 0 and norm.n < SHORT_RUN and not norm.columns:  # Gather each channel.
        input, out = input.transpose(0, 1), out.transpose(0, 1)
        grad = None if grad is None else grad.transpose(0, 1)
        norm.n, batch = norm.n * batch, 1
    if groups:
        norm.groups, norm.runs, norm.step = batch * groups, norm.channels // groups, 1
        norm.spacing = norm.runs
    else:
        norm.groups, norm.runs, norm.step, norm.spacing = norm.channels, batch, norm.channels, 1
    cdef bint widens = not groups and norm.step > 1 and suits_widening(norm, out, grad, input)
    cdef DType stored = <DType>input.impl.dtype if widens else dtype
    cdef NarrowNorm narrow = NarrowNorm(norm, stored, False)
    cdef TensorImpl source = staged(input, stored), incoming = staged(grad, stored)
    cdef TensorImpl scale = staged(weight, dtype), shift = staged(bias, dtype)
    cdef TensorImpl result = dense_room(out.impl, stored, "normalisation")
    norm.input, norm.grad, norm.out = data_of(source), data_or_null(incoming), data_of(result)
    norm.weight, norm.bias = data_or_null(scale), data_or_null(shift)
    norm.groups_per_chunk = max(1, GRAIN // (norm.n * norm.runs))
    norm.blocks = 1
    if norm.columns:  # Equal bands, in whole vectors.
        if norm.channels < SHARED_ROW and total >= 4 * GRAIN and batch >= 64:
            norm.blocks = min(MAX_CHUNKS, total // (2 * GRAIN), batch // 32) & -2
            scratch = doubles(norm.blocks * 4 * MAX_COLUMNS)
            norm.scratch = <double*>scratch.data
            chunk = ceil_div(norm.groups, MAX_COLUMNS)
        else:
            chunk = 1 if norm.groups <= MAX_COLUMNS else ceil_div(norm.groups, 2 * MAX_COLUMNS) * 2
        norm.groups_per_chunk = (ceil_div(norm.groups, chunk) + 15) // 16 * 16
    cdef int64_t chunks = ceil_div(norm.groups, norm.groups_per_chunk)
    if widens:
        share(widen_channels, &narrow, chunks, total >= 2 * GRAIN)
        if narrow.failed:
            raise MemoryError("batch_norm: no memory is left for scratch space")
    elif total < 2 * GRAIN:
        run_in_turn(norm, dtype, chunks)
    else:
        with nogil:
            if norm.blocks > 1:
                run_in_turn(norm, dtype, chunks)
            else:
                parallel_for(channel_norm_task(dtype), norm, chunks)
    return copy_elements(out.impl, result)


cdef Storage begin_channels(ChannelNorm* norm, int64_t count, double eps, bint given):
    """Returns the owner of the job's `first` and `second`, which hold `count` each."""
    cdef Storage owner = doubles(2 * count)
    norm.first, norm.second = <double*>owner.data, <double*>owner.data + count
    norm.eps, norm.given, norm.out_of_range = eps, given, False
    return owner


@kernel("channel_norm")
def channel_norm(tuple out, Tensor input, Tensor weight, Tensor bias, int64_t groups, double eps):
    cdef ChannelNorm norm
    _owner = begin_channels(&norm, (<Tensor>out[1]).impl.numel, eps, False)
    run_channels(&norm, out[0], None, input, weight, bias, groups)
    store_sums(out[1], norm.first, 1, 0)
    store_sums(out[2], norm.second, 1, 0)
    return NotImplemented if norm.out_of_range else None


@kernel("channel_norm_backward")
def channel_norm_backward(
    tuple out, Tensor grad, Tensor input, Tensor weight, int64_t groups, double eps
):
    cdef ChannelNorm norm
    _owner = begin_channels(&norm, sizes_of(input.impl)[0] * sizes_of(input.impl)[1], eps, False)
    run_channels(&norm, out[0], grad, input, weight, None, groups)
    cdef int64_t rows = 1 if norm.columns else norm.groups * norm.runs // norm.channels
    store_sums(out[1], norm.second, rows, norm.channels)
    store_sums(out[2], norm.first, rows, norm.channels)
    return NotImplemented if norm.out_of_range else None


cdef inline int load_doubles(double* into, TensorImpl vector) except -1:
    convert(into, FLOAT64, 1, data_of(vector), vector.dtype, strides_of(vector)[0], vector.numel)
    return 0


@kernel("batch_norm_inference")
def batch_norm_inference(
    Tensor out, Tensor input, Tensor mean, Tensor variance, Tensor weight, Tensor bias, double eps
):
    cdef ChannelNorm norm
    if out.impl.numel:
        _owner = begin_channels(&norm, mean.impl.numel, eps, True)
        load_doubles(norm.first, mean.impl)
        load_doubles(norm.second, variance.impl)
        run_channels(&norm, out, None, input, weight, bias, 0)
