"""The fastest sound way to run one trace on inputs of the ArgumentSpec that it was recorded for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from c10._tensor import Tensor
from c10.autograd.calls import record_call
from c10.ir.graph import Graph
from c10.ir.guards import GuardFailed
from c10.ir.interpreter import Interpreter
from c10.ir.node import Node, Value
from c10.ir.planner import make_plan
from c10.jit.facts import set_versions, versions_of
from c10.jit.gradient import Differentiated
from c10.jit.traces import SET_REQUIRES_GRAD, NeedsOps, Trace, is_function, with_parts

Run = Callable[[list[Tensor]], list[Tensor]]


class Runner:
    """Plans on its first run. From then on `run` is the plan's own, if nothing need surround it.

    `segmented(trace)` gives a graph in which the stretches between custom Functions are one node.
    """

    def __init__(self, trace: Trace, optimize: bool, segmented: Callable[[Trace], Graph]) -> None:
        self.trace, self.optimize, self.segmented = trace, optimize, segmented
        self.run: Run = self._first_run
        self.graph: Graph = trace  # what really runs

    def _first_run(self, inputs: list[Tensor]) -> list[Tensor]:
        self.prepare(inputs)
        return self.run(inputs)

    def prepare(self, inputs: list[Tensor]) -> None:
        if self.run != self._first_run:
            return
        trace = self.trace
        if any(is_function(node) for node in trace.nodes):
            self.graph = trace if trace.needs_ops else self.segmented(trace)
            run: Run = Interpreter(self.graph).run
        else:
            try:
                run = self._planned(inputs)
            except NeedsOps:
                run = Interpreter(trace).run
        self.run = _undoable(trace, _marking_spent(trace, run))

    def _planned(self, inputs: list[Tensor]) -> Run:
        trace = self.trace
        if trace.needs_ops:
            raise NeedsOps
        views, bases, differentiable = _split_off_views(trace)
        switches = [
            (trace.inputs.index(node.args[0]), node.args[1])
            for node in trace.nodes
            if node.op is SET_REQUIRES_GRAD and node.args[0] in trace.inputs
        ]
        if differentiable:
            if not all(flag for _, flag in switches) or (switches and trace.guards):
                raise NeedsOps
            core = Differentiated(trace, bases, differentiable, inputs, self.optimize)
        else:
            core = make_plan(Graph(trace.inputs, trace.nodes, bases), self.optimize)
        self.graph = core.graph
        if not views and not switches:
            return core.run
        epilogue = Interpreter(Graph(bases, views, trace.outputs))

        def run(inputs: list[Tensor]) -> list[Tensor]:
            results = None if differentiable else core.run(inputs)
            for at, flag in switches:
                inputs[at].requires_grad_(flag)
            return epilogue.run(core.run(inputs) if results is None else results)

        return run


def _split_off_views(trace: Trace) -> tuple[list[Node], list[Value], set[Value]]:
    """The views to make after the plan, the values that it must give, and those with a gradient.

    An output that is a view is made by the view ops themselves, so that it has a base and history.
    """
    makers = {
        v: node for node in reversed(trace.nodes) for v in node.outputs if v not in node.inputs
    }
    leaves = {node.args[0] for node in trace.nodes if node.op is SET_REQUIRES_GRAD}
    inputs = set(trace.inputs)
    chains = {}
    for output in trace.outputs:
        chain = [output]
        while chain[-1] in makers and getattr(makers[chain[-1]].op, "is_view", False):
            chain.append(makers[chain[-1]].args[0])
        chains[output] = chain
    on_buffer = [output.buffer for output in chains]
    has_gradient = any(output.requires_grad for output in chains if output not in inputs)

    views: set[Node] = set()
    bases: dict[Value, None] = {}
    differentiable = set()
    for output, chain in chains.items():
        base = chain[-1]
        if base not in inputs and (
            base.buffer.root in inputs
            or any(other.buffer is base.buffer for other in bases if other is not base)
        ):
            raise NeedsOps  # an op that is no view gave memory that is shared
        if output.requires_grad and output not in inputs:
            links = [makers[value] for value in chain[:-1]]
            if any(value in leaves and value not in inputs for value in chain) or not all(
                link.grad and link.op.derivative != {} for link in links
            ):
                raise NeedsOps  # its history is not its base's
            if base not in inputs:
                differentiable.add(base)
        if not has_gradient and base not in inputs and on_buffer.count(output.buffer) == 1:
            bases[output] = None  # Nobody can tell that it has no base.
        else:
            bases[base] = None
            views.update(makers[value] for value in chain[:-1])
    ordered = [node for node in trace.nodes if node in views]
    return ordered, list(bases) if ordered else list(trace.outputs), differentiable


def _marking_spent(trace: Trace, run: Run) -> Run:
    """`run`, but a result such as a training step's loss still requires grad, and refuses it."""
    places = [at for at, value in enumerate(trace.outputs) if value in trace.spent]
    source = next((at for at, value in enumerate(trace.inputs) if value.requires_grad), None)
    if not places or source is None:
        return run

    def marking(inputs: list[Tensor]) -> list[Tensor]:
        outputs = run(inputs)
        for at in places:
            (outputs[at],) = record_call("PlanBackward", _refuse, (inputs[source],), (outputs[at],))
        return outputs

    return marking


def _refuse(*args: object) -> None:
    raise RuntimeError(
        "PlanBackward: expected its saved tensors, but a backward pass inside the traced function "
        "freed them; pass retain_graph=True there to go through its graph a second time"
    )


def _undoable(trace: Trace, run: Run) -> Run:
    """`run`, but if a guard fails, the writes and draws before it are taken back."""
    nodes = list(with_parts(trace.nodes))
    while nodes and not nodes[-1].guard:
        nodes.pop()
    written, generators = trace.written_inputs(nodes), trace.generators(nodes)
    switched = [trace.inputs.index(n.args[0]) for n in nodes if _switches_input(n, trace.inputs)]
    if not (written or generators or switched):
        return run

    def undoable(inputs: list[Tensor]) -> list[Tensor]:
        targets = [inputs[at].data for at in written]
        copies = [(target, _copy_of(target), versions_of(target)) for target in targets]
        states = [generator.__getstate__() for generator in generators]
        flags = [inputs[at].requires_grad for at in switched]
        try:
            return run(inputs)
        except GuardFailed:
            for target, copy, versions in copies:
                _distinct(target).copy_(copy)
                set_versions(target, versions)
            for generator, state in zip(generators, states, strict=True):
                generator.__setstate__(state)
            for at, flag in zip(switched, flags, strict=True):
                inputs[at].requires_grad_(flag)
            raise

    return undoable


def _switches_input(node: Node, inputs: Sequence[Value]) -> bool:
    return node.op is SET_REQUIRES_GRAD and node.args[0] in inputs


def _distinct(tensor: Tensor) -> Tensor:
    """The tensor without the repeats that `expand` makes, which can't be written to."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _copy_of(tensor: Tensor) -> Tensor:
    return _distinct(tensor).clone()
