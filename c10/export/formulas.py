"""The functions of floats that a saved graph may name. See Note [Numbers that change]."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from c10.jit.numbers import range_of

_OPERATORS = "add sub mul truediv floordiv mod pow neg pos lt le eq ne gt ge"
_OF_MATH = """
    acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh degrees erf exp expm1 fabs floor
    fmod hypot isfinite isinf isnan log log10 log1p log2 pow radians sin sinh sqrt tan tanh trunc
"""
# Each is given floats alone, so none can take long.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in _OF_MATH.split()},
    **{function.__name__: function for function in (abs, bool, float, int)},  # type: ignore[misc]
    "range_of": range_of,
}
