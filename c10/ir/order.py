"""Ordering nodes after their operands, without recursion."""

from __future__ import annotations

from collections.abc import Iterable

from c10.ir.node import Node


class GraphLoopError(RuntimeError):
    """A node depends on itself."""

    def __init__(self, node: Node) -> None:
        super().__init__(f"compute_post_order: expected no loops, got one through {node!r}")
        self.node = node


def compute_post_order(
    roots: Node | Iterable[Node], emitted: dict[Node, bool] | None = None
) -> list[Node]:
    """The nodes that `roots` depend on, themselves included, each once and after its operands.

    Nodes in `emitted` are left out and the others are added to it, so one map can serve a series
    of calls. A call that raises leaves it as it was.
    """
    if emitted is None:
        emitted = {}
    order: list[Node] = []
    finished: dict[Node, bool] = {}  # False while a node's operands are being visited
    for root in [roots] if isinstance(roots, Node) else roots:
        if root in finished or root in emitted:
            continue
        finished[root] = False
        path, visited = [root], [0]  # and how many operands of each have been looked at
        while path:
            operands = path[-1].operands
            if visited[-1] == len(operands):
                visited.pop()
                order.append(path.pop())
                finished[order[-1]] = True
                continue
            operand = operands[visited[-1]]
            visited[-1] += 1
            state = finished.get(operand)
            if state is False:
                raise GraphLoopError(operand)
            if state is None and operand not in emitted:
                finished[operand] = False
                path.append(operand)
                visited.append(0)
    emitted.update(finished)
    return order


def graph_size(roots: Node | Iterable[Node]) -> int:
    """The number of nodes that `roots` depend on, themselves included."""
    return len(compute_post_order(roots))
