"""Put the channels last in the images that only a plan sees, where convolutions gain from it.

A convolution reads and writes either layout. Pointwise ops, pools and batch norm are fast when all
their images share one, so they tie images into groups, and each group changes as a whole. Any other
op reads a copy in the recorded layout. No result changes; see Note [Two layouts].
"""

from __future__ import annotations

from collections import Counter

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.op import ops
from c10.op.cpu.backend import cpu
from c10.op.formats import contiguous_format
from c10.op.pointwise import Pointwise
from c10.op.roles import ChannelAffine, Convolution, Copy, Pool

MIN_CHANNELS = 16  # Fewer would not fill vectors.
SMALL_PLANE = 64  # pixels; a convolution gains more than a copy costs by not writing such planes


def choose_layouts(graph: Graph) -> Graph:
    if not any(isinstance(node.role, Convolution) for node in graph.nodes):
        return graph
    moved = {buffer: _with_channels_last(buffer.root) for buffer in _worth_moving(graph)}
    nodes: list[Node] = []
    for node in graph.nodes:
        if any(value.buffer in moved for value in (*node.inputs, *node.fresh)):
            nodes += _rewritten(node, moved)
        else:
            nodes.append(node)
    return graph.with_nodes(nodes)


def _is_image(value: Value) -> bool:
    """Whether it is a whole buffer of images, whose two layouts differ."""
    shape = value.shape
    return len(shape) == 4 and shape[2] * shape[3] > 1 and value.window == value.buffer.root.window


def _can_move(buffer: Buffer) -> bool:
    root = buffer.root
    return (
        _is_image(root)
        and root.shape[1] >= MIN_CHANNELS
        and root.strides[1] == root.shape[2] * root.shape[3]
        and root.dtype.is_floating_point
        and buffer.device == cpu.device
    )


def _flexible(node: Node) -> list[Value]:
    """The node's images that may have either layout."""
    if node.guard or node.is_random or not node.is_built_in:
        return []
    targets = [*node.fresh, *node.written]
    if isinstance(node.role, Convolution):
        return [value for value in (node.inputs[0], *targets) if _is_image(value)]
    is_pointwise = isinstance(node.op.functional or node.op, Pointwise)
    if not (is_pointwise or isinstance(node.role, ChannelAffine | Copy | Pool)):
        return []
    if not (targets and all(map(_is_image, targets)) and node.op.is_replaceable(cpu.type_id)):
        return []
    return [value for value in (*node.inputs, *targets) if _is_image(value)]


def _worth_moving(graph: Graph) -> list[Buffer]:
    leaders: dict[Buffer, Buffer] = {}

    def leader(buffer: Buffer) -> Buffer:
        while (above := leaders.setdefault(buffer, buffer)) is not buffer:
            leaders[buffer], buffer = leaders[above], above
        return buffer

    made = {value.buffer for node in graph.nodes for value in node.fresh}
    fixed, convolved, copied = graph.visible_buffers(), list[Buffer](), list[Buffer]()
    for node in graph.nodes:
        flexible = _flexible(node)
        if isinstance(node.role, Convolution):
            convolved += [
                value.buffer
                for value in flexible
                if value is node.inputs[0] or value.shape[2] * value.shape[3] < SMALL_PLANE
            ]
        else:
            for value in flexible:
                leaders[leader(value.buffer)] = leader(flexible[0].buffer)
        fixed |= {v.buffer for v in (*node.outputs, *node.written) if v not in flexible}
        others = {value.buffer for value in node.inputs if value not in flexible}
        if node.guard or not node.is_built_in:
            fixed |= others
        copied += others
    fixed |= {buffer for buffer in (*made, *leaders) if not (buffer in made and _can_move(buffer))}
    gains, costs = Counter(map(leader, convolved)), Counter(map(leader, copied))
    chosen = {group for group, gain in gains.items() if gain >= costs[group]}
    chosen -= set(map(leader, fixed))
    return [buffer for buffer in made if leader(buffer) in chosen]


def _with_channels_last(root: Value) -> Value:
    _, channels, height, width = root.shape
    strides = height * width * channels, 1, width * channels, channels
    return Value.root(root.buffer.device, root.dtype, root.shape, strides)


def _rewritten(node: Node, moved: dict[Buffer, Value]) -> list[Node]:
    """The node on the moved buffers, after any copies that it needs."""
    flexible, copies = _flexible(node), dict[Buffer, Node]()

    def changed(value: Value) -> Value:
        if value.buffer not in moved:
            return value
        if value in flexible:
            return moved[value.buffer]
        if value.buffer not in copies:
            root = value.buffer.root
            copy = Value.root(root.buffer.device, root.dtype, root.shape, root.strides)
            args = moved[value.buffer], contiguous_format
            copies[value.buffer] = Node(ops.clone, args=args, outputs=[copy], fresh=[copy])
        return value.on(copies[value.buffer].fresh[0].buffer)

    node = node.with_values(changed)
    node.outputs, node.fresh = [*map(changed, node.outputs)], [*map(changed, node.fresh)]
    return [*copies.values(), node]
