"""Make the pointwise work after a product or a convolution its epilogue. See Note [Epilogues].

The work must be a chain, in which each op takes the last one's result, and nothing else may need
the results along the way. The producer then moves to the chain's place in the graph.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import inf, prod
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.cpu.prepared import Kept
from c10.ir.cpu.members import Map, Scalars
from c10.ir.cpu.producers import affine_loop
from c10.ir.cpu.products import Producer
from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Number, Value
from c10.ir.passes.fusion import Access, Fused, access_of
from c10.op import ops
from c10.op.cpu.engine.site import MAX_STAGES, Part, Reading
from c10.op.roles import ChannelAffine

MIN_RUN = 16  # elements in one call of a loop; for fewer, a sweep is faster


class Operand(NamedTuple):
    """See `Reading` in site.pxd. The value gives the address of the first element."""

    reading: Reading
    value: Value | None = None
    run: int = 1
    period: int = 1


class Stage(NamedTuple):
    loop: int
    aux: int
    takes_values: bool
    operands: list[Operand]
    part: Part = Part.ALONE
    bounds: tuple[float, float] = -inf, inf


class _Chain(NamedTuple):
    stages: list[Stage]
    result: Buffer
    prelude: list[Node]  # nodes that compute operands from weights


def attach_epilogues(graph: Graph, scalars: Scalars, is_weight: Callable[[Value], bool]) -> Graph:
    """The graph must be fused, and have Producers in place of the nodes that can be."""
    last_uses = {value.buffer: at for at, node in enumerate(graph.nodes) for value in node.inputs}
    last_uses |= dict.fromkeys(graph.visible_buffers(), len(graph.nodes))
    unused: dict[Buffer, tuple[int, Producer]] = {}  # results that no node has read yet
    writes: dict[Buffer, int] = {}
    places: list[list[Node]] = []
    preludes: list[Node] = []  # They go first, while a replay's checks have the weights in cache.
    for at, node in enumerate(graph.nodes):
        places.append([node])
        waiting = [unused.pop(v.buffer) for v in node.inputs if v.buffer in unused]
        for start, producer in sorted(waiting, key=lambda pair: -pair[0]):
            out = producer.out
            if any(writes.get(value.buffer, start) > start for value in producer.inputs):
                continue
            if isinstance(node, Fused):
                chain = _pointwise_chain(node, out, scalars)
            else:
                chain = _batch_norm_chain(node, out, is_weight)
            if (
                chain is not None
                and len(producer.stages) + len(chain.stages) <= MAX_STAGES
                and (chain.result is out.buffer or last_uses[out.buffer] == at)
            ):
                _extend(producer, node, chain)
                places[start].pop()
                places[at] = [node := producer]
                preludes += chain.prelude
                break
        writes |= {value.buffer: at for value in node.written}
        if isinstance(node, Producer) and node.takes_stages:
            unused[node.out.buffer] = at, node
    return graph.with_nodes([*preludes, *(node for place in places for node in place)])


def _extend(producer: Producer, node: Node, chain: _Chain) -> None:
    out = producer.out
    producer.op, producer.parts = "fused", [*producer.parts, *(node.parts or [node])]
    producer.stages += chain.stages
    producer.out = Value(chain.result, out.dtype, out.shape, out.strides)
    producer.fresh = producer.outputs = [chain.result.root]
    operands = [o.value for stage in chain.stages for o in stage.operands if o.value is not None]
    operands += [value for value in node.inputs if value.buffer is not out.buffer]
    producer.inputs = [*producer.inputs, *operands]


def _pointwise_chain(node: Fused, out: Value, scalars: Scalars) -> _Chain | None:
    if node.split is not None or prod(node.sizes) != out.numel:
        return None
    made = {out.buffer, *(member.target.buffer for member in node.members)}
    running = node.members[0].target._replace(buffer=out.buffer)
    read = partial(_operand, sizes=node.sizes, result=running)
    if running.offset or running.dtype is not out.dtype or not _is_dense(running, node.sizes):
        return None
    stages = []
    for member in node.members:
        if not isinstance(member, Map) or member.loop is None:
            return None
        loop, target = member.loop, member.target
        is_in_place = target.buffer is running.buffer
        if (
            target[1:] != running[1:]
            or running not in member.sources.values()
            or not (is_in_place or member.node.fresh)
            or not (is_in_place or running.buffer is out.buffer or running.buffer in node.local)
            or {*loop.dtypes, member.result} != {out.dtype}
        ):
            return None
        operands: list[Any] = []
        for operand, via, wanted in member.operands:
            if isinstance(operand, Number):
                return None
            if not isinstance(operand, Value):
                strip = scalars.value(operand, via, wanted, 0, True)
                operands.append(Operand(Reading.NUMBER, strip))
            elif (access := member.sources[operand]) == running:
                operands.append(Operand(Reading.RESULT))
            else:
                operands.append(None if access.buffer in made else read(access))
        if None in operands:
            return None
        if not loop.takes_strips and any(
            operand.reading in (Reading.NUMBER, Reading.CHANNEL) for operand in operands
        ):
            return None
        stages.append(Stage(loop.address, loop.aux, False, operands, *_part(member, operands)))
        running = target
    return _Chain(stages, running.buffer, [])


def _part(member: Map, operands: list[Operand]) -> tuple[Any, ...]:
    """A stage's `part`, and any `bounds`."""
    op, readings = member.node.op.functional or member.node.op, [o.reading for o in operands]
    if op is ops.add and set(readings) == {Reading.RESULT, Reading.WHOLE}:
        return (Part.RESIDUAL,)
    if op is ops.relu:
        return Part.CLAMP, (0, inf)
    if op in (ops.clamp, ops.hardtanh) and readings[1:] == [Reading.NUMBER] * 2:
        low, high = member.node.args[1:]
        if -(2**53) < low <= high < 2**53:  # so neither is NaN, or rounded on its way to a double
            return Part.CLAMP, (low, high)
    return (Part.ALONE,)


