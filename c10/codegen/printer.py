"""The parts of a kernel's source that all templates share: arguments, indices and terms."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

from c10.codegen import draws
from c10.codegen.expressions import EXPRESSIONS, FUNCTIONS
from c10.codegen.target import Target
from c10.codegen.terms import BOOL, FLOAT32, INT64, Stage, Term, arithmetic_dtype, axes_in
from c10.guts.dtype import dtype, dtypes
from c10.ir.node import Buffer, Value

# A word that kernels report bad data in, and counters that are 0 between launches.
ERRORS, TICKETS = Buffer(None), Buffer(None)
MAX_TICKETS = 4096  # for one launch

FORMATS = {"u8": "B", "i8": "b", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q"}
FORMATS |= {"u64": "Q", "float": "f", "double": "d"}
# Other numbers are arguments, so that changing them compiles nothing.
_LITERALS = {"0", "1", "-1", "0.0", "1.0", "-1.0", "False", "True"}
LIBRARY = FUNCTIONS | draws.FUNCTIONS
_CALLS = re.compile(rf"\b(\w+)_({'|'.join(FORMATS)})\(")


class Kernel(NamedTuple):
    """One launch. `arguments` is a C struct, with gaps for what only a run knows."""

    source: str
    blocks: int
    arguments: bytes
    pointers: list[tuple[int, Buffer, int]]  # the place of each, its buffer and its byte offset
    numbers: list[tuple[int, int, dtype]]  # the place of each, its position and its dtype
    written: set[Buffer]


@cache
def c_type(kind: dtype) -> str:
    """The type that holds a value in a register."""
    if kind.is_floating_point:
        return "double" if kind.itemsize == 8 else "float"
    return f"{'i' if kind.is_signed else 'u'}{8 * kind.itemsize}"


def _is_short(kind: dtype) -> bool:
    return arithmetic_dtype(kind) is not kind


def stored_type(kind: dtype) -> str:
    return "u16" if _is_short(kind) else c_type(kind)


def _from_stored(text: str, kind: dtype) -> str:
    if kind is dtypes["bfloat16"]:
        return f"from_bfloat16_float({text})"
    return f"from_float16({text})" if _is_short(kind) else f"{text} != 0" if kind is BOOL else text


def _to_stored(text: str, kind: dtype) -> str:
    if kind is dtypes["bfloat16"]:
        return f"to_bfloat16_float({text})"
    return f"to_float16({text})" if _is_short(kind) else text


def rounded(text: str, kind: dtype) -> str:
    """A register's value as it would come back from memory."""
    return _from_stored(_to_stored(text, kind), kind) if _is_short(kind) else text


@cache
def _typed(text: str, name: str, wide: str = "double") -> str:
    size = struct.calcsize(FORMATS[name])
    text = text.replace("BYTES_OF_T", str(size)).replace("_WIDE", f"_{wide}")
    text = re.sub(r"(\b|(?<=_))T\b", name, text)
    return re.sub(r"\bU\b", "u64" if size == 8 else "u32", text)


def add_functions(source: str, library: dict[str, str], found: dict[tuple[str, str], str]) -> None:
    """Add the functions that the source calls to `found`, each after those that it calls."""
    for name, kind in _CALLS.findall(source):
        if name in library and (name, kind) not in found:
            found[name, kind] = ""
            text = _typed(library[name], kind)
            add_functions(text, library, found)
            del found[name, kind]
            found[name, kind] = text


def as_field(value: Any, name: str) -> bytes:
    """A number converted as a cast would: integers wrap, and floats round."""
    code = FORMATS[name]
    if code in "fd":
        overflows = code == "f" and abs(value) >= 2.0**128 - 2.0**103
        return struct.pack(code, value * inf if overflows else value)
    size = struct.calcsize(code)
    whole = int(value) if abs(value) < inf else 1 << 63
    return (whole % (1 << 8 * size)).to_bytes(size, "little")


