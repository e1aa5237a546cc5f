"""Nested containers. Every transformed call walks several, so this is compiled."""

cdef enum:
    MAX_DEPTH = 200

cdef object ALONE = object()
# The classes that `c10.utils._pytree` has registered, each with its NodeDef.
cdef dict nodes = {}
registered = nodes


cdef inline bint is_branch(value) except -1:
    return isinstance(value, (tuple, list, dict)) or type(value) in nodes


cdef inline object node_for(branch):
    """The NodeDef of a branch, or None if it is walked as a plain tuple, list or dict."""
    kind = type(branch)
    return None if kind is tuple or kind is list or kind is dict else nodes.get(kind)


cdef int check_depth(int depth) except -1:
    if depth == MAX_DEPTH:
        raise ValueError(f"expected containers nested at most {MAX_DEPTH} deep, got more")
    return 0


cdef list counterparts(tree, other, Py_ssize_t count, context):
    """The items of the branch `other`, in the order of those of `tree`."""
    node, items = node_for(other), None
    if isinstance(tree, dict) and isinstance(other, dict):
        if other.keys() == tree.keys():
            items = [other[key] for key in tree] if node is None or len(tree) == count else None
    elif node is None:
        items = None if isinstance(tree, dict) or isinstance(other, dict) else list(other)
    if node is not None and type(other) is type(tree):
        children, its_context = node.flatten_fn(other)
        items = list(children) if its_context == context else items
    if items is None or len(items) != count:
        raise ValueError(f"expected a structure that matches {count} values, got {other!r}")
    return items


cdef object walk(change, tree, other, int depth):
    if not is_branch(tree):
        return change(tree) if other is ALONE else change(tree, other)
    check_depth(depth)
    node, context = node_for(tree), None
    if node is None:
        children = tree.values() if isinstance(tree, dict) else tree
    else:
        children, context = node.flatten_fn(tree)
    if is_branch(other):
        pairs = zip(children, counterparts(tree, other, len(children), context))
        items = [walk(change, item, counterpart, depth + 1) for item, counterpart in pairs]
    else:
        items = [walk(change, item, other, depth + 1) for item in children]
    if node is not None:
        return node.unflatten_fn(items, context)
    if isinstance(tree, dict):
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
    if (node := node_for(tree)) is not None:
        tree = node.flatten_fn(tree)[0]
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
