"""Matrix products that are one call of the CPU's routine, with no copy."""

from __future__ import annotations

from typing import Any

from c10.ir.cpu.members import FLOATS
from c10.ir.cpu.steps import Multiply
from c10.ir.cpu.sweep import Place
from c10.ir.node import Node, Number, Value
from c10.op import roles


class Product:
    """`alpha * a @ b + beta * addend`. A matrix is a value and its two strides."""

    def __init__(self, out: Value, sizes: Any, matrices: list[Any], alpha: float, beta: float):
        self.dtype, self.sizes, self.matrices = out.dtype, sizes, matrices
        self.alpha, self.beta = alpha, beta

    def step(self, place: Place) -> Multiply:
        size = self.dtype.itemsize
        matrices = [m and (place(m[0]), m[1] * size, m[2] * size) for m in self.matrices]
        return Multiply(self.dtype, self.sizes, *matrices, self.alpha, self.beta)


def as_product(node: Node) -> Product | None:
    if not isinstance(role := node.role, roles.Product):
        return None
    a, b, addend, beta, alpha = role.operands(node.op, node.args)
    out = node.fresh[0]
    if out.dtype not in FLOATS or len(b.shape) > 2 or Number in (type(alpha), type(beta)):
        return None

    has_columns = len(b.shape) == 2
    leading = a.shape[:-1]
    b_strides = (*b.strides, 0)[:2]
    if role.transposes and has_columns:
        b_strides = b_strides[::-1]
    matrices: list[Any] = [
        _as_matrix(out, out.shape, has_columns),
        _as_matrix(a, a.shape, True),
        (b, *b_strides),
        _as_matrix(addend, out.shape, has_columns) if addend is not None and beta else (),
    ]
    if None in matrices:
        return None
    matrices[3] = matrices[3] or None
    rows = a.numel // a.shape[-1] if leading else 1
    return Product(out, (rows, out.numel // rows, a.shape[-1]), matrices, alpha, beta)


def _as_matrix(value: Value, shape: tuple[int, ...], has_columns: bool) -> Any:
    """The value, broadcast to `shape`, with its leading dimensions as rows, if they can be."""
    strides = [0] * (len(shape) - len(value.shape))
    strides += [
        0 if n == 1 else stride for n, stride in zip(value.shape, value.strides, strict=True)
    ]
    column_stride = strides.pop() if has_columns else 0
    row_stride, rows = 0, 1
    for d in reversed(range(len(strides))):
        if rows == 1:
            row_stride = strides[d]
        elif shape[d] > 1 and strides[d] != row_stride * rows:
            return None
        rows *= shape[d]
    return value, row_stride, column_stride
