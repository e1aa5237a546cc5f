"""A traced graph as a Program, for the sizes that it was traced with.

Note [Rules and definitions]
An op with a *rule* becomes the ONNX ops that the rule adds. Any other op, or a call that its rule
declines, is traced again on hollow tensors through its definition, and that graph is translated in
turn. A *substitute* is a definition for ONNX alone, in the ops that have rules.

ONNX has no views or writes. So each view is computed again from its base after a write, and a write
to a view scatters into the base, at the positions that the same view picks from a range.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from c10._tensor import Tensor
from c10.autograd import no_grad
from c10.export.capturing import Capture
from c10.export.errors import ExportError
from c10.export.onnx.hollow import deciding, hollow, outline
from c10.export.onnx.program import BOOL, Program, Unsupported, Wire, widened
from c10.guts.tree import leaves_of
from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value, values_in
from c10.jit.traces import PythonCall
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.registry import host_device
from c10.op.roles import Copy, Empty, Fill, Reinterpret

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
SUBSTITUTES: dict[str, Rule] = {}
MAX_LITERAL = 64  # the elements of a literal that may be computed from the inputs' sizes


def rule(names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    """A rule gets the Translator, then the op's arguments with a Wire for each tensor."""

    def enter(function: Rule) -> Rule:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def substitute(names: str) -> Callable[[Rule], Rule]:
    return rule(names, SUBSTITUTES)


class Translator(Program):
    """See Note [Rules and definitions]. `definitions` may be shared, to trace each only once."""

    def __init__(
        self, capture: Capture, opset: int, definitions: dict[Any, Graph], is_static: bool
    ) -> None:
        super().__init__(opset)
        self.definitions, self.is_static = definitions, is_static
        self.node: Node  # the one whose rule runs
        self.frame: _Frame
        self.read_wires: list[Wire] = []
        self.inputs = [Wire(t.dtype, tuple(t.shape), varies=True) for t in capture.arguments]
        self.state = [Wire(t.dtype, tuple(t.shape), t) for t in capture.state]
        frame = _Frame(self, capture.graph, [*self.inputs, *self.state])
        outputs = iter(frame.run())
        for at in capture.graph.written_inputs():
            if at >= len(self.inputs):
                shape = capture.graph.inputs[at].shape
                raise Unsupported(f"it writes to a tensor of its own, of shape {shape}")
        self.source = "output"
        for leaf in leaves_of(capture.result):
            if isinstance(leaf, Tensor):
                wire = next(outputs)
            elif isinstance(leaf, (bool, int, float)):
                kind = ops.tensor(leaf, device="cpu").dtype
                wire = self.constant(leaf if isinstance(leaf, (bool, float)) else int(leaf), kind)
            elif leaf is None:
                continue
            else:
                raise Unsupported(f"it returns an object of type {type(leaf).__name__}")
            self.outputs.append(self.op("Identity", wire))  # so that each has a name of its own
            self.outputs[-1].shape = tuple(getattr(leaf, "shape", ()))
        if not self.outputs:
            raise Unsupported("it returns no tensor or number")
        steps = self.steps_for(self.read_wires)
        self.reads = [(step.kind, step.attributes) for step in steps]
        for wire in filter(None, [*self.read_wires, *(w for step in steps for w in step.inputs)]):
            is_literal = isinstance(wire.data, Tensor) and wire not in self.state
            contents = wire.data.tolist() if is_literal else type(wire.data) is tuple and wire.data
            self.reads.append((wire.shape, repr(contents)))
        self.steps = self.steps_for(self.outputs)

    @property
    def result(self) -> Value:
        """The first result of the op whose rule runs."""
        return self.node.outputs[0]

    def filled(self, number: Any, like: Value) -> Wire:
        return self.expand(self.operand(number, like.dtype), like.shape)

    def positions(self, shape: Sequence[int]) -> Wire:
        count = self.op("ReduceProd", self.constant((1, *shape)), keepdims=0)
        return self.reshape(self.op("Range", self.constant(0), count, 1), shape)

    def defined(self, op: Op, function: Rule | None, args: tuple[Any, ...]) -> list[Wire]:
        """The results of a substitute or of the definition, then each operand after its writes."""
        operands: list[Wire] = []
        map_tensors(args, operands.append, Wire)
        if (key := (op, function, repr(args))) not in self.definitions:
            self.definitions[key] = _traced(op, function, args, operands)
        frame = _Frame(self, self.definitions[key], operands)
        return frame.run() + [frame.read(value) for value in frame.graph.inputs if op.mutates]


