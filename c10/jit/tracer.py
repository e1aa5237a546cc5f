"""The mode that turns the ops of one call into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from itertools import filterfalse
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled, is_inference_mode_enabled
from c10.ir.guards import Guard
from c10.ir.node import Buffer, Node, Value
from c10.ir.plan import tensors_of
from c10.jit.facts import (
    are_spent,
    facts_of,
    gradient_groups,
    is_intercepted,
    is_view_made_without_grad,
)
from c10.jit.numbers import Tape
from c10.jit.op_tracer import OpTracer
from c10.jit.spec import History, history_state, overlaps_any
from c10.jit.traces import (
    DETACH_IN_PLACE,
    SET_REQUIRES_GRAD,
    PythonCall,
    Trace,
    Transient,
    Untraceable,
    is_function,
)
from c10.jit.values import Values
from c10.jit.watcher import Watcher
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.state import autocast_settings, swap_autocast_settings


class Tracer(OpTracer):
    """Ops run as usual. After one that can't be replayed, recording stops and `finish` says why.

    `may_capture(tensor)` says whether a tensor that no op made may become another input. `watcher`
    follows the Python code of the call, and `tape` its tracked numbers.
    """

    refusal: Untraceable | None

    def __init__(
        self,
        inputs: Sequence[Tensor],
        may_capture: Callable[[Tensor], bool] | None = None,
        watcher: Watcher | None = None,
        tape: Tape | None = None,
    ) -> None:
        self.watcher, self.tape = watcher, tape
        self.reads: dict[Node, int] = {}  # each tracked `item`, and its position on the tape
        self.trace, self.may_capture = Trace(), may_capture
        self.values = Values(self._capture, self._detached)
        self.nodes, self.trace.with_history = self.trace.nodes, self.with_history
        self.in_inference = is_inference_mode_enabled()
        self.gradient_refusal: str | None = None  # a refusal if an output requires grad
        self.raises_inside_with = False  # an op that data can make raise ran under a `with`
        self.is_irreversible = False  # something has happened that a failed guard can't undo
        self.inputs: dict[Buffer, Tensor] = {}
        self.entry_states: list[tuple[int, int]] = []  # each input's history state and offset
        self.ran_backward = False
        self.backward_targets: set[Buffer] | None = set()  # among the inputs; None for all leaves
        self.open_functions: list[tuple[Any, int]] = []
        for tensor in inputs:
            self.add_input(tensor)

    def add_input(self, tensor: Tensor) -> Value:
        if not tensor.defined() or is_intercepted(tensor):
            raise Untraceable("it takes a tensor that is undefined, lazy or batched")
        value = self.values.add_root(tensor, False)
        value.requires_grad = tensor.requires_grad
        self.inputs[value.buffer] = tensor
        self.entry_states.append((history_state(tensor), tensor.storage_offset()))
        self.trace.inputs.append(value)
        return value

    def _capture(self, tensor: Tensor) -> Value | None:
        return self.add_input(tensor) if self.may_capture and self.may_capture(tensor) else None

    def _detached(self, value: Value) -> Value:
        alias = copy(value)
        alias.requires_grad = False
        self.nodes.append(Node(ops.detach, args=(value,), outputs=[alias]))
        return alias

    def refuse(self, reason: Untraceable) -> None:
        """Stop recording, unless the reason lies inside a definition, which need not be inlined."""
        self.refusal = self.refusal or reason.with_traceback(None)
        if not self.values.is_inside_op:
            self.is_off = True
            if self.watcher is not None:
                self.watcher.stop()

    # Ops

    def _guarded(self, step: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self.refusal else step(*args)
        except Untraceable as reason:
            self.refuse(reason)

    def _note_handlers(self) -> None:
        """An op that data can make raise is about to run."""
        if self.watcher is not None:
            inside_try, inside_with = self.watcher.may_be_caught()
            self.trace.catches_errors |= inside_try
            self.raises_inside_with |= inside_with

    def _tracked(self, node: Node, result: Any) -> Any:
        """What the function is to get from `item()`. See Note [Numbers that change]."""
        is_nested = self.open_functions or self.values.is_inside_op
        if self.tape is not None and type(result) is float and node.guard and not is_nested:
            result = self.tape.add_read(result)
            self.reads[node] = result.index
        return result

    def _check_window(self, value: Value, is_absolute: bool) -> None:
        """Note if a view reaches outside its root tensor, or depends on that tensor's offset.

        A plan knows only the root's own bytes, and not where they lie in their storage.
        """
        (low, high), (start, end) = value.buffer.root.span(), value.span()
        is_input = value.buffer in self.inputs
        self.trace.needs_offsets |= is_absolute and is_input
        self.trace.needs_ops |= end > start and (start < low or end > high)
        self.trace.needs_ops |= (
            is_absolute and not is_input and self.values.origins[value.buffer] > 0
        )

    def _note_writes(self, node: Node, tensors: list[Tensor], has_history: bool) -> None:
        op, targets = node.op, [value for value in node.written if value.buffer in self.inputs]
        if op.changes_geometry:
            is_own = (
                not targets
                or tensors[0].get_impl() is not self.inputs[targets[0].buffer].get_impl()
            )
            keeps_history = node.grad or not tensors[0].requires_grad
            if op.functional is not None and is_own and keeps_history:
                node.op, node.written = op.functional, ()  # so `t_()` is recorded as `t()`
            else:
                self.trace.needs_ops = True
                self.is_irreversible |= bool(targets)
        elif targets and has_history:
            self.trace.needs_ops = self.is_irreversible = True
        if node.grad and any(is_view_made_without_grad(self.inputs[v.buffer]) for v in targets):
            self.trace.needs_ops = self.is_irreversible = True
        if not self.in_inference and any(self.inputs[v.buffer].is_inference() for v in targets):
            self.refuse(Untraceable("it enters inference mode to write to a tensor"))

    def _add_guard(self, node: Node, result: Any) -> None:
        if self.is_irreversible:
            raise Untraceable("it reads data after changing the shape or history of a tensor given")
        node.guard = Guard(node.name, len(self.trace.guards), result)
        self.trace.guards.append(node.guard)

    def _decompose(self, node: Node, args: tuple[Any, ...]) -> Any:
        """Run the op's definition, whose ops become the node's parts unless they read data."""
        trace, values = self.trace, self.values
        outer, self.nodes = self.nodes, []
        was_inside, values.is_inside_op = values.is_inside_op, True
        before = len(trace.guards), trace.needs_ops, trace.needs_offsets
        try:
            with self:
                result = node.op.apply_definition(args)
            after = len(trace.guards), trace.needs_ops, trace.needs_offsets
            if after == before and self.nodes:
                results = tensors_of(result)
                outputs = self._guarded(list, map(values.of, results))
                if outputs is not None:
                    values.is_inside_op = was_inside
                    node.outputs, node.parts = list(map(values.add_result, results)), self.nodes
        finally:
            self.nodes, self.refusal, values.is_inside_op = outer, None, was_inside
            count, trace.needs_ops, trace.needs_offsets = before
            del trace.guards[count:]
        return result

    # Events that are not ops. See `c10.op.state.announce`.

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        # The graph holds the tensors beneath vmap, so what happens to a batched one is not in it.
        if not (details and isinstance(details[0], Tensor) and is_intercepted(details[0])):
            self._guarded(getattr(self, f"_on_{event}", self._on_unknown_event), *details)

    def _on_unknown_event(self, *details: Any) -> None:
        raise Untraceable("it does something that is no op, and that the tracer does not know")

    def _on_override(self, types: tuple[type, ...], mode: Any) -> None:
        # The handler of any other object is Python like the rest, and calls ops on plain tensors.
        if mode is not None or any(issubclass(kind, Tensor) for kind in types):
            raise Untraceable("it uses a function mode, or a Tensor subclass that overrides ops")

    def _on_number(self, number: float, argument: float) -> None:
        if self.tape is not None and self.tape.owns(number):
            self.tape.offer(number, argument)  # type: ignore[arg-type]

    def _on_literal(self, tensor: Tensor) -> None:
        if facts_of(tensor)[0] not in self.values.kept:
            self.values.add_root(tensor, False, tensor)

    def _on_generator_state(self) -> None:
        raise Untraceable("it seeds a generator or reads its state")

    def _on_requires_grad_(self, tensor: Tensor, flag: bool) -> None:
        value = self.values.of(tensor)
        self.nodes.append(Node(SET_REQUIRES_GRAD, args=(value, flag)))
        self.values.keep(tensor)

    def _on_detach_(self, tensor: Tensor) -> None:
        value = self.values.of(tensor)
        self.nodes.append(Node(DETACH_IN_PLACE, args=(value,)))
        if value.buffer in self.inputs:
            self.trace.needs_ops = self.is_irreversible = True

    def _on_hook(self, tensor: Tensor) -> None:
        value = self.values.of(tensor)
        self.gradient_refusal = "it registers a hook or retains a gradient"
        if value.buffer in self.inputs and value is value.buffer.root:
            raise Untraceable(self.gradient_refusal)

    def _on_record_call(self) -> None:
        if not self.open_functions:
            self.gradient_refusal = "it adds a node of its own to the autograd graph"

    def _on_backward(self, outputs: Any, targets: Any, accumulate: bool) -> None:
        self.ran_backward = True
        for tensor in filterfalse(is_intercepted, outputs):
            self.values.of(tensor)
        values = [self.values.of(tensor) for tensor in filterfalse(is_intercepted, targets or ())]
        if targets is None:
            self.backward_targets = None
        elif self.backward_targets is not None:
            roots = {value.buffer for value in values if value is value.buffer.root}
            self.backward_targets |= roots & self.inputs.keys()

    def _on_enter_function(self, context: Any) -> None:
        self.open_functions.append((context, len(self.nodes)))
        self.trace.hides_gradients = True

    def _on_exit_function(
        self, context: Any, cls: Any, args: Any, kwargs: Any, outputs: Any
    ) -> None:
        opened, start = self.open_functions.pop()
        if opened is not context:
            raise Untraceable("it carries on after a Function raises")
        results = tensors_of(outputs)
        if any(map(is_intercepted, results)):
            self.gradient_refusal = "it calls a Function under vmap"
            return
        if not (is_grad_enabled() and any(context.needs_input_grad)):
            return
        for tensor in results:
            self.values.keep(tensor)
        made = [self.values.of(tensor) for tensor in results]
        parts = self.nodes[start:]
        del self.nodes[start:]
        count, autocast = len(args), autocast_settings()

        def call(*values: Any) -> Any:
            outer = swap_autocast_settings(autocast)
            try:
                found = cls.apply(*values[:count], **dict(zip(kwargs, values[count:], strict=True)))
            finally:
                swap_autocast_settings(outer)
            return found if isinstance(found, tuple) else (found,)

        given = map_tensors((*args, *kwargs.values()), self.values.of)
        given = given if self.tape is None else self.tape.pinned(given)
        node = Node(PythonCall(cls.__name__, call), args=given, outputs=made)
        self.with_history.update(made)
        node.grad, node.parts = True, parts
        if any(part.guard for part in parts):
            self._add_guard(node, outputs)
        self.nodes.append(node)

    # After the call

    def finish(self, outputs: Sequence[Tensor]) -> Trace:
        """The graph with these outputs. Raises Untraceable if it would not do what the call did."""
        if self.refusal or self.open_functions:
            raise self.refusal or Untraceable("it carries on after a Function raises")
        if self.has_changed_settings():
            raise Transient("it changes the default dtype or device, or anomaly mode")
        trace = self.trace
        trace.catches_errors |= bool(
            self.raises_inside_with and self.watcher and self.watcher.runs_exit
        )
        if trace.catches_errors and self.is_irreversible:
            raise Untraceable("it may catch an error after changing a tensor's shape or history")
        trace.hides_gradients |= self.ran_backward or self.gradient_refusal is not None
        trace.outputs = [self.values.of(tensor) for tensor in outputs]
        inputs = set(trace.inputs)
        differentiable = {}
        spent = are_spent(list(outputs)) if self.ran_backward else [False] * len(outputs)
        for tensor, value, is_spent in zip(outputs, trace.outputs, spent, strict=True):
            if value not in inputs:
                if is_spent:
                    trace.spent.add(value)
                value.requires_grad = tensor.requires_grad and value not in trace.spent
                if value.requires_grad:
                    differentiable[value] = tensor
                if self.ran_backward and tensor.grad is not None:
                    raise Untraceable("it returns a tensor of its own that has a .grad")
        tensors = list(self.inputs.values())
        groups = gradient_groups(list(differentiable.values()), tensors)
        trace.gradient_groups = dict(zip(differentiable, groups, strict=True))
        has_functions = any(is_function(node) for node in trace.nodes)
        if trace.needs_gradient or self.is_irreversible:
            if self.gradient_refusal:
                raise Untraceable(self.gradient_refusal)
            if self.values.lost_history or (has_functions and self.ran_backward):
                raise Untraceable("its gradient depends on what a backward pass inside it saved")
        elif has_functions:
            trace.nodes = _inlined(trace.nodes)
        if self.ran_backward:
            self._check_backward_stays_inside()
        trace.needs_ops |= overlaps_any(tensors, set(trace.written_inputs()))
        return trace

    def close(self) -> None:
        """Let go of every tensor now, rather than when the collector finds the cycles."""
        self.values.clear()
        self.is_off, self.refusal, self.tape = True, None, None
        self.__dict__.clear()

    def _check_backward_stays_inside(self) -> None:
        """Refuse a backward pass into an input's history or hooks, which vary between calls."""
        states = dict(zip(self.inputs, (state for state, _ in self.entry_states), strict=True))
        special = {buffer for buffer, state in states.items() if state > History.REQUIRES_GRAD}
        targets = self.backward_targets
        if not special or targets == set():
            return
        if targets != special or len(special) > 1 or states[special.pop()] & History.HAS_HOOKS:
            raise Untraceable("its backward pass may reach hooks or history outside it")


def _inlined(nodes: Sequence[Node]) -> list[Node]:
    return [
        part for node in nodes for part in (_inlined(node.parts) if is_function(node) else [node])
    ]
