"""Run a function once, and work out what it takes to do the same again without it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.ir.node import Value
from c10.jit.executor import GraphExecutor
from c10.jit.facts import attributes_of, facts_of, versions_of
from c10.jit.replay import Recording, describe
from c10.jit.spec import ArgumentSpec, is_named_tuple, is_numpy_scalar, spec_of_call
from c10.jit.tracer import Tracer
from c10.jit.traces import Trace, Untraceable, is_function, with_parts
from c10.jit.watcher import PLAIN, Seen, Watcher

MAX_DEPTH = 64
_READS_HISTORY = {"requires_grad", "is_leaf", "grad_fn", "retains_grad"}
# These read a tensor's bookkeeping, with no op to show it.
_OUT_OF_SIGHT = {"use_count", "untyped_storage", "_version"}


class Unsettled(Untraceable):
    """The call changed the state that it depends on. The next one may not."""


class Recorder:
    """One call under a tracer and a watcher. `known` is the code that ran in the last."""

    def __init__(self, function: Any, spec: ArgumentSpec, arguments: list[Tensor], known: Seen):
        self.function, self.spec, self.arguments = function, spec, arguments
        self.tracer = Tracer(arguments, self._may_capture)
        self.watcher = Watcher([function, *(spec.objects or ())], known, self._is_idle)
        self.argument_grads = [tensor.grad for tensor in arguments]
        self.watcher.grad_ids.update(map(id, self.argument_grads))
        self.versions = [versions_of(tensor) for tensor in arguments]
        self.trace: Trace | None = None

    def close(self) -> None:
        self.tracer.close()
        vars(self.watcher).clear()
        vars(self).clear()

    def _is_idle(self) -> bool:
        return not self.tracer.is_busy

    def _may_capture(self, tensor: Tensor) -> bool:
        found = facts_of(tensor)[0] in self.watcher.tensors or id(tensor) in self.watcher.grad_ids
        if found:
            self.versions.append(versions_of(tensor))
        return found

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.call_arguments = args, kwargs
        self.shape_of_call = self._shape_of_call()
        self.settings = spec_of_call((), {}, [])
        with self.tracer:
            return self.watcher.call(self.function, args, kwargs)

    def _shape_of_call(self) -> tuple[ArgumentSpec, list[Any]]:
        """The containers among the arguments, and the impls in them."""
        tensors: list[Tensor] = []
        spec = spec_of_call(*self.call_arguments, tensors)
        return spec, [(id(tensor), facts_of(tensor)[0]) for tensor in tensors]

    def refusal(self) -> Recording:
        """A recording that makes calls like this one run eagerly."""
        recording = Recording()
        recording.snapshot = self.watcher.snapshot
        return recording

    def recording(self, result: Any, optimize: bool) -> Recording:
        """Raises Untraceable if the call can't be replayed."""
        tracer, watcher = self.tracer, self.watcher
        if watcher.refusal or tracer.refusal:
            raise Untraceable(watcher.refusal or tracer.refusal)
        outputs: dict[int, Tensor] = {}
        recording = self.refusal()
        recording.template = self._template(result, outputs, 0)
        owners = self._grad_owners()
        changes = [
            (owner, None if owner.grad is None else _position(owner.grad, outputs))
            for owner, grad in owners
            if owner.grad is not grad
        ]
        self.trace = trace = tracer.finish(list(outputs.values()))
        self._check_nothing_escaped(trace)

        recording.captured, tensors = self._sources(owners)
        self._line_up_inputs(trace, tensors)
        positions = {id(tensor): at for at, tensor in reversed(list(enumerate(tensors)))}
        recording.grad_owners = tuple((positions[id(t)], g is not None) for t, g in owners)
        recording.grad_changes = tuple((positions[id(t)], output) for t, output in changes)
        self._describe(recording, trace, tensors)
        watcher.snapshot.drop_tensors({id(t) for t in recording.captured if trace.grad_mode})
        recording.outcomes = [guard.expected for guard in trace.guards]
        has_effects = trace.written_inputs() or trace.generators() or tracer.is_irreversible
        recording.is_repeatable = not has_effects
        recording.runner = GraphExecutor(trace, optimize).runner_of(trace)
        return recording

    def _template(self, value: Any, outputs: dict[int, Tensor], depth: int) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            is_input = any(value is tensor for tensor in self.tracer.inputs.values())
            is_new = not is_input and id(value) not in self.watcher.reached
            if not value.defined() or (is_new and (kind is not Tensor or attributes_of(value))):
                raise Untraceable("it returns a tensor that is undefined, subclassed or annotated")
            return _position(value, outputs)
        if self._is_lasting(value):
            return None, value
        make: Callable[..., Any]
        if kind in (dict, OrderedDict):
            make, value = kind, value.items()
        elif kind in (tuple, list):
            make = kind
        elif is_named_tuple(value):
            make = kind._make
        else:
            raise Untraceable(f"it returns an object of type {kind.__name__}")
        if depth == MAX_DEPTH:
            raise Untraceable("its result is nested too deeply")
        return make, tuple(self._template(item, outputs, depth + 1) for item in value)

    def _is_lasting(self, value: Any) -> bool:
        """Whether the same object will do in every replay."""
        if isinstance(value, PLAIN) or id(value) in self.watcher.reached or is_numpy_scalar(value):
            return True
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        return isinstance(value, tuple) and not any(
            isinstance(item, Tensor) or not self._is_lasting(item) for item in value
        )

    def _grad_owners(self) -> list[tuple[Tensor, Tensor | None]]:
        """The tensors whose `.grad` may have been read or set, each with the one that it had."""
        if not (self.tracer.ran_backward or "grad" in self.watcher.names):
            return []
        before = dict(zip(self.arguments, self.argument_grads, strict=True))
        pairs = [
            *before.items(),
            *((t, g) for t, g in self.watcher.grads.items() if t not in before),
        ]
        return [(t, g) for t, g in pairs if t.requires_grad or g is not None or t.grad is not None]

    def _check_nothing_escaped(self, trace: Trace) -> None:
        watcher = self.watcher
        if watcher.names & _OUT_OF_SIGHT:
            raise Untraceable(f"it uses {min(watcher.names & _OUT_OF_SIGHT)}")
        if any(watcher.names.intersection(attributes_of(t) or ()) for t in self.arguments):
            raise Untraceable("it uses attributes of an argument")
        for node in with_parts(trace.nodes):
            for arg in node.args:
                for item in arg if isinstance(arg, (tuple, list)) else (arg,):
                    if type(item) is not Value and not self._is_lasting(item):
                        raise Untraceable(f"it gives {node.name} a new {type(item).__name__}")
        written = trace.written_inputs()
        inputs = list(self.tracer.inputs.values())
        storages = {facts_of(inputs[at])[1] for at in written}
        for tensor, versions in zip(inputs, self.versions, strict=True):
            if versions_of(tensor) != versions and facts_of(tensor)[1] not in storages:
                raise Unsettled("another thread wrote to a tensor that it uses")

        (spec, impls), (spec_before, impls_before) = self._shape_of_call(), self.shape_of_call
        is_explained = trace.needs_ops or any(n.name == "requires_grad_" for n in trace.nodes)
        has_containers = any(
            isinstance(arg, (list, dict, tuple))
            for arg in (*self.call_arguments[0], *self.call_arguments[1].values())
        )
        if impls != impls_before or (spec != spec_before and (has_containers or not is_explained)):
            raise Untraceable("it changes the lists, dicts or handles that it is given")
        if spec_of_call((), {}, []) != self.settings:
            raise Untraceable("it changes the grad mode, default dtype or default device")
        moved = any(facts_of(t)[0] != impl for impl, some in watcher.tensors.items() for t in some)
        if moved or not watcher.snapshot.holds():
            raise Unsettled("it changes variables, attributes or containers outside itself")

    def _sources(self, owners: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        """The captured tensors, and all of a replay's tensors.

        A tensor that came by several ways is in the list once for each, so a call in which those
        ways lead to different tensors has another spec.
        """
        watched, grads = self.watcher.tensors, [grad for _, grad in owners if grad is not None]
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
        self.entry_states = [state for _, state in pairs]

    def _describe(self, recording: Recording, trace: Trace, tensors: list[Tensor]) -> None:
        names, nodes = self.watcher.names, list(with_parts(trace.nodes))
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


def _position(tensor: Tensor, outputs: dict[int, Tensor]) -> int:
    outputs.setdefault(id(tensor), tensor)
    return list(outputs).index(id(tensor))
