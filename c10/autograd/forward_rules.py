"""The tangent of an op's result, from its declaration. See docs/declaring-ops.md.

The rule of pointwise ops is compiled, in `tangents`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache

from c10._tensor import Tensor
from c10.autograd.batching.level import requires_grad_anywhere
from c10.autograd.engine import run_backward
from c10.autograd.formula import differentiable_parameters, facts_for, pull_back
from c10.autograd.grad_mode import always_record, is_grad_enabled
from c10.autograd.reach import leads_to
from c10.guts.tree import leaves_of
from c10.op.dispatch import Op
from c10.op.modes import DispatchMode
from c10.op.roles import Product
from c10.op.shapes import broadcast_shapes
from c10.op.table import ops
from c10.op.transforms import LINEAR, Bilinear

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Values = tuple[Any, ...]


def check_tangent(primal: Tensor, tangent: Tensor, op: str) -> None:
    """Raise unless both are tensors of one shape and device that can be differentiated."""
    for role, value in ("primal", primal), ("tangent", tangent):
        if not isinstance(value, Tensor):
            raise TypeError(f"{op}: expected a Tensor as the {role}, got {type(value).__name__}")
        if not value.dtype.is_differentiable:
            raise ValueError(f"{op}: expected a floating {role}, got one of {value.dtype}")
    if tangent.shape != primal.shape or tangent.device != primal.device:
        raise RuntimeError(
            f"{op}: expected a tangent of shape {tuple(primal.shape)} on {primal.device}, "
            f"got {tuple(tangent.shape)} on {tangent.device}"
        )


def push_forward(op: Op, args: Values, tangents: Values, result: Any) -> Any:
    """The tangent of the result, or a tuple of them, given one or None for each argument."""
    parameters = differentiable_parameters(op)
    for at in parameters:
        if tangents[at] is not None:
            break
    else:
        return None
    if isinstance(result, Tensor) and not result.dtype.is_differentiable:
        return None
    rule = op.role if op.tangent is None and isinstance(op.role, Product) else op.tangent
    if rule is LINEAR:
        return _on_tangents(op, args, tangents, parameters)
    if isinstance(rule, (Bilinear, Product)):
        return _bilinear(op, rule.factors, args, tangents)
    if rule is not None:
        known = (*args, *tangents, result)
        return rule(*map(known.__getitem__, _places_named(op, rule)))
    varying = [at for at in parameters if tangents[at] is not None]
    return _from_derivative(op, args, tangents, result, varying)


def _or_zeros(tangent: Any, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_or_zeros, tangent or [None] * len(value), value))
    if tangent is not None or value is None:
        return tangent
    if not isinstance(value, Tensor):
        return 0
    return ops.zeros((), dtype=value.dtype, device=value.device).expand(value.shape)


def _on_tangents(op: Op, args: Values, tangents: Sequence[Any], replaced: Sequence[int]) -> Any:
    """The op itself, with tangents in place of some arguments."""
    given = list(args)
    for at in replaced:
        given[at] = _or_zeros(tangents[at], args[at])
    return op.apply(tuple(given))


@lru_cache(1024)
def _factors_and_addends(op: Op, names: Values) -> tuple[int, int, list[int]]:
    left, right = map(op.signature.names.index, names)
    return left, right, [at for at in differentiable_parameters(op) if at not in (left, right)]


def _bilinear(op: Op, names: Values, args: Values, tangents: Values) -> Tensor:
    left, right, addends = _factors_and_addends(op, names)
    first = left if tangents[left] is not None or tangents[right] is None else right
    total = _on_tangents(op, args, tangents, [first, *addends])
    if first == left and tangents[right] is not None:
        alone = [None] * len(tangents)
        alone[right] = tangents[right]
        total = total + _on_tangents(op, args, alone, [right, *addends])
    return total


@lru_cache(1024)
def _places_named(op: Op, rule: Any) -> list[int]:
    """Where a written rule's parameters are, among the arguments, their tangents and the result."""
    names, code = op.signature.names, rule.__code__
    places = {name: at for at, name in enumerate(names)}
    places |= {f"{name}_tangent": len(names) + at for at, name in enumerate(names)}
    places |= {"tangent": len(names) + differentiable_parameters(op)[0], "result": -1}
    return [places[name] for name in code.co_varnames[: code.co_argcount]]


