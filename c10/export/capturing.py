"""A function on example inputs as one graph, with the tensors that it keeps between calls.

Note [Settling]
One call can't show what the next will do: an optimiser makes its state in its first step, and
`self.hidden = ...` gives each call another tensor to read. So `capture` calls the function until
two calls in a row run the same ops on the same tensors, and refuses it if that never happens.

Each call's writes are taken back, so that exporting does not train the model. That leaves the
state that the first call made as it was before that call wrote to it, such as Adam's zeros. If the
next call then ends elsewhere than the first did, the first call's writes are put back and stay.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.autograd import inference_mode, no_grad
from c10.export.errors import ExportError
from c10.export.gathering import gathering, needs_views
from c10.guts.tree import leaves_of, map_tree
from c10.ir.node import Node, Value
from c10.jit.draws import Rehearsal
from c10.jit.drift import have_same_constants
from c10.jit.facts import facts_of, set_versions, versions_of
from c10.jit.recorder import describe_slot
from c10.jit.tracer import Tracer
from c10.jit.traces import Trace, Untraceable
from c10.jit.watcher import Watcher
from c10.op import ops
from c10.op.dispatch import Op
from c10.op.modes import DispatchMode

MAX_CALLS = 4
# These have kernels, but definitions that read data, which only a call on real tensors can follow.
READING_OPS = "masked_scatter", "pdist", "segment_reduce"
_Contents = dict[tuple[Any, ...], tuple[Tensor, Tensor]]  # by place: a tensor, and a copy of it


class Capture(NamedTuple):
    """One call of a function."""

    graph: Trace  # before any pass; `graph.guards` and `graph.written_inputs()` say the rest
    arguments: list[Tensor]  # dense copies of the examples' tensors: the graph's first inputs
    state: list[Tensor]  # the function's own tensors, which are the graph's other inputs
    result: Any  # what the function returned; its tensors, in order, are the graph's outputs
    gathers: bool = False  # See Note [0-d indices].


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


class _Recorder(Tracer):
    """Takes every tensor that no op made as an input, and ignores autograd's history."""

    def __init__(self, arguments: Sequence[Tensor], inlines: bool) -> None:
        self._inlines = inlines
        self._windows: set[tuple[Any, ...]] = set()  # those on the inputs' storages, so far
        self._scanned = 0
        super().__init__(arguments, self._is_new)

    def add_input(self, tensor: Tensor) -> Value:
        self._windows.add(facts_of(tensor)[1:])
        return super().add_input(tensor)

    def _is_new(self, tensor: Tensor) -> bool:
        """A tensor that autograd saved comes back as another object, on a known window."""
        for node in self.trace.nodes[self._scanned :]:
            for value in node.outputs:
                if value.buffer in self.inputs:
                    offset = value.offset + self.values.origins[value.buffer]
                    window = *value.window[:3], offset, value.version_index
                    self._windows.add((facts_of(self.inputs[value.buffer])[1], window))
        self._scanned = len(self.trace.nodes)
        return facts_of(tensor)[1:] not in self._windows

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        declared = op.functional or op
        if not (self._inlines and declared.is_built_in and declared.name in READING_OPS):
            return super().dispatch(op, args)
        with self:
            result = declared.apply_definition(args)
            return result if op is declared else args[0].copy_(result)

    def _decompose(self, node: Node, args: tuple[Any, ...]) -> Any:
        return super()._decompose(node, args) if self._inlines else node.op.apply(args)

    def _note_writes(self, node: Node, tensors: list[Tensor], has_history: bool) -> None:
        super()._note_writes(node, tensors, False)

    def _on_override(self, types: tuple[type, ...], mode: Any) -> None:
        super()._on_override(types, None if hasattr(mode, "only_calls_ops") else mode)

    def _on_hook(self, tensor: Tensor) -> None:
        pass

    def _on_detach_(self, tensor: Tensor) -> None:
        pass

    def _check_backward_stays_inside(self) -> None:
        pass


def _dense_copy(example: Any) -> Any:
    if not isinstance(example, Tensor):
        return example
    with no_grad():
        copy = ops.empty(example.shape, dtype=example.dtype, device=example.device).copy_(example)
    return copy.requires_grad_(example.requires_grad)


