import math

import numpy as np
import pytest

import c10
from c10 import special
from c10.testing import assert_close

X = c10.tensor([1e-3, 0.5, 1.99, 2.01, 3.99, 4.01, 9.9, 10.1, 19.9, 20.1, 60], dtype=c10.float64)
ANGLES = (c10.arange(400, dtype=c10.float64)[:, None] + 0.5) * math.pi / 400


@pytest.fixture(params=[(c10.float64, 1e-12), (c10.float32, 5e-6)], ids=["float64", "float32"])
def precision(request):
    return request.param


@pytest.mark.parametrize("order", [0, 1])
def test_against_integrals(order, precision):
    dtype, tolerance = precision
    x, t = X.to(dtype).double(), c10.arange(0.025, 14, 0.05, dtype=c10.float64)[:, None]
    i = ((x * (ANGLES.cos() - 1)).exp() * (order * ANGLES).cos()).mean(0)
    k = ((x * (1 - t.cosh())).exp() * (order * t).cosh()).sum(0) * 0.05
    wanted = {
        f"i{order}e": i,
        f"i{order}": i * x.exp(),
        f"scaled_modified_bessel_k{order}": k,
        f"modified_bessel_k{order}": k / x.exp(),
        f"bessel_j{order}": (order * ANGLES - x * ANGLES.sin()).cos().mean(0),
    }
    for name, values in wanted.items():
        found, margin = getattr(special, name)(x.to(dtype)).double(), "_j" in name
        assert_close(found, values, rtol=tolerance, atol=tolerance / 10 * margin)


def test_the_wronskian_of_j_and_y(precision):
    x = X.to(precision[0])
    found = special.bessel_j1(x) * special.bessel_y0(x) - special.bessel_j0(x) * special.bessel_y1(
        x
    )
    assert_close(found, 2 / (math.pi * x), rtol=precision[1], atol=0)
    assert special.bessel_y0(x.new_tensor(0.8935769662791675)).abs() < precision[1]


def test_limits_and_symmetry():
    ends = c10.tensor([0, math.inf, -math.inf])
    assert special.i0(ends).tolist() == [1, math.inf, math.inf]
    assert special.i1e(ends).tolist() == [0, 0, 0]
    assert special.bessel_y1(ends[:2]).tolist() == [-math.inf, 0]
    assert special.modified_bessel_k1(ends[:2]).tolist() == [math.inf, 0]
    assert special.i0(c10.tensor(91.0)).isfinite()
    assert c10.equal(special.bessel_j1(-X), -special.bessel_j1(X))


def test_zeta():
    assert special.zeta(X.new_tensor(2), 1).item() == pytest.approx(math.pi**2 / 6, rel=1e-14)
    q = X.new_tensor([0.1, 30, -0.5, -7.3])
    assert_close(special.zeta(3, q) - special.zeta(3, q + 1), q**-3, rtol=1e-11, atol=0)
    assert special.zeta(c10.tensor([1.0, 2]), c10.tensor([1.0, -2])).tolist() == [math.inf] * 2


def test_mvlgamma():
    wanted = math.log(math.pi) / 2 + math.lgamma(3) + math.lgamma(2.5)
    assert c10.tensor(3).mvlgamma(2).item() == pytest.approx(wanted)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_parts_and_neighbours_of_floats(kind):
    limits = np.finfo(kind)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.3, 1 - limits.epsneg, 1, 8, limits.max]
    values = np.array([*sizes, np.inf], kind)
    values = np.concatenate([values, -values, np.array([np.nan], kind)])
    x = c10.from_numpy(values)
    mantissa, exponent = x.frexp()
    np.testing.assert_array_equal(np.stack([mantissa.numpy(), exponent.numpy()]), np.frexp(values))
    np.testing.assert_array_equal(c10.ldexp(mantissa, exponent).numpy(), values)
    with np.errstate(over="ignore"):
        wanted = np.nextafter(values[:, None], values)
    np.testing.assert_array_equal(c10.nextafter(x[:, None], x).numpy(), wanted)


def test_logaddexp2():
    x = c10.tensor([3, 1e30, -math.inf, math.inf])
    assert_close(c10.logaddexp2(x, x), x + 1)


@pytest.mark.parametrize("dtype", [c10.float16, c10.bfloat16, c10.float32, c10.float64])
def test_the_kernels_on_bits_agree_with_the_definitions(dtype):
    info = c10.finfo(dtype)
    sizes = [0.0, 0.75, 1, info.tiny, info.max, info.tiny * info.eps, math.inf, math.nan]
    x = c10.tensor([[size, -size] for size in sizes], dtype=dtype).view(-1)
    pair = c10.broadcast_tensors(x, x[:, None])
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    assert_close(c10.nextafter(*pair), c10.nextafter.apply_definition(tuple(pair)), **exact)
    for part in x[:10], x:
        assert_close(c10.frexp(part), c10.frexp.apply_definition((part,)), **exact)


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
@pytest.mark.parametrize("count", [3, 9, 37, 63])
def test_a_short_run_gives_the_bits_of_a_long_one(dtype, count):
    x = c10.linspace(0.1, 30, 300, dtype=dtype).roll(7)
    for op in c10.special.bessel_y1, lambda x: c10.igamma(x / 2 + 1, x), lambda x: x.sin().erfinv():
        assert op(x[:count]).equal(op(x)[:count])


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
def test_a_gamma_distribution_of_huge_shape_has_half_its_mass_below_its_mean(dtype):
    shapes = c10.tensor([1e12, 1e15, 1e20, 1e30], dtype=dtype)
    assert (c10.igamma(shapes, shapes) - 0.5).abs().max() < 1e-5
