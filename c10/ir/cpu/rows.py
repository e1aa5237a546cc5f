"""Give dense rows to the results that only a plan sees, where they are to be normalised.

A sum keeps the layout of its first operand. So once a model has transposed the output of a
convolution, its whole residual stream is transposed, and each layer norm has to gather its rows.
"""

from __future__ import annotations

from math import prod

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.op.cpu.backend import cpu
from c10.op.pointwise import Pointwise
from c10.op.roles import RowWise


def make_rows_dense(graph: Graph) -> Graph:
    wanted = {n.inputs[0].buffer for n in graph.nodes if isinstance(n.role, RowWise)}
    wanted = {buffer for buffer in wanted if buffer.root.strides[-1:] > (1,)}
    if not wanted:
        return graph
    wanted -= graph.visible_buffers()
    for node in graph.nodes:
        takes_any = _is_pointwise(node) or isinstance(node.role, RowWise)
        wanted -= {
            v.buffer for v in node.inputs if not takes_any or v.window != v.buffer.root.window
        }
    moved: dict[Buffer, Value] = {}

    def changed(value: Value) -> Value:
        return moved.get(value.buffer, value)

    nodes = []
    for node in graph.nodes:
        if _is_pointwise(node) and (out := node.fresh[0]).buffer in wanted:
            strides = tuple([prod(out.shape[d + 1 :]) for d in range(len(out.shape))])
            # With such an operand, the op has to transpose something in any case.
            if any(v.shape == out.shape and v.strides[-1] == 1 for v in map(changed, node.inputs)):
                moved[out.buffer] = Value.root(cpu.device, out.dtype, out.shape, strides)
        if any(value.buffer in moved for value in (*node.inputs, *node.fresh)):
            node = node.with_values(changed)
            node.outputs, node.fresh = [*map(changed, node.outputs)], [*map(changed, node.fresh)]
        nodes.append(node)
    return graph.with_nodes(nodes)


def _is_pointwise(node: Node) -> bool:
    return (
        isinstance(node.op, Pointwise)
        and node.is_pure
        and len(node.fresh) == 1
        and node.fresh[0].buffer.device == cpu.device
        and node.op.is_replaceable(cpu.type_id)
    )
