"""Run a function once, and work out what it takes to do the same again without it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import CellType
from typing import Any

from c10._tensor import Tensor
from c10.ir.node import Node, Number, Value
from c10.jit import drift
from c10.jit.containers import from_parts, parts_of
from c10.jit.contents import PLAIN
from c10.jit.executor import GraphExecutor
from c10.jit.facts import facts_of, is_shared_with_arrays, versions_of
from c10.jit.numbers import Tape, plain
from c10.jit.outline import outline_call
from c10.jit.replay import Recording, build, describe
from c10.jit.snapshot import ABSENT, StateSlot, namespace_of
from c10.jit.spec import ArgumentSpec, is_named_tuple, is_numpy_scalar, spec_of_call
from c10.jit.tracer import Tracer
from c10.jit.traces import (
    SET_REQUIRES_GRAD,
    Trace,
    Transient,
    Unsettled,
    Untraceable,
    is_function,
    with_parts,
)
from c10.jit.watcher import Watcher
from c10.op.dispatch import Op

MAX_DEPTH = 64
_READS_HISTORY = {"requires_grad", "is_leaf", "retains_grad"}


def describe_slot(slot: StateSlot) -> str:
    if slot.holder is None:
        return str(slot.key)
    if type(slot.holder) is CellType:
        return "a variable of its closure"
    return repr(slot.key) if type(slot.key) is str else "an item of a list or dict"


class CallRecorder:
    """One call under a tracer and a watcher.

    Given a `base`, it tracks the floats that have changed since that was recorded.
    """

    def __init__(
        self, function: Any, spec: ArgumentSpec, arguments: list[Tensor], base: Recording | None
    ) -> None:
        self.function, self.spec, self.arguments, self.base = function, spec, arguments, base
        self.tape = None if base is None else Tape()
        self.watcher = Watcher(self._refuse)
        self.reach = self.watcher.reach
        self.tracer = Tracer(arguments, self._may_capture, self.watcher, self.tape)
        self.argument_grads = [tensor.grad for tensor in arguments]
        self.reach.grad_ids.update(map(id, self.argument_grads))
        self.versions = [versions_of(tensor) for tensor in arguments]
        self.trace: Trace | None = None

    def close(self) -> None:
        """Let go of every tensor now, rather than when the collector finds the cycles."""
        if self.tape is not None:
            self.tape.is_open = False
        self.tracer.close()
        for part in (self.reach, self.watcher, self):
            vars(part).clear()

    def _refuse(self, reason: Untraceable) -> None:
        self.tracer.refuse(reason)

    def _may_capture(self, tensor: Tensor) -> bool:
        found = facts_of(tensor)[0] in self.reach.tensors or id(tensor) in self.reach.grad_ids
        if found:
            self.versions.append(versions_of(tensor))
        return found

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Sets `result`."""
        self.call_arguments = args, kwargs
        self.shape_of_call = self._shape_of_call()
        self.settings = spec_of_call((), {}, [])
        tracking: Any = nullcontext()
        self.floats = self.spec.floats
        if self.base is not None and self.tape is not None:
            args, kwargs = drift.tracked_arguments(self.base, self.tape, args, kwargs)
            given = (*args, *kwargs.values())
            self.floats = [a for a in given if type(a) is float or self.tape.owns(a)] or None
            tracking = drift.tracked_state(self.base, self.tape)
        with tracking:
            with self.tracer:
                roots = self.spec.objects or ()
                self.result = self.watcher.call(self.function, roots, args, kwargs)
            snapshot = self.reach.snapshot
            self.changes = [] if snapshot.holds() else snapshot.changes()
        if self.tape is not None:
            snapshot.replace_values(drift.as_expected)
            if self.changes:
                drift.make_plain(snapshot.retaken())

    def _shape_of_call(self) -> tuple[ArgumentSpec, list[Any]]:
        """The containers among the arguments, and the impls in them."""
        tensors: list[Tensor] = []
        spec = spec_of_call(*self.call_arguments, tensors)
        return spec, [(id(tensor), facts_of(tensor)[0]) for tensor in tensors]

    def refusal(self) -> Recording:
        """A recording that makes calls like this one run eagerly."""
        recording = Recording()
        recording.snapshot = self.reach.snapshot
        return recording

    def recording(self, optimize: bool) -> Recording:
        """Raises Untraceable if the call can't be replayed. Makes `result`'s numbers plain."""
        tracer, reach = self.tracer, self.reach
        result, self.result = self.result, _plain_result(self.result)
        self._check_state_is_unchanged()
        outputs: dict[int, tuple[int, Tensor]] = {}
        recording = self.refusal()
        self.input_ids = set(map(id, tracer.inputs.values()))
        recording.template = self._template(result, outputs, 0)
        owners = self._grad_owners()
        changes = [
            (owner, None if owner.grad is None else _position(owner.grad, outputs))
            for owner, grad in owners
            if owner.grad is not grad
        ]
        results = [tensor for _, tensor in outputs.values()]
        if self.tape is not None:
            self.result = build(recording.template, results, self.tape.values)
        self.trace = trace = tracer.finish(results)
        self._check_nothing_escaped(trace)

        recording.captured, tensors = self._sources(owners)
        self._line_up_inputs(trace, tensors)
        positions = {id(tensor): at for at, tensor in reversed(list(enumerate(tensors)))}
        recording.call = outline_call(*self.call_arguments, tensors, self.entry_states)
        recording.grad_owners = tuple((positions[id(t)], g is not None) for t, g in owners)
        recording.grad_changes = tuple((positions[id(t)], output) for t, output in changes)
        self._describe(recording, trace, tensors)
        reach.snapshot.drop_tensors({id(t) for t in recording.captured if trace.grad_mode})
        reachable = {id(tensor) for handles in reach.tensors.values() for tensor in handles}
        recording.bystanders = reachable.difference(map(id, recording.captured)) or None
        recording.nodes = None if reach.hides_numbers else trace.nodes
        recording.pins_reads = "item" not in reach.names  # `float(t)` must give a plain float
        recording.floats = self.floats and list(map(drift.as_expected, self.floats))
        if self.base is not None and self.tape is not None:
            self._add_numbers(recording, trace, self.base, self.tape)
        recording.outcomes = [guard.expected for guard in trace.guards]
        draws = trace.draws()
        recording.is_repeatable = not (trace.written_inputs() or draws or tracer.is_irreversible)
        recording.may_raise = any(node.may_raise for node in with_parts(trace.nodes))
        recording.needs_journal = draws and bool(trace.guards or trace.catches_errors)
        recording.runner = GraphExecutor(trace, optimize).runner_of(trace)
        return recording

    def _add_numbers(self, recording: Recording, trace: Trace, base: Recording, tape: Tape) -> None:
        """See Note [Numbers that change]."""
        tape.claim((), None)
        is_sound = not (self.reach.hides_numbers or self.reach.uses_math)
        is_sound = is_sound and drift.have_same_constants(trace.nodes, base.nodes)
        reads = self.tracer.reads
        if is_sound:
            for node, before in zip(trace.nodes, base.nodes, strict=True):
                if node in reads and _outcome(before) == _outcome(node):
                    tape.free_reads.discard(reads[node])  # Constants made of it would not differ.
        if is_sound and (trace.needs_gradient or any(map(is_function, trace.nodes))):
            scalars = drift.take_numbers_as_tensors(trace)
            recording.scalars, is_sound = scalars or None, scalars is not None
        if not is_sound:
            tape.pin_all()
            trace.replace_nodes(drift.with_constants(trace.nodes, tape.values))
        free = {node: at for node, at in reads.items() if at in tape.free_reads}
        recording.reads = drift.read_after_the_plan(trace, free) or None
        recording.pins_reads |= len(free) < len(reads)
        if not tape.has_pins and len(free) == len(reads):
            recording.free_numbers = len(tape.inputs) + len(free)
        recording.early_formulas, recording.late_formulas = tape.close()
        recording.numbers = tape.values or None

    def _template(self, value: Any, outputs: dict[int, Any], depth: int) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            is_new = id(value) not in self.input_ids and id(value) not in self.reach.reached
            if not value.defined() or (is_new and (kind is not Tensor or namespace_of(value))):
                raise Untraceable("it returns a tensor that is undefined, subclassed or annotated")
            return _position(value, outputs)
        if self.tape is not None and self.tape.owns(value):
            return Number(value.index)
        if self._is_lasting(value):
            return None, value
        make: Callable[..., Any]
        if kind in (dict, OrderedDict):
            make, value = kind, value.items()
        elif kind in (tuple, list):
            make = kind
        elif is_named_tuple(value) and not namespace_of(value):
            make = kind._make
        elif (parts := parts_of(value)) is not None and id(kind) in self.reach.reached:
            make, value = partial(from_parts, kind), parts
        else:
            raise Untraceable(f"it returns an object of type {kind.__name__}")
        if depth == MAX_DEPTH:
            raise Untraceable("its result is nested too deeply")
        return make, tuple(self._template(item, outputs, depth + 1) for item in value)

    def _is_lasting(self, value: Any) -> bool:
        """Whether the same object will do in every replay."""
        if type(value) in PLAIN or isinstance(value, Op) or is_numpy_scalar(value):
            return True
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if type(value) is tuple:
            return not any(isinstance(v, Tensor) or not self._is_lasting(v) for v in value)
        return id(value) in self.reach.reached

    def _grad_owners(self) -> list[tuple[Tensor, Tensor | None]]:
        """The tensors whose `.grad` may have been read or set, each with the one that it had."""
        if not (self.tracer.ran_backward or "grad" in self.reach.names):
            return []
        before = dict(zip(self.arguments, self.argument_grads, strict=True))
        pairs = [
            *before.items(),
            *((t, g) for t, g in self.reach.grads.items() if t not in before),
        ]
        return [(t, g) for t, g in pairs if t.requires_grad or g is not None or t.grad is not None]

    def _check_state_is_unchanged(self) -> None:
        refusal, tensors = self.tracer.refusal, self.reach.tensors
        # A call that only adds, or fills in for None, is likely to be the first of its kind.
        changes = sorted(self.changes, key=lambda slot: slot.then is ABSENT or slot.then is None)
        if changes:
            kind = Transient if changes[0].then is ABSENT or changes[0].then is None else Unsettled
            raise kind(str(refusal or f"it changes {describe_slot(changes[0])}, outside itself"))
        if refusal is not None:
            raise refusal
        if any(facts_of(t)[0] != impl for impl, handles in tensors.items() for t in handles):
            raise Transient("it points a handle outside itself at another tensor")
        if spec_of_call((), {}, []) != self.settings:
            raise Transient("it changes the grad mode, the default dtype or device, or a kernel")

    def _check_nothing_escaped(self, trace: Trace) -> None:
        reach = self.reach
        for tensor in self.arguments:
            slots = getattr(type(tensor), "__slots__", ())
            if reach.may_read([*(namespace_of(tensor) or ()), *slots]):
                raise Untraceable("it uses attributes of an argument")
        for node in with_parts(trace.nodes):
            self._check_arguments(node)
        inputs = list(self.tracer.inputs.values())
        written = [inputs[at] for at in trace.written_inputs()]
        if reach.has_arrays and any(map(is_shared_with_arrays, written)):
            raise Untraceable("it writes to a tensor whose memory it may also read as an array")
        if reach.has_arrays and not reach.names.isdisjoint(["base", "obj"]):
            raise Untraceable("it may read the memory behind an array")
        storages = {facts_of(tensor)[1] for tensor in written}
        for tensor, versions in zip(inputs, self.versions, strict=True):
            if versions_of(tensor) != versions and facts_of(tensor)[1] not in storages:
                raise Transient("another thread wrote to a tensor that it uses")

        (spec, impls), (spec_before, impls_before) = self._shape_of_call(), self.shape_of_call
        is_explained = trace.needs_ops or any(n.op is SET_REQUIRES_GRAD for n in trace.nodes)
        has_containers = any(
            isinstance(arg, (list, dict, tuple)) or parts_of(arg) is not None
            for arg in (*self.call_arguments[0], *self.call_arguments[1].values())
        )
        if impls != impls_before or (spec != spec_before and (has_containers or not is_explained)):
            raise Untraceable("it changes the lists, dicts or handles that it is given")

    def _check_arguments(self, node: Node) -> None:
        for arg in node.args:
            if type(arg) not in _ALWAYS_LASTING:
                for item in arg if isinstance(arg, (tuple, list)) else (arg,):
                    if type(item) not in _ALWAYS_LASTING and not self._is_lasting(item):
                        raise Untraceable(f"it gives {node.name} a new {type(item).__name__}")

    def _sources(self, owners: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        """The captured tensors, and all of a replay's tensors.

        A tensor that came by several ways is in the list once for each, so a call in which those
        ways lead to different tensors has another spec.
        """
        watched, grads = self.reach.tensors, [grad for _, grad in owners if grad is not None]
        used = (*self.tracer.inputs.values(), *(owner for owner, _ in owners))
        impls = dict.fromkeys(facts_of(tensor)[0] for tensor in used)
        captured = [tensor for impl in impls for tensor in watched.get(impl, ())]
        return captured, [*self.arguments, *captured, *grads]

    def _line_up_inputs(self, trace: Trace, tensors: list[Tensor]) -> None:
        """Give the trace exactly these inputs, in this order."""
        tracer, count = self.tracer, len(self.arguments)
        unplaced = {
            facts_of(tracer.inputs[value.buffer])[0]: (value, state)
            for value, state in zip(trace.inputs[count:], tracer.entry_states[count:], strict=True)
        }
        pairs = list(zip(trace.inputs[:count], tracer.entry_states[:count], strict=True))
        for tensor in tensors[count:]:
            pair = unplaced.pop(facts_of(tensor)[0], None)
            pairs.append(pair or (tracer.add_input(tensor), tracer.entry_states[-1]))
        if unplaced:
            raise Untraceable("it reaches a gradient by a way that can't be watched")
        trace.inputs = [value for value, _ in pairs]
        for value in trace.inputs[count:]:
            value.buffer.is_captured = True
        self.entry_states = [state for _, state in pairs]

    def _describe(self, recording: Recording, trace: Trace, tensors: list[Tensor]) -> None:
        names, nodes = self.reach.names, list(with_parts(trace.nodes))
        enables_grad = not trace.grad_mode and any(n.grad or is_function(n) for n in nodes)
        reads_history = names & _READS_HISTORY or any(n.name.endswith("grad_") for n in nodes)
        recording.checks_history = bool(self.tracer.ran_backward or enables_grad or reads_history)
        recording.checks_offsets = trace.needs_offsets or "storage_offset" in names
        checks_more = recording.checks_history or recording.checks_offsets
        if not (recording.captured or recording.grad_owners or checks_more):
            return
        recording.spec = spec = describe(tensors, len(self.arguments))
        for state, _ in self.entry_states if recording.checks_history else ():
            spec.add_word(state)
        for _, offset in self.entry_states if recording.checks_offsets else ():
            spec.add_word(offset)


_ALWAYS_LASTING = PLAIN | {Value, Number}


def _position(tensor: Tensor, outputs: dict[int, tuple[int, Tensor]]) -> int:
    return outputs.setdefault(id(tensor), (len(outputs), tensor))[0]


def _outcome(node: Node) -> Any:
    return node.guard and node.guard.expected


def _plain_result(result: Any) -> Any:
    return tuple(map(plain, result)) if type(result) is tuple else plain(result)
