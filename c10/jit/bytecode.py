"""The names that each line of a piece of Python code uses.

This is all that tracing reads from bytecode. Instructions are told apart by `dis`'s tables and by
parts of their names, and one that is not recognised counts as every kind of use.
"""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_NAMING = frozenset(dis.hasname)
_VARIABLE_USE = re.compile("(LOAD|STORE)_(?:FAST|DEREF)")
# Taken from `super()`, these reach any attribute of the method's own object, and of no other.
_OWN_ATTRIBUTES = frozenset(["__delattr__", "__getattribute__", "__setattr__"])


@dataclass(slots=True)
class Line:
    """`paths` are globals, each with the attributes read straight from it: `np.random.normal`."""

    paths: list[list[str]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    of_others: set[str] = field(default_factory=set)  # the attributes not taken from `self`
    # These reach any attribute of `self`: its `__dict__`, or `super().__setattr__` and the like.
    reflections: set[str] = field(default_factory=set)  # not in `attributes`
    imports: list[str] = field(default_factory=list)
    constants: list[object] = field(default_factory=list)


@dataclass(slots=True)
class Listing:
    lines: dict[int | None, Line]  # instructions that belong to no line are under None
    nested: list[CodeType]
    has_try: bool
    has_with: bool
    while_lines: set[int | None]  # where a `while` loop begins, and where it jumps back


def listing_of(code: CodeType) -> Listing:
    return _listing(code, id(code))


@lru_cache(maxsize=4096)
def _listing(code: CodeType, identity: int) -> Listing:
    """`identity` keeps apart code objects that are equal, but hold different nested ones."""
    lines: dict[int | None, Line] = defaultdict(Line)
    path: list[str] = []
    kinds, is_after_self = [], False
    instructions = list(dis.get_instructions(code))
    rebinds_self = any(("STORE", "self") in _variable_uses(i) for i in instructions)
    is_method = code.co_argcount > 0 and code.co_varnames[0] == "self"
    for place, instruction in enumerate(instructions):
        kind, value = instruction.opname, instruction.argval
        is_after_self = is_after_self and not instruction.is_jump_target
        if kind == "EXTENDED_ARG":
            continue
        kinds.append(kind)
        number = instruction.positions and instruction.positions.lineno
        if path and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(value)
        else:
            path = []
        is_own = instruction.opcode in _NAMING and value in _OWN_ATTRIBUTES
        is_own = is_own and is_method and _follows_super(instructions[: place + 1][-4:])
        is_own |= kind == "LOAD_ATTR" and value == "__dict__" and is_after_self
        if is_own and not rebinds_self:
            lines[number].reflections.add(value)
        elif instruction.opcode in _NAMING:
            is_global = kind in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")
            is_attribute = "ATTR" in kind or kind in ("LOAD_METHOD", "IMPORT_FROM")
            if not is_global:
                lines[number].attributes.add(value)
                if not is_after_self:
                    lines[number].of_others.add(value)
            if not (is_global or is_attribute):
                lines[number].imports.append(value)
            if not (is_attribute or kind == "IMPORT_NAME"):
                lines[number].paths.append(path := [value])
        elif instruction.opcode in dis.hasconst:
            lines[number].constants.append(value)
        elif kind == "MATCH_CLASS":  # reads attributes that are named by data
            lines[number].attributes.add("__getattribute__")
        elif kind.startswith("FORMAT_"):
            lines[number].attributes.add("__format__")
        is_after_self = _variable_uses(instruction)[-1:] == [("LOAD", "self")]
    withs = kinds.count("WITH_EXCEPT_START")
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    has_try = kinds.count("PUSH_EXC_INFO") > withs
    return Listing(dict(lines), nested, has_try, withs > 0, _while_lines(instructions))


def _variable_uses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """The loads and stores of locals and cells. From 3.13 on, one instruction may make two."""
    actions = _VARIABLE_USE.findall(instruction.opname)
    names = instruction.argval if len(actions) > 1 else [instruction.argval]
    return list(zip(actions, names, strict=False))


def _follows_super(last_four: list[dis.Instruction]) -> bool:
    """Whether the last instruction takes an attribute from `super()` with no arguments."""
    if any(instruction.is_jump_target for instruction in last_four[1:]):
        return False
    if last_four[-1].opname == "LOAD_SUPER_ATTR":  # from Python 3.12
        return not (last_four[-1].arg or 0) & 2
    steps = [(instruction.opname, instruction.argval) for instruction in last_four[:-1]]
    return steps == [("LOAD_GLOBAL", "super"), ("PRECALL", 0), ("CALL", 0)]


def _while_lines(instructions: list[dis.Instruction]) -> set[int | None]:
    ends: list[dis.Instruction] = []
    for jump in instructions:
        if "JUMP_BACKWARD" in jump.opname:
            rest = (i for i in instructions if i.offset >= jump.argval)
            target = next(i for i in rest if i.opname != "EXTENDED_ARG")
            if target.opname != "FOR_ITER":
                ends += jump, target
    return {end.positions and end.positions.lineno for end in ends}
