"""The graph as users walk it. A node's class is named after its derivative, as in PyTorch."""

from __future__ import annotations

from functools import cache
from weakref import WeakValueDictionary

from c10.autograd.node import Node

# By the node's id, because a key that held the node would keep every cycle through it alive.
_shown: WeakValueDictionary[int, GradFn] = WeakValueDictionary()


class GradFn:
    """The step of the backward pass that belongs to an op."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def name(self) -> str:
        """The name of the derivative, such as 'MulBackward0'."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """For each input, its step or None, and which of that step's results the input is."""
        return tuple((node and shown(node), index) for node, index in self._node.edges())

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@cache
def _class_named(name: str) -> type[GradFn]:
    return type(name, (GradFn,), {})


def shown(node: Node) -> GradFn:
    """The one GradFn of a node's op."""
    node = node.of_op()
    return _shown.setdefault(id(node), _class_named(node.name())(node))
