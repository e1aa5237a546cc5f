"""`python -m c10` says what this installation runs on."""

import platform
from importlib.metadata import entry_points

import c10
from c10.cpu import openblas
from c10.cpu.capability import capabilities, capability
from c10.op.registry import announced_backends

installed = entry_points(group="c10.backends").names
print(f"c10 {c10.__version__} on Python {platform.python_version()}, {platform.machine()}")
print(f"instruction set: {capability()} (of {', '.join(capabilities())})")
print(f"BLAS: {openblas.describe()}")
print(f"threads: {c10.get_num_threads()}")
print(f"backends: {', '.join([*announced_backends(), *sorted(installed)])}")
