"""Pytrees: nested containers, whose other values are their leaves. The names are PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce, wraps
from types import UnionType
from typing import Any

from c10.utils._pytree.nodes import *  # noqa: F403
from c10.utils._pytree.nodes import (
    SUPPORTED_NODES,
    KeyPath,
    _deregister_pytree_node,
    _dict_flatten,
    _dict_flatten_with_keys,
    _dict_unflatten,
    _get_node_type,
    _list_flatten,
    _list_flatten_with_keys,
    _list_unflatten,
    _private_register_pytree_node,
    _register_namedtuple,
)
from c10.utils._pytree.specs import (
    LEAF,
    LeafSpec,
    TreeSpec,
    checked,
    treespec_dumps,
    treespec_loads,
)

Function = Callable[..., Any]
# Makes a container a leaf, where it returns True.
IsLeaf = Callable[[Any], bool] | None


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return bool(is_leaf and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


def _flatten(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> TreeSpec:
    kind = _get_node_type(tree)
    if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return LEAF
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_flatten(child, leaves, is_leaf) for child in children])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and the structure. None is a leaf."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, is_leaf)


def tree_unflatten(leaves: Any, treespec: Any) -> Any:
    """The inverse of `tree_flatten`. The arguments may come in either order."""
    if isinstance(leaves, TreeSpec):
        leaves, treespec = treespec, leaves
    return checked(treespec).unflatten(leaves)


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    if tree_is_leaf(tree, is_leaf):
        yield tree
    else:
        for child in SUPPORTED_NODES[_get_node_type(tree)].flatten_fn(tree)[0]:
            yield from tree_iter(child, is_leaf)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return _flatten(tree, [], is_leaf)


def tree_map(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`func` of each leaf, and of what lies at the same place in each of `rests`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map` for the effects of `func`. Returns `tree`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for args in zip(leaves, *map(spec.flatten_up_to, rests), strict=True):
        func(*args)
    return tree


def map_only(kinds: Any, /) -> Callable[[Function], Function]:
    """A decorator that passes values through unless they have these types, or pass this test."""
    is_types = isinstance(kinds, (type, tuple, UnionType))
    if not (is_types or callable(kinds)):
        raise TypeError(f"map_only: expected types or a function, got {type(kinds).__name__}")
    passes: Any = (lambda x: isinstance(x, kinds)) if is_types else kinds
    return lambda func: wraps(func)(lambda x: func(x) if passes(x) else x)


def tree_map_only(kinds: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_map_only_(kinds: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map_(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(kinds: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return tree_all(lambda x: not isinstance(x, kinds) or pred(x), tree, is_leaf)


def tree_any_only(kinds: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return tree_any(lambda x: isinstance(x, kinds) and pred(x), tree, is_leaf)


def _broadcast_to_and_flatten(tree: Any, treespec: TreeSpec, is_leaf: IsLeaf = None) -> Any:
    """A value for each leaf of the spec, from a tree that is a prefix of it; otherwise None."""
    leaves, prefix = tree_flatten(tree, is_leaf)
    try:
        parts = prefix.flatten_up_to(treespec.unflatten([0] * treespec.num_leaves))
    except ValueError:
        return None
    return [x for x, part in zip(leaves, parts, strict=True) for _ in tree_iter(part, is_leaf)]


# Key paths


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Each leaf, after the keys that lead to it."""
    if tree_is_leaf(tree, is_leaf):
        return [((), tree)]
    node = SUPPORTED_NODES[_get_node_type(tree)]
    if node.flatten_with_keys_fn is None:
        raise ValueError(
            f"pytree: expected a class registered with a flatten_with_keys_fn, got {node.type}"
        )
    return [
        ((key, *path), leaf)
        for key, child in node.flatten_with_keys_fn(tree)[0]
        for path, leaf in tree_leaves_with_path(child, is_leaf)
    ]


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map`, where `func` takes the leaf's key path first."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths), *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    return reduce(lambda parent, key: key.get(parent), kp, obj)


# Specs


def treespec_leaf() -> TreeSpec:
    return LEAF


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    return TreeSpec(tuple, None, [*map(checked, iterable)])


def treespec_dict(mapping: Any = (), /, **kwargs: TreeSpec) -> TreeSpec:
    children = dict(mapping, **kwargs)
    return TreeSpec(dict, [*children], [*map(checked, children.values())])


def treespec_pprint(treespec: TreeSpec) -> str:
    """The tree, with a star for each leaf."""
    return repr(tree_unflatten([LEAF] * treespec.num_leaves, treespec))


PyTreeSpec, _is_leaf, _register_pytree_node = TreeSpec, tree_is_leaf, _private_register_pytree_node
