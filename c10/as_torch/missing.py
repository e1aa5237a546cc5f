"""Tells the user which name c10 lacks, even where a package reports another error for it."""

from __future__ import annotations

import sys
from typing import Any

_PREFIX = "c10, which stands in for PyTorch here, "
_asked: dict[str, None] = {}  # the names that were not found, the latest last


def lacks(name: str) -> str:
    """The message for a name that is not found. The name is remembered."""
    _asked.pop(name, None)
    _asked[name] = None
    return f"{_PREFIX}has no {name}"


def refuses(name: str) -> NotImplementedError:
    """The error for a name that can only be imported."""
    return NotImplementedError(f"{_PREFIX}does not implement {name}")


def _hidden_cause(error: BaseException) -> str | None:
    chain = [error]
    while (before := chain[-1].__cause__ or chain[-1].__context__) and before not in chain:
        chain.append(before)
    for link in chain:
        if _PREFIX in str(link):
            return None if link is error else f"The cause: {link}"
    # `from torch import name` and a module's `__getattr__` both drop the original error.
    names = [name for name in _asked if f"'{name.rpartition('.')[2]}'" in str(chain[-1])]
    if "C++" in str(chain[-1]):  # torchvision blames a mismatch of versions
        names = [name for name in _asked if name.startswith("loader")][:1]
    # Packages also probe for names that PyTorch lacks too, so the rest are only a last resort.
    if names or (_asked and isinstance(chain[-1], ImportError | NameError)):
        return f"Perhaps the cause: {_PREFIX}has no {', '.join((names or [*_asked])[:-4:-1])}"
    return None


def explain_uncaught_errors() -> None:
    usual = sys.excepthook

    def explain(kind: Any, error: BaseException, traceback: Any) -> None:
        usual(kind, error, traceback)
        if cause := _hidden_cause(error):
            print(cause, file=sys.stderr)

    sys.excepthook = explain
