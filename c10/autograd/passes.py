"""The two ways to run a backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from c10._tensor import Tensor, install
from c10.autograd.engine import run_backward
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OneOrMany = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    if isinstance(tensors, dict):
        return tuple(tensors.values())
    return (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)


def _seeds(outputs: tuple[Tensor, ...], given: Gradients, op: str) -> tuple[Tensor, ...]:
    grads = (None,) * len(outputs) if given is None else _as_tuple(given)
    if len(grads) != len(outputs):
        raise RuntimeError(
            f"{op}: expected {len(outputs)} gradients to start from, got {len(grads)}"
        )
    seeds = []
    for output, grad in zip(outputs, grads, strict=True):
        if not isinstance(output, Tensor) or not (grad is None or isinstance(grad, Tensor)):
            kinds = f"{type(output).__name__} and {type(grad).__name__}"
            raise TypeError(f"{op}: expected a Tensor and its gradient or None, got {kinds}")
        if grad is None:
            if output.numel() != 1 and output.requires_grad:
                raise RuntimeError(
                    f"{op}: grad can be implicitly created only for scalar outputs, "
                    f"got shape {tuple(output.shape)}"
                )
            grad = ops.full_like(output, 1)
        elif grad.shape != output.shape:
            raise RuntimeError(
                f"{op}: expected a gradient of shape {tuple(output.shape)}, got {tuple(grad.shape)}"
            )
        seeds.append(grad)
    return tuple(seeds)


def _targets(inputs: OneOrMany, op: str) -> tuple[Tensor, ...]:
    targets = _as_tuple(inputs)
    if not targets:
        raise RuntimeError(f"{op}: expected at least one input, got none")
    return targets


def backward(
    tensors: OneOrMany,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: OneOrMany | None = None,
) -> None:
    """Add the gradient of `tensors` to `.grad` of each leaf, or of each of `inputs`."""
    outputs = _as_tuple(tensors)
    seeds = _seeds(outputs, grad_tensors, "backward")
    targets = None if inputs is None else _targets(inputs, "backward")
    retain_graph = create_graph if retain_graph is None else retain_graph
    run_backward(outputs, seeds, targets, retain_graph, create_graph, True)


def _batched(
    run: Callable[[Gradients], tuple[Tensor, ...]], given: Gradients
) -> list[Tensor | None]:
    from c10.func import vmap  # which is built on this module

    found: list[Tensor | None] = []

    def present(*grads: Tensor) -> list[Tensor]:
        found[:] = run(grads)
        return [grad for grad in found if grad is not None]

    results = iter(vmap(present)(*_as_tuple(given)))
    return [grad if grad is None else next(results) for grad in found]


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

    def run(given: Gradients) -> tuple[Tensor, ...]:
        seeds = _seeds(outputs, given, "grad")
        return run_backward(outputs, seeds, inputs, retain_graph, create_graph, False)

    grads: list[Any] = list(_batched(run, grad_outputs) if is_grads_batched else run(grad_outputs))
    for index, found in enumerate(grads):
        if found is None and materialize_grads:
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
    backward(
        (self,), gradient if gradient is None else (gradient,), retain_graph, create_graph, inputs
    )


install("backward", _backward_method)
