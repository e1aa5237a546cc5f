"""What an op asks of its kernels."""

from __future__ import annotations

from types import FunctionType

from c10.op.pointwise import Pointwise, PointwiseKernel
from c10.op.reduction import Reduction, ReductionKernel
from c10.op.structured import Structured

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from c10.op.dispatch import Op

VARARGS = 0x4  # in a code object's flags


def kernel_parameters(op: Op) -> tuple[str, ...] | None:
    """The names of what a kernel is given by position, or None if the op does not say."""
    names = op.signature.names
    if isinstance(op, Pointwise) or op.group == "custom":
        return ("out", *names)
    if isinstance(op, Reduction):
        return op.kernel_parameters
    stated = (op.__doc__ or "").partition("`kernel(")[2].partition(")`")[0]
    if stated:
        return None if "*" in stated else tuple(name.strip() for name in stated.split(","))
    if not isinstance(op, Structured):
        return names[: op.signature.positional]
    # A structured op's rule decides, so go by its definition, or else by its first kernel.
    model = op.definition or next(iter(op.kernels.values()), None)
    code = getattr(model, "__code__", None)
    if code is None or code.co_flags & VARARGS or getattr(model, "__defaults__", None):
        return None
    names = code.co_varnames[: code.co_argcount]
    return names if op.updates or op.definition is None else ("out", *names)


def check_kernel(op: Op, kernel: Any) -> None:
    """Raise unless the op can have a kernel, and `kernel` can be called as it would be."""
    if op.is_view:
        raise ValueError(f"register: expected an op that computes, got the view {op.name!r}")
    if op.functional is not None:
        raise ValueError(
            f"register: expected {op.functional.name!r}, whose kernel serves every form of it, "
            f"got {op.name!r}"
        )
    if isinstance(kernel, PointwiseKernel) and (isinstance(op, Pointwise) or op.name == "copy_"):
        return
    if isinstance(kernel, ReductionKernel) and isinstance(op, Reduction):
        return
    if not callable(kernel):
        raise TypeError(f"register: expected a function for {op.name!r}, got {kernel!r}")
    names = kernel_parameters(op)
    if names is None or op.group == "custom":  # a custom op checks for itself
        return
    keywords = op.signature.names[op.signature.positional :] if op.definition is op.body else ()
    if isinstance(op, Reduction):
        keywords = ()
    keywords = tuple(name for name in keywords if name not in names)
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
        return True  # a builtin that tells nothing of its parameters
    except TypeError:
        return False
    return True


def _signature(function: Any) -> Any:
    from inspect import signature

    return signature(function)


def describe_missing_kernel(op: Op, backend: str) -> str:
    """The error for a primitive that a backend lacks."""
    parameters = ", ".join(kernel_parameters(op) or ("out", "*args"))
    line = f"c10.backend.find_backend({backend!r}).register({op.name!r}, lambda {parameters}: ...)"
    return f"{op.name}: expected a kernel on backend {backend!r}, got none; add one with `{line}`"
