"""Finds c10's compiled modules.

Note [One library for each folder]
The build links the compiled modules of a folder into one shared library, and lists all their names
in `compiled.txt`. A library for each module would add two megabytes of tables and padding.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

LIBRARY = f"_compiled{EXTENSION_SUFFIXES[0]}"
_HERE = os.path.dirname(__file__)

if not os.path.exists(os.path.join(_HERE, LIBRARY)):
    raise ImportError(
        f"c10 is not built for this Python. In {os.path.dirname(os.path.dirname(_HERE))}, run "
        "`make build` and use .venv/bin/python, or run `pip install .` and import c10 from another "
        "folder."
    )
with open(os.path.join(_HERE, "compiled.txt"), "rb") as _file:
    COMPILED = frozenset(_file.read().decode().split())


class CompiledFinder:
    @staticmethod
    def find_spec(name: str, path: list[str], target: object = None) -> ModuleSpec | None:
        if name not in COMPILED:
            return None
        library = os.path.join(path[-1], LIBRARY)  # for the loops, that of one instruction set
        spec = ModuleSpec(name, ExtensionFileLoader(name, library), origin=library)
        spec.has_location = True
        return spec


def modules_of(package: str) -> list[str]:
    """The last names of an imported package's modules, whether compiled or not."""
    files = os.listdir(sys.modules[package].__path__[0])
    names = [name.rpartition(".") for name in COMPILED if name.startswith(package)]
    found = [file.removesuffix(".py") for file in files if file.endswith(".py")]
    return sorted(found + [name for parent, _, name in names if parent == package])


sys.meta_path.insert(0, CompiledFinder)  # type: ignore[arg-type]
