"""Nested tuples, lists and dicts. Every transformed call walks several, so this is compiled."""

cdef enum:
    MAX_DEPTH = 200

cdef object ALONE = object()


cdef inline bint is_branch(value) noexcept:
    return isinstance(value, (tuple, list, dict))


cdef int check_depth(int depth) except -1:
    if depth == MAX_DEPTH:
        raise ValueError(f"expected containers nested at most {MAX_DEPTH} deep, got more")
    return 0


cdef object walk(change, tree, other, int depth):
    if not is_branch(tree):
        return change(tree) if other is ALONE else change(tree, other)
    check_depth(depth)
    cdef bint keyed = isinstance(tree, dict), parallel = is_branch(other)
    if parallel and (
        len(other) != len(tree)
        or keyed != isinstance(other, dict)
        or keyed and other.keys() != tree.keys()
    ):
        raise ValueError(f"expected a structure that matches {len(tree)} values, got {other!r}")
    pairs = tree.items() if keyed else enumerate(tree)
    items = [
        walk(change, item, other[key] if parallel else other, depth + 1) for key, item in pairs
    ]
    if keyed:
        return type(tree)(zip(tree, items))
    if type(tree) is list or type(tree) is tuple:
        return items if type(tree) is list else tuple(items)
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def map_tree(change, tree, other=ALONE):
    """`change` of each leaf, with its counterpart in `other`, where one leaf may serve a branch."""
    return walk(change, tree, other, 0)


cdef int gather(list found, tree, int depth) except -1:
    if not is_branch(tree):
        found.append(tree)
        return 0
    check_depth(depth)
    for item in tree.values() if isinstance(tree, dict) else tree:
        gather(found, item, depth + 1)
    return 0


def leaves_of(tree) -> list:
    """The leaves, in order."""
    found = []
    gather(found, tree, 0)
    return found


def with_leaves(tree, leaves):
    """The same structure around other leaves."""
    supply = iter(leaves)
    return walk(lambda _: next(supply), tree, ALONE, 0)
