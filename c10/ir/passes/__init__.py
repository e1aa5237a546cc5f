"""Passes take a graph and return another. All but `flatten` expect a flattened graph."""

from c10.ir.graph import Graph
from c10.ir.passes.common_subexpressions import merge_common_subexpressions
from c10.ir.passes.constant_folding import fold_constants
from c10.ir.passes.dead_code import eliminate_dead_code
from c10.ir.passes.flattening import flatten
from c10.ir.passes.peepholes import apply_peepholes

__all__ = [
    "apply_peepholes",
    "eliminate_dead_code",
    "flatten",
    "fold_constants",
    "merge_common_subexpressions",
    "simplify",
]


def simplify(graph: Graph, folds_constants: bool = True) -> Graph:
    """Run the passes that suit every backend. None of them changes a bit of any result."""
    graph = eliminate_dead_code(graph)
    if folds_constants:
        graph = fold_constants(graph)
    return eliminate_dead_code(merge_common_subexpressions(apply_peepholes(graph)))
