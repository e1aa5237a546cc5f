"""CPU kernels of the normalisations and of the classification losses."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport FLOAT32, FLOAT64, INT64, DType, arithmetic_dtype, itemsize
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.lines cimport SHARED_ROW, Lines, Operand, add_lines, begin_lines, run_lines
from c10.op.cpu.loops.batch cimport MAX_COLUMNS
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.normalization cimport (
    ChannelNorm, LayerNorm, channel_norm_task, layer_norm_loop,
)
from c10.op.cpu.loops.softmax cimport CROSS_ENTROPY, CROSS_ENTROPY_BACKWARD, Form, softmax_loop
from c10.op.cpu.staging cimport byte_stride, copy_elements, dense, dense_room
from c10.op.cpu.tile cimport pieces

from c10.op.cpu.backend import kernel

cdef enum:
    GRAIN = 16384  # elements in a chunk
    MAX_CHUNKS = 16  # of a layer's backward pass, in which each has sums of its own
    SHORT_RUN = 8


cdef inline TensorImpl staged(Tensor tensor, int dtype):
    return None if tensor is None else dense(tensor.impl, dtype, "normalisation")


cdef inline char* data_or_null(TensorImpl impl) except? NULL:
    return NULL if impl is None else data_of(impl)


cdef inline Storage doubles(int64_t count):
    if count >> 56:
        raise MemoryError(f"out of memory for {count} partial results")
    return new_storage(8 * count, False)


cdef int store_sums(Tensor out, double* sums, int64_t rows, int64_t pitch) except -1:
    """Add up rows of partial sums, in order, into a dense vector."""
    cdef int64_t n = out.impl.numel, row, i
    if rows == 0:
        memset(data_of(out.impl), 0, n * itemsize(out.impl.dtype))
        return 0
    for row in range(1, rows):
        for i in range(n):
            sums[i] += sums[row * pitch + i]
    convert(data_of(out.impl), out.impl.dtype, 1, sums, FLOAT64, 1, n)
    return 0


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
    cdef LayerNorm norm = LayerNorm(data_or_null(scale), data_or_null(shift), eps, centered, NULL)
    begin_lines(&lines, source, dim_of(source) - 1, 1)
    add_lines(&lines, source, dtype)
    add_lines(&lines, result, dtype)
    lines.rows, lines.settings = layer_norm_loop(dtype, False), &norm
    run_lines(&lines)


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
    cdef LayerNorm norm = LayerNorm(data_or_null(scale), NULL, eps, centered, NULL)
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


cdef void run_in_turn(ChannelNorm* norm, DType dtype, int64_t chunks) noexcept nogil:
    cdef int64_t chunk
    for chunk in range(chunks):
        channel_norm_task(dtype)(norm, chunk)


cdef int run_channels(
    ChannelNorm* norm, Tensor out, Tensor grad, Tensor input, Tensor weight, Tensor bias,
    int64_t groups,
) except -1:
    """Fill in and run a job that has its `eps`, `given`, `first` and `second`."""
    cdef DType dtype = arithmetic_dtype(input.impl.dtype)
    cdef int64_t batch = sizes_of(input.impl)[0], total = input.impl.numel, chunk
    cdef Storage scratch
    norm.channels = sizes_of(input.impl)[1]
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
    cdef TensorImpl source = staged(input, dtype), incoming = staged(grad, dtype)
    cdef TensorImpl scale = staged(weight, dtype), shift = staged(bias, dtype)
    cdef TensorImpl result = dense_room(out.impl, dtype, "normalisation")
    norm.input, norm.grad, norm.out = data_of(source), data_or_null(incoming), data_of(result)
    norm.weight, norm.bias = data_or_null(scale), data_or_null(shift)
    norm.groups_per_chunk = max(1, GRAIN // (norm.n * norm.runs))
    norm.blocks = 1
    if norm.columns:  # Equal bands, in whole vectors.
        if norm.channels < SHARED_ROW and total >= 4 * GRAIN and batch >= 64:
            norm.blocks = min(MAX_CHUNKS, total // (2 * GRAIN), batch // 32) & -2
            scratch = doubles(norm.blocks * 4 * MAX_COLUMNS)
            norm.scratch = <double*>scratch.data
            chunk = pieces(norm.groups, MAX_COLUMNS)
        else:
            chunk = 1 if norm.groups <= MAX_COLUMNS else pieces(norm.groups, 2 * MAX_COLUMNS) * 2
        norm.groups_per_chunk = (pieces(norm.groups, chunk) + 15) // 16 * 16
    cdef int64_t chunks = pieces(norm.groups, norm.groups_per_chunk)
    if total < 2 * GRAIN:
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
    norm.eps, norm.given = eps, given
    return owner


@kernel("channel_norm")
def channel_norm(tuple out, Tensor input, Tensor weight, Tensor bias, int64_t groups, double eps):
    cdef ChannelNorm norm
    _owner = begin_channels(&norm, (<Tensor>out[1]).impl.numel, eps, False)
    run_channels(&norm, out[0], None, input, weight, bias, groups)
    store_sums(out[1], norm.first, 1, 0)
    store_sums(out[2], norm.second, 1, 0)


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


cdef inline int load_doubles(double* into, TensorImpl vector) except -1:
    convert(into, FLOAT64, 1, data_of(vector), vector.dtype, strides_of(vector)[0], vector.numel)
    return 0


@kernel("running_norm")
def running_norm(
    Tensor out, Tensor input, Tensor mean, Tensor variance, Tensor weight, Tensor bias, double eps
):
    cdef ChannelNorm norm
    if out.impl.numel:
        _owner = begin_channels(&norm, mean.impl.numel, eps, True)
        load_doubles(norm.first, mean.impl)
        load_doubles(norm.second, variance.impl)
        run_channels(&norm, out, None, input, weight, bias, 0)


cdef inline double load_real(const char* at, int dtype) noexcept:
    return (<const float*>at)[0] if dtype == FLOAT32 else load_scalar(at, dtype).real


cdef double read_labels(
    double* labels, Tensor target, Tensor weight, int64_t classes, int64_t ignore_index
) except? -1:
    """Give each row its class and its weight, both 0 if it is ignored. Returns the total weight."""
    cdef TensorImpl targets = staged(target, INT64), by_class = staged(weight, FLOAT64)
    cdef int64_t* wanted = <int64_t*>data_of(targets)
    cdef double* weights = <double*>data_or_null(by_class)
    cdef double total = 0
    cdef int64_t row, label, rows = targets.numel
    for row in range(rows):
        label = wanted[row]
        if label == ignore_index:
            labels[2 * row], labels[2 * row + 1] = 0, 0
        elif 0 <= label < classes:
            labels[2 * row], labels[2 * row + 1] = label, 1 if weights == NULL else weights[label]
            total += labels[2 * row + 1]
        else:
            raise IndexError(f"nll_loss: expected a target from 0 to {classes - 1}, got {label}")
    return total


cdef int run_cross_entropy(Form form, TensorImpl input, double* labels, Operand out) except -1:
    cdef int64_t[2] strides = [2, 1]
    cdef Lines lines
    begin_lines(&lines, input, 1, 2)
    add_lines(&lines, input, out.loop_dtype)
    lines.operands[1] = Operand(<char*>labels, FLOAT64, FLOAT64, &strides[0], 2)
    lines.operands[2] = out
    lines.count, lines.rows, lines.settings = 3, softmax_loop(out.loop_dtype, False), &form
    run_lines(&lines)
    return 0


@kernel("likelihood_loss")
@kernel("logits_loss")
def class_loss(
    Tensor out, Tensor input, Tensor target, Tensor weight, str reduction, int64_t ignore_index,
    bint logits,
):
    cdef TensorImpl x = input.impl
    cdef int64_t rows = sizes_of(x)[0], row, dtype = x.dtype
    cdef int64_t pitch = byte_stride(x, 2), step = byte_stride(x, 1)
    cdef int64_t[2] strides = [1, 1]
    cdef Storage scratch = doubles(3 * rows)
    cdef double* labels = <double*>scratch.data
    cdef double* losses = labels + 2 * rows
    cdef double weights = read_labels(labels, target, weight, sizes_of(x)[1], ignore_index)
    cdef double total = 0
    cdef char* data = data_of(x)
    if logits:
        run_cross_entropy(
            CROSS_ENTROPY, x, labels,
            Operand(<char*>losses, FLOAT64, arithmetic_dtype(x.dtype), &strides[0], 1),
        )
    for row in range(rows):
        if labels[2 * row + 1] == 0:  # An ignored row may hold anything.
            losses[row] = 0
        elif not logits:
            losses[row] = -load_real(data + row * pitch + <int64_t>labels[2 * row] * step, dtype)
        losses[row] *= labels[2 * row + 1]
        total += losses[row]
    if reduction == "none":
        store_sums(out, losses, 1, 0)
    else:
        total = total / weights if reduction == "mean" else total
        store_scalar(data_of(out.impl), x.dtype, real_scalar(total))


@kernel("class_loss_backward")
def class_loss_backward(
    Tensor out, Tensor grad, Tensor input, tuple shape, Tensor target, Tensor weight,
    str reduction, int64_t ignore_index,
):
    cdef TensorImpl result = out.impl
    cdef int64_t rows = sizes_of(result)[0], classes = sizes_of(result)[1], row
    cdef int64_t step = byte_stride(grad.impl, 1), dtype = grad.impl.dtype
    cdef Storage scratch = doubles(2 * rows)
    cdef double* labels = <double*>scratch.data
    cdef double weights = read_labels(labels, target, weight, classes, ignore_index)
    cdef double share = 1 / weights if reduction == "mean" else 1
    cdef char* incoming = data_of(grad.impl)
    cdef char* data = data_of(result)
    cdef char* place
    for row in range(rows):
        if labels[2 * row + 1] != 0:
            labels[2 * row + 1] *= load_real(incoming + row * step, dtype) * share
    if input is not None:
        run_cross_entropy(CROSS_ENTROPY_BACKWARD, input.impl, labels, Operand(
            data, <DType>result.dtype, arithmetic_dtype(result.dtype), strides_of(result), classes
        ))
        return
    out.zero_()
    dtype, step = result.dtype, itemsize(result.dtype)
    for row in range(rows if classes else 0):
        place = data + (row * classes + <int64_t>labels[2 * row]) * step
        if dtype == FLOAT32:
            (<float*>place)[0] = 0 - labels[2 * row + 1]
        else:
            store_scalar(place, dtype, real_scalar(0 - labels[2 * row + 1]))
