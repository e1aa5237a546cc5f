"""GraphExecutor: a graph, and a runner for each ArgumentSpec that it has met."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled
from c10.ir.graph import Graph
from c10.ir.interpreter import Interpreter
from c10.jit.replay import needs_each_op
from c10.jit.runner import Runner
from c10.jit.segments import segmented
from c10.jit.spec import ArgumentSpec, spec_of_call
from c10.jit.tracer import Tracer
from c10.jit.traces import Trace, Untraceable

MAX_SPECS = 16


class GraphExecutor:
    """Runs a graph on tensors of the shapes and dtypes that it was recorded with.

    Calling it gives a list of outputs, or raises `GuardFailed`. With `optimize=False` it runs none
    of the passes, and calls each op as it is.
    """

    def __init__(self, graph: Graph, optimize: bool = True) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"GraphExecutor: expected a Graph, got {type(graph).__name__}")
        self.graph, self.optimize = graph, optimize
        self._runners: dict[ArgumentSpec, Runner] = {}
        self._interpreter: Interpreter | None = None

    def runner_of(self, trace: Trace) -> Runner:
        """A runner for a trace of this graph."""
        return Runner(trace, self.optimize, self._segmented)

    def _segmented(self, trace: Trace) -> Graph | None:
        return segmented(trace, partial(_Stretch, optimize=self.optimize))

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        spec, tensors = self._spec_of(inputs)
        if not spec.is_usable or needs_each_op():
            return self._interpret(tensors)
        if spec in self._runners:
            return self._runners[spec].run(tensors, ())
        # The ops depend on the inputs' strides, aliasing and `requires_grad`, so trace them anew.
        tracer = Tracer(tensors)
        with closing(tracer):
            with tracer:
                outputs = self._interpret(tensors)
            try:
                trace = tracer.finish(outputs)
            except Untraceable:
                return outputs
        trace.needs_ops |= trace.needs_offsets  # The spec does not hold storage offsets.
        if len(self._runners) >= MAX_SPECS:
            self._runners.pop(next(iter(self._runners)), None)
        self._runners[spec] = self.runner_of(trace)
        return outputs

    run = __call__

    def graph_for(self, *inputs: Tensor) -> Graph:
        """The graph that runs for such inputs, after the passes. It runs once if they are new."""
        spec, tensors = self._spec_of(inputs)
        if spec not in self._runners:
            self(*inputs)
        if spec not in self._runners:
            return self.graph
        self._runners[spec].prepare(tensors)
        return self._runners[spec].graph

    def _spec_of(self, inputs: tuple[Tensor, ...]) -> tuple[ArgumentSpec, list[Tensor]]:
        wanted = [(value.dtype, value.shape) for value in self.graph.inputs]
        given = [(t.dtype, tuple(t.shape)) if isinstance(t, Tensor) else t for t in inputs]
        if not all(isinstance(tensor, Tensor) for tensor in inputs) or given != wanted:
            raise RuntimeError(
                f"GraphExecutor: expected tensors of {wanted}, for which its graph was recorded, "
                f"got {given}"
            )
        tensors: list[Tensor] = []
        return spec_of_call(inputs, {}, tensors), tensors

    def _interpret(self, inputs: list[Tensor]) -> list[Tensor]:
        recorded_with_grad = getattr(self.graph, "grad_mode", True)
        if is_grad_enabled() and not recorded_with_grad and any(t.requires_grad for t in inputs):
            raise RuntimeError(
                "GraphExecutor: expected no need of a gradient, as its graph was recorded under "
                "no_grad(), got an input that requires one"
            )
        self._interpreter = self._interpreter or Interpreter(self.graph)
        return self._interpreter.run(inputs, (), is_grad_enabled() or not recorded_with_grad)


class UncheckedExecutor(GraphExecutor):
    """For a caller that has seen to it that the inputs suit the graph."""

    def _spec_of(self, inputs: tuple[Tensor, ...]) -> tuple[ArgumentSpec, list[Tensor]]:
        tensors: list[Tensor] = []
        return spec_of_call(inputs, {}, tensors), tensors


class _Stretch(UncheckedExecutor):
    """Runs a segment of a trace, which has been cut wherever that is needed."""

    def _segmented(self, trace: Trace) -> None:
        return None
