"""Loops whose results are exact, on every dtype."""

import numpy as np
import pytest

import c10

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "float32", "float64"]
# Each op by NumPy's name for it, where that is another.
NUMPY_NAMES = {
    "bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift", "div": "divide",
    "eq": "equal", "ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less",
    "mul": "multiply", "ne": "not_equal", "neg": "negative", "round": "rint", "sub": "subtract",
}  # fmt: skip
ANY = "add mul maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor logical_not"
BITS = "bitwise_and bitwise_or bitwise_xor bitwise_not"
NUMERIC = "sub neg abs square isnan isinf isfinite"
CASES = {
    "bool": f"{ANY} {BITS}",
    **dict.fromkeys(
        INTEGERS, f"{ANY} {BITS} {NUMERIC} sign bitwise_left_shift bitwise_right_shift"
    ),
    **dict.fromkeys(
        FLOATS, f"{ANY} {NUMERIC} div floor ceil round trunc copysign signbit fmax fmin"
    ),
}


def pairs(dtype):
    """Every pair among the dtype's extremes and some ordinary values."""
    if dtype == "bool":
        values = np.array([False, True] * 5)
    elif dtype in INTEGERS:
        info = np.iinfo(dtype)
        ends = [info.min, info.min + 1, info.max, info.max // 3, info.bits, info.bits - 1]
        values = np.array([*ends, *range(-4, 9), 2**52 + 1, 2**53 + 1, 100]).astype(dtype)
    else:
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 7, 1001, info.max, np.inf]
        values = np.array([*sizes, *(-size for size in sizes), -0.0, np.nan], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)]


@pytest.mark.parametrize("dtype", CASES)
def test_against_numpy(dtype):
    for name in CASES[dtype].split():
        ufunc = getattr(np, NUMPY_NAMES.get(name, name))
        args = pairs(dtype)[: ufunc.nin]
        got = getattr(c10, name)(*map(c10.from_numpy, args)).numpy()
        np.testing.assert_array_equal(got, ufunc(*args), name, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("limit", [100, 2**64])
def test_integer_division(dtype, limit):
    a, b = pairs(dtype)
    kept = (b != 0) & (abs(a.astype("float64")) <= limit)
    a, b = a[kept], b[kept]
    x, y = c10.from_numpy(a), c10.from_numpy(b)
    assert np.array_equal((x // y).numpy(), a // b)
    assert np.array_equal((x % y).numpy(), a % b)
    assert np.array_equal(x.fmod(y).numpy(), np.fmod(a, b))
    assert np.array_equal(x.div(y, rounding_mode="trunc").numpy(), (a - np.fmod(a, b)) // b)
    assert np.array_equal(x.gcd(y).numpy(), np.gcd(a, b))
    assert np.array_equal((x ** (y & 63)).numpy(), a ** (b & 63))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor_division_of_floats(dtype):
    tenths = np.arange(1, 500, dtype=dtype) / 10
    for a, b in (pairs(dtype), (tenths, np.array([[0.1], [-0.3]], dtype))):
        np.testing.assert_array_equal((c10.from_numpy(a) // c10.from_numpy(b)).numpy(), a // b)
