"""A trace as one autograd node, with a plan for each direction.

Note [Differentiating a trace]
The trace's ops are run on stand-ins for the inputs and autograd goes back through them, all under
a tracer. What it records up to the outputs is the forward graph and the rest is the backward graph,
so derivatives are the ops' own. The buffers that the backward graph reads are saved.

A backward graph is for one pattern of absent gradients, strides and needed inputs. A pass that must
itself be differentiable runs the forward ops again under autograd, from the saved inputs and the
same random draws, which serves for any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from c10._tensor import Tensor
from c10.autograd import enable_grad, grad, is_grad_enabled
from c10.autograd.calls import record_call
from c10.ir.graph import Graph
from c10.ir.guards import GuardFailed
from c10.ir.interpreter import Interpreter
from c10.ir.node import Value
from c10.ir.passes import eliminate_dead_code, flatten
from c10.ir.plan import Plan
from c10.ir.planner import make_plan
from c10.jit.draws import Journal, Rehearsal
from c10.jit.replay import needs_each_op
from c10.jit.spec import ArgumentSpec, spec_of_call
from c10.jit.tracer import Tracer
from c10.jit.traces import NeedsOps, Trace, is_repeatable_error, with_parts
from c10.op import ops

MAX_BACKWARD_PLANS = 8
Grads = Sequence[Tensor | None]


class _Joint:
    """The forward and backward graphs of a trace, recorded together. Each _Joint of one trace
    gives its buffers the same numbers."""

    def __init__(self, owner: Differentiated, inputs: Sequence[Tensor], grads: Any, needs: Any):
        trace = owner.trace
        stand_ins = [
            _private_copy(tensor) if at in owner.written else tensor.detach()
            for at, tensor in enumerate(t.detach() for t in inputs)
        ]
        for tensor, value in zip(stand_ins, trace.inputs, strict=True):
            tensor.requires_grad_(value.requires_grad)
        with enable_grad(), closing(Tracer(stand_ins)) as tracer:
            with tracer:
                outputs = owner.interpreter.run(stand_ins)
            self.forward = Graph(list(tracer.trace.inputs), list(tracer.nodes), [])
            self.outputs = [tracer.values.of(tensor) for tensor in outputs]
            guards = len(tracer.trace.guards)
            ends = [outputs[at] for at in owner.differentiable]
            grads = [end.new_ones(end.shape) for end in ends] if grads is None else grads
            seeds = [None if given is None else given.detach() for given in grads]
            given = [tracer.add_input(seed) for seed in seeds if seed is not None]
            with tracer:
                found = _gradients(ends, seeds, stand_ins, needs, create_graph=False)
            joint = tracer.finish([tensor for tensor in found if tensor is not None])
        if joint.needs_ops or len(joint.guards) > guards or (joint.needs_offsets and owner.written):
            raise NeedsOps

        self.present = [tensor is not None for tensor in found]
        made = [value for node in with_parts(self.forward.nodes) for value in node.fresh]
        self.buffers = [value.buffer for value in (*self.forward.inputs, *made)]
        nodes = joint.nodes[len(self.forward.nodes) :]
        self.backward = eliminate_dead_code(flatten(Graph(given, nodes, joint.outputs)))
        used = [value for node in self.backward.nodes for value in node.inputs]
        read = {value.buffer for value in (*used, *joint.outputs)}
        self.saved = [number for number, buffer in enumerate(self.buffers) if buffer in read]

    def backward_plan(self, saved: list[int], optimize: bool) -> Plan:
        """A plan whose inputs are the buffers with these numbers, then the gradients given."""
        if not set(self.saved) <= set(saved):
            raise NeedsOps
        inputs = [self.buffers[number].root for number in saved] + list(self.backward.inputs)
        return make_plan(Graph(inputs, self.backward.nodes, self.backward.outputs), optimize)


class Differentiated:
    """Computes `outputs` of a trace as one autograd node. See Note [Differentiating a trace]."""

    def __init__(
        self,
        trace: Trace,
        outputs: list[Value],
        differentiable: set[Value],
        inputs: list[Tensor],
        optimize: bool,
    ) -> None:
        self.trace, self.optimize = trace, optimize
        self.interpreter = Interpreter(Graph(trace.inputs, trace.nodes, outputs))
        self.written, self.draws = set(trace.written_inputs()), trace.draws()
        firsts = {value: at for at, value in reversed(list(enumerate(outputs)))}
        self.firsts = [firsts[value] for value in outputs]
        self.differentiable = sorted(firsts[value] for value in differentiable)
        if any(tensor.is_inference() for tensor in inputs):
            raise NeedsOps  # Inference tensors can't be saved for backward.
        with Rehearsal():
            joint = self._trace_joint(inputs, None, [True] * len(inputs))
        self.saved = joint.saved
        self.dense = joint.backward_plan(self.saved, optimize), joint.present
        self.backward_plans: dict[ArgumentSpec, tuple[Plan, list[bool]] | None] = {}
        # Only inputs that an output depends on get an edge, as they would from the ops.
        self.edges = [at for at, present in enumerate(joint.present) if present]

        roots = [joint.buffers[number].root for number in self.saved]
        results = list(dict.fromkeys(joint.outputs + roots))
        self.plan = make_plan(Graph(joint.forward.inputs, joint.forward.nodes, results), optimize)
        self.graph = self.plan.graph
        places = {value: at for at, value in enumerate(results)}
        self.output_places = [places[value] for value in joint.outputs]
        self.saved_places = [places[root] for root in roots]

    def _trace_joint(self, inputs: Sequence[Tensor], grads: Grads | None, needs: Any) -> _Joint:
        try:
            return _Joint(self, inputs, grads, needs)
        except (GuardFailed, MemoryError):
            raise
        except Exception as error:
            if not is_repeatable_error(error):
                raise
            # The ops themselves will raise the same, if a backward pass ever gets there.
            raise NeedsOps from error

    def run(self, inputs: list[Tensor], numbers: tuple[Any, ...] = ()) -> list[Tensor]:
        before = list(inputs)
        for at in self.written:
            with enable_grad():
                before[at] = _private_copy(inputs[at])
        draws = None
        if self.draws:
            with Journal() as draws:
                results = self.plan.run(inputs)
        else:
            results = self.plan.run(inputs)
        outputs = [results[place] for place in self.output_places]
        if not self.edges:
            return outputs

        def unchecked(start: int, stop: int | None = None) -> list[Tensor]:
            """A linear function saves nothing, so it allows any writes and any number of passes."""
            return before[start:stop]

        def backward(grads: Grads, needs: Sequence[bool], saved: Callable[..., Any]) -> Grads:
            wanted = [False] * len(self.trace.inputs)
            for at, need in zip(self.edges, needs, strict=True):
                wanted[at] = need
            found = self._backward(grads, wanted, saved if self.saved else unchecked, draws)
            return [found[at] for at in self.edges]

        recorded = record_call(
            "PlanBackward",
            backward,
            tuple([before[at] for at in self.edges]),
            tuple([outputs[at] for at in self.differentiable]),
            saved=[results[place] for place in self.saved_places] + before if self.saved else (),
            materialize=False,
        )
        for at, output in zip(self.differentiable, recorded, strict=True):
            outputs[at] = output
        return [outputs[first] for first in self.firsts]

    def _backward(self, grads: Grads, needs: list[bool], saved: Any, draws: Any) -> Grads:
        count = len(self.saved)
        tensors: list[Tensor] = []
        spec = spec_of_call((grads, needs), {}, tensors)
        if is_grad_enabled() or not spec.is_usable or needs_each_op():
            return self._by_ops(grads, needs, saved(count), draws)
        if spec not in self.backward_plans and len(self.backward_plans) < MAX_BACKWARD_PLANS:
            self.backward_plans[spec] = self._specialised(grads, needs, saved, draws)
        choice = self.backward_plans.get(spec)
        if choice is None and not all(given is not None for given in grads):
            # Zeros can't stand for the absent gradients, since 0 * inf is NaN.
            return self._by_ops(grads, needs, saved(count), draws)
        if choice is None:
            choice, tensors = self.dense, [given.contiguous() for given in tensors]
        plan, present = choice
        found = iter(plan.run([*saved(0, count), *tensors]))
        return [next(found) if is_present else None for is_present in present]

    def _specialised(self, grads: Grads, needs: list[bool], saved: Any, draws: Any) -> Any:
        is_plain = all(given is not None and given.is_contiguous() for given in grads)
        if is_plain and all(needs[at] for at in self.edges):
            return self.dense
        try:
            with Rehearsal(draws):
                joint = self._trace_joint(self._inputs_to_trace(saved), grads, needs)
            return joint.backward_plan(self.saved, self.optimize), joint.present
        except (NeedsOps, RuntimeError) as error:
            if not is_repeatable_error(error):
                raise
            return None

    def _inputs_to_trace(self, saved: Any) -> Sequence[Tensor]:
        """The saved inputs; or if one has been written to since, zeros with the same layouts."""
        try:
            return saved(len(self.saved))
        except RuntimeError:
            if self.trace.needs_offsets:
                raise
        return [_zeros_for(value) for value in self.trace.inputs]

    def _by_ops(self, grads: Grads, needs: list[bool], saved: Any, draws: Any) -> Grads:
        create_graph = is_grad_enabled()
        with enable_grad():
            # Views, so that the pass stops here even if one input is computed from another.
            inputs = [
                _private_copy(tensor) if at in self.written else tensor[...]
                for at, tensor in enumerate(saved)
            ]
            with Rehearsal(draws):
                outputs = self.interpreter.run(inputs)
        ends = [outputs[at] for at in self.differentiable]
        return _gradients(ends, grads, inputs, needs, create_graph)


def _gradients(ends: Any, seeds: Grads, inputs: Any, needs: Any, create_graph: bool) -> Grads:
    pairs = [(e, s) for e, s in zip(ends, seeds, strict=True) if s is not None and e.requires_grad]
    wanted = [at for at, tensor in enumerate(inputs) if needs[at] and tensor.requires_grad]
    found: dict[int, Tensor] = {}
    if pairs and wanted:
        ends, seeds = zip(*pairs, strict=True)
        targets = [inputs[at] for at in wanted]
        grads = grad(ends, targets, seeds, create_graph=create_graph, allow_unused=True)
        found = dict(zip(wanted, grads, strict=True))
    return [found.get(at) for at in range(len(inputs))]


def _zeros_for(value: Value) -> Tensor:
    (low, high), size = value.span(), value.dtype.itemsize
    memory = ops.zeros((high - low) // size, dtype=value.dtype, device=value.buffer.device)
    return memory.as_strided(value.shape, value.strides, -low // size)


def _private_copy(tensor: Tensor) -> Tensor:
    """A copy with the same strides."""
    copy = ops.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return copy.copy_(tensor)
