"""The nodes that a sweep can run: pointwise ops that have a loop, copies, fills and folds."""

from __future__ import annotations

from math import prod
from typing import Any

from c10.guts.dtype import dtype, dtypes
from c10.ir.cpu.instructions import Loop, find_loop
from c10.ir.cpu.steps import MOMENTS_FOLD, STRIP_LENGTH
from c10.ir.node import Node, Number, Value
from c10.ir.passes.fusion import TOTAL, Member, has_even_rows
from c10.op import ops
from c10.op.cpu.backend import cpu
from c10.op.cpu.engine.pointwise import LoopKernel
from c10.op.cpu.engine.reducer import FoldKernel
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.roles import Copy, Fill

MAX_ROW = 16384
FLOATS = dtypes["float32"], dtypes["float64"]


class Map(Member):
    """A pointwise op or a copy. Each operand is (value, dtype if a scalar, dtype in the loop)."""

    def __init__(
        self, node: Node, target: Value, operands: list[Any], loop: Loop | None, result: dtype
    ):
        super().__init__(node, target, [o for o, _, _ in operands if type(o) is Value])
        self.operands, self.loop, self.result = operands, loop, result


class Fold(Member):
    def __init__(self, node: Node, split: int, fold: int, divisor: float, root: bool) -> None:
        super().__init__(node, node.fresh[0], [*node.inputs], split)
        self.fold, self.divisor, self.root = fold, divisor, root


def as_map(node: Node) -> Map | None:
    op = node.op.functional or node.op
    target = (node.written or node.fresh)[0]
    # Eager code does every copy and fill with the kernel of `copy_`.
    if isinstance(role := node.role, (Copy, Fill)) and ops.copy_.is_replaceable(cpu.type_id):
        operands = [(role.source(op, node.args), target.dtype, target.dtype)]
        member = Map(node, target, operands, None, target.dtype)
    elif isinstance(op, Pointwise) and type(kernel := op.kernel(cpu.type_id)) is LoopKernel:
        compute, result = node.compute
        loop = find_loop(op.name, compute) if compute.is_basic else None
        if loop is None or len(loop.dtypes) != len(node.args) + 1:
            return None
        if loop.divides and not (type(node.args[1]) is int and 0 < abs(node.args[1]) < 128):
            return None
        operands = list(zip(node.args, kernel.scalar_dtypes(compute), loop.dtypes[1:], strict=True))
        member = Map(node, target, operands, loop, result)
    else:
        return None
    for source in member.sources.values():
        if source.buffer is target.buffer and source != member.target:
            return None  # It may overlap the target, and then eager code copies it first.
    return member


def fold_of(node: Node) -> tuple[int, int, float, bool] | None:
    """For a reduction to one floating result: (a bit for each axis, fold, divisor, root)."""
    op = node.op
    kernel = op.kernel(cpu.type_id) if isinstance(op, Reduction) else None
    if not isinstance(kernel, FoldKernel) or len(node.outputs) != 1:
        return None
    source, target = node.args[0], node.fresh[0]
    if target.dtype not in FLOATS or source.dtype.itemsize > target.dtype.itemsize:
        return None
    if not source.shape or source.dtype.is_complex:
        return None
    dims = node.args[op.dim_index] if op.dim_index >= 0 else None
    dims = (dims,) if isinstance(dims, int) else dims or range(len(source.shape))
    fold = kernel.describe(node.args, prod(source.shape[dim] for dim in dims))
    return fold and (sum(1 << dim % len(source.shape) for dim in dims), *fold)


def as_fold(node: Node) -> Fold | None:
    found = fold_of(node)
    if found is None:
        return None
    axes, fold, divisor, root = found
    shape = node.args[0].shape
    reduced = [axes >> dim & 1 for dim, size in enumerate(shape) if size != 1]
    split = reduced.count(0)
    if reduced != sorted(reduced) or split == len(reduced):
        return None
    member = Fold(node, split, fold, divisor, root)
    if split == TOTAL:
        return None if fold == MOMENTS_FOLD else member
    (source,) = member.sources.values()
    is_short = prod(member.sizes[split:]) <= MAX_ROW
    return member if is_short and has_even_rows(source, member.sizes, split) else None


class Scalars:
    """The memory in which a plan's loops find their operands that are numbers."""

    def __init__(self) -> None:
        self.constants: dict[Any, Value] = {}
        self.numbers: dict[tuple[int, dtype], Value] = {}

    def value(self, number: Any, via: dtype, wanted: dtype, length: int, is_strip: bool) -> Value:
        """A constant array that repeats the number as `wanted`; for a Number, a slot of `via`."""
        if isinstance(number, Number):
            if (number.index, via) not in self.numbers:
                self.numbers[number.index, via] = Value.root(cpu.device, via, (), ())
            return self.numbers[number.index, via]
        key, length = (repr(number), via, wanted, is_strip), STRIP_LENGTH if is_strip else length
        if key not in self.constants or self.constants[key].numel < length:
            single = ops.scalar_tensor(number, dtype=via, device=cpu.device)
            run = ops.empty(length, dtype=wanted, device=cpu.device).copy_(single)
            self.constants[key] = Value.root(cpu.device, wanted, (length,), (1,), run)
        return self.constants[key]