def _traced(op: Op, function: Rule | None, args: tuple[Any, ...], operands: list[Wire]) -> Graph:
    def run(*tensors: Tensor) -> Any:
        supply = iter(tensors)
        given = list(map_tensors(args, lambda _: next(supply), Wire))
        if "device" in op.signature.names:
            given[op.signature.names.index("device")] = host_device()
        return function(*given) if function else op.apply_definition(tuple(given))

    stand_ins = [hollow(wire.shape, wire.dtype, host_device()) for wire in operands]
    try:
        with no_grad():
            found = outline(run, stand_ins, {}, 0)
    except (ExportError, NotImplementedError, Unsupported) as error:
        raise Unsupported("its definition reads data") from error
    if found.state:
        raise Unsupported("its definition keeps tensors")
    return found.graph


class _Frame:
    """The Wire that each value of one graph stands for at present."""

    def __init__(self, program: Translator, graph: Graph, inputs: Sequence[Wire]) -> None:
        self.program, self.graph = program, graph
        self.bases = dict(zip(graph.inputs, inputs, strict=True))
        self.views: dict[Value, Node] = {}
        self.seen: dict[Value, tuple[Wire, Wire]] = {}  # a view's base, and the view of that
        self.aliased: set[Buffer] = set()  # shared by results of ops that are no views
        self.readers: dict[Value, list[Node | None]] = {value: [None] for value in graph.outputs}
        for node in graph.nodes:
            for value in node.inputs:
                self.readers.setdefault(value, []).append(node)

    def run(self) -> list[Wire]:
        for node in self.graph.nodes:
            if getattr(node.op, "is_view", False):
                self.views.update((v, node) for v in node.outputs if v not in node.inputs)
            elif type(node.op) is not PythonCall:
                self._add(node)
        return [self.read(value) for value in self.graph.outputs]

    def _base_of(self, value: Value) -> Value:
        while value in self.views:
            value = self.views[value].args[0]
        if value not in self.bases:
            literal = value.buffer.constant
            if literal is None:
                raise Unsupported("it makes a tensor that can't be followed")
            is_small = literal.numel() <= MAX_LITERAL and not literal.is_complex()
            data = tuple(literal.flatten().tolist()) if is_small else literal
            self.bases[value] = Wire(value.dtype, value.shape, data)
        return value

    def read(self, value: Value) -> Wire:
        if self.program.is_static and not value.numel:  # Runtimes mishandle many empty results.
            return Wire(value.dtype, value.shape, ())
        base = self._base_of(value)
        return self._viewed(value, base, self.bases[base], self.seen)

    def _viewed(self, value: Value, base: Value, wire: Wire, seen: Any) -> Wire:
        """The view `value` of `base`, taken of `wire` in its place."""
        chain = [value]
        while chain[-1] is not base and seen.get(chain[-1], (None,))[0] is not wire:
            chain.append(self.views[chain[-1]].args[0])
        found = wire if chain[-1] is base else seen[chain[-1]][1]
        for link in reversed(chain[:-1]):
            node = self.views[link]
            if isinstance(node.op.role, Reinterpret):
                results = [self._window(link, base, wire)]
            else:
                args = found, *node.args[1:]
                results = self._attempt(node, node.op, RULES.get(node.name), args)
            for output, result in zip(node.outputs, results, strict=True):
                result.shape = output.shape
                seen[output] = wire, result
            found = seen[link][1]
        return found

    def _window(self, value: Value, base: Value, wire: Wire) -> Wire:
        g, order = self.program, sorted(range(len(base.shape)), key=lambda d: -base.strides[d])
        if value.dtype is not base.dtype:
            raise Unsupported("it reads a tensor's bytes as another dtype")
        low, high = base.span()
        if high - low != base.numel * base.dtype.itemsize or min(base.strides, default=0) < 0:
            raise Unsupported("it uses as_strided on a tensor that is not dense")
        index = g.constant((value.offset - low) // value.dtype.itemsize)
        for size, stride in zip(value.shape, value.strides, strict=True):
            steps = g.op("Mul", g.op("Range", g.constant(0), size, 1), stride)
            index = g.op("Add", g.op("Unsqueeze", index, (-1,)), steps)
        flat = g.op("Reshape", g.op("Transpose", wire, perm=order) if order else wire, (-1,))
        return g.op("Gather", flat, index)

    def _write(self, value: Value, wire: Wire) -> None:
        g, base = self.program, self._base_of(value)
        if value.buffer in self.aliased:
            raise Unsupported("it writes to memory that an op's result shares")
        wire = g.cast(wire, value.dtype)
        wire.shape, link = value.shape, value
        while link in self.views and self.views[link].op in (ops.detach, ops.variable_data):
            link = self.views[link].args[0]
        if link is not base:
            places = self._viewed(value, base, g.positions(base.shape), {})
            flat = [g.op("Reshape", part, (-1,)) for part in (self.bases[base], places, wire)]
            wire = g.reshape(g.op("ScatterElements", *flat), base.shape)
        self.bases[base] = wire

    def _attempt(self, node: Node, op: Op, function: Rule | None, args: Any) -> list[Any]:
        g = self.program
        if function is None:
            raise Unsupported(f"ONNX has nothing like {op.name}")
        g.node, g.frame, g.source = node, self, op.name
        found = function(g, *args)
        return list(found) if isinstance(found, (list, tuple)) else [found]

    def _add(self, node: Node) -> None:
        g, op = self.program, node.op.functional or node.op
        g.source, made = op.name, [*node.outputs, *node.written]
        if g.is_static and made and not (node.guard or any(value.numel for value in made)):
            return
        if isinstance(op.role, (Empty, Fill)) and node.fresh:
            number = op.role.source(op, node.args) if isinstance(op.role, Fill) else 0
            if type(number) is not Value:
                self.bases[node.fresh[0]] = g.filled(number, node.fresh[0])
                return
        args = map_tensors(node.args, self.read, Value)
        if node.guard:
            g.read_wires += (wires := list(map(self.read, values_in(deciding(op, node.args)))))
            if any(wire.varies for wire in wires):
                raise Unsupported(f"what it does depends on its inputs' values, through {op.name}")
            if not node.outputs:
                return
        try:
            results = self._results(node, op, args)
        except Unsupported as reason:
            raise Unsupported(f"{op.name}: {str(reason).rpartition(': ')[2]}") from reason
        if op.mutates and not isinstance(op.role, Copy):
            after = dict(zip(node.inputs, results[len(results) - len(node.inputs) :], strict=True))
            for value in node.written:
                self._write(value, after[value])
        elif node.written:
            self._write(node.written[0], results[0])
        for value, wire in zip(node.outputs, results, strict=False):
            if value not in node.inputs and wire is not None:
                self.bases[value] = wire = g.cast(wire, value.dtype)
                wire.shape = wire.shape or value.shape
                if any(value.buffer is other.buffer for other in node.inputs):
                    self.aliased.add(value.buffer)

    def _results(self, node: Node, op: Op, args: tuple[Any, ...]) -> list[Any]:
        g, operands, results = self.program, args, [None] * len(node.outputs)
        if not node.is_built_in:
            raise Unsupported("it is a custom op")
        if isinstance(op.role, Copy):
            source = g.operand(op.role.source(op, args), node.outputs[0].dtype)
            return [g.expand(source, node.outputs[0].shape)]
        if isinstance(op, Pointwise):
            operands = tuple(self._promoted(node, op, at, arg) for at, arg in enumerate(args))
        try:
            results = self._attempt(node, op, RULES.get(op.name), operands)
            pairs = zip(node.outputs, results, strict=True)
            if all(wire or value not in self.readers for value, wire in pairs):
                return results
        except Unsupported:
            if op.name not in SUBSTITUTES and op.definition is None:
                raise
        function = SUBSTITUTES.get(op.name)
        defined = g.defined(op, function, operands if function else args)
        return [ruled or other for ruled, other in zip_longest(results, defined)]

    def _promoted(self, node: Node, op: Any, at: int, arg: Any) -> Any:
        """As eager does, this computes 16-bit floats in float32, and compares them as they are."""
        g, (compute, result) = self.program, node.compute
        if op.masks >> at & 1:
            return g.operand(arg, BOOL)
        if type(arg) is not Wire and not op.promoting >> at & 1:
            return arg
        if result is BOOL or not compute.is_floating_point or type(arg) is Wire:
            is_exact = type(arg) is int and result is BOOL and not compute.is_floating_point
            arg = arg if is_exact else g.operand(arg, compute)
        return g.operand(arg, compute if compute is BOOL else widened(compute))
