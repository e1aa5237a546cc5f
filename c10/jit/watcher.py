"""Find the Python state that a call can depend on, before the call can change it.

Note [What is watched]
A hook sees each piece of code just before it first runs. From the function, its arguments and the
globals that such code names, the watcher follows closure cells, the contents of containers, and the
attributes that any such code names. Everything on the way goes into a Snapshot. That is more than
the call really reads, and too much costs only a recording.

What can't be watched makes the call run eagerly: clocks, other libraries' random numbers,
iterators, and any tensor that the walk did not reach.
"""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from itertools import count
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype
from c10.jit.bytecode import PACKAGE, Origin, is_installed, names_in, origin_of
from c10.jit.facts import attributes_of, facts_of, is_intercepted
from c10.jit.snapshot import ABSENT, Snapshot
from c10.jit.spec import is_numpy_scalar
from c10.jit.wrapping import is_module
from c10.op import ops
from c10.op.dispatch import Op
from c10.op.formats import layout, memory_format
from c10.op.registry import device

PLAIN = (
    type(None), bool, int, float, complex, str, bytes, range, type(...), dtype, device, layout,
    memory_format, Op,
)  # fmt: skip
MAX_OBJECTS = 100_000
MAX_BUFFER_BYTES = 1 << 16
_CHANGING_MODULES = ("random", "_random", "secrets", "time", "datetime", "uuid", "numpy.random")
_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "attrgetter", "__dict__", "__getattribute__"}
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    BuiltinFunctionType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_HEAP_TYPE = 1 << 9
Seen = dict[CodeType, dict[str, Any]]  # code that has run, and its globals


