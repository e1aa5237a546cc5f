"""Nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def map_tree(change: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`change` of each leaf. Where one of `others` has a leaf early, it serves the whole branch."""
    if not isinstance(tree, tuple | list | dict):
        return change(tree, *others)
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    for other in others:
        if isinstance(other, tuple | list | dict) and (
            len(other) != len(tree) or (isinstance(other, dict) and other.keys() != set(keys))
        ):
            raise ValueError(f"expected a structure that matches {len(tree)} values, got {other!r}")
    items = [
        map_tree(
            change,
            tree[key],
            *[other[key] if isinstance(other, tuple | list | dict) else other for other in others],
        )
        for key in keys
    ]
    if isinstance(tree, dict):
        return type(tree)(zip(keys, items, strict=True))
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def leaves_of(tree: Any) -> list[Any]:
    """The leaves, in order."""
    found: list[Any] = []
    map_tree(found.append, tree)
    return found


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """The same structure around other leaves."""
    supply = iter(leaves)
    return map_tree(lambda _: next(supply), tree)
