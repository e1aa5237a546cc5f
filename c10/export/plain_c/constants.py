"""Weights and other constant data, as the members of one C struct."""

from __future__ import annotations

import struct

from c10._tensor import Tensor
from c10.codegen.printer import FORMATS
from c10.codegen.serial.printer import literal
from c10.guts.dtype import dtypes
from c10.ir.node import Value
from c10.ir.plan import window_on
from c10.op.registry import host_device

# Compilers read a string a hundred times faster than a list of numbers, so the rest are strings.
MAX_LISTED = 1 << 16
BYTES_TO_A_LINE = 1024
_ESCAPED = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in range(256)]
_NEEDS_LITTLE_ENDIAN = """\
#if defined __BYTE_ORDER__ && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "expected a little-endian processor, for which the large constants are written"
#endif
"""


def bytes_of(root: Value, tensor: Tensor) -> bytes:
    """All the memory from the lowest of a tensor's elements to the highest."""
    low, high = root.span()
    if low == high:
        return b""
    flat = window_on(tensor, Value(root.buffer, dtypes["uint8"], (high - low,), (1,), low))
    return bytes(memoryview(flat.to(host_device(), copy=True)))


class Constants:
    def __init__(self, name: str) -> None:
        self.name = name
        self.members: dict[tuple[str, bytes], str] = {}
        self.declarations: list[str] = []
        self.initialisers: list[str] = []
        self.listed, self.has_strings = 0, False

    def member(self, kind: str, data: bytes, note: str) -> str:
        """The member that is an array of the C type `kind` with these contents."""
        if (kind, data) in self.members:
            return self.members[kind, data]
        size, name = struct.calcsize(FORMATS[kind]), f"c{len(self.members)}"
        count, aligned = len(data) // size, " ALIGNED" * (len(data) >= 64)
        is_listed = self.listed + count <= MAX_LISTED
        values = struct.unpack_from(f"{count * is_listed}{FORMATS[kind]}", data)
        # A NaN may be another type's bits, which a literal would lose.
        if values and all(value == value for value in values):
            self.listed += count
            texts = [literal(value, kind) for value in values]
            lines = [", ".join(texts[at : at + 6]) + "," for at in range(0, count, 6)]
            declaration, member = f"{kind} {name}[{count}]", name
        else:
            self.has_strings, text, step = True, data.decode("latin-1"), BYTES_TO_A_LINE
            lines = [
                f'"{text[at : at + step].translate(_ESCAPED)}"' for at in range(0, len(text), step)
            ]
            declaration = f"union {{ u8 bytes[{len(data) + 1}]; {kind} items[{count}]; }} {name}"
            member = f"{name}.items"
        self.declarations.append(f"    {declaration}{aligned}; /* {note} */\n")
        body = "".join(f"\n        {line}" for line in lines)
        self.initialisers.append(f"    .{name} = {{{body}\n    }},\n")
        self.members[kind, data] = member
        return member

    def text(self) -> str:
        if not self.members:
            return ""
        return "".join([
            _NEEDS_LITTLE_ENDIAN * self.has_strings,
            f"static const struct {self.name} {{\n", *self.declarations,
            f"}} {self.name} = {{\n", *self.initialisers, "};\n",
        ])  # fmt: skip
