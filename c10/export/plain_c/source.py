"""The source file: constants, each distinct kernel once, and the calls."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from c10.codegen.printer import FORMATS, stored_type
from c10.codegen.serial import jacobi, twister
from c10.codegen.serial.dialect import C99, functions_for
from c10.codegen.serial.printer import ERROR_NAMES, Call, Pointer, Template, literal
from c10.export.plain_c.constants import Constants, bytes_of
from c10.export.plain_c.draws import is_twister
from c10.export.plain_c.header import check_name, described, parameters, signature
from c10.export.plain_c.layout import Layout, size_of
from c10.ir.node import Buffer

MAX_WRITTEN_CALLS = 200  # More are rows of a table, which takes no time to compile.


class _Address(NamedTuple):
    kind: str
    base: str  # "memory", an argument's name, or "constants"
    offset: int  # in bytes
    member: str = ""  # of the constants, from which the offset then counts


class _Kernel:
    """A number that all its calls agree on is a literal. The others come from the constants."""

    def __init__(self, name: str, template: Template, calls: list[Call]) -> None:
        self.name, self.can_fail = name, template.can_fail
        first, texts, declared = calls[0].numbers, {}, list(template.parameters)
        self.varying: dict[str, list[int]] = {}  # the positions of the numbers of each type
        for at in sorted({int(at) for at in re.findall(r"@(\d+)", template.body)}):
            kind, data = first[at]
            if all(call.numbers[at] == first[at] for call in calls):
                text = literal(struct.unpack(FORMATS[kind], data)[0], kind)
                texts[at] = f"({text})" if text[0] == "-" else text
            else:
                texts[at] = f"{kind}s[{len(self.varying.setdefault(kind, []))}]"
                self.varying[kind].append(at)
        declared += [f"const {kind}* restrict {kind}s" for kind in self.varying]
        body = re.sub(r"@(\d+)", lambda gap: texts[int(gap[1])], template.body)
        if self.can_fail:
            body = f"    int error = 0;\n{body}\n    return error;"
        gap = ", " if len(declared) < 4 else ",\n        "
        kind = "int" if self.can_fail else "void"
        self.text = f"KERNEL {kind} {name}({gap.join(declared)}) {{\n{body}\n}}\n"

    def statement(self, arguments: list[str]) -> str:
        call = f"{self.name}({', '.join(arguments)})"
        return f"if ((error = {call})) return error;" if self.can_fail else f"{call};"


class _Source:
    def __init__(self, layout: Layout, name: str) -> None:
        self.layout, self.name, self.program = layout, name, layout.program
        self.constants = Constants(f"{name}_constants")
        self.members: dict[tuple[Buffer, str], str] = {}
        alike: dict[Template, list[Call]] = {}
        for call in self.program.calls:
            alike.setdefault(call.template, []).append(call)
        self.kernels = {
            template: _Kernel(f"{template.title}_{number}", template, calls)
            for number, (template, calls) in enumerate(alike.items(), 1)
        }

    def address(self, pointer: Pointer) -> _Address:
        buffer, kind = pointer[:2]
        offset = pointer.offset * struct.calcsize(FORMATS[kind]) - buffer.root.span()[0]
        if buffer in self.layout.starts:
            return _Address(kind, "memory", self.layout.starts[buffer] + offset)
        if buffer.constant is None:
            return _Address(kind, f"input{self.layout.inputs[buffer]}", offset)
        if (buffer, kind) not in self.members:
            data = bytes_of(buffer.root, buffer.constant) or bytes(8)
            self.members[buffer, kind] = self.constants.member(kind, data, described(buffer.root))
        return _Address(kind, "constants", offset, self.members[buffer, kind])

    def step(self, call: Call) -> tuple[_Kernel, list[_Address]]:
        kernel, addresses = self.kernels[call.template], list(map(self.address, call.pointers))
        for kind, positions in kernel.varying.items():
            data = b"".join(call.numbers[at][1] for at in positions)
            member = self.constants.member(kind, data, f"numbers for {kernel.name}")
            addresses.append(_Address(kind, "constants", 0, member))
        return kernel, addresses

    def pointer(self, address: _Address, offset: str | None = None) -> str:
        """The address in C. In a table's loop, the table gives its `offset` in bytes."""
        kind, base, distance, member = address
        if base == "memory":
            return f"AT({kind}, {offset or distance})"
        if offset:
            start = f"&{self.constants.name}" if member else base
            return f"(const {kind}*)((const u8*){start} + {offset})"
        start = f"{self.constants.name}.{member}" if member else f"(const {kind}*){base}"
        return start + f" + {distance // struct.calcsize(FORMATS[kind])}" * bool(distance)

    def calls(self) -> list[str]:
        steps = list(map(self.step, self.program.calls))
        if len(steps) <= MAX_WRITTEN_CALLS:
            return [kernel.statement([*map(self.pointer, places)]) for kernel, places in steps]
        cases: dict[str, int] = {}
        lines = ["/* For each call: its case below, then the offset of each of its pointers. */"]
        lines.append("static const u32 calls[] = {")
        for kernel, places in steps:
            pointers = [self.pointer(place, f"at[{n}]") for n, place in enumerate(places, 1)]
            case = f"{kernel.statement(pointers)} at += {len(places) + 1}; break;"
            row = [str(cases.setdefault(case, len(cases) + 1))]
            for _, _, offset, member in places:
                row.append(f"MEMBER({member}) + " * bool(member) + str(offset))
            lines.append(f"    {', '.join(row)},")
        lines += ["    0,", "};", "for (const u32* at = calls; *at;) switch (*at) {"]
        return [*lines, *(f"    case {number}: {case}" for case, number in cases.items()), "}"]

    def initialisation(self) -> list[str]:
        lines = [f"memset(state, 0, {self.layout.size});"]
        for value, tensor in self.program.state.items():
            if (data := bytes_of(value, tensor)).strip(b"\0"):
                note, start = f"initial {described(value)}", self.layout.starts[value.buffer]
                member = self.constants.member(stored_type(value.dtype), data, note)
                lines.append(
                    f"memcpy(AT(u8, {start}), {self.constants.name}.{member}, {len(data)});"
                )
        return lines

    def entry(self) -> list[str]:
        """See Note [Failed calls]."""
        layout, before, undoing, after = self.layout, [], [], []

        def copy(target: int | str, source: int | str, nbytes: int) -> str:
            ends = (f"AT(u8, {end})" if type(end) is int else end for end in (target, source))
            return f"memcpy({', '.join(map(str, ends))}, {nbytes});" if nbytes else ""

        for buffer, backup in layout.backups.items():
            before.append(copy(backup, layout.starts[buffer], size_of(buffer)))
            undoing.append(copy(layout.starts[buffer], backup, size_of(buffer)))
        for buffer in layout.updated:
            name, start = f"input{layout.inputs[buffer]}", layout.starts[buffer]
            before.append(copy(start, name, size_of(buffer)))
            after.append(copy(name, start, size_of(buffer)))
        for at, value in enumerate(self.program.outputs):
            start = layout.starts[value.buffer] - value.buffer.root.span()[0] + value.offset
            nbytes = value.numel * value.dtype.itemsize
            after.append(copy(f"output{at}", start, nbytes) or f"(void)output{at};")
        names = ["state", *(f"input{at}" for at in layout.inputs.values())]
        run = f"{self.name}_run({', '.join(names)})"
        if not layout.can_fail:
            return [*before, f"{run};", *after, "return 0;"]
        return [
            *before, f"int error = {run};",
            *(["if (error) {", *(f"    {line}" for line in undoing), "}"] if undoing else []),
            "if (!error) {", *(f"    {line}" for line in after), "}",
            f"memset(AT(u8, {layout.scratch}), 0, {layout.size - layout.scratch});",
            "return error;",
        ]  # fmt: skip


