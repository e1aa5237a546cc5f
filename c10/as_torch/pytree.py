"""`torch.utils._pytree`, for tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from c10.guts.tree import leaves_of, map_tree, with_leaves

tree_map, tree_leaves = map_tree, leaves_of


def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    return leaves_of(tree), map_tree(lambda leaf: "*", tree)


def tree_unflatten(leaves: Iterable[Any], treespec: Any) -> Any:
    return with_leaves(treespec, leaves)
