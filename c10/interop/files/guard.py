"""An unpickler that builds plain data and calls nothing that it was not given.

Limiting the names that a pickle may use is not enough: it can also call a class, set attributes on
a function, or ask for work out of all proportion to its size. The unpickler written in Python lets
each such opcode be checked.
"""

from __future__ import annotations

import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

from c10._tensor import Tensor
from c10.interop.files.archive import LoadError

# Limits on tuples: hashing one recurses in C, and visits a shared item once for each reference.
MAX_TUPLE_DEPTH, MAX_TUPLE_PARTS = 200, 1 << 16
_COLLECTIONS = list, tuple, dict, set, frozenset


def from_collection(cls: type) -> Callable[..., Any]:
    """A constructor that copies what is in the file, and never iterates a tensor or a count."""

    def build(items: object = ()) -> Any:
        if not isinstance(items, (*_COLLECTIONS, bytes)):
            raise TypeError(f"expected items for a {cls.__name__}, got a {type(items).__name__}")
        is_paired = cls is OrderedDict and not isinstance(items, dict)
        if is_paired and not all(isinstance(pair, list | tuple) for pair in items):
            raise TypeError("expected pairs for an OrderedDict")
        return cls(items)

    return build


def _encode(text: str, encoding: str) -> bytes:
    if encoding != "latin1":  # any other would import a codec
        raise ValueError(f"expected bytes encoded as latin1, got {encoding!r}")
    return str.encode(text, "latin1")


PLAIN_DATA = {
    "_codecs.encode": _encode,
    "builtins.complex": complex,
    **{
        f"{cls.__module__}.{cls.__name__}": from_collection(cls)
        for cls in (OrderedDict, Counter, set, frozenset, bytes, bytearray)
    },
}


class Anything:
    """Stands for whatever a pickle names or builds, and takes whatever is done to it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Anything:
        return cls if isinstance(cls, Anything) else super().__new__(cls)

    def __call__(self, *args: Any) -> Anything:
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


_PythonUnpickler: Any = pickle._Unpickler


class GuardedUnpickler(_PythonUnpickler):
    """Calls only `functions`, and makes and fills instances only of classes in `allowed`."""

    dispatch: ClassVar[dict[int, Callable[..., None]]] = dict(_PythonUnpickler.dispatch)

    def __init__(self, data: bytes, functions: list[Any], allowed: list[Any], **options: Any):
        super().__init__(io.BytesIO(data), **options)
        self.allowed = {id(value) for value in allowed}
        self.callable = self.allowed | {id(function) for function in functions}
        self.max_parts = MAX_TUPLE_PARTS + len(data)
        # For each tuple's id: its depth, its size, and the tuple, so that the id is not reused.
        self.tuples: dict[int, tuple[int, int, tuple[Any, ...]]] = {}

    def _check_reduce(self) -> None:
        function, args = self.stack[-2:]
        if id(function) not in self.callable:
            raise _refusal(f"calls {_describe(function)}")
        if type(args) is not tuple:
            raise _refusal(f"passes {_describe(args)} as a call's arguments")

    def _check_new(self, at: int = -2) -> None:
        if id(self.stack[at]) not in self.allowed or type(self.stack[at + 1]) is not tuple:
            raise _refusal(f"instantiates {_describe(self.stack[at])}")

    def _check_build(self) -> None:
        target, state = self.stack[-2:]
        is_metadata = type(target) is OrderedDict and type(state) is dict  # as on a state dict
        if is_metadata and not any(map(callable, state.values())):
            return
        if id(type(target)) not in self.allowed:
            raise _refusal(f"sets attributes on {_describe(target)}")

    def _check_fill(self, target: object) -> None:
        if type(target) in (dict, list, set):
            return
        if isinstance(target, Tensor) or not (
            type(target) in (OrderedDict, Counter) or id(type(target)) in self.allowed
        ):
            raise _refusal(f"adds items to {_describe(target)}")

    def _measure_tuple(self) -> None:
        made = self.stack[-1]
        depth, parts = 1, len(made)
        for item in made:
            if (inner := self.tuples.get(id(item))) is not None:
                depth, parts = max(depth, inner[0] + 1), parts + inner[1]
        if depth > MAX_TUPLE_DEPTH or parts > self.max_parts:
            raise LoadError(f"load: the file is oversized: {parts} values in tuples {depth} deep")
        self.tuples[id(made)] = depth, parts, made

    def _load_bytearray(self) -> None:
        # The inherited method allocates the length that the file states before it reads any data.
        self.load_binbytes8()
        self.stack[-1] = bytearray(self.stack[-1])

    def _refuse_opcode(self) -> None:
        raise _refusal("builds an object in a way that no tensor file does")


def _describe(value: object) -> str:
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else f"a {type(value).__name__}"


def _refusal(action: str) -> LoadError:
    return LoadError(f"load: expected only tensors and plain data, got a file that {action}")


def _guard(opcodes: bytes, check: Callable[[Any], None], *, after: bool = False) -> None:
    for opcode in opcodes:
        steps = [check, GuardedUnpickler.dispatch[opcode]]

        def run(self: Any, steps: list[Any] = steps[::-1] if after else steps) -> None:
            steps[0](self)
            steps[1](self)

        GuardedUnpickler.dispatch[opcode] = run


_guard(pickle.REDUCE, GuardedUnpickler._check_reduce)
_guard(pickle.NEWOBJ, GuardedUnpickler._check_new)
_guard(pickle.NEWOBJ_EX, lambda self: self._check_new(-3))
_guard(pickle.BUILD, GuardedUnpickler._check_build)
_guard(pickle.APPEND, lambda self: self._check_fill(self.stack[-2]))
_guard(pickle.SETITEM, lambda self: self._check_fill(self.stack[-3]))
_guard(
    pickle.APPENDS + pickle.SETITEMS + pickle.ADDITEMS,
    lambda self: self._check_fill(self.metastack[-1][-1]),
)
_guard(
    pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3,
    GuardedUnpickler._measure_tuple,
    after=True,
)
_guard(
    pickle.INST + pickle.OBJ + pickle.EXT1 + pickle.EXT2 + pickle.EXT4,
    GuardedUnpickler._refuse_opcode,
)
GuardedUnpickler.dispatch[pickle.BYTEARRAY8[0]] = GuardedUnpickler._load_bytearray
