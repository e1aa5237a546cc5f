"""A tree's structure without its leaves, and its form as JSON, which is PyTorch's."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import reduce
from importlib import import_module
from typing import Any

from c10.utils._pytree.nodes import (
    STANDARD_DICT_TYPES,
    SUPPORTED_NODES,
    SUPPORTED_SERIALIZED_TYPES,
    _get_node_type,
    class_named,
    serialized_name,
)

PROTOCOL = 1


class TreeSpec:
    """A container's class and context, and the spec of each child. A leaf's class is None."""

    def __init__(self, type: Any, context: Any, children_specs: list[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, children_specs
        self.num_children, self.num_nodes, self.num_leaves = len(children_specs), 1, int(not type)
        for child in children_specs:
            self.num_nodes += child.num_nodes
            self.num_leaves += child.num_leaves

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure that has these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"unflatten: expected {self.num_leaves} leaves, got {len(leaves)}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The part of `tree` that lies at each leaf of this spec. Dicts match by their keys."""
        if self.type is None:
            return [tree]
        kind, children = _get_node_type(tree), None
        if kind in STANDARD_DICT_TYPES and self.type in STANDARD_DICT_TYPES:
            keys = self.context[1] if self.type is defaultdict else self.context
            children = [tree[key] for key in keys] if tree.keys() == set(keys) else None
        elif kind is self.type:
            found, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            children = found if kind is deque or context == self.context else None
        if children is None or len(children) != self.num_children:
            raise ValueError(f"pytree: expected the structure {self}, got {tree!r}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        is_alike = self.type is other.type and self.context == other.context
        return is_alike and self.children_specs == other.children_specs

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # A context may be unhashable.

    def __repr__(self, indent: int = 0) -> str:
        if self.type is None:
            return "*"
        children = [child.__repr__(indent + 2) for child in self.children_specs]
        listed = (",\n" + " " * (indent + 2)).join(children)
        return f"TreeSpec({self.type.__name__}, {self.context}, [{listed}])"


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


LEAF = LeafSpec()


def _enum_to_json(value: Any) -> dict[str, Any]:
    kind = type(value)
    if not isinstance(value, Enum):
        raise TypeError(
            "treespec_dumps: expected a context that is JSON, or a class registered with "
            f"to_dumpable_context, got a {kind.__name__}"
        )
    return {"__enum__": True, "fqn": f"{kind.__module__}:{kind.__qualname__}", "name": value.name}


def _enum_from_json(entry: dict[str, Any]) -> Any:
    if "__enum__" not in entry:
        return entry
    module, _, path = entry["fqn"].partition(":")
    kind: Any = reduce(getattr, path.split("."), import_module(module))
    return kind[entry["name"]]


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    """The spec as JSON."""
    import json

    def entry(spec: TreeSpec) -> dict[str, Any]:
        name = context = None
        if spec.type is not None:
            name = serialized_name(spec.type)
            dump = SUPPORTED_SERIALIZED_TYPES[spec.type].to_dumpable_context
            context = dump(spec.context) if dump else as_text(spec.context)
        return {"type": name, "context": context, "children_spec": [*map(entry, spec.children())]}

    _check_protocol(PROTOCOL if protocol is None else protocol)
    as_text = json.JSONEncoder(default=_enum_to_json).encode
    return as_text([PROTOCOL, entry(checked(treespec))])


def treespec_loads(serialized: str) -> TreeSpec:
    """The spec that `treespec_dumps` wrote. It imports the modules that the text names."""
    import json

    def spec(entry: dict[str, Any]) -> TreeSpec:
        if entry["type"] is None:
            return LEAF
        kind, dumped = class_named(entry["type"]), entry["context"]
        load = SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context
        context = load(dumped) if load else json.loads(dumped, object_hook=_enum_from_json)
        return TreeSpec(kind, context, [*map(spec, entry["children_spec"])])

    protocol, root = json.loads(serialized)
    _check_protocol(protocol)
    return spec(root)


def _check_protocol(protocol: Any) -> None:
    if protocol != PROTOCOL:
        raise ValueError(f"treespec: expected protocol {PROTOCOL}, got {protocol!r}")


def checked(treespec: Any) -> TreeSpec:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"pytree: expected a TreeSpec, got {type(treespec).__name__}")
    return treespec