def record(
    function: Callable[..., Any], args: Any, kwargs: Any, caller: str, inlines: bool = True
) -> Capture:
    """Call the function once, on these very tensors and with all its effects.

    If it `inlines`, the node of an op that has no kernel gets the definition's ops as its parts,
    and the ops of its definition take the place of one of READING_OPS.
    """
    arguments = tensors_in((args, kwargs))
    try:
        with closing(_Recorder(arguments, inlines)) as tracer:
            with tracer:
                result = function(*args, **kwargs)
                outputs = [t.detach() if t.requires_grad else t for t in tensors_in(result)]
            graph = tracer.finish(outputs)
            state = list(tracer.inputs.values())[len(arguments) :]
    except Untraceable as reason:
        message = f"{caller}: expected a function that can be traced, but {reason}"
        raise ExportError(message) from reason
    if graph.needs_ops:
        resizing = (n.name for n in graph.nodes if getattr(n.op, "changes_geometry", False))
        cause = "reads outside a tensor, as as_strided may, or writes to one that overlaps another"
        cause = next((f"changes a tensor's shape or memory with {op}" for op in resizing), cause)
        raise ExportError(f"{caller}: expected a function that can be traced, but it {cause}")
    return Capture(graph, arguments, state, result)


class _WriteLog(DispatchMode):
    """Keeps what each tensor held before the first write to it."""

    def __init__(self) -> None:
        self.before: _Contents = {}
        self.versions: list[tuple[Tensor, tuple[int, int]]] = []

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        for name in () if op.changes_geometry else op.mutates:
            for tensor in tensors_in(args[op.signature.names.index(name)]):
                if (key := _place_of(tensor)) not in self.before:
                    self.versions.append((target := tensor.data, versions_of(tensor)))
                    self.before[key] = target, target.clone()
        return op.apply(args)

    def undo(self) -> _Contents:
        """Take the writes back. Returns what they had left in each tensor."""
        after = {key: (target, target.clone()) for key, (target, _) in self.before.items()}
        _restore(self.before)
        for tensor, versions in reversed(self.versions):
            set_versions(tensor, versions)
        return after


def _place_of(tensor: Tensor) -> tuple[Any, ...]:
    _, storage, window = facts_of(tensor)
    return storage, window[:4]


def _restore(contents: _Contents) -> None:
    with inference_mode():  # in which any tensor may be written to
        for target, content in reversed(contents.values()):
            distinct = tuple(slice(None if stride else 1) for stride in target.stride())
            target[distinct].copy_(content[distinct])


def capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    caller: str,
    watches_python: bool = True,
    strict: bool = False,
    inlines: bool = True,
) -> Capture:
    """What the function's next call, and every later one, does. See Note [Settling].

    The examples, the function's tensors and the random generators are left as they were.
    With `watches_python`, a function that keeps changing a counter or the like is refused. If
    `strict`, so is one that reaches what a trace can't account for, such as `random` or `time`.
    """
    if not callable(function):
        raise TypeError(f"{caller}: expected a function or a Module, got {type(function).__name__}")
    rehearse = partial(_rehearse, function, args, kwargs or {}, caller, inlines)
    last, ending = rehearse(None, True)
    if needs_views(last.graph):
        last, ending = rehearse(None, False)
    for count in range(1, MAX_CALLS):
        doubts: list[Untraceable] = []
        watcher = _lenient_watcher(doubts) if watches_python else None
        this, its_ending = rehearse(watcher, last.gathers and not needs_views(last.graph))
        difference = _difference(last, this) or (watcher and _python_change(watcher))
        if not difference and strict and doubts:
            raise ExportError(
                f"{caller}: expected a function that can be traced, but {doubts[0]}; "
                "if that has no bearing on its results, pass strict=False"
            )
        if not difference:
            _check_not_frozen(this, (tuple(args), kwargs), caller)
            return this
        storages = {facts_of(tensor)[1] for tensor in this.state}
        if count == 1 and not all(
            key in ending and ending[key][1].equal(content)
            for key, (_, content) in its_ending.items()
            if key[0] in storages
        ):
            _restore(ending)
        last = this
    raise ExportError(
        f"{caller}: expected a function that does the same on every call, but {difference}; "
        "keep its state in tensors and write to them in place"
    )