class Watcher:
    """See Note [What is watched]. `is_idle()` says whether code that runs now is an op's own."""

    def __init__(self, roots: Iterable[Any], known: Seen, is_idle: Callable[[], bool]) -> None:
        self.snapshot, self.is_idle = Snapshot(), is_idle
        self.refusal: str | None = None
        self.seen: Seen = {}
        self.names: set[str] = set()
        self.reached: dict[int, Any] = {}
        self.tensors: dict[int, list[Tensor]] = {}  # by the address of the impl
        self.grads: dict[Tensor, Tensor | None] = {}
        self.grad_ids: set[int] = set()
        self._passed: set[CodeType] = set()
        self._nested: set[CodeType] = set()
        self._functions: dict[CodeType, list[FunctionType]] = {}
        self._entries: set[tuple[int, str]] = set()
        # Callables that watch an object's attributes of the given names, or all if given None.
        self._holders: list[Callable[[Iterable[str] | None], None]] = []
        self._sees_all_attributes = False
        self._import: FrameType | None = None
        self._pending = list(roots)
        self._walk()
        # Starting from what ran last time, state is noted before anything swaps it for a while.
        for code, namespace in known.items():
            self._add_code(code, namespace)

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # A profiler written in C can't be put back once replaced, while a trace function can.
        tracing = sys.gettrace()
        install: Any = sys.setprofile if tracing and sys.getprofile() is None else sys.settrace
        # The collector's callbacks and finalizers would pass for code that the function runs.
        collecting = gc.isenabled()
        gc.disable()
        install(self._on_event)
        try:
            return function(*args, **kwargs)
        finally:
            install(tracing if install is sys.settrace else None)
            if collecting:
                gc.enable()

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call" or frame.f_code in self._passed or not self.is_idle():
            return
        code, caller = frame.f_code, frame
        while self._import and caller is not None:
            if caller is self._import:
                return
            caller = caller.f_back  # type: ignore[assignment]
        self._import = frame if code.co_filename.startswith("<frozen importlib") else None
        if self._import is None:
            self._passed.add(code)
            self._add_code(code, frame.f_globals)
            is_hidden = code not in self._functions and code not in self._nested
            has_closure = set(code.co_freevars) - {"__class__"}
            if is_hidden and has_closure and origin_of(code.co_filename) is Origin.PROGRAM:
                self.refusal = f"it calls {code.co_qualname}, whose closure is out of reach"

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        origin = origin_of(code.co_filename)
        if origin is Origin.CORE or code in self.seen:
            return
        self.seen[code] = namespace
        names = names_in(code)
        self._nested.update(names.nested)
        new = names.attributes - self.names
        self.names |= new
        for holder in list(self._holders):
            holder(new)
        if origin is Origin.PROGRAM:
            for name in namespace if "globals" in names.globals else names.globals:
                self._add_entry(namespace, name)
            self._pending += [sys.modules.get(name) for name in names.modules]
            if code.co_filename.startswith(PACKAGE):  # The way to it, through `c10`, is not walked.
                self._pending.append(sys.modules.get(namespace.get("__name__", "")))
            for function in self._functions.get(code, ()):
                self._add_closure(function)
            if not self._sees_all_attributes and _ANY_ATTRIBUTE & (
                names.globals | names.attributes
            ):
                self._sees_all_attributes = True
                for holder in list(self._holders):
                    holder(None)
        self._walk()

    def _add_entry(self, namespace: Any, name: str) -> None:
        if (id(namespace), name) not in self._entries:
            self._entries.add((id(namespace), name))
            self._pending.append(self.snapshot.add_entry(namespace, name))

    def _add_closure(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            if id(cell) not in self.reached:
                self.reached[id(cell)] = cell
                self._pending.append(self.snapshot.add_cell(cell))
        self._pending += (function.__defaults__, function.__kwdefaults__)

    def _walk(self) -> None:
        try:
            self._visit_pending()
        except Exception as error:  # An object may do anything when it is looked at.
            self.refusal = f"something that it can reach raises {error!r} when watched"

    def _visit_pending(self) -> None:
        while self._pending and not self.refusal:
            value = self._pending.pop()
            if type(value) in PLAIN or isinstance(value, Op) or value is ABSENT or value is ops:
                continue
            if id(value) in self.reached:
                continue
            self.reached[id(value)] = value
            if len(self.reached) > MAX_OBJECTS:
                self.refusal = f"it can reach more than {MAX_OBJECTS} objects"
            elif _is_changing(value):
                self.refusal = f"it uses {value!r:.60}, which gives something new each time"
            elif isinstance(value, type):
                self._add_class(value)
            elif isinstance(value, ModuleType):
                self._add_module(value)
            else:
                self._add_contents(value)
                self._add_attributes(value)

    def _add_holder(self, holder: Callable[[Iterable[str] | None], None]) -> None:
        self._holders.append(holder)
        holder(self.names)
        if self._sees_all_attributes:
            holder(None)

    def _add_namespace(self, owner: Any, namespace: Any, whole: bool, cls: type = object) -> None:
        """`whole`: code that computes names may read any. An entry may come to hide `cls`'s."""

        def holder(names: Iterable[str] | None) -> None:
            if names is None:
                names = [name for name in namespace if whole and not str(name).startswith("__")]
            for name in names:
                if type(name) is str and (
                    name in namespace or (name[:2] != "__" and hasattr(cls, name))
                ):
                    self._add_entry(owner, name)

        self._add_holder(holder)

    def _add_module(self, module: ModuleType) -> None:
        file = vars(module).get("__file__") or ""
        if module.__name__ != "builtins" and origin_of(file) is not Origin.CORE:
            is_own = origin_of(file) is Origin.PROGRAM and not is_installed(file)
            is_own &= (
                not file.startswith(PACKAGE) and module.__name__ not in sys.builtin_module_names
            )
            self._add_namespace(vars(module), vars(module), is_own)

    def _add_class(self, cls: type) -> None:
        self._pending += cls.__mro__[1:]
        file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
        if cls.__flags__ & _HEAP_TYPE and origin_of(file) is not Origin.CORE:
            self._add_namespace(cls, vars(cls), not file.startswith(PACKAGE))
            # Special methods run without being named, perhaps inside a decorator's wrapper.
            self._pending += [v for k, v in vars(cls).items() if k[:2] == "__" and callable(v)]

    def _add_contents(self, value: Any) -> None:
        snapshot, kind = self.snapshot, type(value)
        if isinstance(value, Tensor):
            if is_intercepted(value):
                self.refusal = "it can reach a lazy or batched tensor, whose ops no mode sees"
            snapshot.add_tensor(value)
            if value.defined():
                self.tensors.setdefault(facts_of(value)[0], []).append(value)
                self.grads[value] = value.grad
                self.grad_ids.add(id(value.grad))
        elif isinstance(value, (tuple, frozenset)):
            self._pending += value
        elif isinstance(value, list):
            self._pending += snapshot.add_list(value)
        elif isinstance(value, dict):
            self._pending += snapshot.add_dict(value)
            if isinstance(value, OrderedDict) and len(value) > 1:
                snapshot.add_reading(value.keys)
        elif isinstance(value, (set, deque)):
            self._pending += snapshot.add_reading(value.__iter__)
        elif kind is MappingProxyType:
            self._pending += snapshot.add_reading(lambda: (*value, *value.values()))
        elif kind is FunctionType:
            self._functions.setdefault(value.__code__, []).append(value)
            origin = origin_of(value.__code__.co_filename)
            if origin is not Origin.PROGRAM or value.__code__ in self.seen:
                self._add_closure(value)
        elif kind in _WRAPPED:
            self._pending += [getattr(value, name) for name in _WRAPPED[kind]]
        elif isinstance(value, weakref.ref):
            self._pending.append(value())
        elif kind is ContextVar:
            self._pending += snapshot.add_reading(lambda: (value.get(None),))
        elif isinstance(value, threading.local):
            self._pending += snapshot.add_reading(lambda: (*vars(value), *vars(value).values()))
        elif hasattr(kind, "__next__") and kind is not count:
            self.refusal = f"it can reach an iterator, {value!r:.60}"
        elif not is_numpy_scalar(value):
            self._add_buffer(value)

    def _add_buffer(self, value: Any) -> None:
        try:
            with memoryview(value) as view:
                nbytes = view.nbytes
        except (TypeError, ValueError, BufferError):
            return
        if nbytes > MAX_BUFFER_BYTES:
            self.refusal = f"it can reach a large {type(value).__name__}"
        else:
            self.snapshot.add_reading(
                lambda: (memoryview(value).shape, memoryview(value).tobytes())
            )

    def _add_attributes(self, value: Any) -> None:
        kind = type(value)
        self._pending.append(kind)
        if isinstance(value, Tensor):
            namespace = attributes_of(value)
        elif kind.__dictoffset__ and not isinstance(value, threading.local):
            namespace = object.__getattribute__(value, "__dict__")
        else:
            namespace = None
        if isinstance(namespace, dict):
            self._pending.append(namespace.get("__wrapped__"))
            if is_module(value) and "_modules" in namespace:
                self._add_members(namespace)
            elif namespace or kind is not FunctionType:
                self.snapshot.add_size(namespace)
                self._add_namespace(namespace, namespace, True, kind)
        for cls in kind.__mro__:
            if "__slots__" in vars(cls):
                slots = [slot for slot in vars(cls).values() if type(slot) is MemberDescriptorType]
                self._pending += self.snapshot.add_reading(partial(_read_slots, value, slots))

    def _add_members(self, namespace: dict[str, Any]) -> None:
        """Any rebinding on a Module counts, and c10's own code reaches its members unnamed."""
        self.snapshot.add_dict(namespace)
        namespace = dict(namespace)
        self._pending += [value for value in namespace.values() if isinstance(value, Tensor)]
        self._pending += namespace["_modules"].values()
        for table in (namespace["_parameters"], namespace["_buffers"]):
            self.reached[id(table)] = table  # Its entries are attributes too.

        def holder(names: Iterable[str] | None) -> None:
            self._pending += namespace.values() if names is None else map(namespace.get, names)

        self._add_holder(holder)


def _read_slots(value: Any, slots: list[Any]) -> list[Any]:
    return [getattr(value, slot.__name__, ABSENT) for slot in slots]


def _is_changing(value: Any) -> bool:
    if isinstance(value, ModuleType):
        name = value.__name__
    elif isinstance(value, (type, FunctionType, BuiltinFunctionType)):
        name = value.__module__
    else:
        name = type(value).__module__
    return isinstance(name, str) and (name in _CHANGING_MODULES or name.startswith("numpy.random."))
