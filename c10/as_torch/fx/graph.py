"""A list of calls, whose arguments may be the results of earlier ones."""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partialmethod
from typing import Any


def map_aggregate(a: Any, fn: Callable[[Any], Any]) -> Any:
    """Apply `fn` to the leaves of tuples, lists, dicts and slices."""
    if isinstance(a, tuple | list):
        items = [map_aggregate(item, fn) for item in a]
        return getattr(a, "_make", tuple)(items) if isinstance(a, tuple) else items
    if isinstance(a, dict):
        return {key: map_aggregate(item, fn) for key, item in a.items()}
    return slice(*map_aggregate((a.start, a.stop, a.step), fn)) if type(a) is slice else fn(a)


def map_arg(a: Any, fn: Callable[[Node], Any]) -> Any:
    return map_aggregate(a, lambda leaf: fn(leaf) if isinstance(leaf, Node) else leaf)


class Node:
    """`op` is placeholder, get_attr, call_function, call_method, call_module or output."""

    args: Any = ()
    kwargs: Any = None
    type: Any = None  # the annotation

    def __init__(self, graph: Graph, name: str, op: str, target: Any) -> None:
        self.graph, self.name, self.op, self.target = graph, name, op, target
        self.all_input_nodes: list[Node] = []
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("args", "kwargs"):
            for node in self.all_input_nodes:
                del node.users[self]
            found: dict[Node, None] = {}
            map_arg((self.args, self.kwargs), found.setdefault)
            self.all_input_nodes = list(found)
            for node in found:
                node.users[self] = None

    def _neighbour(self, step: int) -> Node:
        ring = [*self.graph._nodes, self.graph._root]
        return ring[(ring.index(self) + step) % len(ring)]

    next = property(lambda self: self._neighbour(1))
    prev = property(lambda self: self._neighbour(-1))

    def replace_input_with(self, old_input: Node, new_input: Node) -> None:
        self.args, self.kwargs = map_arg(
            (self.args, self.kwargs), lambda node: new_input if node is old_input else node
        )

    def replace_all_uses_with(self, replace_with: Node) -> list[Node]:
        for user in (users := list(self.users)):
            user.replace_input_with(self, replace_with)
        return users

    def __repr__(self) -> str:
        return self.name


class Graph:
    def __init__(self, owning_module: Any = None, tracer_cls: Any = None) -> None:
        self._tracer_cls = tracer_cls
        self._root = Node(self, "", "root", "")  # after the last node, and before the first
        self._nodes: list[Node] = []
        self._names: Counter[str] = Counter()
        self._place: tuple[Node | None, bool] = None, False  # a node, and whether to go after it

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self._nodes)

    def _unique(self, wanted: str) -> str:
        name = wanted = re.sub(r"\W", "_", wanted.removeprefix("__").removesuffix("__"))
        while self._names[name]:
            name = f"{wanted}_{self._names[wanted]}"
            self._names[wanted] += 1
        self._names[name] = 1
        return name

    def create_node(
        self, op: str, target: Any, args: Any = None, kwargs: Any = None, name: str | None = None,
        type_expr: Any = None,
    ) -> Node:  # fmt: skip
        name = self._unique(name or getattr(target, "__name__", None) or str(target))
        node, (anchor, is_after) = Node(self, name, op, target), self._place
        node.args, node.kwargs = tuple(args or ()), dict(kwargs or {})
        node.type = type_expr
        place = len(self._nodes) if anchor is None else self._nodes.index(anchor) + is_after
        self._nodes.insert(place, node)
        return node

    call_function = partialmethod(create_node, "call_function")
    call_method = partialmethod(create_node, "call_method")
    call_module = partialmethod(create_node, "call_module")
    get_attr = partialmethod(create_node, "get_attr")

    def placeholder(self, name: str, type_expr: Any = None, *default_value: Any) -> Node:
        return self.create_node("placeholder", name, default_value, type_expr=type_expr)

    def output(self, result: Any, type_expr: Any = None) -> Node:
        return self.create_node("output", "output", (result,))

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda x: x) -> Node:
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        made = self.create_node(node.op, node.target, args, kwargs, node.name)
        made.meta = dict(node.meta)
        return made

    def _inserting(self, is_after: bool, n: Node) -> ExitStack:
        (undo := ExitStack()).callback(setattr, self, "_place", self._place)
        self._place = n, is_after
        return undo

    inserting_before = partialmethod(_inserting, False)
    inserting_after = partialmethod(_inserting, True)

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.users:
            raise RuntimeError(f"erase_node: {to_erase} is still used by {[*to_erase.users]}")
        to_erase.args, to_erase.kwargs = (), {}
        if self._place[0] is to_erase:
            self._place = None, False
        self._nodes.remove(to_erase)

    def eliminate_dead_code(self) -> bool:
        """Erase unused nodes, apart from inputs, the output and assertions."""
        count = len(self._nodes)
        for node in reversed(self.nodes):
            is_kept = node.op in ("placeholder", "output") or node.name.startswith("_assert")
            if not (node.users or is_kept):
                self.erase_node(node)
        return len(self._nodes) < count

    def lint(self) -> None:
        seen = set()
        for node in self._nodes:
            if early := [given for given in node.all_input_nodes if given not in seen]:
                raise RuntimeError(f"lint: {node} uses {early} before they are defined")
            seen.add(node)

    def print_tabular(self) -> None:
        print(self)

    def __getstate__(self) -> Any:
        """Nodes refer to each other by name, since a long chain would overflow the stack."""
        return self._tracer_cls, [
            (n.op, n.target, *map_arg((n.args, n.kwargs), _Name), n.name, n.meta)
            for n in self._nodes
        ]

    def __setstate__(self, state: Any) -> None:
        Graph.__init__(self, tracer_cls=state[0])
        made: dict[str, Node] = {}
        for op, target, args, kwargs, name, meta in state[1]:
            given = map_aggregate((args, kwargs), lambda a: made[a] if type(a) is _Name else a)
            made[name] = self.create_node(op, target, given[0], given[1], name)
            made[name].meta = copy.copy(meta)

    def __str__(self) -> str:
        return "\n".join(f"{n} = {n.op}[{n.target}]{n.args} {n.kwargs or ''}" for n in self._nodes)


class _Name(str):
    __slots__ = ()


class _Nodes:
    """A graph's nodes. A loop over them may insert and erase, and sees what comes later."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        nodes, place = self._nodes, 0
        while place < len(nodes):
            node, later = nodes[place], nodes[place + 1 :]
            yield node
            if node in nodes:
                place = nodes.index(node) + 1
            else:
                place = next((nodes.index(n) for n in later if n in nodes), len(nodes))

    def __reversed__(self) -> Iterator[Node]:
        return (node for node in self._nodes[::-1] if node in self._nodes)