def _held_by(holder: Any, depth: int = 3) -> Iterator[Tensor]:
    """The tensors among an object's attributes. A Module's are weights, and so are left out."""
    names = [*getattr(holder, "__dict__", ()), *getattr(type(holder), "__slots__", ())]
    for name in names if depth and not callable(holder) else ():
        for leaf in leaves_of(getattr(holder, name, None)):
            yield from [leaf] if isinstance(leaf, Tensor) else _held_by(leaf, depth - 1)


def _check_not_frozen(found: Capture, call: Any, caller: str) -> None:
    """Refuse data among the arguments that would be a constant, where an input was meant."""
    written = found.graph.written_inputs()
    fixed = {
        facts_of(tensor)[1]
        for at, tensor in enumerate(found.state, len(found.arguments))
        if at not in written
    }
    for leaf in leaves_of(call):
        if not isinstance(leaf, Tensor) and (
            (hasattr(leaf, "__array__") and getattr(leaf, "ndim", None))
            or any(facts_of(tensor)[1] in fixed for tensor in _held_by(leaf))
        ):
            raise ExportError(
                f"{caller}: expected inputs that are tensors, alone or in tuples, lists and dicts, "
                f"got data in a {type(leaf).__name__}; if it is a constant, bind it with partial"
            )


class _Moved(DispatchMode):
    """Refuses `as_strided` on the dense copy of a view, where it would pick other elements."""

    def __init__(self, storages: set[int], caller: str) -> None:
        self.storages, self.caller = storages, caller

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if (op.functional or op) is ops.as_strided and facts_of(args[0])[1] in self.storages:
            raise ExportError(f"{self.caller}: expected a dense example for as_strided, got a view")
        return op.apply(args)


def _rehearse(
    function: Any, args: Any, kwargs: Any, caller: str, inlines: bool, watcher: Watcher | None,
    gathers: bool,
) -> tuple[Capture, _Contents]:  # fmt: skip
    def watched(*args: Any, **kwargs: Any) -> Any:
        return watcher.call(function, (), args, kwargs) if watcher else function(*args, **kwargs)

    examples = tensors_in((args, kwargs))
    args, kwargs = map_tree(_dense_copy, (tuple(args), kwargs))
    pairs = zip(examples, tensors_in((args, kwargs)), strict=True)
    moved = {facts_of(copy)[1] for t, copy in pairs if t.storage_offset() or not t.is_contiguous()}
    log = _WriteLog()
    try:
        with Rehearsal(), log, _Moved(moved, caller), gathering(gathers):
            found = record(watched, args, kwargs, caller, inlines)
        found = found._replace(result=map_tree(_dense_copy, found.result), gathers=gathers)
    finally:
        ending = log.undo()
    return found, ending


def _lenient_watcher(doubts: list[Untraceable]) -> Watcher:
    """A watcher that adds what it can't account for, such as `print`, to `doubts`, and stops."""

    def give_up(reason: Untraceable) -> None:
        doubts.append(reason.with_traceback(None))
        watcher.stop()

    watcher = Watcher(give_up)
    return watcher


def _python_change(watcher: Watcher) -> str | None:
    """A tensor that is replaced matters only if the next call reads it, which shows elsewhere."""
    snapshot = watcher.reach.snapshot
    for slot in () if snapshot.holds() else snapshot.changes():
        if not isinstance(slot.now, Tensor):
            return f"each call changes {describe_slot(slot)}"
    return None


def _difference(first: Capture, second: Capture) -> str | None:
    if len(first.state) != len(second.state) or not have_same_constants(
        first.graph.nodes, second.graph.nodes
    ):
        return "its ops, or the numbers that it gives them, keep changing"
    written = {at - len(second.arguments) for at in second.graph.written_inputs()}
    for at, (then, now) in enumerate(zip(first.state, second.state, strict=True)):
        # A tensor that each call makes from the same array will do. See Note [Marked storages].
        if facts_of(then)[1:] != facts_of(now)[1:] and (
            at in written or versions_of(now)[1] >> 16 or not then.equal(now)
        ):
            return f"each call reads another tensor of shape {tuple(now.shape)}"
    return None
