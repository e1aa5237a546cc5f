"""The CPU kernels of the margin losses, in float64. Invalid arguments go to the definitions."""

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from c10._tensor cimport Tensor
from c10.guts.dtype cimport FLOAT64, INT64, is_floating
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.staging cimport dense, integers
from c10.op.cpu.engine.sums cimport doubles
from c10.op.cpu.loops.cast cimport convert
from c10.op.registry cimport allocate_dense, backend_of

from c10.op.cpu.backend import kernel
from c10.op.nn.loss import chosen_reduction

cdef enum:
    FEW = 4096  # scores, beyond which the vector loops of a definition are faster


cdef inline double hinge(double x) noexcept:
    return 0 if x <= 0 else x


cdef object margins(
    TensorImpl input, TensorImpl target, int power, double margin, str reduction, str op
):
    """With a `power` of 0 the targets are lists of classes, and else one class for each row."""
    if not (dim_of(input) == 2 and input.numel and is_floating(input.dtype)):
        return NotImplemented
    cdef int64_t rows = sizes_of(input)[0], classes = sizes_of(input)[1], row, i, j, label, count
    if target.dtype != INT64 or target.dense_id != input.dense_id or not (
        dim_of(target) == 1 and target.numel == rows if power else same_sizes(input, target)
    ):
        return NotImplemented
    cdef TensorImpl wide = dense(input, FLOAT64, op)
    target = dense(target, INT64, op)
    cdef Storage room = doubles(rows + 2 * classes)
    cdef double* losses = <double*>room.data
    cdef double* rivals = losses + rows  # the scores of the classes that are not targets
    cdef double* wanted = rivals + classes
    cdef const double* scores = <double*>data_of(wide)
    cdef const int64_t* labels = integers(target)
    cdef double loss, term, total = 0
    for row in range(rows):
        memcpy(rivals, scores, classes * sizeof(double))
        count, loss = 0, 0
        while count < (1 if power else classes) and ((label := labels[count]) >= 0 or power):
            if not 0 <= label < classes:
                return NotImplemented
            wanted[count], rivals[label] = scores[label], -INFINITY
            count += 1
        for i in range(count):
            if not isfinite(wanted[i]):
                return NotImplemented
            for j in range(classes):
                term = hinge(margin - wanted[i] + rivals[j])
                loss += term * term if power == 2 else term
        losses[row] = loss / classes
        total += losses[row]
        scores += classes
        labels += 1 if power else classes
    cdef bint each = reduction == "none"
    cdef Tensor out = allocate_dense(backend_of(input), input.dtype, &rows, each, op)
    total /= rows if reduction == "mean" else 1
    losses = losses if each else &total
    convert(data_of(out.impl), input.dtype, 1, losses, FLOAT64, 1, out.impl.numel)
    return out


@kernel("multi_margin_loss")
def multi_margin_loss(
    Tensor input not None, Tensor target not None, p, double margin, weight, size_average, reduce,
    reduction,
):
    if weight is not None or p not in (1, 2) or input.impl.numel > FEW or not isfinite(margin):
        return NotImplemented
    op = "multi_margin_loss"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    return margins(input.impl, target.impl, p, margin, reduction, op)


@kernel("multilabel_margin_loss")
def multilabel_margin_loss(
    Tensor input not None, Tensor target not None, size_average, reduce, reduction
):
    op = "multilabel_margin_loss"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    return margins(input.impl, target.impl, 0, 1, reduction, op)