def _function(header: str, lines: list[str]) -> str:
    return "".join([f"{header} {{\n", *(f"    {line}\n" for line in lines if line.strip()), "}\n"])


def source_text(layout: Layout, name: str) -> str:
    source = _Source(layout, name)
    kernels = "\n".join(kernel.text for kernel in source.kernels.values())
    codes = ", ".join(f"{code} = {number}" for number, code in ERROR_NAMES.items())
    start = f"""{C99.prelude}
enum {{ {codes} }};
#define AT(type, offset) ((type*)((u8*)state + (offset)))

{functions_for(kernels, twister.FUNCTIONS | jacobi.FUNCTIONS)}

{kernels}"""
    streams = [(layout.starts[v.buffer], is_twister(v)) for v in layout.program.streams]
    start += f"\n{twister.SEEDING}" * any(twists for _, twists in streams)
    check_name(name, start + "#define MEMBER")
    inputs = list(parameters(layout).items())[: len(layout.inputs)]
    declared = ["void* state", *(f"{kind} {each}" for each, (kind, _) in inputs)]
    calls = source.calls()
    mentioned = set(re.findall(r"input\d+|AT", "".join(calls)))
    unused = [f"(void){each};" for each, _ in inputs if each not in mentioned]
    unused += ["(void)state;"] * ("AT" not in mentioned)
    run = [*unused, "int error;" * layout.can_fail, *calls, "return 0;"]
    functions = [
        _function(f"static int {name}_run({', '.join(declared)})", run),
        _function(f"size_t {name}_state_bytes(void)", [f"return {layout.size};"]),
        _function(f"void {name}_init(void* state)", source.initialisation()),
        _function(signature(layout, name), source.entry()),
    ]
    if streams:
        lines = [
            f"seed_twister(AT(u32, {at}), seed++);"
            if twists
            else f"AT(u64, {at})[0] = seed++, AT(u64, {at})[1] = 0;"
            for at, twists in streams
        ]
        functions.append(_function(f"void {name}_seed(void* state, uint64_t seed)", lines))
    if len(layout.program.calls) > MAX_WRITTEN_CALLS:
        functions.insert(0, f"#define MEMBER(name) offsetof(struct {source.constants.name}, name)")
    top = f'/* {name}: generated by c10.export.to_c. The header says how to call it. */'
    return "\n".join([top, f'#include "{name}.h"', start, source.constants.text(), *functions])
