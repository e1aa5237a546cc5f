"""From a captured function to calls of C kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, NoReturn

from c10._tensor import Tensor
from c10.autograd import no_grad
from c10.codegen.nests import dense_strides, operand
from c10.codegen.serial.calls import TARGET, calls_for
from c10.codegen.serial.nests import SerialStages
from c10.codegen.serial.printer import Call
from c10.codegen.stages import BUILDERS, DECLINED
from c10.codegen.terms import BOOL, INT64, Term, constant
from c10.export import factorizations
from c10.export.capturing import Capture
from c10.export.errors import ExportError
from c10.export.plain_c.draws import GIVEN_LAWS, Threefry, Twister
from c10.export.plain_c.guards import GUARDED, check_reads
from c10.export.plain_c.spectra import KERNELS
from c10.guts.dtype import dtypes
from c10.guts.tree import leaves_of
from c10.ir.graph import Graph
from c10.ir.inlining import Inliner, NotInlined, Sketch
from c10.ir.lowering import Lowering
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes import flatten, fold_constants, simplify
from c10.ir.passes.constant_folding import evaluate, is_constant
from c10.ir.plan import tensors_of
from c10.op import ops
from c10.op.dispatch import Op
from c10.op.random import Generator, default_generator
from c10.op.registry import find_backend, host_device

DTYPES = [kind for kind in dict.fromkeys(dtypes.values()) if kind.is_basic]


class Program(NamedTuple):
    """A buffer with a `constant` is never written. Any that is not named here is scratch."""

    calls: list[Call]
    arguments: Sequence[Value]
    outputs: list[Value]  # dense, and in neither a constant nor an argument
    state: dict[Value, Tensor]  # what lasts from call to call, with its first contents
    streams: list[Value]  # of the state, that of each generator


def _fill(kernel: Any, out: Any, input: Tensor, *rest: Any) -> None:
    """An op's rule has already given the results for an empty input."""
    if input.numel():
        for target, found in zip(tensors_of(out), kernel(out, input, *rest), strict=True):
            if target.numel():
                target.copy_(found)


class _Sketch(Sketch):
    def fallback(self, op: Op) -> Any:
        """A definition may draw, since the streams lie in the state."""
        if op in KERNELS:
            return partial(_fill, KERNELS[op])
        draws = op is ops.draw or op is ops.draw_given
        return partial(self._write_down, op) if draws else super().fallback(op)

    def copy_in(self, buffer: Any, start: int, data: bytes) -> None:  # type: ignore[override]
        """A definition makes a tensor from Python's numbers, which becomes a constant."""
        if start or len(data) != buffer.buffer.root.numel:
            raise NotInlined
        buffer.buffer.constant = ops.tensor(
            list(bytes(data)), dtype=dtypes["uint8"], device=host_device()
        )
        buffer.born = -1


class _Lowering(Lowering):
    definitions: ClassVar = factorizations.DEFINITIONS

    def keeps(self, op: Op) -> bool:
        return op in BUILDERS or op is ops.scatter_reduce_forward

    def declines(self, op: Op, args: tuple[Any, ...]) -> bool:
        return op is not ops.draw and op in DECLINED and DECLINED[op](*args)


@cache
def _sketch() -> Sketch:
    device: Any = SimpleNamespace(name="plain_c", device=host_device(), dtypes=DTYPES)
    sketch = _Sketch(_Lowering(device))
    # So that definitions draw as they do on the CPU. It inherits no kernel this way.
    sketch.parent = find_backend(host_device())
    sketch.register(ops.matrix_exp, factorizations.matrix_exp)
    return sketch


def _refuse(node: Node, cause: str = "") -> NoReturn:
    raise ExportError(f"to_c: expected ops that plain C can compute, got {node.name}{cause}")


def _inline(inliner: Inliner, node: Node) -> None:
    values = [*node.inputs, *node.fresh]
    for value in values:
        if value.dtype.to_real() not in DTYPES:
            _refuse(node, f" on {value.dtype}")
    if node.op == "empty":
        return
    type_ids = {find_backend(value.buffer.device).type_id for value in values}
    if not (node.is_built_in and all(map(node.op.is_replaceable, type_ids))):
        _refuse(node, ", which has a kernel that is not c10's")
    if node.guard and node.op in GUARDED:
        expected, args = node.guard.expected, inliner.sketched(node.args)
        holds, *results = GUARDED[node.op](expected, *args)
        inliner.calls.append(Node("guard", args=(inliner.value(holds.all()),)))
        for value, result in zip(node.fresh, results, strict=True):
            inliner.tensor(value).copy_(result)
    elif node.guard or not inliner.add_node(node):
        if not is_constant(node):
            _refuse(node, next((f" on {v.dtype}" for v in values if v.dtype.is_complex), ""))
        for value, known in zip(node.fresh, evaluate(node), strict=True):
            inliner.tensor(value).copy_(inliner.tensor(known))


