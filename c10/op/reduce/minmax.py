"""Largest and smallest elements, and where they are. A NaN is both the largest and the smallest."""

from __future__ import annotations

from c10.op.annotations import Ints, Tensor
from c10.op.declare import FUNCTION, METHOD, OUT, composite, ops
from c10.op.reduction import INDEX, NUMERIC, VALUE, reduction, unreduce
from c10.op.transforms import ORDERED, POSITIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMS = FUNCTION | METHOD | OUT


def _mirrored(input: Tensor) -> Tensor:
    """An order-reversing map of the elements. Negation would overflow on the least integer."""
    return -input if input.is_floating_point() else ~input


def _shared_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: Ints | None) -> Tensor:
    chosen = input == unreduce(result, input.shape, dim)
    return unreduce(grad, input.shape, dim) / chosen.sum(dim, True) * chosen


def whole_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """The gradient of one element chosen from a whole tensor, shared among those equal to it."""
    chosen = input.isclose(result, 0.0, 0.0, True)
    return ops.where(chosen, grad / chosen.sum(), 0)


def chosen_gradient(grad: tuple, result: tuple, input_shape: Ints, dim: int) -> Tensor:
    """The gradient of `(values, indices)` chosen along `dim`, each position at most once."""
    if not input_shape:
        return grad[0]
    values, indices = grad[0], result[1]
    if indices.ndim < len(input_shape):
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    return values.new_zeros(input_shape).scatter_(dim, indices, values)


def chosen_tangent(tangent: Tensor, result: tuple, dim: int) -> tuple:
    """The tangent of `(values, indices)` chosen along `dim`."""
    if result[1].ndim == tangent.ndim:
        return tangent.gather(dim, result[1]), None
    return tangent.gather(dim, result[1].unsqueeze(dim)).squeeze(dim), None


_WHOLE = {"forms": FORMS, "if_empty": RuntimeError, "derivative": whole_gradient, "uints": ORDERED}
_EXTREME = _WHOLE | {"derivative": _shared_gradient}
_POSITION = {
    "forms": FORMS, "if_empty": IndexError, "gives": (INDEX,), "takes": NUMERIC,
    "refusal": RuntimeError, "uints": POSITIONS,
}  # fmt: skip
CHOICE = {
    "gives": (VALUE, INDEX), "returns": ("values", "indices"), "derivative": chosen_gradient,
    "tangent": chosen_tangent, "uints": ORDERED,
}  # fmt: skip


@reduction(primitive=True, **_EXTREME)
def amax(input: Tensor, dim: Ints | None = (), keepdim: bool = False) -> Tensor:
    """The largest element over `dim`, or of the whole tensor. Ties share the gradient."""


@reduction(**_EXTREME)
def amin(input: Tensor, dim: Ints | None = (), keepdim: bool = False) -> Tensor:
    """The smallest element over `dim`, or of the whole tensor. Ties share the gradient."""
    return _mirrored(_mirrored(input).amax(dim, keepdim))


@reduction(primitive=True, **_POSITION)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, or in the flattened tensor."""


@reduction(**_POSITION)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, or in the flattened tensor."""
    return _mirrored(input).argmax(dim, keepdim)


def _with_positions(input: Tensor, keys: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    indices = (keys if keys.is_floating_point() else keys.long()).argmax(dim, True)
    return input.gather(dim, indices), indices


@reduction(forms=0, if_empty=IndexError, **CHOICE)
def max_dim(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The largest elements along `dim`, and the first position of each."""
    return _with_positions(input, input, dim)


@reduction(forms=0, if_empty=IndexError, **CHOICE)
def min_dim(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest elements along `dim`, and the first position of each."""
    return _with_positions(input, _mirrored(input), dim)


@reduction(name="max", **_WHOLE)
def largest(input: Tensor) -> Tensor:
    """The largest element; with `dim`, `(values, indices)` along it; with a tensor, `maximum`."""
    return input.amax()


@reduction(name="min", **_WHOLE)
def smallest(input: Tensor) -> Tensor:
    """The smallest element; with `dim`, `(values, indices)` along it; with a tensor, `minimum`."""
    return input.amin()


def _overload(whole: Any, along: Any, pairwise: str) -> None:
    @whole.overload
    def _(
        input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
    ) -> tuple:
        if type(dim) is int and other is None:
            return along, input, dim, keepdim
        if dim is None and other is None:
            return whole, input
        if dim is None or (other is None and isinstance(dim, Tensor)):
            return getattr(ops, pairwise), input, other if dim is None else dim
        if other is not None:
            raise TypeError(f"{whole.name}: expected one of 'dim' and 'other', got both")
        return along, input, dim, keepdim


_overload(largest, max_dim, "maximum")
_overload(smallest, min_dim, "minimum")


@composite(forms=FORMS, returns=("min", "max"), group="wide")
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The smallest and the largest element along `dim`, or of the whole tensor."""
    return input.amin(dim, keepdim), input.amax(dim, keepdim)
