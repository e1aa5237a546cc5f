"""Calls that a small, ordinary sample would not catch a kernel out on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, nan
from typing import Any

import c10
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.testing.samples import Call, sample

# Odd sides, whose squares pass the usual sizes of a block and of a 16-bit count.
LARGE, VERY_LARGE = 37, 263
LONG_SUM = 1 << 20


def _changed(call: Call, wanted: Callable[[Any], bool], change: Callable[[Any], Any]) -> Call:
    return call.map(lambda v: change(v.clone()) if isinstance(v, c10.Tensor) and wanted(v) else v)


def _with_last(tensor: c10.Tensor, value: int) -> c10.Tensor:
    tensor.view(-1)[-1] = value
    return tensor


def _is_integer(tensor: c10.Tensor) -> bool:
    return tensor.dtype is c10.int64 and tensor.numel() > 0


def _sample(op: Op, n: int, dtype: c10.dtype) -> list[Call]:
    try:
        return [sample(op, n, dtype=dtype)]
    except (RuntimeError, TypeError, ValueError, IndexError):  # Making it may need another dtype.
        return []


def hard_calls(op: Op, real: c10.dtype | None) -> Iterator[tuple[str, Call, c10.dtype]]:
    """Each with a label and its dtype. `real` is the backend's finest floating dtype."""
    is_plain = isinstance(op, Pointwise | Reduction)
    for dtype in filter(None, (real, c10.int64)):
        if is_plain or op.group != "wide":  # Large factorisations depend on their conditioning.
            for call in _sample(op, VERY_LARGE if is_plain or op.is_primitive else LARGE, dtype):
                yield "large", call, dtype
    if not op.is_primitive or op.random or not (is_plain or op.group != "wide"):
        return
    if real and is_plain:
        places = iter(range(0, 99, 2))

        def with_specials(tensor: c10.Tensor) -> c10.Tensor:
            flat, start = tensor.view(-1), next(places)
            flat[start + 1], flat[start + 8], flat[start + 12], flat[-1] = nan, inf, -inf, nan
            return tensor

        call = _changed(sample(op, 5, dtype=real), c10.Tensor.is_floating_point, with_specials)
        yield "NaN and infinities", call, real
    call = sample(op, 5, dtype=c10.int64)
    if values := [tensor for tensor in call.tensors() if _is_integer(tensor)]:
        call = _changed(call, lambda t: t is values[0], lambda t: t * ((1 << 33) + 1))
        yield "beyond 32 bits", call, c10.int64
    if op is c10.arange:
        yield "beyond 32 bits", Call((1 << 40, (1 << 40) + 9), call.kwargs), c10.int64
    if op is c10.sum:
        for dim in 0, 1:
            tenths = c10.full((LONG_SUM, 2), 0.1, dtype=c10.float32, device="cpu")
            yield "a long sum", Call((tenths.transpose(0, dim).contiguous(), dim), {}), c10.float32


def bad_calls(op: Op, real: c10.dtype | None) -> Iterator[tuple[str, Call]]:
    """Calls whose data is wrong, for an op that may raise on that."""
    if op.raises == "integers":
        call = sample(op, 5, dtype=c10.int64)
        last = call.tensors()[-1]
        yield "a divisor of 0", _changed(call, lambda t: t is last, lambda t: _with_last(t, 0))
    elif op.raises and real:
        for index in 1000, -1000:
            call = sample(op, 5, dtype=real)
            if any(map(_is_integer, call.tensors())):
                change = lambda tensor, index=index: _with_last(tensor, index)  # noqa: E731
                yield f"an index of {index}", _changed(call, _is_integer, change)
