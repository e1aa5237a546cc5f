"""Follow one call line by line, and have a Reach note what each line can touch before it runs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from itertools import count
from types import CodeType, FrameType
from typing import Any

from c10._tensor import Tensor
from c10.guts.storage import Storage
from c10.jit import lookups
from c10.jit.bytecode import Line, listing_of
from c10.jit.purity import Origin
from c10.jit.reach import Reach, origin_in
from c10.jit.traces import Transient, Untraceable
from c10.jit.unwatched import are_hooks_on, unwatched
from c10.op.registry import BackendBase

Hook = Callable[[FrameType, str, Any], Any]
LONG_RUN = 512  # lines in one function, after which it may be polling in a `for` loop


class Watcher:
    """See Note [A trace fails closed]. `refuse(reason)` is called if the call can't be replayed.

    Nothing that runs beneath an op is seen, since the tracer switches hooks off meanwhile.
    """

    def __init__(self, refuse: Callable[[Untraceable], None]) -> None:
        self.refuse, self.reach = refuse, Reach(self._start_listening)
        self.runs_exit = False  # a context manager that is written in Python may swallow errors
        # By the ids of code and its globals: a hook for its lines, or None if none is needed.
        self._hooks: dict[tuple[int, int], Hook | None] = {}
        self._alive: list[Any] = []  # whatever those ids belong to
        self._watched: set[int] = set()  # ids of code
        self._nested: set[int] = set()  # ids of code that the call may have made functions of
        self._skipped: FrameType | None = None  # nothing beneath this frame is watched
        self._top: FrameType | None = None
        self._heard: set[lookups.Builtins] = set()
        self._is_stopped = self._was_collecting = False
        # A debugger or a coverage tool keeps its trace function. A profile function is told only of
        # calls, so all the lines of a function then count at once.
        self._by_lines = sys.gettrace() is None or sys.getprofile() is not None
        self._install: Any = sys.settrace if self._by_lines else sys.setprofile
        self._installed: Any = sys.gettrace if self._by_lines else sys.getprofile

    def call(self, function: Any, roots: Iterable[Any], args: Any, kwargs: Any) -> Any:
        # The collector's callbacks and finalizers would pass for code that the function runs.
        self._was_collecting, previous, hook = gc.isenabled(), self._installed(), self._on_event
        gc.disable()
        try:
            self._attempt(self.reach.add, Tensor, function, *roots)
            if not are_hooks_on():
                self.refuse(Transient("it was called where Python's hooks are off"))
            self._top = sys._getframe()
            self._install(None if self._is_stopped else hook)
            return function(*args, **kwargs)
        finally:
            if self._installed() is hook or self._installed() is None:
                is_lost = self._installed() is None and not self._is_stopped
                self._install(previous)
            else:
                is_lost = True
            self._top = self._skipped = None
            for group in self._heard:
                group.stop_listening()
            if self._was_collecting:
                gc.enable()
            if is_lost:
                self.refuse(Transient("Python's trace function was replaced during the call"))

    def stop(self) -> None:
        """Let the rest of the call run at full speed."""
        self._is_stopped = True
        if self._was_collecting:
            gc.enable()
        if self._top is not None and self._installed() == self._on_event:
            self._install(None)

    def may_be_caught(self) -> tuple[bool, bool]:
        """Whether the code that runs now is inside a function with a `try`, and with a `with`."""
        frame, has_try, has_with = sys._getframe(), False, False
        while frame is not None and frame is not self._top:
            if id(frame.f_code) in self._watched:
                listing = listing_of(frame.f_code)
                has_try, has_with = has_try or listing.has_try, has_with or listing.has_with
            frame = frame.f_back  # type: ignore[assignment]
        return has_try, has_with

    def _attempt(self, step: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self._is_stopped else step(*args)
        except Untraceable as reason:
            self.refuse(reason)
        except Exception as error:  # An object may do anything when it is looked at.
            self.refuse(Untraceable(f"something that it can reach raises {error!r} when watched"))

    def _start_listening(self, group: lookups.Builtins) -> None:
        if group not in self._heard:
            self._heard.add(group)
            group.listen(self._on_id if group is lookups.IDENTITY else self._on_lookup)

    def _on_id(self, value: Any, _: None) -> None:
        if are_hooks_on() and self._skipped is None:
            unwatched(self._attempt, self._check_id, value, sys._getframe(1).f_back)

    def _check_id(self, value: Any, caller: FrameType) -> None:
        """c10 uses `id` only to pass over repeats, but a program may hand it `id` to call."""
        is_c10 = origin_in(caller.f_globals) in (Origin.CORE, Origin.MODELS)
        if not (is_c10 and "id" in caller.f_code.co_names):
            self.reach.add_identity(value)

    def _on_lookup(self, owner: Any, name: Any) -> None:
        if are_hooks_on() and self._skipped is None:
            caller = sys._getframe(1).f_back
            if caller is not None and id(caller.f_code) in self._watched:
                unwatched(self._attempt, self.reach.add_lookup, owner, name)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Hook | None:
        if self._skipped is not None:
            if event == "return" and frame is self._skipped:
                self._skipped = None
            return None
        if event != "call":
            return None
        key = id(frame.f_code), id(frame.f_globals)
        return self._hooks[key] if key in self._hooks else self._attempt(self._enter, frame, key)

    def _enter(self, frame: FrameType, key: tuple[int, int]) -> Hook | None:
        code, scope, reach = frame.f_code, frame.f_globals, self.reach
        origin = origin_in(scope)
        if origin is not Origin.CORE and not self._is_reached(code):
            if self._is_outside_the_call(frame, origin):
                self._skipped, frame.f_trace_lines = frame, False
                return self._on_event
            if origin is Origin.STANDARD:  # C code or the core has called it.
                return None
            reach.add_names([code.co_name])  # The core calls methods, such as `backward`, by name.
            if not self._is_reached(code):
                raise Transient(f"it runs {code.co_qualname}, by a way that can't be watched")
        self._alive += (code, scope)
        self._hooks[key] = None if origin is Origin.CORE else self._watch(frame, origin, key)
        return self._hooks[key]

    def _is_reached(self, code: CodeType) -> bool:
        return id(code) in self._nested or self.reach.has_function(code)

    def _is_outside_the_call(self, frame: FrameType, origin: Origin) -> bool:
        """Whether code that the program did not ask for is an import, a finalizer or a backend."""
        code, caller = frame.f_code, frame.f_back
        if code.co_filename.startswith("<frozen importlib"):
            if code.co_name == "_find_and_load" and caller and id(caller.f_code) in self._watched:
                line = listing_of(caller.f_code).lines.get(caller.f_lineno)
                if line and line.imports:
                    raise Transient(f"it imports {line.imports[0]}")
            return True
        if origin is Origin.SERVICES or code.co_name == "__del__":
            return True
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        is_finalizer = frame.f_globals.get("__name__") == "weakref"
        return is_finalizer or issubclass(type(owner), (BackendBase, Storage))

    def _watch(self, frame: FrameType, origin: Origin, key: Any) -> Hook | None:
        code, reach = frame.f_code, self.reach
        listing, is_c10 = listing_of(code), origin is Origin.MODELS
        self._watched.add(id(code))
        self._nested.update(map(id, listing.nested))
        self.runs_exit |= code.co_name == "__exit__"
        reach.add_code(code)
        unseen: dict[int | None, Line] = dict(listing.lines)
        for number in unseen.keys() & {None, frame.f_lineno} if self._by_lines else list(unseen):
            is_repeated = bool(self._by_lines and number and unseen[number].reflections)
            line = unseen[number] if is_repeated else unseen.pop(number)
            reach.add_line(line, frame, is_c10, is_repeated)

        may_wait = not is_c10 and len(sys._current_frames()) > 1
        if may_wait and listing.while_lines and not self._by_lines:
            raise Transient("it may wait for a thread, which can't be watched under a debugger")
        events = count(1)

        def on_line(frame: FrameType, event: str, _: Any) -> Hook:
            if (line := unseen.pop(frame.f_lineno, None)) is not None:
                self._attempt(reach.add_line, line, frame, is_c10, True)
                if line.reflections:  # Its `self` may be of another class next time.
                    unseen[frame.f_lineno] = line
                if not (unseen or may_wait):
                    self._hooks[key] = None
            if may_wait and (frame.f_lineno in listing.while_lines or not next(events) % LONG_RUN):
                self._attempt(self._check_no_message_is_pending)
            return on_line

        return on_line if self._by_lines and (unseen or may_wait) else None

    def _check_no_message_is_pending(self) -> None:
        """Locks and queues are refused, so a call can wait for a thread only by polling.

        Its request or the answer is then in the watched state, though both are gone by the end.
        """
        if not self.reach.snapshot.holds(only_shared=True):
            raise Transient("it loops with state outside it changed, as if to wait for a thread")
