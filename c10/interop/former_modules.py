"""Finds modules under the names that they had in release 0.1, where its pickles look for them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "c10.func.mapping": "c10.autograd.batching.mapping",
    "c10.nn.volumes": "c10.nn.functional",
    "c10.op._text": "c10.op.tensor._text",
    "c10.op.legacy": "c10.op.create.legacy",
    "c10.op.losses": "c10.op.nn.loss",
    "c10.op.queries": "c10.op.tensor.properties",
    "c10.op.selection": "c10.op.elementwise.where",
    "c10.op.special_functions": "c10.op.elementwise.special",
    "c10.op.storage": "c10.op.tensor.storage",
}


class MovedFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(MovedFinder())
