"""Everything that a call can get hold of, noted before the call can change it.

Note [A trace fails closed]
Python code gets at an object in few ways: through its arguments, closure, globals and imports, and
from there through attributes and the items of containers. The walk follows all of these, using the
names on the lines that the call has come to. Each object that it meets must be one of two things:

- State that a Snapshot can check: a namespace, a function, a container or a tensor.
- C code that is known to be pure, or an immutable value.

Anything else, such as a clock, a lock, a file, an iterator or another library's extension, is
unaccounted for, and the call is not replayed. The walk meets more than the call really uses, which
can cost a replay but never gives a wrong result.
"""

from __future__ import annotations

import abc
import builtins
import gc
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from inspect import signature
from operator import attrgetter, methodcaller
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from c10._tensor import Tensor
from c10.guts.naming import borrowed
from c10.guts.overriding import is_overrider
from c10.jit import lookups
from c10.jit.bytecode import Line
from c10.jit.containers import IMMUTABLE_TYPE, registered
from c10.jit.contents import ARRAY_CLASSES, PLAIN, note_contents, note_slots
from c10.jit.facts import facts_of, is_intercepted
from c10.jit.numbers import Lifted, Tracked
from c10.jit.purity import REFLECTIVE_NAMES, UNACCOUNTED_NAMES, Origin, is_pure, origin_of
from c10.jit.snapshot import ABSENT, Snapshot, namespace_of
from c10.jit.spec import is_numpy_scalar
from c10.jit.traces import Untraceable
from c10.op import ops
from c10.op.dispatch import Op

MAX_OBJECTS = 100_000

_SKIPPED = PLAIN - {str, complex} | {CodeType, Tracked, Lifted}
_DESCRIPTORS = frozenset([
    ClassMethodDescriptorType, GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType,
    WrapperDescriptorType,
])  # fmt: skip
_CYTHON_FUNCTION = type(facts_of)
_FUNCTION_FIELDS = frozenset(["__annotations__", "__code__", "__defaults__", "__kwdefaults__"])
_FUNCTION_FIELDS |= {"__doc__", "__module__", "__name__", "__qualname__"}
_FUNCTION_FIELDS |= vars(FunctionType).keys() & {"__annotate__", "__type_params__"}
_SIGNATURE_NAMES = _FUNCTION_FIELDS | {"__signature__", "__text_signature__", "__wrapped__"}
_SIGNATURE_NAMES |= {"__partialmethod__", "_partialmethod"}
# From 3.14 on, a class keeps these attributes in its dict under other names.
_STORED_AS = {"__annotations__": "__annotations_cache__", "__annotate__": "__annotate_func__"}
_TENSOR_MEMBERS = namespace_of(Tensor)
_CONTAINERS = object, tuple, list, dict, OrderedDict
_OF_C10 = Origin.CORE, Origin.MODELS, Origin.SERVICES


class _Namespace:
    """The attributes of one object. Those in `unread` are not watched until code names them."""

    __slots__ = ("entries", "snapshot", "unread")

    def __init__(self, entries: dict[str, Any], snapshot: Snapshot | None) -> None:
        self.entries, self.snapshot, self.unread = entries, snapshot, dict.copy(entries)


