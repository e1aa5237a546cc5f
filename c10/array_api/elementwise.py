"""The elementwise functions. Each is an op, after the standard's promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.array_api.data_types import result_type

# Each name, and after a colon the op's name if that is another.
_UNARY = """
abs acos acosh asin asinh atan atanh bitwise_invert:bitwise_not ceil conj cos cosh exp expm1 floor
imag isfinite isinf isnan log log10 log1p log2 logical_not negative positive real reciprocal sin
signbit sinh sqrt square tan tanh trunc
"""
_BINARY = """
add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide
equal:eq floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or
logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract
"""


def promoted(*operands: Any) -> list[Tensor]:
    """Tensors and numbers as tensors of their common dtype."""
    kind = result_type(*operands)
    like = next(x for x in operands if isinstance(x, Tensor))
    return [
        x.to(kind) if isinstance(x, Tensor) else like.new_tensor(x, dtype=kind) for x in operands
    ]


def _unary(op: Any) -> Callable[..., Tensor]:
    return lambda x, /: op(x)


def _binary(op: Any) -> Callable[..., Tensor]:
    takes_number = [kind == "Operand" for kind in op.public_signature.annotations]

    def function(x1: Any, x2: Any, /) -> Tensor:
        if isinstance(x1, Tensor) and isinstance(x2, Tensor):
            is_ready = x1.dtype is x2.dtype or bool(x1.ndim and x2.ndim)
        else:
            is_ready = takes_number[isinstance(x1, Tensor)]
        return op(x1, x2) if is_ready else op(*promoted(x1, x2))

    return function


def _functions(names: str, wrap: Callable[[Any], Any]) -> dict[str, Callable[..., Tensor]]:
    found = {}
    for entry in names.split():
        name, op = entry.partition(":")[0], getattr(c10, entry.rpartition(":")[2])
        found[name] = function = wrap(op)
        function.__name__ = function.__qualname__ = name
        function.__doc__, function.__module__ = op.docstring, "c10.array_api"
    return found


OVER_OPS = _functions(_UNARY, _unary) | _functions(_BINARY, _binary)


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    if min is None and max is None:
        return x.clone()
    found = x if min is None else x.clamp(min=min)
    return (found if max is None else found.clamp(max=max)).to(x.dtype)


def round(x: Tensor, /) -> Tensor:
    return c10.complex(x.real.round(), x.imag.round()) if x.is_complex() else x.round()


def sign(x: Tensor, /) -> Tensor:
    if x.is_complex():
        return x.sgn().masked_fill(x == 0, 0)
    return x.sign().where(~x.isnan(), x) if x.is_floating_point() else x.sign()


def where(condition: Tensor, x1: Any, x2: Any, /) -> Tensor:
    if isinstance(x1, Tensor) and isinstance(x2, Tensor):
        x1, x2 = promoted(x1, x2)
    return c10.where(condition, x1, x2)
