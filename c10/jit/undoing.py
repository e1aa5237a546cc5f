"""Taking back a replay's writes, when a guard fails or an op raises where it may be caught."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from c10._tensor import Tensor
from c10.ir.guards import GuardFailed
from c10.ir.node import Buffer, Node, Value
from c10.ir.plan import window_on
from c10.jit.facts import set_versions, versions_of
from c10.jit.traces import Run, Trace, Undone, is_repeatable_error, with_parts
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.registry import host_device
from c10.op.roles import IndexedWrite

MAX_COPIED_ELEMENTS = 1 << 14  # Copying so many costs less than working out which will change.

# For the replay that is running: the calls that undo its writes, in the order of those.
_log: ContextVar[list[Callable[[], Any]]] = ContextVar("log")


class Undo:
    """Random draws are not taken back. See `c10.jit.draws`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        nodes, catches = list(with_parts(trace.nodes)), trace.catches_errors
        while nodes and not (nodes[-1].guard or (catches and nodes[-1].may_raise)):
            nodes.pop()
        self.written = trace.written_inputs(nodes)
        self.switched = [at for at, _ in trace.switches(nodes)]
        self.windows: dict[Buffer, list[Value]] = {}  # of the inputs that are not copied whole

    def logging_nodes(self) -> list[Node]:
        """Nodes to run in place of the trace's, so that a large input, such as a cache of keys,
        need not be copied whole. Only the windows and the indexed elements that change are."""
        trace = self.trace
        roots = [trace.inputs[at] for at in self.written]
        roots = [
            r for r in roots if r.numel > MAX_COPIED_ELEMENTS and r.buffer.device == host_device()
        ]
        large = {root.buffer for root in roots}
        logged = {
            node
            for node in trace.nodes
            if node.written and node.written[0].buffer in large and _is_indexed(node)
        }
        others = [v for node in with_parts(trace.nodes) if node not in logged for v in node.written]
        for root in roots:
            windows = list({v.window: v for v in others if v.buffer is root.buffer}.values())
            if sum(window.numel for window in windows) < root.numel:
                self.windows[root.buffer] = windows
        return [_logging(node) if node in logged else node for node in trace.nodes]

    def around(self, run: Run) -> Run:
        trace, written, switched = self.trace, self.written, self.switched
        catches = trace.catches_errors
        if not (written or switched or catches):
            return run
        written_later = sorted(set(trace.written_inputs()) - set(written)) if catches else []
        windows = [self.windows.get(trace.inputs[at].buffer) for at in written]

        def undoable(inputs: list[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
            log, versions = [], []
            for at, values in zip(written, windows, strict=True):
                target = inputs[at].data
                versions.append((target, versions_of(target)))
                if values is None:
                    log.append(_restorer(target))
                else:
                    log += [_restorer(window_on(target, value)) for value in values]
            flags = [inputs[at].requires_grad for at in switched]
            untouched = [versions_of(inputs[at]) for at in written_later]
            token = _log.set(log)
            try:
                return run(inputs, numbers)
            except Exception as error:
                is_guard = isinstance(error, GuardFailed)
                is_whole = untouched == [versions_of(inputs[at]) for at in written_later]
                if not (is_guard or (catches and is_whole and is_repeatable_error(error))):
                    raise
                for restore in reversed(log):
                    restore()
                for target, before in versions:
                    set_versions(target, before)
                for at, flag in zip(switched, flags, strict=True):
                    inputs[at].requires_grad_(flag)
                if is_guard:
                    raise
                raise Undone from error
            finally:
                _log.reset(token)

        return undoable


def _restorer(tensor: Tensor) -> Callable[[], Any]:
    """A call that gives the tensor its present values again."""
    if 0 in tensor.stride():  # The repeats that `expand` makes can't be written to.
        tensor = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return partial(tensor.copy_, tensor.clone())


def _is_indexed(node: Node) -> bool:
    functional = getattr(node.op, "functional", None)
    return not node.parts and isinstance(getattr(functional, "role", None), IndexedWrite)


def _logging(node: Node) -> Node:
    copy = node.with_values(lambda value: value)
    copy.op = _LoggedWrite(node.op)
    return copy


class _LoggedWrite:
    """An op in place, which first logs the elements that its indices name."""

    def __init__(self, op: Any) -> None:
        self._op, self._role = op, op.functional.role

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op, name)

    def apply(self, args: tuple[Any, ...]) -> Any:
        role, target = self._role, args[0].data
        where = map_tensors(role.where(self._op.functional, args), ops.clone, Tensor)
        try:
            old = getattr(ops, role.reader)(target, *where)
            restore: Callable[[], Any] = partial(getattr(ops, role.writer), target, *where, old)
        except (IndexError, RuntimeError):  # It is for the op to say what is wrong.
            restore = _restorer(target)
        _log.get([]).append(restore)
        return self._op.apply(args)
