"""The graph as users walk it. A node's class is named after its derivative, as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from c10._tensor import Tensor
from c10.autograd.engine import apply_node
from c10.autograd.formula import saved_names
from c10.autograd.hooks import RemovableHandle, add_hook
from c10.autograd.node import Node
from c10.autograd.packing import Packed
from c10.guts.size import Size

Grads = tuple[Tensor | None, ...]
# By the node's id, because a key that held the node would keep every cycle through it alive.
_shown: WeakValueDictionary[int, GradFn] = WeakValueDictionary()


class _NodeHooks:
    """The hooks that the engine runs before and after one node."""

    def __init__(self) -> None:
        self.before: dict[int, Any] = {}
        self.after: dict[int, Any] = {}

    def run_before(self, taken: Grads) -> Grads:
        for hook in list(self.before.values()):
            taken = _replaced(taken, hook(taken))
        return taken

    def run_after(self, given: Grads, taken: Grads) -> Grads:
        for hook in list(self.after.values()):
            given = _replaced(given, hook(given, taken))
        return given


def _replaced(grads: Grads, answer: Any) -> Grads:
    if answer is None:
        return grads
    if not isinstance(answer, tuple) or len(answer) != len(grads):
        error = RuntimeError if isinstance(answer, tuple) else TypeError
        raise error(f"hook: expected None or a tuple of {len(grads)} from it, got {answer!r}")
    for old, new in zip(grads, answer, strict=True):
        if new is not None and not (
            old is not None
            and isinstance(new, Tensor)
            and (new.shape, new.dtype) == (old.shape, old.dtype)
        ):
            raise RuntimeError(f"hook: expected None or a gradient like {old!r}, got {new!r}")
    return answer


class SavedTensor:
    """One tensor that a node has saved, as `grad_fn._raw_saved_NAME` gives it."""

    def __init__(self, node: Node, *place: int) -> None:
        self._access = partial(node.saved, *place)

    def unpack(self) -> Tensor:
        return self._access()

    def register_hooks(
        self, pack_hook: Callable[..., Any], unpack_hook: Callable[..., Any]
    ) -> None:
        """Pack it now, as `saved_tensors_hooks` would have."""
        if not (callable(pack_hook) and callable(unpack_hook)):
            raise TypeError(f"register_hooks: expected functions, got {pack_hook}, {unpack_hook}")
        self._access(pack=partial(Packed, pack_hook, unpack_hook))


class GradFn:
    """The step of the backward pass that belongs to an op.

    `_saved_NAME` is what it saved of an argument or of `result`. The step of a custom Function
    shows the attributes of its `ctx`, and that of a leaf has the leaf as `variable`.
    """

    _node: Node
    _context: Any

    def __init__(self, node: Node) -> None:
        is_call = node.name().endswith("Backward")
        context = getattr(node.open_notes().get("backward"), "ctx", None) if is_call else None
        vars(self).update(_node=node, _context=context)

    def name(self) -> str:
        """The name of the derivative, such as 'MulBackward0'."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """For each input, its step or None, and which of that step's results the input is."""
        return tuple((node and shown(node), index) for node, index in self._node.edges())

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dict for any use, which lives as long as the step."""
        return self._node.open_notes().setdefault("metadata", {})

    def _hooks(self) -> _NodeHooks:
        import c10.autograd.cycles  # noqa: F401

        return self._node.open_notes().setdefault("around", _NodeHooks())

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this step. It may return other gradients."""
        return add_hook(self._hooks().before, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this step. It may replace the first."""
        return add_hook(self._hooks().after, fn)

    @property
    def _input_metadata(self) -> list[Any]:
        return [
            taken and SimpleNamespace(shape=Size(taken[0]), dtype=taken[1], device=taken[2])
            for taken in self._node.results_taken()
        ]

    def _sequence_nr(self) -> int:
        return self._node.describe()[0]

    def __call__(self, *grads: Tensor | None) -> Any:
        """The gradient of each input, or of the only one, from that of each result."""
        found = apply_node(self._node, grads)
        return found[0] if len(found) == 1 else found

    def __getattr__(self, name: str) -> Any:
        node, context = self._node, self._context
        if context is not None and name == "saved_tensors":
            return context._with_classes(node.saved(0))
        if context is not None and name == "_raw_saved_tensors":
            return tuple(SavedTensor(node, 0, item) for item in range(len(node.saved(0))))
        if context is not None:
            return getattr(context, name)
        if name == "variable" and (leaf := node.describe()[2]) is not None:
            return leaf
        raw, _, saved = name.partition("_saved_")
        index = saved_names(node).get("input" if saved == "self" else saved)
        if index is None or raw not in ("", "_raw"):
            raise AttributeError(f"{self.name()} has no attribute {name!r}")
        return SavedTensor(node, index) if raw else node.saved(index)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._context is None:
            raise AttributeError(f"{self.name()} takes no attributes; use its metadata")
        setattr(self._context, name, value)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@cache
def class_named(name: str) -> type[GradFn]:
    return type(name, (GradFn,), {})


def shown(node: Node) -> GradFn:
    """The one GradFn of a node's op."""
    node = node.of_op()
    return _shown.setdefault(id(node), class_named(node.name())(node))
