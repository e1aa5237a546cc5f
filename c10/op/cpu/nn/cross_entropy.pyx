"""CPU kernels of `nll_loss` and `cross_entropy`."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport FLOAT32, FLOAT64, INT64, DType, arithmetic_dtype, itemsize
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, sizes_of, strides_of
from c10.op.cpu.engine.lines cimport Lines, LineOperand, add_lines, begin_lines, run_lines
from c10.op.cpu.engine.staging cimport byte_stride
from c10.op.cpu.engine.sums cimport data_or_null, doubles, staged, store_sums
from c10.op.cpu.loops.softmax cimport CROSS_ENTROPY, CROSS_ENTROPY_BACKWARD, Form, softmax_loop

from c10.op.cpu.backend import kernel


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


cdef int run_cross_entropy(Form form, TensorImpl input, double* labels, LineOperand out) except -1:
    cdef int64_t[2] strides = [2, 1]
    cdef Lines lines
    begin_lines(&lines, input, 1, 2)
    add_lines(&lines, input, out.loop_dtype)
    lines.operands[1] = LineOperand(<char*>labels, FLOAT64, FLOAT64, &strides[0], 2)
    lines.operands[2] = out
    lines.count, lines.rows, lines.settings = 3, softmax_loop(out.loop_dtype, False), &form
    run_lines(&lines)
    return 0


@kernel("nll_loss_forward")
@kernel("cross_entropy_loss")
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
            LineOperand(<char*>losses, FLOAT64, arithmetic_dtype(x.dtype), &strides[0], 1),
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


@kernel("nll_loss_backward")
def nll_loss_backward(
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
        run_cross_entropy(CROSS_ENTROPY_BACKWARD, input.impl, labels, LineOperand(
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
