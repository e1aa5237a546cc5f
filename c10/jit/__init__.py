"""Tracing: run a function's Python once for each kind of call, and a plan from then on."""

from c10.op.table import on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from c10.ir.guards import GuardFailed
    from c10.jit.executor import GraphExecutor
    from c10.jit.spec import ArgumentSpec
    from c10.jit.traced import Traced, trace

    load: Callable[..., Any]
    save: Callable[[Any, Any], None]

__all__ = ["ArgumentSpec", "GraphExecutor", "GuardFailed", "Traced", "load", "save", "trace"]

# A process that only loads a graph and runs it never imports the tracer.
on_first_use(
    globals(),
    {
        "ArgumentSpec": "c10.jit.spec:ArgumentSpec",
        "GraphExecutor": "c10.jit.executor:GraphExecutor",
        "GuardFailed": "c10.ir.guards:GuardFailed",
        "Traced": "c10.jit.traced:Traced",
        "load": "c10.export.loading:load",
        "save": "c10.export.saving:save",
        "trace": "c10.jit.traced:trace",
    },
)
