"""What a piece of Python code can name."""

from __future__ import annotations

import dis
import os
import sysconfig
from enum import Enum
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

import c10

_GLOBAL_OPS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
PACKAGE = os.path.dirname(c10.__file__) + os.sep
# The parts of c10 that are plain Python over ops, and keep their state where a program would.
_LIKE_A_PROGRAM = tuple(PACKAGE + name for name in ("nn", "optim", "distributions", "utils"))
_STANDARD = sysconfig.get_path("stdlib") + os.sep, "<frozen "
_INSTALLED = os.sep + "site-packages" + os.sep, os.sep + "dist-packages" + os.sep


class Origin(Enum):
    PROGRAM = "anything that it names may change"
    STANDARD = "its globals are its own affair"
    CORE = "modes hear of all that it does"


def origin_of(filename: str) -> Origin:
    if filename.startswith(PACKAGE):
        return Origin.PROGRAM if filename.startswith(_LIKE_A_PROGRAM) else Origin.CORE
    return (
        Origin.STANDARD
        if filename.startswith(_STANDARD) and not is_installed(filename)
        else Origin.PROGRAM
    )


def is_installed(filename: str) -> bool:
    return any(part in filename for part in _INSTALLED)


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    modules: frozenset[str]
    nested: tuple[CodeType, ...]


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    found: dict[str, set[str]] = {"globals": set(), "attributes": {code.co_name}, "modules": set()}
    for instruction in dis.get_instructions(code):
        if instruction.opname in _GLOBAL_OPS:
            found["globals"].add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            found["modules"].add(instruction.argval)
        elif instruction.opcode in dis.hasname:
            found["attributes"].add(instruction.argval)
    nested = tuple(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return Names(nested=nested, **{kind: frozenset(names) for kind, names in found.items()})
