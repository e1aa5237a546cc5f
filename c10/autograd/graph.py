"""The autograd graph: its nodes and edges, hooks on gradients, and hooks on saved tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.autograd import attributes
from c10.autograd.engine import running_pass
from c10.autograd.grad_fn import GradFn, shown
from c10.autograd.hooks import RemovableHandle
from c10.autograd.packing import allow_mutation_on_saved_tensors as allow_mutation_on_saved_tensors
from c10.autograd.packing import disable_saved_tensors_hooks as disable_saved_tensors_hooks
from c10.autograd.packing import save_on_cpu as save_on_cpu
from c10.autograd.packing import saved_tensors_hooks as saved_tensors_hooks

Node = GradFn


class GradientEdge(NamedTuple):
    """Where a tensor's gradient arrives. `grad` and `backward` take it in place of the tensor."""

    node: GradFn
    output_nr: int
    ownership_token: Any = None

    def target(self) -> Any:
        """The engine's node for this edge. That of one result among several is the token."""
        return self.ownership_token or self.node._node


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """The tensor's edge, which keeps neither its memory nor any later write to it."""
    node = attributes.node_for(tensor, "get_gradient_edge")
    return GradientEdge(shown(node), node.describe()[1], node)


def _get_grad_fn_or_grad_acc(t: Tensor | GradientEdge) -> GradFn:
    return (t if isinstance(t, GradientEdge) else get_gradient_edge(t)).node


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that no op made, such as one through NumPy."""
    for each in (tensor,) if isinstance(tensor, Tensor) else tensor:
        attributes.increment_version(each)


def queue_callback(callback: Callable[[], Any]) -> None:
    """From inside a backward pass, have `callback()` called at its end."""
    if (run := running_pass()) is None:
        raise RuntimeError("queue_callback: expected to be called during a backward pass")
    run.at_end(callback)


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    """Call `fn(grads)` once a pass has all the gradients that it will find for these tensors.

    Those that it does not find are None. With `mode="any"`, `fn` gets the first gradient alone.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: expected mode 'all' or 'any', got {mode!r}")
    nodes = [attributes.node_for(tensor, "register_multi_grad_hook") for tensor in tensors]
    # By the id of a pass: the gradients so far, and the places that have yet to get one.
    passes: dict[int, tuple[list[Any], set[int]]] = {}

    def finish(key: int) -> None:
        grads, waiting = passes.pop(key)
        if waiting and mode == "all":  # A derivative gave None.
            fn(grads)

    def on_gradient(place: int, grad: Tensor) -> None:
        run = running_pass()
        if is_first := run.id not in passes:
            reached = {at for at, node in enumerate(nodes) if run.reaches(node)}
            passes[run.id] = [None] * len(nodes), reached
            run.at_end(partial(finish, run.id))
        grads, waiting = passes[run.id]
        grads[place] = grad
        waiting.discard(place)
        if is_first if mode == "any" else not waiting:
            fn(grad if mode == "any" else grads)

    return _Handles([t.register_hook(partial(on_gradient, at)) for at, t in enumerate(tensors)])


class _Handles(RemovableHandle):
    def __init__(self, handles: list[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
