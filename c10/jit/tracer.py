"""The mode that turns the ops of one call into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from itertools import combinations, filterfalse
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled, is_inference_mode_enabled
from c10.guts.dtype import get_default_dtype
from c10.ir.guards import Guard
from c10.ir.node import Buffer, Node, Value, written_by
from c10.ir.plan import tensors_of
from c10.jit.facts import facts_of, is_intercepted, is_spent, overlap
from c10.jit.spec import History, history_state
from c10.jit.traces import (
    DETACH_IN_PLACE,
    SET_REQUIRES_GRAD,
    PythonCall,
    Trace,
    Untraceable,
    is_function,
)
from c10.jit.values import Values
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.registry import backend_of_tensor, get_default_device
from c10.op.roles import Reinterpret
from c10.op.state import Mode


class Tracer(Mode):
    """Ops run as usual. After one that can't be replayed, recording stops and `finish` says why.

    `may_capture(tensor)` says whether a tensor that no op made may become another input.
    """

    def __init__(
        self, inputs: Sequence[Tensor], may_capture: Callable[[Tensor], bool] | None = None
    ) -> None:
        self.trace, self.may_capture = Trace(), may_capture
        self.values = Values(self._capture, self._detached)
        self.nodes = self.trace.nodes
        self.settings = get_default_dtype(), get_default_device()
        self.in_inference = is_inference_mode_enabled()
        self.refusal: str | None = None
        self.gradient_refusal: str | None = None  # counts only if a gradient is needed
        self.is_busy = False  # an op is running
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

    # Ops

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        was_busy, self.is_busy = self.is_busy, True
        try:
            node = self._guarded(self._begin, op, args)
            if node is None:
                return op.apply(args)
            try:
                return self._run(node, args)
            except Exception as error:
                self.refusal = self.refusal or f"it carries on after {op.name} raises {error!r}"
                raise
        finally:
            self.is_busy = was_busy

    def _guarded(self, step: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self.refusal else step(*args)
        except Untraceable as reason:
            self.refusal = str(reason)

    def _begin(self, op: Op, args: tuple[Any, ...]) -> Node:
        if op is ops.expose:
            raise Untraceable("it reaches for a tensor's memory, as numpy() does")
        if self.settings != (get_default_dtype(), get_default_device()):
            raise Untraceable("it changes the default dtype or device")
        node = Node(op, args=map_tensors(args, self.values.of))
        node.grad = is_grad_enabled()
        node.written = written_by(op, node.args) if op.mutates else ()
        return node

    def _run(self, node: Node, args: tuple[Any, ...]) -> Any:
        op, tensors = node.op, [t for arg in args for t in tensors_of(arg)]
        has_history = node.grad and any(tensor.requires_grad for tensor in tensors)
        storages = {facts_of(t)[1]: v.buffer for t, v in zip(tensors, node.inputs, strict=True)}
        if isinstance(op.functional or op, Pointwise):
            node.compute = (op.functional or op).dtypes_for(args)
        is_defined = _is_defined_in_python(op, tensors)
        result = self._decompose(node, args) if is_defined else op.apply(args)
        results = tensors_of(result)
        if not node.parts:
            self._guarded(self._add_outputs, node, tensors, results, storages)
        if has_history:
            for tensor in results:
                self.values.keep(tensor)
        if node.written:
            self._note_writes(node, tensors, has_history)
        if op.dynamic or not _gives_only_tensors(op, result):
            self._guarded(self._add_guard, node, result)
        self.nodes.append(node)
        return result

    def _add_outputs(
        self, node: Node, tensors: list[Tensor], results: list[Tensor], storages: dict[int, Buffer]
    ) -> None:
        op, outputs, fresh = node.op, [], []
        known = {id(t): value for t, value in zip(tensors, node.inputs, strict=True)}
        if op.changes_geometry:
            del known[id(tensors[0])]
        for tensor in results:
            storage = facts_of(tensor)[1]
            if id(tensor) in known:
                value = known[id(tensor)]
            elif storage in storages:
                value = self.values.add_view(tensor, storages[storage])
                is_absolute = isinstance((op.functional or op).role, Reinterpret)
                if is_absolute or not op.is_view:
                    self._check_window(value, is_absolute)
            elif is_intercepted(tensor):
                raise Untraceable("it makes a lazy tensor")
            else:
                value = self.values.add_root(tensor, True)
                storages[storage] = value.buffer
                fresh.append(value)
            outputs.append(value)
        node.outputs, node.fresh = outputs, fresh

    def _check_window(self, value: Value, is_absolute: bool) -> None:
        """Plans know a buffer only as far as its root reaches, wherever in a storage that lies."""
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
                node.op, node.written = op.functional, ()  # as good as a view that replaces it
            else:
                self.trace.needs_ops = True
                self.is_irreversible |= bool(targets)
        elif targets and has_history:
            self.trace.needs_ops = self.is_irreversible = True
        if not self.in_inference and any(self.inputs[v.buffer].is_inference() for v in targets):
            self.refusal = "it enters inference mode to write to a tensor"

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
            values.is_inside_op = was_inside
            after = len(trace.guards), trace.needs_ops, trace.needs_offsets
            if after == before and self.nodes:
                outputs = self._guarded(list, map(values.add_result, tensors_of(result)))
                if outputs is not None:
                    node.outputs, node.parts = outputs, self.nodes
        finally:
            self.nodes, self.refusal, values.is_inside_op = outer, None, was_inside
            count, trace.needs_ops, trace.needs_offsets = before
            del trace.guards[count:]
        return result

    # Everything else that `announce` tells of

    def notice(self, event: str, *details: Any) -> None:
        was_busy, self.is_busy = self.is_busy, True
        try:
            # The history of a batched tensor ends with its vmap; the graph has the physical ones.
            if not (details and isinstance(details[0], Tensor) and is_intercepted(details[0])):
                self._guarded(getattr(self, f"_on_{event}"), *details)
        finally:
            self.is_busy = was_busy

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
        count = len(args)

        def call(*values: Any) -> Any:
            found = cls.apply(*values[:count], **dict(zip(kwargs, values[count:], strict=True)))
            return found if isinstance(found, tuple) else (found,)

        given = map_tensors((*args, *kwargs.values()), self.values.of)
        node = Node(PythonCall(cls.__name__, call), args=given, outputs=made)
        node.grad, node.parts = True, parts
        if any(part.guard for part in parts):
            self._add_guard(node, outputs)
        self.nodes.append(node)

    # The end

    def finish(self, outputs: Sequence[Tensor]) -> Trace:
        """The graph with these outputs. Raises Untraceable if it would not do what the call did."""
        if self.refusal or self.open_functions:
            raise Untraceable(self.refusal or "it carries on after a Function raises")
        trace = self.trace
        trace.outputs = [self.values.of(tensor) for tensor in outputs]
        inputs = set(trace.inputs)
        needs_gradient = False
        for tensor, value in zip(outputs, trace.outputs, strict=True):
            if value not in inputs:
                if self.ran_backward and is_spent(tensor):
                    trace.spent.add(value)
                value.requires_grad = tensor.requires_grad and value not in trace.spent
                needs_gradient |= value.requires_grad
                if self.ran_backward and tensor.grad is not None:
                    raise Untraceable("it returns a tensor of its own that has a .grad")
        has_functions = any(is_function(node) for node in trace.nodes)
        if needs_gradient or self.is_irreversible:
            if self.gradient_refusal:
                raise Untraceable(self.gradient_refusal)
            if self.values.lost_history or (has_functions and self.ran_backward):
                raise Untraceable("its gradient depends on what a backward pass inside it saved")
        elif has_functions:
            trace.nodes = _inlined(trace.nodes)
        if self.ran_backward:
            self._check_backward_stays_inside()
        tensors = list(self.inputs.values())
        if written := set(trace.written_inputs()):
            pairs = combinations(range(len(tensors)), 2)
            trace.needs_ops |= any(
                overlap(tensors[i], tensors[j]) for i, j in pairs if i in written or j in written
            )
        return trace

    def close(self) -> None:
        """Let go of every tensor now, rather than when the collector finds the cycles."""
        vars(self.values).clear()
        self.__dict__.clear()

    def _check_backward_stays_inside(self) -> None:
        """What lies behind an input, or is hooked to it, differs from call to call."""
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


def _gives_only_tensors(op: Op, result: Any) -> bool:
    """An op that gives Python values, or nothing at all, is called for more than its outputs."""
    if isinstance(result, (tuple, list)):
        return all(item is None or isinstance(item, Tensor) for item in result)
    return isinstance(result, Tensor) or (result is None and bool(op.mutates))


def _is_defined_in_python(op: Op, tensors: list[Tensor]) -> bool:
    """Whether the call would run a built-in definition, which does nothing but call ops."""
    return (
        op.definition_calls_ops
        and not (op.is_view or op.mutates or op.dynamic or op.random)
        and bool(tensors)
        and all(backend_of_tensor(tensor).is_host for tensor in tensors)
        and op.kernel(tensors[0].type_id) is None
    )
