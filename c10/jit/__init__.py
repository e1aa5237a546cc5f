"""Tracing: run a function's Python once for each kind of call, and a plan from then on."""

from c10.ir.guards import GuardFailed
from c10.jit.executor import GraphExecutor
from c10.jit.spec import ArgumentSpec
from c10.jit.traced import Traced, trace

__all__ = ["ArgumentSpec", "GraphExecutor", "GuardFailed", "Traced", "trace"]
