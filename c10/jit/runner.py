"""The fastest sound way to run one trace on inputs of the ArgumentSpec that it was recorded for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.autograd.calls import record_call
from c10.ir.graph import Graph
from c10.ir.interpreter import Interpreter
from c10.ir.node import Buffer, Node, Value
from c10.ir.planner import make_plan
from c10.jit.gradient import Differentiated
from c10.jit.traces import SET_REQUIRES_GRAD, NeedsOps, Run, Trace
from c10.jit.undoing import Undo


class Runner:
    """Makes its plan when it first runs. `run` is then `Plan.run` itself, if that is enough.

    `segmented(trace)` gives None, or a graph to run op by op in which some nodes are plans.
    """

    def __init__(
        self, trace: Trace, optimize: bool, segmented: Callable[[Trace], Graph | None]
    ) -> None:
        self.trace, self.optimize, self.segmented = trace, optimize, segmented
        self.is_planned = False
        self.run: Run = self._trial_run if trace.guards else self._first_run
        self.graph: Graph = trace  # what really runs
        self._trial: Run | None = None

    @property
    def is_about_to_plan(self) -> bool:
        """After a run has raised, this means that it was the planning that failed."""
        return self.run == self._first_run

    def _trial_run(self, inputs: list[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        """Planning costs hundreds of runs, so it waits until the guards have held once."""
        self._trial = trial = self._trial or self._surrounded(
            Interpreter(self.trace).run, Undo(self.trace)
        )
        outputs = trial(inputs, numbers)
        if not self.is_planned:
            self.run = self._first_run
        return outputs

    def _first_run(self, inputs: list[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        self.prepare(inputs)
        return self.run(inputs, numbers)

    def prepare(self, inputs: list[Tensor]) -> None:
        if self.is_planned:
            return
        undo = Undo(self.trace)
        try:
            run = self._planned(inputs, undo)
        except NeedsOps:
            run = Interpreter(self.trace).run
        self.run, self._trial = self._surrounded(run, undo), None
        self.is_planned = True

    def _surrounded(self, run: Run, undo: Undo) -> Run:
        return undo.around(_marking_spent(self.trace, run))

    def _planned(self, inputs: list[Tensor], undo: Undo) -> Run:
        trace = self.trace
        if trace.needs_ops:
            raise NeedsOps
        if (segmented := self.segmented(trace)) is not None:
            self.graph = segmented
            return Interpreter(segmented).run
        views, bases, differentiable = _split_off_views(trace)
        switches = trace.switches(trace.nodes)
        if differentiable:
            if not all(flag for _, flag in switches) or (switches and trace.guards):
                raise NeedsOps
            core = Differentiated(trace, bases, differentiable, inputs, self.optimize)
        else:
            graph = Graph(trace.inputs, undo.logging_nodes(), bases)
            core = make_plan(graph, self.optimize, keeps_caches=True)
        self.graph = core.graph
        if not views and not switches:
            return core.run
        epilogue = Interpreter(Graph(bases, views, trace.outputs))

        def run(inputs: list[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
            results = None if differentiable else core.run(inputs, numbers)
            for at, flag in switches:
                inputs[at].requires_grad_(flag)
            return epilogue.run(core.run(inputs, numbers) if results is None else results)

        return run


def _split_off_views(trace: Trace) -> tuple[list[Node], list[Value], set[Value]]:
    """The view ops to run after the plan, the plan's outputs, and the differentiable ones.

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
    on_buffer = Counter(output.buffer for output in chains)
    has_gradient = any(output.requires_grad for output in chains if output not in inputs)

    views: set[Node] = set()
    bases: dict[Value, None] = {}
    first_bases: dict[Buffer, Value] = {}
    differentiable = set()
    for output, chain in chains.items():
        base = chain[-1]
        if base not in inputs and (
            base.buffer.root in inputs or first_bases.setdefault(base.buffer, base) is not base
        ):
            raise NeedsOps  # It shares memory, though no view op made it.
        if output.requires_grad and output not in inputs:
            links = [makers[value] for value in chain[:-1]]
            if any(value in leaves and value not in inputs for value in chain) or not all(
                link.grad and link.op.derivative != {} for link in links
            ):
                raise NeedsOps  # Its history is not that of its base.
            if base not in inputs:
                differentiable.add(base)
        if not has_gradient and base not in inputs and on_buffer[output.buffer] == 1:
            bases[output] = None  # No other output shares its memory, so it needs no base.
        else:
            bases[base] = None
            views.update(makers[value] for value in chain[:-1])
    ordered = [node for node in trace.nodes if node in views]
    return ordered, list(bases) if ordered else list(trace.outputs), differentiable


def _marking_spent(trace: Trace, run: Run) -> Run:
    """`run`, but an output whose graph the function has freed, as a training step's loss, still
    requires grad, and a second backward pass through it raises."""
    places = [at for at, value in enumerate(trace.outputs) if value in trace.spent]
    source = next((at for at, value in enumerate(trace.inputs) if value.requires_grad), None)
    if not places or source is None:
        return run

    def marking(inputs: list[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        outputs = run(inputs, numbers)
        for at in places:
            (outputs[at],) = record_call("PlanBackward", _refuse, (inputs[source],), (outputs[at],))
        return outputs

    return marking


def _refuse(*args: object) -> None:
    raise RuntimeError(
        "PlanBackward: expected its saved tensors, but a backward pass inside the traced function "
        "freed them; pass retain_graph=True there to go through its graph a second time"
    )