class Reach:
    """See Note [A trace fails closed]. Its methods raise Untraceable at what is unaccounted for.

    `start_listening(group)` is called when code comes to `getattr` or its kin, or to `id`.
    """

    def __init__(self, start_listening: Callable[[lookups.Builtins], None]) -> None:
        self.snapshot, self.start_listening = Snapshot(), start_listening
        self.names: set[str] = set()  # of attributes
        self.reached: dict[int, Any] = {id(ABSENT): ABSENT, id(ops): ops}
        self.tensors: dict[int, list[Tensor]] = {}  # by the address of the impl
        self.grads: dict[Tensor, Tensor | None] = {}
        self.grad_ids: set[int] = set()
        self.has_arrays = False
        # What may read a float without calling its methods. See Note [Numbers that change].
        self.uses_math = self.hides_numbers = False
        self._functions: dict[int, list[FunctionType]] = defaultdict(list)  # by their code's id
        self._running: set[int] = set()  # the ids of code that has begun to run
        self._namespaces: list[_Namespace] = []
        self._own_modules: list[ModuleType] = []
        self._simple_namespaces: list[_Namespace] = []
        self._entries: dict[tuple[int, str], Any] = {}
        self._reads_all_attributes = False
        # By a class's id: its own namespace, and those of its instances.
        self._namespaces_of: dict[int, list[_Namespace]] = defaultdict(list)
        self._open_classes: dict[int, type] = {}  # by id, those whose every attribute counts
        self._has_new_namespaces = False
        self._pending: list[Any] = []

    # What the watcher tells it

    def add(self, *values: Any) -> None:
        self._pending += values
        self._walk()

    def add_names(self, names: Iterable[str]) -> None:
        self._add_names(names)
        self._walk()

    def may_read(self, attributes: Iterable[str]) -> bool:
        return any(self._reads_all_attributes or name in self.names for name in attributes)

    def has_function(self, code: CodeType) -> bool:
        return id(code) in self._functions

    def add_code(self, code: CodeType) -> None:
        """The code is about to run for the first time, in one of the functions that have it."""
        self._running.add(id(code))
        for function in self._functions.get(id(code), ()):
            self._add_closure(function)
        self.add_names([code.co_name])

    def add_line(self, line: Line, frame: FrameType, is_c10: bool, is_repeated: bool) -> None:
        """The line is about to run: for the first time, unless the watcher reports it each time."""
        scope = frame.f_globals
        if names := UNACCOUNTED_NAMES & line.attributes:
            # A layer's `self._base` is not a tensor's.
            is_own = names.isdisjoint(line.of_others)
            if not (is_own and _native_class(type(frame.f_locals.get("self"))) is object):
                raise Untraceable(f"it uses {min(names)}")
        self._add_names(line.attributes | line.reflections)
        for path in line.paths:
            self._add_path(path, scope, is_c10)
        for name in line.imports:
            self._add_import(name, scope)
        if not is_c10:
            self._pending += [c for c in line.constants if type(c) in (str, complex)]
            if line.reflections:
                is_known = is_repeated and scope.get("super", builtins.super) is super
                self._open_class(type(frame.f_locals.get("self", ...)) if is_known else None)
            if not REFLECTIVE_NAMES.isdisjoint(line.attributes):
                self._read_all_attributes()
            if {"__format__", "__repr__", "__str__"} & line.attributes or any(
                path[0] in ("ascii", "format", "repr", "str") for path in line.paths
            ):
                self._read_simple_namespaces()
            self.hides_numbers |= "__class__" in line.attributes or ["type"] in line.paths
        self._walk()

    def add_lookup(self, owner: Any, name: Any) -> None:
        """`getattr` or its kin is about to be called; `vars` if there is no name."""
        if name is None and id(owner) in self.reached:
            self.add(namespace_of(owner))
        elif name is None and isinstance(owner, Tensor):  # It may be an argument.
            self._read_all_attributes()
            self._walk()
        elif isinstance(name, str):
            if name in UNACCOUNTED_NAMES:
                raise Untraceable(f"it uses {name}")
            if name in REFLECTIVE_NAMES:
                self._read_all_attributes()
            self.add_names([str.__str__(name)])

    def add_identity(self, value: Any) -> None:
        """`id` is about to be called. A replay must be sure to find the very same object."""
        kind = type(value)
        is_compared_by_identity = kind.__eq__ is object.__eq__ and kind not in registered
        if not (is_compared_by_identity and id(value) in self.reached):
            raise Untraceable(f"it takes the id of a {kind.__name__}, which may differ next time")

    # Names

    def _entry(self, namespace: dict[str, Any], name: str) -> Any:
        key = id(namespace), name
        if key not in self._entries:
            self._entries[key] = value = dict.get(namespace, name, ABSENT)
            self.snapshot.add_entry(namespace, name, value)
        return self._entries[key]

    def _add_path(self, path: list[str], scope: dict[str, Any], is_c10: bool) -> None:
        """A module that is only a step on a path gives the code no more than that one entry."""
        name = path[0]
        value = scope.get(name, ABSENT) if is_c10 else self._entry(scope, name)
        fallback = scope.get("__builtins__", builtins)
        if value is ABSENT and fallback is not builtins and fallback is not builtins.__dict__:
            raise Untraceable("it has builtins of its own")
        if value is ABSENT and name in lookups.ATTRIBUTES.originals:
            return self.start_listening(lookups.ATTRIBUTES)
        if value is ABSENT and name == "id":  # c10 uses it only to pass over repeats.
            return None if is_c10 else self.start_listening(lookups.IDENTITY)
        if value is ABSENT:
            value = builtins.__dict__.get(name) if is_c10 else self._entry(builtins.__dict__, name)
        elif is_c10:
            self._entry(scope, name)
        for name in path[1:]:
            if type(value) is not ModuleType or not self._has_attribute(value, name):
                break
            value = self._entry(value.__dict__, name)
        if name in UNACCOUNTED_NAMES:
            raise Untraceable(f"it uses {name}")
        self._pending.append(value)

    def _has_attribute(self, module: ModuleType, name: str) -> bool:
        """Loads the name if c10 would do so on first use, which is no change of state."""
        namespace = module.__dict__
        if name not in namespace and "__getattr__" in namespace and _is_of_c10(module):
            lookups.ATTRIBUTES.originals["hasattr"](module, name)
        return name in namespace

    def _add_import(self, name: str, scope: dict[str, Any]) -> None:
        """The import may be absolute or relative, so every module that it could mean counts."""
        package = scope.get("__package__")
        if package is None:
            package = scope.get("__name__", "")
        parents = package.split(".") if package else []
        for level in range(len(parents) + 1):
            parts = [*parents[:level], *filter(None, name.split("."))]
            for end in range(level + bool(name), len(parts) + 1):
                self._pending.append(self._entry(sys.modules, ".".join(parts[:end])))

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                self.names.add(name)
                for namespace in [space for space in self._namespaces if name in space.unread]:
                    self._read(namespace, [name])
                for module in self._own_modules:
                    self._read_own_module(module, [name])
                if name in _FUNCTION_FIELDS:
                    for functions in list(self._functions.values()):
                        self._read_fields(functions, [name])
                if name in _STORED_AS:
                    self._add_names([_STORED_AS[name]])

    def _read(self, namespace: _Namespace, names: Iterable[str]) -> None:
        for name in list(names):
            value = namespace.unread.pop(name)
            if namespace.entries is _TENSOR_MEMBERS:  # Loading an op is no change of state.
                getattr(Tensor, name)
                value = _TENSOR_MEMBERS[name]
            self._pending.append(value)
            if namespace.snapshot is not None:
                namespace.snapshot.add_entry(namespace.entries, name, value)

    def _read_own_module(self, module: ModuleType, names: Iterable[str]) -> None:
        for name in list(names):
            if self._has_attribute(module, name):
                self._pending.append(self._entry(module.__dict__, name))

    def _read_fields(self, functions: list[FunctionType], names: Iterable[str]) -> None:
        for function in functions:
            if origin_in(function.__globals__) not in _OF_C10:
                self._pending += [self.snapshot.add_field(function, name) for name in names]

    def _read_all_attributes(self) -> None:
        if not self._reads_all_attributes:
            self._reads_all_attributes = True
            for namespace in self._namespaces:
                if namespace.entries is not _TENSOR_MEMBERS:
                    self._read(namespace, namespace.unread)

    def _open_class(self, cls: Any) -> None:
        """Code may use any attribute of any instance of the class; of anything, if it is None."""
        if not (isinstance(cls, type) and _native_class(cls) in _CONTAINERS):
            self._read_all_attributes()
        elif id(cls) not in self._open_classes:
            self._open_classes[id(cls)], self._has_new_namespaces = cls, True

    def _read_open_classes(self) -> None:
        self._has_new_namespaces = False
        for cls in self._open_classes.values():
            for base in cls.__mro__:
                for namespace in self._namespaces_of[id(base)]:
                    self._read(namespace, namespace.unread)

    def _read_simple_namespaces(self) -> None:
        """Comparing or printing a SimpleNamespace reads all its attributes, in C."""
        self.names.add("__repr__")
        for namespace in self._simple_namespaces:
            self._read(namespace, namespace.unread)

    def _add_namespace(
        self, entries: dict[str, Any], snapshot: Snapshot | None, cls: type | None = None
    ) -> _Namespace:
        namespace = _Namespace(entries, snapshot)
        self._namespaces_of[id(cls)].append(namespace)
        self._has_new_namespaces = True
        self._namespaces.append(namespace)
        unread = namespace.unread
        self._read(namespace, unread if self._reads_all_attributes else unread.keys() & self.names)
        return namespace

    # Objects

    def _walk(self) -> None:
        pending, reached = self._pending, self.reached
        while pending or (self._open_classes and self._has_new_namespaces):
            if not pending:
                self._read_open_classes()
                continue
            value = pending.pop()
            kind = type(value)
            if kind in _SKIPPED or id(value) in reached:
                continue
            if kind is str or kind is complex:
                self.hides_numbers |= kind is complex or "%" in value
                continue
            reached[id(value)] = value
            if kind is FunctionType:
                self._add_function(value)
            elif issubclass(kind, Op):
                if not value.is_built_in:  # The tracer sees neither of these as an op.
                    pending += (value.body if value.transparent else None, value.derivative)
                    pending += [v for v in gc.get_referents(value) if type(v) is FunctionType]
            elif kind is _CYTHON_FUNCTION or kind is BuiltinFunctionType or kind in _DESCRIPTORS:
                self._add_c_function(value)
            elif issubclass(kind, type):
                self._add_class(value)
            elif issubclass(kind, ModuleType):
                self._add_module(value)
            elif len(reached) > MAX_OBJECTS:
                raise Untraceable(f"it can reach more than {MAX_OBJECTS} objects")
            else:
                self._add_instance(value)

    def _add_function(self, function: FunctionType) -> None:
        origin = origin_in(function.__globals__)
        if function.__code__.co_filename.startswith("<frozen importlib"):
            raise Untraceable("it uses importlib")
        for group in lookups.ATTRIBUTES, lookups.IDENTITY:
            if function in group.wrappers.values():
                return self.start_listening(group)
        if function is signature:  # Its code goes unwatched, and reads only these.
            return self._add_names(_SIGNATURE_NAMES)
        self._functions[id(function.__code__)].append(function)
        if origin is Origin.CORE or id(function.__code__) in self._running:
            self._add_closure(function)
        if origin not in _OF_C10:
            self._add_attributes(function)
            self._read_fields([function], _FUNCTION_FIELDS & self.names)

    def _add_closure(self, function: FunctionType) -> None:
        self._pending += function.__closure__ or ()
        if origin_in(function.__globals__) is not Origin.CORE:
            self.snapshot.add_function(function)
            self._pending += (function.__defaults__, function.__kwdefaults__)

    def _add_c_function(self, function: Any) -> None:
        kind, name = type(function), function.__name__
        if kind in _DESCRIPTORS:
            owner = function.__objclass__
            # Python itself gives a class the descriptors for its slots.
            is_slot = kind is MemberDescriptorType and "__slots__" in namespace_of(owner)
            if not (is_slot or name in ("__dict__", "__weakref__")):
                _check_class(owner)
            return
        owner = function.__self__ if kind is BuiltinFunctionType else None
        if owner is not None and not isinstance(owner, ModuleType):  # a method, which is bound
            cls = owner if isinstance(owner, type) else type(owner)
            _check_class(next(c for c in cls.__mro__ if name in c.__dict__ or c is object))
            self._pending.append(owner)
            return
        # `functools.wraps` changes a Cython function's `__module__`, but not its globals.
        is_cython = kind is _CYTHON_FUNCTION
        module = (function.__globals__["__name__"] if is_cython else function.__module__) or ""
        if function in lookups.ATTRIBUTES.originals.values():
            self._read_all_attributes()
        elif name in UNACCOUNTED_NAMES or not is_pure(module, name):
            raise Untraceable(f"it can call {module}.{name}, which is not known to be pure")
        elif module == "_abc":
            self.snapshot.add_reading(lambda: [abc.get_cache_token()], "the abstract base classes")
        elif is_cython:
            self._pending.append(function.__dict__.get("__wrapped__"))
        self.uses_math |= module == "math"
        self.hides_numbers |= module in ("cmath", "numpy")

    def _add_class(self, cls: type) -> None:
        is_core = origin_of(str(cls.__module__)) is Origin.CORE
        if cls.__flags__ & IMMUTABLE_TYPE and cls is not Tensor:
            _check_class(cls)
            self.hides_numbers |= cls is complex or cls.__module__ in ("array", "numpy")
            if cls is attrgetter or cls is methodcaller:
                self._read_all_attributes()
            elif cls is SimpleNamespace:
                self._read_simple_namespaces()
            return
        self._pending += (type(cls), *cls.__mro__[1:])
        if is_core and cls is not Tensor:
            return
        namespace = self._add_namespace(namespace_of(cls), self.snapshot.add_class(cls), cls)
        if cls is Tensor:  # These are refused where code names them, unless they are another's.
            for name in UNACCOUNTED_NAMES:
                namespace.unread.pop(name, None)
        else:  # Special methods run without being named.
            special = [k for k, v in namespace.unread.items() if _is_special_method(k, v)]
            self._read(namespace, special)

    def _add_module(self, module: ModuleType) -> None:
        self._pending.append(type(module))
        if _is_of_c10(module):
            self._own_modules.append(module)
            self._read_own_module(module, self.names)
        else:
            self.snapshot.add_outline(module, module.__dict__)
            namespace = self._add_namespace(module.__dict__, self.snapshot)
            self._read(namespace, namespace.unread.keys() & {"__getattr__"})

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        native = _native_class(kind)
        is_core = origin_of(str(kind.__module__)) is Origin.CORE
        if is_core and "__wrapped__" in (namespace_of(value) or ()):  # traced or compiled
            return self._pending.append(value.__wrapped__)
        _check_class(native)
        if native is not kind:
            self._pending.append(kind)
        if native is Tensor:
            self._add_tensor(value)
        else:
            self._pending += note_contents(value, native, self.snapshot)
        is_numpy = native.__module__ == "numpy"
        if native.__name__ in ARRAY_CLASSES:
            self.has_arrays = self.hides_numbers = True
        elif is_numpy and not (is_numpy_scalar(value) or native.__name__ == "ufunc"):
            self.hides_numbers = True
        elif native is attrgetter or native is methodcaller:
            self._read_all_attributes()
        if is_core and native is object:  # The core reads their attributes unwatched.
            self._pending.append(namespace_of(value))
        elif not (is_numpy and native is kind):
            self._add_attributes(value)
        if native is not kind:
            self._pending += note_slots(value, self.snapshot)

    def _add_tensor(self, tensor: Tensor) -> None:
        if is_intercepted(tensor):
            raise Untraceable("it can reach a lazy or batched tensor, whose ops no mode sees")
        if is_overrider(tensor):
            raise Untraceable(f"it can reach a {type(tensor).__name__}, which overrides ops")
        self.snapshot.add_tensor(tensor)
        if Tensor.defined(tensor):
            self.tensors.setdefault(facts_of(tensor)[0], []).append(tensor)
            self.grads[tensor] = grad = tensor.grad
            self.grad_ids.add(id(grad))

    def _add_attributes(self, value: Any) -> None:
        kind = type(value)
        entries = namespace_of(value) if kind.__dictoffset__ else None
        if entries is not None and _is_layer(kind, entries):
            return self._add_layer(value, entries)
        if entries is not None or not kind.__flags__ & IMMUTABLE_TYPE:
            self.snapshot.add_outline(value, entries)
        if entries and kind is cached_property:  # In 3.11 it has a lock, which changes no result.
            self.reached[id(entries.get("lock"))] = entries.get("lock")
        if entries:
            namespace = self._add_namespace(entries, self.snapshot, kind)
            self._read(namespace, namespace.unread.keys() & {"__wrapped__"})
            if issubclass(kind, SimpleNamespace):
                self._simple_namespaces.append(namespace)
                if len(self._simple_namespaces) > 1 or "__repr__" in self.names:
                    self._read_simple_namespaces()

    def _add_layer(self, module: Any, entries: dict[str, Any]) -> None:
        """Any rebinding on an nn.Module counts, since the core reaches its members unwatched."""
        self.snapshot.add_outline(module, entries)
        self.snapshot.add_dict(entries)
        self._pending += [value for value in entries.values() if issubclass(type(value), Tensor)]
        self._pending += entries["_modules"].values()
        for table in (entries["_parameters"], entries["_buffers"]):
            self.reached[id(table)] = table  # Its entries are attributes too.
            self._pending.append(type(table))
        self._add_namespace(entries, None, type(module))


