"""Rules for reductions, and for the ops that work along lines."""

from __future__ import annotations

from typing import Any

from c10.export.onnx.program import INT64, Unsupported, Wire
from c10.export.onnx.translation import Translator, rule

_REDUCTIONS = {
    "sum": "ReduceSum", "mean": "ReduceMean", "prod": "ReduceProd", "amax": "ReduceMax",
    "amin": "ReduceMin", "max": "ReduceMax", "min": "ReduceMin",
}  # fmt: skip


def _computed(g: Translator, x: Wire) -> Wire:
    return g.wide(g.cast(x, g.result.dtype))


def _reduced(g: Translator, kind: str, x: Wire, dim: Any, keepdim: bool) -> Wire:
    dims = (dim,) if type(dim) is int else dim or range(len(x.shape))
    if not x.shape:
        return x
    return g.op(kind, x, axes=[axis % len(x.shape) for axis in dims], keepdims=int(keepdim))


@rule(" ".join(_REDUCTIONS))
def _reduce(g: Translator, x: Wire, dim: Any = None, keepdim: bool = False, *dtype: Any) -> Wire:
    if g.source == "mean" and 0 in x.shape:
        raise Unsupported  # ONNX leaves it undefined.
    return _reduced(g, _REDUCTIONS[g.source], _computed(g, x), dim, keepdim)


@rule("linalg_vector_norm")
def _norm(g: Translator, x: Wire, order: Any, dim: Any, keepdim: bool, dtype: Any) -> Wire:
    if order != 2 or not x.shape:
        raise Unsupported
    return _reduced(g, "ReduceL2", _computed(g, x), dim, keepdim)


def _position(g: Translator, kind: str, x: Wire, dim: int | None, keepdim: bool) -> Wire:
    if dim is None or not x.shape:
        flat = g.op("Reshape", g.wide(x), (-1,))
        return g.reshape(g.op(kind, flat, to=INT64), g.result.shape)
    return g.op(kind, g.wide(x), axis=dim % len(x.shape), keepdims=int(keepdim), to=INT64)


@rule("argmax argmin")
def _arg(g: Translator, x: Wire, dim: int | None, keepdim: bool) -> Wire:
    return _position(g, f"Arg{g.source[3:].title()}", x, dim, keepdim)


@rule("max_dim min_dim")
def _extreme(g: Translator, x: Wire, dim: int, keepdim: bool) -> tuple[Wire, Wire]:
    which = g.source[:3].title()
    values = _reduced(g, f"Reduce{which}", g.wide(x), dim, keepdim)
    return values, _position(g, f"Arg{which}", x, dim, keepdim)


@rule("cumsum")
def _cumsum(g: Translator, x: Wire, dim: int, dtype: Any) -> Wire:
    return g.op("CumSum", _computed(g, x), g.constant(dim)) if x.shape else x


@rule("softmax log_softmax")
def _softmax(g: Translator, x: Wire, dim: int | None, dtype: Any) -> Wire:
    if dim is None or not x.shape:
        raise Unsupported
    return g.op("Softmax" if g.source == "softmax" else "LogSoftmax", _computed(g, x), axis=dim)


@rule("topk")
def _topk(g: Translator, x: Wire, k: int, dim: int, largest: bool, *unused: Any) -> list[Wire]:
    if not x.shape:
        return [x, g.constant(0)]
    x = g.wide(x)
    return g.op("TopK", x, (k,), axis=dim, largest=int(largest), to=[x.dtype, INT64])


@rule("sort argsort")
def _sort(g: Translator, x: Wire, dim: int, descending: bool, stable: Any) -> list[Wire]:
    """TopK puts equal elements in the order of their positions, so it is stable."""
    both = _topk(g, x, x.shape[dim] if x.shape else 1, dim, descending)
    return both if g.source == "sort" else both[1:]
