"""The stages of each op that the generator takes whole. All other ops are inlined down to these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from c10.codegen import products, windows
from c10.codegen.draws import drawn
from c10.codegen.expressions import PRIMITIVES, SHORTCUTS
from c10.codegen.lines import add_scan, add_sort
from c10.codegen.nests import (
    StageList,
    access,
    broadcast_strides,
    dense_strides,
    inside,
    operand,
    within,
)
from c10.codegen.terms import (
    BOOL,
    INT64,
    ZERO,
    Term,
    all_of,
    arithmetic_dtype,
    cast,
    constant,
    index,
    load,
)
from c10.guts.dtype import dtype
from c10.ir.node import Value
from c10.op import ops
from c10.op.shapes import broadcast_shapes

MAX_JOINED = 8  # pieces that one stage chooses among


def _pointwise(name: str, stages: StageList, out: Value, *operands: Any) -> None:
    numbers = operands[name == "where" :]
    kind = next((value.dtype for value in numbers if type(value) is Value), out.dtype)
    # As on the CPU, arithmetic on 16-bit floats takes numbers unrounded, and comparisons don't.
    kind = kind if out.dtype is BOOL else arithmetic_dtype(kind)
    terms = [operand(value, out.shape, kind) for value in numbers]
    if name == "where":
        terms.insert(0, operand(operands[0], out.shape, BOOL))
    stages.assign(out, Term(name, out.dtype, tuple(terms)))


def _copy(stages: StageList, out: Value, source: Any) -> None:
    stages.assign(out, operand(source, out.shape, out.dtype))


def _fold(kind: str, stages: StageList, out: Value, input: Value, dim: Any) -> None:
    dims, shape = (dim,) if type(dim) is int else dim, input.shape
    if not input.numel:
        stages.assign(out, constant(int(kind == "mul"), out.dtype))
        return
    terms = [operand(input, shape)]
    if kind == "argmax":
        terms.append(index(0, [axis == dim for axis in range(len(shape))]))
    stages.add(kind, shape, operand(out, shape), terms, sum(1 << axis for axis in dims))


def _arange(stages: StageList, out: Value, start: float, step: float) -> None:
    is_whole = type(start) is not float and type(step) is not float
    if is_whole and abs(step) * out.numel < 1 << 30:
        stages.assign(out, index(int(start), [int(step)]))
        return
    kind = INT64 if is_whole else stages.target.widest_float
    distance = Term("mul", kind, (cast(index(0, [1]), kind), constant(step, kind)))
    stages.assign(out, Term("add", kind, (constant(start, kind), distance)))


def _selection(
    stages: StageList, input: Value, indices: tuple[Value | None, ...]
) -> tuple[tuple[int, ...], Term]:
    """The shape of `input[indices]`, and its elements."""
    used = {dim: value for dim, value in enumerate(indices) if value is not None}
    block = tuple(broadcast_shapes(*[value.shape for value in used.values()]))
    others = [dim for dim in range(len(input.shape)) if dim not in used]
    # As in NumPy, the block replaces adjacent indexed dimensions, and otherwise comes first.
    start = min(used) if max(used) - min(used) + 1 == len(used) else 0
    shape, strides = [input.shape[d] for d in others], [input.strides[d] for d in others]
    shape[start:start], strides[start:start] = block, [0] * len(block)
    offset, shift, conditions = 0, ZERO, []
    for dim, value in used.items():
        steps = [0] * start + broadcast_strides(value, block) + [0] * (len(others) - start)
        (position,) = stages.inlined([cast(load(access(value, steps)), INT64)], shape, input.buffer)
        size, stride = input.shape[dim], input.strides[dim]
        low, high = position.data.bounds(shape) if position.op == "index" else (-1, 0)
        if 0 <= low <= high < size:
            offset += position.data.offset * stride
            strides = [s + p * stride for s, p in zip(strides, position.data.strides, strict=True)]
            continue
        from_end = Term("add", INT64, (position, constant(size, INT64)))
        position = Term("where", INT64, (Term("lt", BOOL, (position, ZERO)), from_end, position))
        conditions.append(Term("checked", BOOL, (within(position, size),)))
        shift = Term("add", INT64, (shift, Term("mul", INT64, (position, constant(stride, INT64)))))
    return tuple(shape), load(access(input, strides, offset), shift, all_of(conditions))


def _index(stages: StageList, out: Value, input: Value, indices: Any) -> None:
    stages.assign(out, _selection(stages, input, indices)[1])


def _index_put(stages: StageList, input: Value, indices: Any, values: Value, adds: bool) -> None:
    kind = arithmetic_dtype(input.dtype) if adds else input.dtype
    # Rounded after each addition, a sum of 16-bit floats would soon stop growing.
    totals = input if kind is input.dtype else stages.temporary(kind, input.shape)
    if totals is not input:
        _copy(stages, totals, input)
    shape, target = _selection(stages, totals, indices)
    stages.add("accumulate" if adds else "map", shape, target, [cast(operand(values, shape), kind)])
    if totals is not input:
        _copy(stages, input, totals)


def _framed(piece: Value, shape: tuple[int, ...], starts: list[int], otherwise: Term) -> Term:
    """`piece` where it lies in `shape`, given where each of its dimensions starts."""
    units = [[axis == dim for axis in range(len(shape))] for dim in range(len(shape))]
    limits = zip([-start for start in starts], units, piece.shape, strict=True)
    valid = inside(shape, list(limits))
    shift = -sum(start * stride for start, stride in zip(starts, piece.strides, strict=True))
    value = cast(load(access(piece, piece.strides, shift), ZERO, valid), otherwise.dtype)
    return Term("where", otherwise.dtype, (valid, value, otherwise))


def _cat(stages: StageList, out: Value, pieces: tuple[Value, ...], dim: int, kind: dtype) -> None:
    pieces, offset = tuple([piece for piece in pieces if piece.numel]), out.offset
    count = MAX_JOINED if stages.target.threads > 1 else 1  # One thread has no launches to save.
    for first in range(0, len(pieces), count):
        some = pieces[first : first + count]
        shape = (*out.shape[:dim], sum(p.shape[dim] for p in some), *out.shape[dim + 1 :])
        term, starts = constant(0, kind), [0] * len(shape)
        for piece in some:
            term = _framed(piece, shape, starts, term)
            starts[dim] += piece.shape[dim]
        stages.assign(Value(out.buffer, kind, shape, out.strides, offset), term)
        offset += shape[dim] * out.strides[dim] * kind.itemsize


def _pad(stages: StageList, out: Value, input: Value, widths: Any, value: float) -> None:
    term, starts = constant(value, out.dtype), [before for before, _ in widths]
    stages.assign(out, _framed(input, out.shape, starts, term) if input.numel else term)


def _draw(stages: StageList, out: Value, name: str, first: Any, second: Any, source: Any) -> None:
    stages.generators.append(source)
    at = -2 * len(stages.generators)
    seed, count = Term("number", INT64, (), at), Term("number", INT64, (), at + 1)
    if prod(out.shape):
        position = index(0, dense_strides(out.shape))
        stages.assign(out, drawn(out.dtype, name, first, second, (seed, count, position)))


# Each takes a StageList, and then what a kernel of the op is given.
BUILDERS: dict[Any, Callable[..., None]] = {
    **{getattr(ops, name): partial(_pointwise, name) for name in PRIMITIVES | SHORTCUTS},
    ops.copy_: _copy,
    ops.sum: partial(_fold, "add"),
    ops.prod: partial(_fold, "mul"),
    ops.amax: partial(_fold, "maximum"),
    ops.argmax: partial(_fold, "argmax"),
    ops.cumsum: add_scan,
    ops.argsort: add_sort,
    ops.arange: _arange,
    ops.index: _index,
    ops.index_put: _index_put,
    ops.cat: _cat,
    ops.constant_pad_nd: _pad,
    ops.draw: _draw,
    ops.bmm: products.add_matmul,
    ops.matmul: products.add_matmul,
    ops.convolution: windows.add_convolution,
    ops.convolution_transpose: windows.add_convolution_transpose,
    ops.convolution_backward_weight: windows.add_convolution_backward_weight,
    ops.max_pool_with_indices: windows.add_max_pool,
}
# The calls of those ops that have no stages: shuffles, and pooling with adaptive windows.
DECLINED: dict[Any, Callable[..., bool]] = {
    ops.draw: lambda out, distribution, *rest: distribution == "permutation",
    ops.max_pool_with_indices: lambda out, input, windows, kernel, *rest: 0 in kernel,
}