class Printer:
    """A kernel's body, line by line. A term is computed once, in the scope that first needs it."""

    def __init__(self, target: Target, stages: Sequence[Stage]) -> None:
        self.target, self.sizes = target, stages[0].sizes
        accesses = {access for stage in stages for access in stage.accesses()}
        reach = max(high - low for low, high in (a.bounds(self.sizes) for a in accesses))
        self.index = "i32" if max(reach, self.longest_loop(stages)) < 1 << 30 else "i64"
        self.lines: list[str] = []
        self.shared: list[str] = []
        self.scopes: list[dict[Any, Any]] = [{}]
        self.fields: list[str] = []
        self.arguments = bytearray()
        self.known: dict[Any, str] = {}
        self.pointers: list[tuple[int, Buffer, int]] = []
        self.numbers: list[tuple[int, int, dtype]] = []
        self.declarations: list[str] = []
        self.written: set[Buffer] = set()
        self.names = 0
        self.live = "1"  # whether this thread's elements are real ones

    def longest_loop(self, stages: Sequence[Stage]) -> int:
        reduced = prod(self.sizes[axis] for axis in axes_in(max(s.reduced for s in stages)))
        return max(reduced, prod(self.sizes) // reduced)

    # Lines and scopes

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.scopes) + text)

    @contextmanager
    def block(self, header: str, unroll: bool = False) -> Iterator[None]:
        if unroll:
            self.line("#pragma unroll")
        self.line(f"{header} {{")
        self.scopes.append({})
        yield
        self.scopes.pop()
        self.line("}")

    def repeat(self, name: str, count: int) -> Any:
        """A block that is unrolled, so that arrays indexed by `name` stay in registers."""
        return self.block(f"for (int {name} = 0; {name} < {count}; {name}++)", True)

    def name(self, prefix: str = "v") -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def let(self, kind: str, text: str, prefix: str = "v") -> str:
        name = self.name(prefix)
        self.line(f"{kind} {name} = {text};")
        return name

    def recall(self, key: Any) -> Any:
        for scope in reversed(self.scopes):
            if key in scope:
                return scope[key]
        return None

    def remember(self, key: Any, value: Any) -> Any:
        self.scopes[-1][key] = value
        return value

    def shared_array(self, kind: str, length: int, key: Any = None) -> str:
        """Memory that the threads of a block share. Calls with one `key` share it too."""
        if key is None or (kind, key) not in self.known:
            self.known[kind, key] = self.name("shared")
            self.shared.append(f"    SHARED {kind} {self.known[kind, key]}[{length}];")
        return self.known[kind, key]

    # Arguments

    def argument(self, value: Any, kind: str | None = None, key: Any = None) -> str:
        """A field of the arguments. Calls with one `key` share it."""
        if key is not None and key in self.known:
            return self.known[key]
        kind = kind or self.index
        data = as_field(value, kind)
        self.arguments += bytes(-len(self.arguments) % len(data)) + data
        self.fields.append(f"{kind} x{len(self.fields)};")
        self.known[key] = f"a.x{len(self.fields) - 1}"
        return self.known[key]

    def pointer(self, buffer: Buffer, kind: str, offset: int = 0) -> str:
        """A pointer to the `kind` at `offset` of those in a buffer."""
        key = buffer, kind, offset
        if key not in self.known:
            field, at = self.argument(0, "u64"), len(self.pointers)
            nbytes = offset * struct.calcsize(FORMATS[kind])
            self.pointers.append((len(self.arguments) - 8, buffer, nbytes))
            self.declarations.append(f"    GLOBAL {kind}* p{at} = ADDRESS({kind}, {field}, b{at});")
            self.known[key] = f"p{at}"
        return self.known[key]

    def scratch(self, kind: dtype, count: int) -> str:
        """Memory through which the blocks of this launch pass values to the last of them."""
        buffer = Value.root(None, kind, (count,), (1,)).buffer
        self.written.add(buffer)
        return f"((volatile GLOBAL {c_type(kind)}*){self.pointer(buffer, c_type(kind))})"

    def arrives_last(self, counter: str, blocks: str) -> str:
        """Whether this is the last of `blocks` to get here. If so, it sees all that they stored.

        The other blocks must not return before their last barrier, which PoCL compiles wrongly.
        """
        self.written.add(TICKETS)
        place, answer = f"{self.pointer(TICKETS, 'u32')} + {counter}", self.shared_array("i32", 1)
        self.line("FENCE; BARRIER;")
        with self.block("if (THREAD == 0)"):
            self.line(f"{answer}[0] = ATOMIC_INCREMENT({place}) == {blocks} - 1;")
            self.line(f"if ({answer}[0]) *({place}) = 0;")
        self.line("BARRIER; FENCE;")
        return f"{answer}[0]"

    # Indices

    def divide(self, dividend: str, divisor: int, key: Any) -> tuple[str, str]:
        """The quotient and remainder. Narrow indices multiply by the divisor's reciprocal."""
        size = self.argument(divisor, None, ("divisor", key))
        if self.index == "i64":
            quotient = self.let("i64", f"{dividend} / {size}", "q")
        else:
            bits = (divisor - 1).bit_length()
            factor = ((1 << bits) - divisor << 32) // divisor + 1
            high = f"high_u32((u32){dividend}, {self.argument(factor, 'u32', ('factor', key))})"
            shift = self.argument(bits, "u8", ("shift", key))
            quotient = self.let("i32", f"({high} + {dividend}) >> {shift}", "q")
        return quotient, self.let(self.index, f"{dividend} - {quotient} * {size}", "m")

    def extent(self, axes: range) -> int:
        return prod(self.sizes[axes.start : axes.stop])

    def bind(self, axes: range, name: str) -> None:
        """In this scope, `name` counts through these axes, the last one fastest."""
        for axis in axes:
            self.remember(("axis", axis), (axes, name))

    def offset(self, strides: tuple[int, ...]) -> str:
        parts = dict.fromkeys(self.recall(("axis", a)) for a, s in enumerate(strides) if s)
        return " + ".join(self._part(axes, name, strides) for axes, name in parts) or "0"

    def _part(self, axes: range, name: str, strides: tuple[int, ...]) -> str:
        own = strides[axes.start : axes.stop]
        if all(strides[axis] == self.extent(range(axis + 1, axes.stop)) for axis in axes):
            return name
        if found := self.recall((name, own)):
            return found
        if not (indices := self.recall((name, "indices"))):
            rest, indices = name, self.remember((name, "indices"), {})
            for axis in reversed(axes[1:]):
                rest, indices[axis] = self.divide(rest, self.sizes[axis], axis)
            indices[axes[0]] = rest
        steps = [
            indices[axis] + ("" if s == 1 else f" * {self.argument(s, None, (axis, own))}")
            for axis, s in zip(axes, own, strict=True)
            if s
        ]
        return self.remember((name, own), self.let(self.index, " + ".join(steps), "o"))

    # Terms

    def expression(self, op: str, kind: dtype, *operands: str) -> str:
        text = _typed(EXPRESSIONS[op].text(kind), c_type(kind), c_type(self.target.widest_float))
        if "FAIL" in text:
            text = re.sub(r"FAIL\((\d)\)", lambda found: self.failure(int(found[1])), text)
        return text.format(*operands)

    def failure(self, code: int) -> str:
        """An expression that reports bad data, and whose value is 0."""
        return f"({self.live} ? *{self.pointer(ERRORS, 'u32')} = {code} : 0, 0)"

    def value(self, term: Term) -> str:
        return self.recall(term) or self.remember(term, self._compute(term))

    def _compute(self, term: Term) -> str:
        op, kind, name = term.op, term.dtype, c_type(term.dtype)
        if op == "local":
            return self._chain(term)
        if op == "index":
            start = self.argument(term.data.offset, "i64", term) if term.data.offset else "(i64)0"
            return self.let("i64", f"{start} + {self.offset(term.data.strides)}")
        if op == "constant" and term.data[1] in _LITERALS:
            return f"(({name}){int(term.data[0] != 0 if kind is BOOL else term.data[0])})"
        if op == "constant":
            text = self.argument(term.data[0] != 0 if kind is BOOL else term.data[0], name, term)
        elif op == "number":
            is_new, text = term not in self.known, self.argument(0, name, term)
            if is_new:
                wide = arithmetic_dtype(kind)
                self.numbers.append((len(self.arguments) - wide.itemsize, term.data, wide))
        elif op == "load":
            pointer, at, valid = self.place(term)
            text = _from_stored(f"{pointer}[{at}]", kind)
            return self.let(name, f"{valid} ? {text} : 0" if term.args else text)
        elif op == "within" and term.args[0].op == "index" and self.is_narrow(term):
            place, size = (
                term.args[0].data,
                self.argument(term.args[1].data[0], "u32", term.args[1:]),
            )
            start = self.argument(place.offset, "i32", term)
            text = f"(u32)({start} + {self.offset(place.strides)}) < {size}"
        elif op == "cast":
            text = self._cast(self.value(term.args[0]), term.args[0].dtype, kind)
        else:
            operands = [self.value(arg) for arg in term.args]
            text = self.expression(op, term.args[-1].dtype if kind is BOOL else kind, *operands)
        return self.let(name, rounded(text, kind))

    def _chain(self, last: Term) -> str:
        """The value of a stage, after those that it needs. Long chains must not recurse."""
        waiting = [last]
        while waiting:
            root = waiting[-1].data.terms[0]
            if needed := [t for t in root.walk() if t.op == "local" and not self.recall(t)]:
                waiting.append(needed[0])
            else:
                name = self.remember(waiting.pop(), self.value(root))
        return name

    def is_narrow(self, within: Term) -> bool:
        position, size = within.args
        return self.index == "i32" and max(abs(position.data.offset), size.data[0]) < 1 << 30

    def _cast(self, text: str, source: dtype, kind: dtype) -> str:
        if kind is BOOL:
            return f"{text} != 0"
        through = INT64 if source.is_floating_point and not kind.is_floating_point else kind
        return f"({c_type(FLOAT32 if _is_short(kind) else through)}){text}"

    def place(self, term: Term) -> tuple[str, str, str]:
        """Of a "load" term: the pointer, the position from there, and whether that is valid."""
        access = term.data
        shift, valid = map(self.value, term.args) if term.args else ("", "1")
        pointer = self.pointer(access.buffer, stored_type(access.dtype), access.offset)
        return pointer, self.offset(access.strides) + (shift and f" + {shift}"), valid

    # Stores

    def destination(self, stage: Stage) -> tuple[str, str, str]:
        """`place` of the stage's target. Of the threads that differ only along axes that the
        stage does not span, and so hold one value, only the first may store it."""
        pointer, at, valid = self.place(stage.target)
        bound = sum(1 << axis for axis in range(len(self.sizes)) if self.recall(("axis", axis)))
        if spare := bound & ~stage.span:
            sum_of_indices = self.offset(tuple(spare >> a & 1 for a in range(len(self.sizes))))
            valid += f" && {sum_of_indices} == 0"
        self.written.add(stage.target.data.buffer)
        return pointer, at, valid

    def store(self, stage: Stage, pointer: str, at: str, valid: str, value: str) -> None:
        kind = stage.target.dtype
        if stage.kind == "accumulate":
            with self.block(f"if ({valid})"):
                self._accumulate(kind, f"{pointer} + {at}", value)
        else:
            self.line(f"if ({valid}) {pointer}[{at}] = {_to_stored(value, kind)};")

    def _accumulate(self, kind: dtype, place: str, value: str) -> None:
        stored = stored_type(kind)
        if f"#define ATOMIC_ADD_{stored}" in self.target.dialect.prelude:
            self.line(f"ATOMIC_ADD_{stored}({place}, {value});")
            return
        # Swap the aligned word that holds the element. Blocks are whole words long.
        word, size = ("u64", 8) if kind.itemsize == 8 else ("u32", 4)
        total = self.expression("add", kind, f"({_from_stored('next.items[at]', kind)})", value)
        self.line(f"int at = (u64)({place}) % {size} / {kind.itemsize};")
        self.line(f"GLOBAL {word}* whole = (GLOBAL {word}*)({place} - at);")
        self.line(f"union {{ {word} bits; {stored} items[{size // kind.itemsize}]; }} next;")
        self.line(f"{word} before, seen = *(volatile GLOBAL {word}*)whole;")
        with self.block("do"):
            self.line("next.bits = before = seen;")
            self.line(f"next.items[at] = {_to_stored(total, kind)};")
            self.line(f"seen = ATOMIC_SWAP_{word}(whole, before, next.bits);")
        self.line("while (seen != before);")

    def kernel(self, blocks: int) -> Kernel:
        body = "\n".join([*self.shared, *self.declarations, *self.lines])
        functions: dict[tuple[str, str], str] = {}
        add_functions(body, LIBRARY, functions)
        count = len(self.pointers) * self.target.dialect.passes_buffers
        buffers = "".join(f", GLOBAL char* b{at}" for at in range(count))
        source = "\n".join([
            *functions.values(),
            f"typedef struct {{ {' '.join(self.fields)} }} Arguments;",
            f"KERNEL({self.target.threads}) run(Arguments a{buffers}) {{\n{body}\n}}\n",
        ])  # fmt: skip
        self.arguments += bytes(-len(self.arguments) % 8)
        arguments = bytes(self.arguments)
        return Kernel(source, blocks, arguments, self.pointers, self.numbers, self.written)
