import math

import numpy as np
import pytest

import c10
from c10.testing import assert_close, make_tensor


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        ([1.0, math.inf], [1.0 + 1e-6, math.inf], {}),
        ([math.nan], [math.nan], {"equal_nan": True}),
        ([10], [11], {"rtol": 0.1, "atol": 0}),
        ([1], [1.0], {"check_dtype": False}),
        ([], [], {}),
    ],
)
def test_close(actual, expected, options):
    assert_close(c10.tensor(actual), c10.tensor(expected), **options)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([1.0, 2.0], [1.0, 2.001], r"1 / 2 .*\n.* at index \(1,\)"),
        ([math.nan], [math.nan], "not close"),
        ([1.0], [math.inf], "not close"),
        ([2**62], [2**62 + 1], "not equal"),
        ([True], [False], "not equal"),
        (1.0, 2.0, "Expected 2.0 but got 1.0"),
        ([1], [1.0], "dtype"),
        ([1], [[1]], "shape"),
    ],
)
def test_not_close(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(c10.tensor(actual), c10.tensor(expected))


def test_containers_numbers_and_messages():
    assert_close({"a": [np.ones(2), None, 1.0]}, {"a": (np.ones(2), None, np.float32(1))})
    with pytest.raises(AssertionError, match=r"(?s)^mine: .*item \['a'\]\[1\]"):
        assert_close({"a": [0, 1]}, {"a": [0, 2]}, msg=lambda text: f"mine: {text}")
    with pytest.raises(AssertionError, match="lengths"):
        assert_close([1], [1, 2])
    with pytest.raises(TypeError):
        assert_close(c10.ones(1), np.ones(1))
    with pytest.raises(ValueError, match="rtol and atol"):
        assert_close(1, 1, rtol=0.1)


@pytest.mark.parametrize("dtype", [c10.uint8, c10.int64, c10.bfloat16, c10.float64])
def test_make_tensor(dtype):
    c10.manual_seed(0)
    made = make_tensor(
        (40, 50), dtype=dtype, device="cpu", low=-3, high=4, noncontiguous=True, exclude_zero=True
    )
    assert (made.shape, made.dtype, made.is_contiguous()) == ((40, 50), dtype, False)
    assert -3 <= made.min().item() < 3 <= made.max().item() < 4 and made.ne(0).all()
    with pytest.raises(ValueError, match="low"):
        make_tensor(1, dtype=dtype, device="cpu", low=2, high=1)
