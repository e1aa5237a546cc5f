"""What a backend is written with. docs/backends.md is the guide."""

from __future__ import annotations

from c10.op.dispatch import Op
from c10.op.registry import find_backend, loaded_backends
from c10.op.table import declared, on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10.backend.base import Backend

on_first_use(globals(), {"Backend": "c10.backend.base:Backend"})

__all__ = ["Backend", "find_backend", "kernel_parameters", "loaded_backends", "primitives"]


def kernel_parameters(op: Op) -> tuple[str, ...]:
    """The names of what a kernel of the op is given by position."""
    return op.kernel_parameters


def primitives(groups: tuple[str, ...] = ("core", "nn")) -> list[Op]:
    """The ops of these groups that have no definition, and so need a kernel."""
    return [op for op in declared() if op.is_primitive and op.group in groups]