def _from_derivative(
    op: Op, args: Values, tangents: Values, result: Any, varying: list[int]
) -> Any:
    single = isinstance(result, Tensor)

    def gradients(cotangents: Values) -> list[Any]:
        facts = facts_for(op, args, result, varying)
        found = pull_back(op, facts, cotangents[0] if single else cotangents, varying)
        pairs: list[Any] = []
        for at in varying:
            if isinstance(tangents[at], tuple) and found.get(at) is not None:
                pairs += zip(found[at], tangents[at], strict=True)
            else:
                pairs.append((found.get(at), tangents[at]))
        return pairs

    outputs = (result,) if single else result
    found = transposed(gradients, outputs, (args, tangents), None if op.is_built_in else op.name)
    return found[0] if single else found


def transposed(
    gradients: Callable[[Values], Sequence[Any]], outputs: Values, sources: Any, owner: str | None
) -> Values:
    """The tangent of each output, from a backward formula.

    The formula is linear in the outputs' gradients, so its own backward pass is the forward rule.
    `gradients(cotangents)` pairs each input's gradient with its tangent. `sources` holds the inputs
    and the tangents. `owner` names a formula that may not be differentiable, or is None.
    """
    create_graph = is_grad_enabled() and any(map(requires_grad_anywhere, leaves_of(sources)))
    with always_record():
        # Any values would do. Ones keep clear of the special cases that zeros may meet.
        cotangents = tuple(
            ops.ones(out.shape, dtype=out.dtype, device=out.device, requires_grad=True)
            if isinstance(out, Tensor) and out.dtype.is_differentiable
            else None
            for out in outputs
        )
        variables = [cotangent for cotangent in cotangents if cotangent is not None]
        message = f"{owner}: forward mode expected a jvp, or a backward made of differentiable ops"
        with nullcontext() if owner is None else NoGraphBreak(variables, message):
            pairs = [
                _broadcast(grad, tangent)
                for grad, tangent in gradients(cotangents)
                if grad is not None and tangent is not None and grad.requires_grad
            ]
    if not pairs:
        return (None,) * len(outputs)
    grads, seeds = zip(*pairs, strict=True)
    found = iter(run_backward(grads, seeds, variables, create_graph, create_graph, False))
    return tuple(None if cotangent is None else next(found) for cotangent in cotangents)


def _broadcast(grad: Tensor, tangent: Tensor) -> tuple[Tensor, Tensor]:
    """A formula leaves it to the engine to undo broadcasting, so the shapes may differ."""
    if grad.shape == tangent.shape:
        return grad, tangent
    shape = broadcast_shapes(grad.shape, tangent.shape)
    return grad.expand(shape), tangent.expand(shape)


class NoGraphBreak(DispatchMode):
    """Raises if a value that depends on the variables leaves the graph, as by `detach`.

    A derivative taken through such code would be too small, with no error.
    """

    def __init__(self, variables: list[Tensor], message: str) -> None:
        self.variables, self.message = variables, message
        self.depth = 0  # of custom Functions, whose forward is meant to go unrecorded

    def notice(self, event: str, *details: Any) -> None:
        self.depth += (event == "enter_function") - (event == "exit_function")

    def dispatch(self, op: Op, args: Values) -> Any:
        reads_values = op.derivative != {} or op.is_view or op.dynamic
        if not self.depth and reads_values and (op.derivative == {} or not is_grad_enabled()):
            tensors = [arg for arg in leaves_of(args) if isinstance(arg, Tensor)]
            if leads_to(tensors, self.variables):
                how = op.name if is_grad_enabled() else f"{op.name} under no_grad"
                raise RuntimeError(f"{self.message}, got one that uses {how}")
        return op.apply(args)
