"""`trace`, and the functions that it makes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

from c10 import jit
from c10._tensor import Tensor
from c10.ir.graph import Graph
from c10.ir.guards import Guard, GuardFailed
from c10.jit.drift import has_only_drifted
from c10.jit.recorder import CallRecorder, describe_slot
from c10.jit.replay import Recording, Replayer
from c10.jit.snapshot import Snapshot, are_alike
from c10.jit.spec import ArgumentSpec, spec_without_floats
from c10.jit.traces import Transient, Unsettled, Untraceable
from c10.jit.wrapping import is_module, wrap_module

MAX_BASES = 4  # how many of the latest recordings a call that misses is compared with

# Note [Many shapes]
# Recording a model costs as much as 20 to 100 of its calls, and a replay may save only a fifth of
# one. So once a model has recordings for a few specs, another spec runs eagerly until it has shown
# that it is common. The bar rises with each recording, so their share of the time falls to nothing.
MODEL_NODES = 32  # Beside so many ops, looking for a recording costs nothing.
FEW_SPECS = 4
CALLS_PER_RECORDING = 4  # that a spec needs, for each recording that has been made
CALLS_IN_A_ROW = 8  # are always enough
MAX_COUNTED_SPECS = 1024


class _Unsettled(NamedTuple):
    """The last kind of call that changed state outside itself."""

    spec: ArgumentSpec
    state: Snapshot
    next_probe: int  # in eager calls


class Traced(Replayer):
    """A function that replays its ops without running its Python, whenever that gives the same."""

    def __init__(self, function: Callable[..., Any], optimize: bool) -> None:
        super().__init__(function)
        update_wrapper(self, function, updated=())
        self._optimize = optimize
        self._graph: Graph | None = None
        self._reason: str | None = None
        self._unsettled: _Unsettled | None = None
        # By the hash of a spec that has no recording, how near it is to being common, from 0 to 1.
        self._progress: dict[int, float] = {}
        self._last_counted = 0, 0  # such a hash, and the hits until then
        self._last_miss: tuple[Any, Snapshot] | None = None

    def miss(
        self,
        spec: ArgumentSpec,
        tensors: list[Tensor],
        args: Any,
        kwargs: Any,
        failed: Recording | None,
        failure: GuardFailed | None,
    ) -> Any:
        """Make a call that no recording suits. `failed` is the one that raised `failure`."""
        if self._unsettled is not None and self._unsettled.spec == spec:
            return self._probe(self._unsettled, args, kwargs)
        guard = None if failure is None else failure.guard
        nodes = len(self._graph.nodes) if self._graph and self.size else 0
        is_new_to_model = nodes >= MODEL_NODES and not self.candidates(spec)
        must_be_common = is_new_to_model and len(self.recordings) >= FEW_SPECS
        if not must_be_common and self.may_record(extra_strikes=1):
            # Such a float is unlikely ever to have the same value again, so it must be tracked.
            reads_float = guard is not None and guard.reads_float
            base = self._base(spec, failed if reads_float else None)
            is_free = self.may_record() and not reads_float
            if base is not None or is_free or self._recurs(spec, failure and failure.outcome):
                return self._record(spec, tensors, args, kwargs, base)
        if is_new_to_model and self._is_common(spec) and self.may_record(extra_strikes=self.size):
            self._progress.pop(hash(spec), None)
            return self._record(spec, tensors, args, kwargs, None)
        self._reason = self._reason or self._why_it_misses(spec, guard)
        if is_new_to_model:
            self.eager_calls += 1
        else:
            self.count_eager_call(guard is not None)
        return self.function(*args, **kwargs)

    def _is_common(self, spec: ArgumentSpec) -> bool:
        """Count a call that has no recording. See Note [Many shapes]."""
        if len(self._progress) >= MAX_COUNTED_SPECS:
            self._progress.clear()
        key, needed = hash(spec), CALLS_PER_RECORDING * max(self.misses, 1)
        if self._last_counted == (key, self.hits):
            needed = min(needed, CALLS_IN_A_ROW - 1)
        self._last_counted = key, self.hits
        self._progress[key] = progress = self._progress.get(key, 0) + 1 / needed
        return progress >= 1

    def _recurs(self, spec: ArgumentSpec, outcome: Any) -> bool:
        """Whether the call is like the last one that was asked about."""
        last, call = self._last_miss, (spec, spec.floats, outcome)
        latest = self.candidates(spec)[:1]
        self._last_miss = call, latest[0].snapshot.retaken() if latest else Snapshot()
        return last is not None and last[0] == call and has_only_drifted(last[1])

    def _probe(self, unsettled: _Unsettled, args: Any, kwargs: Any) -> Any:
        """Run eagerly. At growing intervals, see whether the call still changes the state."""
        self.count_eager_call(False)
        if self.eager_calls < unsettled.next_probe:
            return self.function(*args, **kwargs)
        before = unsettled.state.retaken()
        result = self.function(*args, **kwargs)
        again = _Unsettled(unsettled.spec, before, 2 * self.eager_calls)
        self._unsettled = None if before.holds() else again
        return result

    def _base(self, spec: ArgumentSpec, failed: Recording | None) -> Recording | None:
        """A recording that differs from this call in nothing but floats that can be tracked."""
        if failed is not None:
            is_new = failed.nodes is not None and not failed.pins_reads
            return failed if is_new else None
        for recording in self.candidates(spec)[:MAX_BASES]:
            can_track = recording.nodes is not None and _has_other_floats(recording, spec)
            if can_track and has_only_drifted(recording.snapshot):
                return recording
        return None

    def _record(
        self, spec: ArgumentSpec, tensors: list[Tensor], args: Any, kwargs: Any, base: Any
    ) -> Any:
        strikes, self._last_miss = 1, None
        with closing(CallRecorder(self.function, spec, tensors, base)) as recorder:
            try:
                recorder.call(args, kwargs)
                try:
                    self.store(spec, recording := recorder.recording(self._optimize))
                    self._reason = None
                    strikes = 0 if base and recording.free_numbers > base.free_numbers else 1
                except Untraceable as reason:
                    self._reason, strikes = str(reason), 1 if isinstance(reason, Transient) else 2
                    if isinstance(reason, Unsettled):
                        self._unsettled, strikes = _Unsettled(spec, recorder.reach.snapshot, 0), 1
                    elif not isinstance(reason, Transient):
                        self.store(spec, recorder.refusal())
                    reason.__traceback__ = None
            finally:
                self.count_recording(strikes)
            self._graph = recorder.trace or self._graph
            return recorder.result

    def _why_it_misses(self, spec: ArgumentSpec, guard: Guard | None) -> str:
        if guard is not None:
            return f"it depends on what {guard.name} gives, which keeps changing"
        for recording in self.candidates(spec)[:1]:
            if changes := recording.snapshot.changes():
                return f"it depends on {describe_slot(changes[0])}, which keeps changing"
            if _has_other_floats(recording, spec):
                return "it uses a float that keeps changing in a way that can't be tracked"
        return "its arguments, or the shapes of its tensors, keep changing"

    @property
    def graph(self) -> Graph | None:
        """The graph that was recorded last, before any pass; None if none could be."""
        return self._graph

    def graph_for(self, *args: Any, **kwargs: Any) -> Graph | None:
        """The graph that such a call runs, after the passes; None if it runs eagerly.

        If no recording suits the arguments, the function is called to make one.
        """
        for may_call in (True, False):
            arguments: list[Tensor] = []
            spec = spec_without_floats(args, kwargs, arguments)
            for recording in self.candidates(spec):
                tensors = recording.gather(spec, arguments)
                if tensors is not None and recording.runner is not None:
                    recording.runner.prepare(tensors)
                    return recording.runner.graph
            if may_call:
                self._progress[hash(spec)] = 1
                self(*args, **kwargs)
        return None

    @property
    def stats(self) -> dict[str, Any]:
        """Counts of calls and of recordings held, and why calls run eagerly, if they do."""
        return {
            "hits": self.hits,
            "misses": self.misses,
            "eager_calls": self.eager_calls,
            "guard_failures": self.guard_failures,
            "recordings": self.size,
            "reason": self._reason,
        }

    def save(self, f: Any) -> None:
        """`c10.jit.save(self, f)`."""
        jit.save(self, f)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self.function, self._optimize)

    def __repr__(self) -> str:
        return f"<traced {self.function!r}>"


def _has_other_floats(recording: Recording, spec: ArgumentSpec) -> bool:
    if recording.numbers is not None or not recording.snapshot.holds():
        return True
    return not are_alike(tuple(spec.floats or ()), tuple(recording.floats or ()))


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    optimize: bool | None = True,
    *,
    example_kwarg_inputs: dict[str, Any] | None = None,
    check_trace: bool = True,
    strict: bool = True,
) -> Any:
    """A function or Module that gives what `func` gives, replaying recorded plans where it can.

    `func` is called on `example_inputs`, a tuple of arguments or a single one, if there are any.
    `check_trace` and `strict` are accepted, and change nothing: every replay is checked.
    """
    if not callable(func):
        raise TypeError(f"trace: expected a function or a Module, got {type(func).__name__}")
    traced = Traced(func, optimize is not False)
    if example_inputs is not None or example_kwarg_inputs is not None:
        is_spread = type(example_inputs) in (tuple, list)
        args = example_inputs if is_spread else () if example_inputs is None else (example_inputs,)
        traced(*args, **(example_kwarg_inputs or {}))
    return (
        wrap_module(func, traced, partial(trace, optimize=optimize)) if is_module(func) else traced
    )
