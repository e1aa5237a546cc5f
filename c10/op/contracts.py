"""Checks that a kernel can be called as its op will call it."""

from __future__ import annotations

from types import FunctionType

from c10.guts.checks import check

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from c10.op.dispatch import Op

VARARGS = 0x4  # in a code object's flags


def fixed_parameters(function: Any) -> tuple[str, ...] | None:
    """A function's positional parameters, or None unless it takes exactly those."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & VARARGS or function.__defaults__:
        return None
    return code.co_varnames[: code.co_argcount]


def check_kernel(op: Op, kernel: Any, keywords: tuple[str, ...]) -> None:
    """Raise unless the op can have a kernel, and `kernel` takes its parameters and `keywords`."""
    wanted = "register: expected an op that computes, got the view {!r}"
    check(not op.is_view, wanted, op.name, error=ValueError)
    wanted = "register: expected {0.functional.name!r}, whose kernel serves every form of it, got "
    check(op.functional is None, wanted + "{0.name!r}", op, error=ValueError)
    if isinstance(kernel, op.compiled_kernel_type):
        return
    wanted = "register: expected a function for {!r}, got {!r}"
    check(callable(kernel), wanted, op.name, kernel, error=TypeError)
    names = op.kernel_parameters
    if not _accepts(kernel, len(names), keywords):
        wanted = ", ".join([*names, *(["*", *keywords] if keywords else [])])
        raise TypeError(
            f"register: expected a kernel({wanted}) for {op.name!r}, "
            f"got {getattr(kernel, '__name__', 'one')}{_signature(kernel)}"
        )


def _accepts(kernel: Any, count: int, keywords: tuple[str, ...]) -> bool:
    # The plain case is settled without `inspect`, which takes longer to import than c10.
    if isinstance(kernel, FunctionType) or type(kernel).__name__ == "cython_function_or_method":
        code = kernel.__code__
        rest = code.co_varnames[count : code.co_argcount + code.co_kwonlyargcount]
        spread = code.co_flags & VARARGS and code.co_argcount < count
        if rest == keywords and (code.co_argcount == count or spread):
            return True
    try:
        _signature(kernel).bind(*range(count), **dict.fromkeys(keywords))
    except ValueError:
        return True  # a builtin that has no signature
    except TypeError:
        return False
    return True


def _signature(function: Any) -> Any:
    from inspect import signature

    return signature(function)


def describe_missing_kernel(op: Op, backend: str) -> str:
    """The error for a primitive that a backend lacks."""
    parameters = ", ".join(op.kernel_parameters)
    line = f"c10.backend.find_backend({backend!r}).register({op.name!r}, lambda {parameters}: ...)"
    return f"{op.name}: expected a kernel on backend {backend!r}, got none; add one with `{line}`"
