"""Check a backend against the CPU: values, dtypes, layouts and gradients."""

from __future__ import annotations

import argparse
import importlib
import shutil
import sys
import textwrap

import c10
from c10.backend import find_backend
from c10.op.table import declared, find_spelling
from c10.testing.backends import STATUSES, Verdict, check_op


def report(verdicts: list[Verdict]) -> str:
    """The ops under each status, with the fault of each that is missing or wrong."""
    width = shutil.get_terminal_size().columns
    sections = []
    for status in STATUSES:
        found = sorted(verdict for verdict in verdicts if verdict.status == status)
        lines = textwrap.wrap(" ".join(verdict.op for verdict in found), width - 2)
        if status in ("missing", "wrong"):
            lines = [f"{verdict.op}: {verdict.detail}" for verdict in found]
        elif status == "falling back":
            lines = [f"{verdict.op} (through {verdict.detail})" for verdict in found]
        sections.append("\n  ".join([f"{status}: {len(found)}", *lines]))
    return "\n".join(sections)


def main(argv: list[str] | None = None) -> int:
    """Print the report, and return 1 if an op is missing or wrong."""
    parser = argparse.ArgumentParser(prog="python -m c10.testing", description=__doc__)
    parser.add_argument("device")
    parser.add_argument("ops", nargs="*", help="op names and groups (default: core nn)")
    parser.add_argument("--load", action="append", default=[], help="a module to import first")
    parser.add_argument("--dtypes", help="such as float32,int64 (default: the backend's)")
    parser.add_argument(
        "--cpu-fallback", action="store_true", help="run what is missing on the CPU"
    )
    options = parser.parse_intermixed_args(argv)
    try:
        for module in options.load:
            importlib.import_module(module)
        backend = find_backend(options.device)
        ops = [
            op
            for word in options.ops or ["core", "nn"]
            for op in [op for op in declared() if op.group == word] or [find_spelling(word, "ops")]
        ]
        dtypes = options.dtypes and tuple(getattr(c10, name) for name in options.dtypes.split(","))
    except (AttributeError, ModuleNotFoundError, RuntimeError, ValueError) as error:
        parser.error(str(error))
    backend.cpu_fallback |= options.cpu_fallback

    verdicts = []
    for count, op in enumerate(ops, 1):
        if sys.stderr.isatty():
            print(f"\r\033[K{count}/{len(ops)} {op.name}", end="", file=sys.stderr, flush=True)
        verdicts.append(check_op(op.functional or op, backend.name, dtypes))
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr)
    print(report(verdicts))
    return any(verdict.status in ("missing", "wrong") for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
