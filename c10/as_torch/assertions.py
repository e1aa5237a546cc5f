"""Checks, and the size arithmetic that code written for `torch.compile` uses. Sizes are ints."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import c10
from c10.guts.overriding import Overridable

sym_int, sym_float, sym_min, sym_max, sym_sum, sym_sqrt = int, float, min, max, sum, math.sqrt
sym_not = operator.not_
Message = Callable[[], str] | str | None


def sym_ite(condition: bool, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def _check_with(error_type: type[Exception], cond: Any, message: Message = None) -> None:
    if not cond:
        raise error_type(message() if callable(message) else message or "expected a true condition")


def _check_tensor_all_with(error_type: type[Exception], cond: Any, message: Message = None) -> None:
    _check_with(error_type, cond.is_meta or cond.all(), message)


def _check_is_size(i: int, message: Message = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


@Overridable
def _assert(condition: Any, message: str) -> None:
    _check_with(AssertionError, condition, message)


_check = partial(_check_with, RuntimeError)
_check_index, _check_value = partial(_check_with, IndexError), partial(_check_with, ValueError)
_check_type = partial(_check_with, TypeError)
_check_tensor_all = _assert_async = partial(_check_tensor_all_with, RuntimeError)


def _assert_allclose(
    actual: Any, expected: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = True,
    msg: str = "",
) -> None:  # fmt: skip
    """The deprecated form of `assert_close`, which takes any dtypes and has wider tolerances."""
    from c10.testing import assert_close

    actual = c10.as_tensor(actual)
    if not isinstance(expected, c10.Tensor):
        expected = c10.tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        usual = {c10.float16: (1e-3, 1e-3), c10.float32: (1e-4, 1e-5), c10.float64: (1e-5, 1e-8)}
        rtol, atol = max(usual.get(each.dtype, (0, 0)) for each in (actual, expected))
    options: Any = {"equal_nan": equal_nan, "check_dtype": False, "msg": msg or None}
    assert_close(actual, expected, rtol=rtol, atol=atol, **options)


testing = SimpleNamespace(assert_allclose=_assert_allclose)
symbolic_shapes = SimpleNamespace(
    guard_or_false=bool, guard_or_true=bool, guard_size_oblivious=bool, statically_known_true=bool
)
top_level = SimpleNamespace(**{
    name: value for name, value in vars().items()
    if name.startswith(("sym_", "_check", "_assert_async")) or name == "_assert"
})  # fmt: skip
