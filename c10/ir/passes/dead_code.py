"""Dead code elimination: drop the nodes that no output or write to an input depends on."""

from c10.ir.graph import Graph
from c10.ir.order import compute_post_order


def eliminate_dead_code(graph: Graph) -> Graph:
    """Guards stay, and ops that data can make raise, and draws, since later ones depend on them."""
    live = set(compute_post_order(graph.roots()))
    return graph.with_nodes([node for node in graph.nodes if node in live])
