import itertools

import numpy as np
import pytest

import c10

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("step", [1, -1, 2, 3, 4, 7])
def test_every_pair_of_dtypes(step):
    for source, target in itertools.product(DTYPES, DTYPES):
        array = (np.arange(5000) % 400 / 4).astype(source)[::step]
        assert np.array_equal(
            c10.from_numpy(array).to(getattr(c10, target)).numpy(), array.astype(target)
        )


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3, 700), (700, 3), (37, 41), (300, 131)])
def test_transposes(dtype, shape):
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    assert np.array_equal(c10.from_numpy(array).t().contiguous().numpy(), array.T)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float16_at_every_value_and_tie():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    exact = halves.astype("float32")
    np.testing.assert_array_equal(c10.from_numpy(halves).float().numpy(), exact)
    ties = (exact[:-1] + exact[1:]) / 2
    floats = np.concatenate([ties, np.nextafter(ties, 0), np.float32([65519.99, 65520, 1e9])])
    np.testing.assert_array_equal(c10.from_numpy(floats).half().numpy(), floats.astype("float16"))


def test_bfloat16_rounds_to_even():
    values = c10.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.4e38] * 9)
    assert values.bfloat16().tolist() == [1, 1 + 2**-6, 1 + 2**-7, np.inf] * 9


def test_floats_that_no_integer_holds():
    values = c10.tensor([np.nan, np.inf, -np.inf, 1e30, -2.9] * 9)
    assert values.long().tolist() == ([-(2**63)] * 4 + [-2]) * 9
    assert values.int().tolist() == ([-(2**31)] * 4 + [-2]) * 9
    assert values.byte().tolist() == [0, 0, 0, 0, 254] * 9


def test_any_byte_but_zero_is_true():
    odd = c10.from_numpy(np.array([0, 1, 2, 128, 255] * 20, "uint8").view("bool"))
    truth = [0, 1, 1, 1, 1] * 20
    ones = c10.ones(100, dtype=c10.bool)
    results = [odd.float(), odd.byte(), odd & ones, odd == ones, ~odd ^ ones, odd * odd, odd + odd]
    for result in [*results, c10.where(odd, 1, 0)]:
        assert result.tolist() == truth
