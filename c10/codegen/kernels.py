"""From a graph of the ops in `BUILDERS` to its launches."""

from __future__ import annotations

from typing import Any, NamedTuple

from c10.codegen.fusion import Group, fuse
from c10.codegen.lines import merge_kernel, scan_kernel
from c10.codegen.nests import StageList
from c10.codegen.printer import Kernel
from c10.codegen.rows import pointwise_kernel, reduction_kernel
from c10.codegen.stages import BUILDERS
from c10.codegen.target import Target
from c10.codegen.terms import Stage
from c10.codegen.tiles import product_kernel
from c10.ir.graph import Graph
from c10.ir.node import Buffer


class Generated(NamedTuple):
    """`launches` are kernels, and stages that are left to the device's BLAS.

    A run's numbers are the graph's own, then a seed and a count from each of `generators`, the
    last generator's first. Kernels find those by counting from the end.
    """

    launches: list[Kernel | Stage]
    generators: list[Any]


def generate(graph: Graph, target: Target) -> Generated:
    """The arguments of each node are what a kernel of its op is given."""
    stages = StageList(target)
    for node in graph.nodes:
        BUILDERS[node.op](stages, *node.args)
    budget = target.argument_bytes
    while budget:  # Fusion can only guess at the size of a kernel's arguments.
        groups = fuse(
            stages.stages, graph.visible_buffers(), target._replace(argument_bytes=budget)
        )
        launches = [_launch(*pair, target) for pair in groups if pair[1]]
        if all(_argument_bytes(launch, target) <= target.argument_bytes for launch in launches):
            return Generated(launches, stages.generators)
        budget //= 4
    raise RuntimeError(
        f"{graph.nodes[0].name}: expected operands whose sizes and strides fit in a kernel's "
        f"{target.argument_bytes} bytes of arguments, got ones with more dimensions"
    )


def _argument_bytes(launch: Kernel | Stage, target: Target) -> int:
    if not isinstance(launch, Kernel):
        return 0
    return len(launch.arguments) + 8 * len(launch.pointers) * target.dialect.passes_buffers


def _launch(group: Group, stored: set[Buffer], target: Target) -> Kernel | Stage:
    first = group.stages[0]
    if first.kind == "library":
        return first
    if first.kind in ("scan", "merge"):
        return (scan_kernel if first.kind == "scan" else merge_kernel)(first, target)
    if "product" in group.kinds:
        return product_kernel(group, stored, target)
    return (reduction_kernel if group.reduced else pointwise_kernel)(group, stored, target)
