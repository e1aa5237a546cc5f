"""Walks over a recorded graph that run no node: what a gradient would reach, and through what."""

from libc.stdint cimport uint64_t

from c10._tensor cimport Tensor
from c10.autograd.history cimport history_of
from c10.autograd.node cimport LEAF


cdef Node required_history(tensor, str role, index):
    if type(tensor) is Node and (<Node>tensor).results is None:
        return <Node>tensor
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"backward: expected {role} {index} to be a Tensor, got {type(tensor).__name__}"
        )
    cdef Node node = history_of((<Tensor>tensor).impl)
    if node is None:
        raise RuntimeError(
            f"backward: {role} {index} does not require grad and does not have a grad_fn"
        )
    return node


cdef set nodes_leading_to(dict targets, list roots):
    cdef Node node
    cdef uint64_t oldest = min([node.sequence for node in targets])
    cdef list stack = list(roots)
    cdef dict reached = {}
    cdef set wanted = set(targets)
    while stack:
        node = stack.pop()
        if node.sequence > oldest and node.sequence not in reached:
            reached[node.sequence] = node
            for i in range(node.edge_count):
                if node.slots[i] != NULL:
                    stack.append(<object>node.slots[i])
    for sequence in sorted(reached):
        node = reached[sequence]
        for i in range(node.edge_count):
            if node.slots[i] != NULL and <object>node.slots[i] in wanted:
                wanted.add(node)
                break
    return wanted


def leads_to(list tensors not None, list leaves not None) -> bool:
    """Whether a gradient of any of the tensors can reach any of the leaves."""
    roots = [history_of((<Tensor?>tensor).impl) for tensor in tensors]
    targets = dict.fromkeys([required_history(leaf, "input", 0) for leaf in leaves])
    roots = [root for root in roots if root is not None]
    return bool(roots and targets) and not nodes_leading_to(targets, roots).isdisjoint(roots)


def leads_beyond(list tensors not None, list leaves not None) -> bool:
    """Whether a gradient of the tensors can reach any leaf but these."""
    cdef Node node
    cdef set seen = {history_of((<Tensor?>leaf).impl) for leaf in leaves} | {None}
    cdef list stack = [history_of((<Tensor?>tensor).impl) for tensor in tensors]
    while stack:
        node = stack.pop()
        if node not in seen:
            if node.rule is LEAF:
                return True
            seen.add(node)
            for i in range(node.edge_count):
                if node.slots[i] != NULL:
                    stack.append(<object>node.slots[i])
    return False


cdef dict oldest_users_of_leaves(list roots):
    """For each leaf that has hooks, the least sequence among the nodes with an edge to it."""
    cdef Node node, edge
    cdef dict oldest = {}
    cdef set seen = set(roots)
    cdef list stack = list(seen)
    while stack:
        node = stack.pop()
        for i in range(node.edge_count):
            if node.slots[i] == NULL:
                continue
            edge = <Node>node.slots[i]
            if edge.rule is not LEAF and edge not in seen:
                seen.add(edge)
                stack.append(edge)
            elif edge.rule is LEAF and edge.notes is not None:
                oldest[edge] = min(oldest.get(edge, node.sequence), node.sequence)
    return oldest
