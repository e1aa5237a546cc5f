"""The two ways to run a backward pass."""

from __future__ import annotations

from collections.abc import Iterable

from c10._tensor import Tensor, install
from c10.autograd.engine import run_backward, seeds_for
from c10.guts.overriding import Overridable
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OneOrMany = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    """Tensors stay as they are, and each GradientEdge becomes its node."""
    if isinstance(tensors, Tensor):
        return (tensors,)
    if isinstance(tensors, tuple) and hasattr(tensors, "target"):
        return (tensors.target(),)
    given = tuple(tensors.values() if isinstance(tensors, dict) else tensors)
    for item in given:
        if isinstance(item, tuple):
            return tuple(
                _as_tuple(each)[0] if hasattr(each, "output_nr") else each for each in given
            )
    return given


def _targets(inputs: OneOrMany, op: str) -> tuple[Tensor, ...]:
    targets = _as_tuple(inputs)
    if not targets:
        raise RuntimeError(f"{op}: expected at least one input, got none")
    return targets


@Overridable
def backward(
    tensors: OneOrMany,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: OneOrMany | None = None,
) -> None:
    """Add the gradient of `tensors` to `.grad` of each leaf, or of each of `inputs`."""
    outputs = _as_tuple(tensors)
    seeds = seeds_for(
        outputs, None if grad_tensors is None else _as_tuple(grad_tensors), "backward"
    )
    targets = None if inputs is None else _targets(inputs, "backward")
    retain_graph = create_graph if retain_graph is None else retain_graph
    run_backward(outputs, seeds, targets, retain_graph, create_graph, True)


def _batched(
    outputs: tuple[Tensor, ...], inputs: tuple[Tensor, ...], given: Gradients, *keeping: bool
) -> list[Tensor | None]:
    from c10.autograd.batching.mapping import vmap

    found: list[Tensor | None] = []

    def present(*grads: Tensor) -> list[Tensor]:
        found[:] = run_backward(outputs, seeds_for(outputs, grads, "grad"), inputs, *keeping, False)
        return [grad for grad in found if grad is not None]

    results = iter(vmap(present)(*_as_tuple(given)))
    return [grad if grad is None else next(results) for grad in found]


@Overridable
def grad(
    outputs: OneOrMany,
    inputs: OneOrMany,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` changes.

    An input that the outputs don't depend on is an error; it gives None if `allow_unused`, and
    zeros if `materialize_grads`. With `is_grads_batched`, `grad_outputs` has a leading dimension
    of independent gradients, and so has each result. A dict of inputs gives a dict.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: expected allow_unused with materialize_grads, got False")
    names = list(inputs) if isinstance(inputs, dict) else None
    outputs, inputs = _as_tuple(outputs), _targets(inputs, "grad")
    retain_graph = create_graph if retain_graph is None else retain_graph
    grads: list[Any]
    if is_grads_batched:
        grads = _batched(outputs, inputs, grad_outputs, retain_graph, create_graph)
    else:
        given = None if grad_outputs is None else _as_tuple(grad_outputs)
        seeds = seeds_for(outputs, given, "grad")
        grads = list(run_backward(outputs, seeds, inputs, retain_graph, create_graph, False))
    for index, found in enumerate(grads):
        if found is None and materialize_grads:
            if not isinstance(inputs[index], Tensor):
                raise RuntimeError("grad: expected a tensor to materialize for, got a GradientEdge")
            grads[index] = ops.zeros_like(inputs[index], requires_grad=create_graph)
        elif found is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} appears to not have been used in the graph; "
                "pass allow_unused=True to get None for it"
            )
    results: Any = tuple(grads) if names is None else dict(zip(names, grads, strict=True))
    return results


def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: OneOrMany | None = None,
) -> None:
    """Add the gradient of this tensor to `.grad` of each leaf, or of each of `inputs`."""
    backward(self, None if gradient is None else (gradient,), retain_graph, create_graph, inputs)


install("backward", _backward_method)