def origin_in(scope: dict[str, Any]) -> Origin:
    """Whose code has these globals."""
    name = str(scope.get("__name__"))
    return Origin.PROGRAM if name in borrowed else origin_of(name)  # as_torch's are watched


def _native_class(kind: type) -> type:
    """The first of its bases that is written in C."""
    for cls in kind.__mro__:
        if cls.__flags__ & IMMUTABLE_TYPE or cls is Tensor:
            return cls
    return object


def _is_of_c10(module: ModuleType) -> bool:
    return origin_in(module.__dict__) in _OF_C10


def _is_layer(kind: type, entries: dict[str, Any]) -> bool:
    nn = sys.modules.get("c10.nn")
    return "_modules" in entries and nn is not None and issubclass(kind, nn.Module)


def _check_class(cls: type) -> None:
    """Raise unless the C code of the class is pure."""
    numpy = sys.modules.get("numpy")
    if not (
        is_pure(cls.__module__, cls.__name__)
        or issubclass(cls, BaseException)
        or (cls.__module__ == "numpy" and numpy and issubclass(cls, numpy.generic))
    ):
        name = f"{cls.__module__}.{cls.__name__}".removeprefix("builtins.")
        raise Untraceable(f"it can reach a {name}, whose state can't be watched")


def _is_special_method(name: Any, value: Any) -> bool:
    is_special = type(name) is str and name[:2] == "__" == name[-2:]
    return is_special and (callable(value) or hasattr(type(value), "__get__"))