def _batch_norm_chain(node: Node, out: Value, is_weight: Callable[[Value], bool]) -> _Chain | None:
    if not isinstance(node.role, ChannelAffine) or not node.fresh:
        return None
    (input, *weights), target = node.inputs, node.fresh[0]
    shape, channels = input.shape, input.shape[1]
    sizes, running = tuple([size for size in shape if size != 1]), access_of(input, shape)
    if (
        running != access_of(target, shape)._replace(buffer=out.buffer)
        or input.numel != out.numel
        or not all(is_weight(weight) and weight.dtype is out.dtype for weight in weights)
        or input.dtype is not out.dtype
    ):
        return None
    terms = Value.root(out.buffer.device, out.dtype, (3, channels), (channels, 1))
    rest, row_bytes = (1,) * (len(shape) - 2), channels * out.dtype.itemsize
    operands: list[Any] = [Operand(Reading.RESULT)]
    for row in range(3):
        term = Value(terms.buffer, out.dtype, (channels, *rest), (1, *rest), row * row_bytes)
        operands.append(_operand(access_of(term, shape), sizes, running))
    if None in operands:
        return None
    is_single = operands[1].reading is Reading.CHANNEL
    prelude = Node(Kept(_terms_by(node.op)), args=node.args[1:], outputs=[terms], fresh=[terms])
    part = Part.NORM if operands[1].reading is Reading.ROW else Part.ALONE
    stage = Stage(affine_loop(out.dtype), is_single, True, operands, part)
    return _Chain([stage], target.buffer, [prelude])


@cache
def _terms_by(batch_norm: Any) -> Callable[..., Tensor]:
    def terms(mean: Tensor, variance: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
        """Each channel's center, scale and shift, as the op itself rounds them."""
        center = mean[None]
        scale = batch_norm(ops.ones_like(center), ops.zeros_like(mean), variance, weight, None, eps)
        return ops.cat([center, scale, batch_norm(center, mean, variance, weight, bias, eps)])

    return terms


def _is_dense(access: Access, sizes: tuple[int, ...]) -> bool:
    operand = _operand(access, sizes, access)
    return operand is not None and operand.reading is Reading.WHOLE


def _operand(access: Access, sizes: tuple[int, ...], result: Access) -> Operand | None:
    """How an access walks memory as the result's elements go by in order, if a Stage can say so."""
    strides, steps = (a.strides + (0,) * (len(sizes) - len(a.strides)) for a in (access, result))
    run = period = 1
    for step, size, stride in sorted(zip(steps, sizes, strides, strict=True)):
        if stride == period and run * period == step:
            period *= size
        elif stride:
            return None
        elif period == 1:
            run *= size
    value, total = Value(access.buffer, access.dtype, (), (), access.offset), prod(sizes)
    if access.dtype is not result.dtype:
        return None
    if period == total:
        return Operand(Reading.WHOLE, value)
    if (run if run > 1 else period) < min(MIN_RUN, total):
        return None
    return Operand(Reading.CHANNEL if run > 1 else Reading.ROW, value, run, period)
