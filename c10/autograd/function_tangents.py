"""Forward mode through a custom Function: by its `jvp`, or else by way of its `backward`."""

from __future__ import annotations

from contextlib import nullcontext

from c10._tensor import Tensor
from c10.autograd.forward_rules import NoGraphBreak, transposed
from c10.autograd.tangents import ForwardLevel, push_tangents, without_history
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Values = tuple[Any, ...]


def push_through_function(
    levels: list[ForwardLevel],
    function: Any,
    ctx: Any,
    inputs: Values,
    outputs: Values,
    varying: Values,
    saved: Values,
    dirty: Values,
) -> None:
    """Give tangents to `varying`, which is `outputs` with None for those that are constant."""
    # Only a tensor that is itself an argument is differentiated, and not one inside a list.
    tensors = tuple(input if isinstance(input, Tensor) else None for input in inputs)

    def rule(level: ForwardLevel, given: Values, tangents: Values, _: Values) -> Values:
        restored = saved
        if given is not tensors:  # the level records a call that the grad mode does not
            restored = tuple(None if item is None else without_history(item) for item in saved)
        outer, ctx._restore = ctx._restore, lambda: restored
        try:
            if function.jvp is None:
                return _by_backward(function, ctx, given, tangents, outputs, varying)
            return _by_jvp(level, function, ctx, tensors, tangents, varying, dirty)
        finally:
            ctx._restore = outer

    push_tangents(levels, rule, tensors, varying, dirty)


def _as_tuple(values: Any) -> Values:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _by_jvp(
    level: ForwardLevel,
    function: Any,
    ctx: Any,
    inputs: Values,
    tangents: Values,
    outputs: Values,
    dirty: Values,
) -> Values:
    name, given = f"{function.__name__}.jvp", list(tangents)
    for index, input in enumerate(inputs):
        if tangents[index] is None and input is not None and ctx._materialize:
            given[index] = ops.zeros_like(input) if input.dtype.is_differentiable else None
        elif tangents[index] is not None and any(input is tensor for tensor in dirty):
            given[index] = tangents[index].clone()  # which `jvp` is to change in place
    variables = [t for t in tangents if level.records and t is not None and t.requires_grad]
    message = f"linearize: expected {name} to be made of differentiable ops"
    with NoGraphBreak(variables, message) if variables else nullcontext():
        found = _as_tuple(function.jvp(ctx, *given))
    if len(found) < len(outputs):
        raise RuntimeError(f"{name}: expected {len(outputs)} tangents, got {len(found)}")
    for index, (output, tangent) in enumerate(zip(outputs, found, strict=False)):
        if output is None and isinstance(tangent, Tensor):
            raise RuntimeError(f"{name}: expected None for output {index}, which is constant")
        if output is None or tangent is None:
            continue
        if not isinstance(tangent, Tensor):
            raise TypeError(f"{name}: expected Tensors or None, got {type(tangent).__name__}")
        if tangent.shape != output.shape:
            raise RuntimeError(
                f"{name}: expected tangent {index} to have shape {tuple(output.shape)}, "
                f"got {tuple(tangent.shape)}"
            )
    return found


def _by_backward(
    function: Any, ctx: Any, inputs: Values, tangents: Values, outputs: Values, varying: Values
) -> Values:
    def gradients(cotangents: Values) -> list[Any]:
        grads = [
            ops.zeros_like(output)
            if cotangent is None and isinstance(output, Tensor) and ctx._materialize
            else cotangent
            for cotangent, output in zip(cotangents, outputs, strict=True)
        ]
        found = _as_tuple(function.backward(ctx, *grads))
        if len(found) < len(tangents):
            raise RuntimeError(
                f"{function.__name__}Backward: expected {len(tangents)} gradients, got {len(found)}"
            )
        return list(zip(found, tangents, strict=False))

    return transposed(gradients, varying, (inputs, tangents), function.__name__)