class _Stages(SerialStages):
    """Adds guards, and draws from streams that lie in the state."""

    def __init__(self) -> None:
        super().__init__(TARGET)
        self.streams: dict[Generator, Threefry | Twister] = {}

    def add_call(self, node: Node) -> None:
        if node.op == "guard":
            holds = operand(node.args[0], ())
            self.assign(self.temporary(BOOL, ()), Term("guarded", BOOL, (holds,)))
        elif node.op == "rotate":
            out, source, length = node.args
            terms = operand(source, out.shape), constant(length, INT64)
            self.add("rotate", out.shape, operand(out, out.shape), terms)
        elif node.op is ops.draw:
            self._stream(node.args[-1]).draw(*node.args[:-1])
        elif node.op is ops.draw_given:
            stream, law = self._stream(node.args[-1]), node.args[1]
            if not (isinstance(stream, Twister) and law in GIVEN_LAWS):
                _refuse(node, f" for {law!r} numbers")
            stream.draw_given(*node.args[:-1])
        elif node.op is ops.scatter_reduce_forward:
            self.scatter_reduce(*node.args)
        else:
            BUILDERS[node.op](self, *node.args)

    def _stream(self, generator: Generator | None) -> Threefry | Twister:
        generator = generator or default_generator
        if generator not in self.streams:
            kind = Threefry if generator.algorithm == "threefry" else Twister
            self.streams[generator] = kind(self, generator.get_state())
        return self.streams[generator]


def _shrinks(node: Node) -> bool:
    """Whether its results would take no more room among the constants than its inputs."""
    return sum(value.numel for value in node.fresh) <= sum(value.numel for value in node.inputs)


def _check_interface(capture: Capture) -> None:
    for value in *capture.graph.inputs[: len(capture.arguments)], *capture.graph.outputs:
        if value.dtype not in DTYPES:
            raise ExportError(f"to_c: expected a dtype that C has, got a tensor of {value.dtype}")
    for leaf in leaves_of(capture.result):
        if not (leaf is None or isinstance(leaf, Tensor)):
            raise ExportError(
                f"to_c: expected a function that returns tensors, got {type(leaf).__name__} among "
                "its results; return `loss` and not `loss.item()`"
            )


def lowered(capture: Capture) -> Program:
    _check_interface(capture)
    count, graph = len(capture.arguments), flatten(capture.graph)
    written, state = graph.last_writes(), {}
    for value, tensor in zip(graph.inputs[count:], capture.state, strict=True):
        if value.buffer in written:
            state[value] = tensor.detach()
        else:
            value.buffer.constant = tensor.detach()
    stages = _Stages()
    with no_grad():
        graph = fold_constants(check_reads(simplify(graph, False), count), _shrinks)
        with _sketch().recording() as inliner:
            for node in graph.nodes:
                _inline(inliner, node)
        for node in inliner.calls:
            stages.add_call(node)
    arguments = graph.inputs[:count]
    outputs = _outputs(stages, graph, {value.buffer for value in arguments})
    streams = {stream.place: stream.initial for stream in stages.streams.values()}
    for stream in stages.streams.values():
        stream.advance()
    visible = {value.buffer for value in (*arguments, *outputs, *state, *streams)}
    calls = calls_for(stages.stages, visible)
    return Program(calls, arguments, outputs, state | streams, list(streams))


def _outputs(stages: _Stages, graph: Graph, arguments: set[Buffer]) -> list[Value]:
    outputs = list(graph.outputs)
    for at, value in enumerate(outputs):
        steps = zip(value.shape, value.strides, dense_strides(value.shape), strict=True)
        is_dense = all(size == 1 or stride == dense for size, stride, dense in steps)
        if not is_dense or value.buffer in arguments or value.buffer.constant is not None:
            outputs[at] = stages.temporary(value.dtype, value.shape)
            stages.assign(outputs[at], operand(value, value.shape))
    return outputs
