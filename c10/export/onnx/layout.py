"""Rules for the ops that make, view, join and index tensors."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.export.onnx.program import BOOL, FLOAT32, FLOAT64, INT64, Unsupported, Wire
from c10.export.onnx.translation import Translator, rule, substitute
from c10.op import ops
from c10.op.annotations import Ints

LAST, FIRST = (1 << 63) - 1, -(1 << 63)


@rule("detach variable_data")
def _same(g: Translator, x: Wire) -> Wire:
    return x


@rule("view_dtype")
def _view_dtype(g: Translator, x: Wire, dtype: Any) -> Wire:
    if dtype is not g.node.inputs[0].dtype:
        raise Unsupported("it reads a tensor's bytes as another dtype")
    return x


@rule("view")
def _view(g: Translator, x: Wire, size: Ints) -> Wire:
    result = g.reshape(x, shape := g.result.shape)
    if x.factors and shape[-1:] == x.shape[-1:]:
        rows, weight, bias = x.factors
        result.factors = g.reshape(rows, shape[:-1] + weight.shape[-1:]), weight, bias
    return result


@rule("expand")
def _expand(g: Translator, x: Wire, size: Ints, implicit: bool) -> Wire:
    return g.expand(x, g.result.shape)


@rule("permute")
def _permute(g: Translator, x: Wire, dims: Any) -> Wire:
    order = [dim % len(dims) for dim in dims]
    return x if order == sorted(order) else g.op("Transpose", x, perm=order)


@rule("transpose t")
def _transpose(g: Translator, x: Wire, first: int = 0, second: int = -1) -> Wire:
    if order := list(range(len(x.shape))):
        order[first], order[second] = order[second], order[first]
    return _permute(g, x, order)


@rule("squeeze")
def _squeeze(g: Translator, x: Wire, dims: Ints | None) -> Wire:
    chosen = range(len(x.shape)) if dims is None or not x.shape else dims
    axes = sorted(dim % len(x.shape) for dim in chosen if x.shape[dim] == 1)
    return g.op("Squeeze", x, axes) if axes else x


@rule("unsqueeze")
def _unsqueeze(g: Translator, x: Wire, dim: int) -> Wire:
    return g.op("Unsqueeze", x, (dim,))


@rule("select")
def _select(g: Translator, x: Wire, dim: int, index: int) -> Wire:
    return g.op("Gather", x, g.constant(index), axis=dim)


@rule("narrow")
def _narrow(g: Translator, x: Wire, dim: int, start: int, length: int) -> Wire:
    start += x.shape[dim] if start < 0 else 0
    return g.op("Slice", x, (start,), (start + length,), (dim,))


@rule("split_with_sizes")
def _split(g: Translator, x: Wire, sizes: Ints, dim: int) -> list[Wire]:
    return g.op("Split", x, sizes, axis=dim, to=[x.dtype] * len(sizes))


@rule("unbind")
def _unbind(g: Translator, x: Wire, dim: int) -> list[Wire]:
    return [_select(g, x, dim, index) for index in range(x.shape[dim])]


@rule("slice")
def _slice(g: Translator, x: Wire, key: Any) -> Wire:
    items, sizes = list(key) if type(key) is tuple else [key], x.shape
    rest = len(sizes) - sum(item is not None and item is not ... for item in items)
    cuts, picks, added, dim = [], list[tuple[int, int]](), list[int](), 0
    for item in items:
        if item is None:
            added.append(dim - len(picks) + len(added))
        elif item is ...:
            dim, rest = dim + rest, 0
        elif type(item) is int:
            picks.append((dim, item))
        elif item != slice(None):
            step = item.step or 1
            start = (0 if step > 0 else -1) if item.start is None else item.start
            stop = (LAST if step > 0 else FIRST) if item.stop is None else item.stop
            if step < 0 and (start < -sizes[dim] or stop >= sizes[dim]):
                start, stop = 0, 0  # Python gives nothing here, and ONNX may give an element.
            cuts.append([max(FIRST, min(n, LAST)) for n in (start, stop, dim, step)])
        dim += item is not None and item is not ...
    x = g.op("Slice", x, *zip(*cuts, strict=True)) if cuts else x
    for dim, index in reversed(picks):
        x = _select(g, x, dim, index)
    return g.op("Unsqueeze", x, added) if added else x


@rule("flip")
def _flip(g: Translator, x: Wire, dims: Ints) -> Wire:
    if not (dims and x.shape):
        return x
    result = g.op("Slice", x, back := (-1,) * len(dims), (FIRST,) * len(dims), dims, back)
    if x.factors and dims == (0,) and x.shape[1:]:
        result.factors = _flip(g, x.factors[0], dims), *x.factors[1:]
    return result


@rule("diagonal")
def _diagonal(g: Translator, x: Wire, offset: int, first: int, second: int) -> Wire:
    first, second = first % len(x.shape), second % len(x.shape)
    others = [dim for dim in range(len(x.shape)) if dim not in (first, second)]
    width, shape = x.shape[second], (*g.result.shape[:-1], x.shape[first] * x.shape[second])
    flat = g.reshape(_permute(g, x, [*others, first, second]), shape)
    places = g.op("Mul", g.positions(g.result.shape[-1:]), width + 1)
    return g.op("Gather", flat, g.op("Add", places, max(offset, -offset * width)), axis=-1)


@rule("unfold")
def _unfold(g: Translator, x: Wire, dim: int, size: int, step: int) -> Wire:
    if not x.shape:
        return g.expand(x, g.result.shape)
    dim %= len(x.shape)
    starts = g.op("Mul", g.positions((g.result.shape[dim], 1)), step)
    windows = g.op("Gather", x, g.op("Add", starts, g.positions((size,))), axis=dim)
    return _permute(g, windows, [*range(dim + 1), *range(dim + 2, len(x.shape) + 1), dim + 1])


@rule("cat")
def _cat(g: Translator, pieces: list[Wire], dim: int) -> Wire:
    rank = len(g.result.shape)  # An empty vector may stand among tensors of any rank.
    kept = [g.cast(piece, g.result.dtype) for piece in pieces if len(piece.shape) == rank]
    return g.op("Concat", *kept, axis=dim if rank > 1 else 0)


@rule("stack")
def _stack(g: Translator, pieces: list[Wire], dim: int) -> Wire:
    layers = [_unsqueeze(g, g.cast(piece, g.result.dtype), dim) for piece in pieces]
    return g.op("Concat", *layers, axis=dim)


@rule("tril triu")
def _triangle(g: Translator, x: Wire, diagonal: int) -> Wire:
    return g.op("Trilu", x, g.constant(diagonal), upper=int(g.source == "triu"))


def _pads(x: Wire, widths: Ints) -> list[int]:
    kept = [0] * (len(x.shape) - len(widths) // 2)
    return [*kept, *widths[-2::-2], *kept, *widths[::-2]]


@rule("constant_pad_nd")
def _constant_pad(g: Translator, x: Wire, widths: Ints, value: Any) -> Wire:
    if min(widths, default=-1) < 0 or 0 in x.shape:
        raise Unsupported
    return g.op("Pad", x, _pads(x, widths), value)


@rule("border_pad_nd")
def _border_pad(g: Translator, x: Wire, widths: Ints, mode: str) -> Wire:
    if mode == "circular" or 0 in x.shape:
        raise Unsupported
    return g.op("Pad", x, _pads(x, widths), mode="reflect" if mode == "reflect" else "edge")


@rule("arange")
def _arange(g: Translator, start: Any, end: Any, step: Any, dtype: Any, device: Any) -> Wire:
    start = 0 if end is None or start is None else start
    if not g.result.dtype.is_floating_point:
        start, step = int(start), int(step)
    steps = g.op("Range", g.constant(0), g.result.shape[0], 1)
    steps = g.cast(steps, FLOAT64 if float in (type(start), type(step)) else INT64)
    steps = steps if step == 1 else g.op("Mul", steps, step)
    return steps if start == 0 else g.op("Add", steps, start)


@rule("draw")
def _draw(g: Translator, size: Ints, law: str, first: Any, second: Any, *rest: Any) -> Wire:
    is_whole = law in ("integers", "permutation")
    like = g.expand(g.constant(0, FLOAT64 if is_whole or rest[0] is FLOAT64 else FLOAT32), size)
    if law == "normal":
        return g.op("Add", g.op("Mul", g.op("RandomNormalLike", like), second), first)
    unit = g.op("RandomUniformLike", like)
    if law == "uniform":
        return g.op("Add", g.op("Mul", unit, second - first), first)
    if law == "bernoulli":
        return g.op("Mul", g.cast(g.op("Less", unit, first, to=BOOL), unit.dtype), second)
    if law == "exponential":
        return g.op("Div", g.op("Log", g.op("Sub", 1, unit)), -first)
    if law == "integers":
        return g.op("Add", g.op("Floor", g.op("Mul", unit, second - first + 1)), first)
    return g.op("TopK", unit, size, to=[FLOAT64, INT64])[1]


# Indexing


@rule("embedding")
def _embedding(g: Translator, index: Wire, table: Wire, *settings: Any) -> Wire:
    return g.op("Gather", table, index)


@rule("index_select")
def _index_select(g: Translator, x: Wire, dim: int, index: Wire) -> Wire:
    if not x.shape or not index.shape:
        raise Unsupported
    return g.op("Gather", x, index, axis=dim)


@rule("index")
def _index(g: Translator, x: Wire, indices: list[Wire | None]) -> Wire:
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    first = min(given)
    if len(given) == 1:
        return g.op("Gather", x, given[first], axis=first)
    others = [dim for dim in range(len(x.shape)) if dim not in given]
    first *= max(given) - first + 1 == len(given)  # where the indices' dimensions go
    count = len(g.result.shape) - len(others)
    shape = g.result.shape[first : first + count]
    columns = [_unsqueeze(g, g.expand(g.cast(i, INT64), shape), -1) for i in given.values()]
    found = g.op("GatherND", _permute(g, x, [*given, *others]), g.op("Concat", *columns, axis=-1))
    rank = len(g.result.shape)
    return _permute(
        g, found, [*range(count, count + first), *range(count), *range(count + first, rank)]
    )


@substitute("index_put")
def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool) -> Tensor:
    places = ops.index(ops.arange(x.numel(), device=x.device).view(x.shape), indices)
    put = ops.scatter_add if accumulate else ops.scatter
    return put(x.flatten(), 0, places.flatten(), values.expand(places.shape).flatten()).view(
        x.shape
    )


@substitute("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = ops.broadcast_tensors(x, mask)
    values = ops.cat([source.new_zeros(1), source.flatten()])
    return ops.where(mask, values.index_select(0, mask.flatten().cumsum(0)).view(x.shape), x)


@substitute("segment_reduce")
def _segment_reduce(
    x: Tensor, reduce: str, lengths: Any, offsets: Any, axis: int, unsafe: bool, initial: Any
) -> Tensor:
    """Without the check of the segments, which reads them."""
    return ops.segment_reduce.apply_definition((x, reduce, lengths, offsets, axis, True, initial))


@rule("gather")
def _gather(g: Translator, x: Wire, dim: int, index: Wire, sparse_grad: bool) -> Wire:
    if not x.shape or not index.shape:
        raise Unsupported
    return g.op("GatherElements", x, index, axis=dim)


@rule("scatter scatter_add scatter_reduce_forward")
def _scatter(g: Translator, x: Wire, dim: int, index: Wire, source: Any, *how: str) -> Wire:
    if 0 in index.shape:
        return x
    how = ("add",) if g.source == "scatter_add" else how
    reduction = {"add": "add", "prod": "mul", "amax": "max", "amin": "min"}[how[0]] if how else None
    if reduction in ("max", "min") and g.opset < 18:
        raise Unsupported(f"opset {g.opset} can't scatter with {reduction}")
    source, shape = g.operand(source, x.dtype), index.shape or (1,)
    if source.shape and source.shape != shape:
        source = g.op("Slice", source, (0,) * len(shape), shape)
    else:
        source = g.expand(source, shape)
    parts = g.expand(x, x.shape or (1,)), g.expand(index, shape), source
    if reduction is None:
        return g.reshape(g.op("ScatterElements", *parts, axis=dim), x.shape)
    parts = g.wide(parts[0]), parts[1], g.wide(source)
    return g.reshape(g.op("ScatterElements", *parts, axis=dim, reduction=reduction), x.shape)


@rule("nonzero")
def _nonzero(g: Translator, x: Wire) -> Wire:
    """Only of a constant: otherwise the sizes that follow would depend on data."""
    if not x.shape:
        return g.filled(0, g.result)
    return g.op("Transpose", g.op("NonZero", g.cast(x, BOOL), to=INT64))


@rule("index_by_mask")
def _index_by_mask(g: Translator, x: Wire, mask: Wire) -> Wire:
    if not mask.shape:
        raise Unsupported
    return g.op("GatherND", x, _nonzero(g, mask))
