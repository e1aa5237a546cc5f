"""How far the floating-point loops are from the true values, in units of the last place."""

import numpy as np
import pytest
from scipy import special

import c10
from c10.op import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EXACT = np.longdouble
# Where a long double is a double, the reference has an error of its own.
SLACK = 0 if np.finfo(EXACT).eps < 1e-17 else 2


def in_double(function):
    return lambda *args: function(*(x.astype("float64") for x in args))


# The reference, and the bounds in float32 and float64. SciPy's own error is in the second.
UNARY = {
    "acos": (np.arccos, 2, 2),
    "acosh": (np.arccosh, 3, 3),
    "asin": (np.arcsin, 3, 2),
    "asinh": (np.arcsinh, 3, 3),
    "atan": (np.arctan, 3, 2),
    "atanh": (np.arctanh, 3, 3),
    "cos": (np.cos, 3, 3),
    "cosh": (np.cosh, 2, 2),
    "erf": (in_double(special.erf), 3, 5),
    "erfinv": (in_double(special.erfinv), 5, 20),
    "exp": (np.exp, 1.5, 1.5),
    "exp2": (np.exp2, 2, 2),
    "expm1": (np.expm1, 3, 3),
    "log": (np.log, 2, 2),
    "log10": (np.log10, 3, 3),
    "log1p": (np.log1p, 2, 2),
    "log2": (np.log2, 3, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5, 1.5),
    "sigmoid": (lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))), 3, 3),
    "sin": (np.sin, 3, 3),
    "sinh": (np.sinh, 3, 3),
    "sqrt": (np.sqrt, 0.5, 0.501),
    "tan": (np.tan, 4, 2),
    "tanh": (np.tanh, 3, 3),
}
BINARY = {
    "atan2": (np.arctan2, 3, 2),
    "fmod": (np.fmod, 0, 0),
    "hypot": (np.hypot, 1.5, 1.5),
    "pow": (np.power, 0.6, 2),
    "remainder": (np.remainder, 0.5, 0.501),
}


def landmarks(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        info.eps,
        0.5,
        1,
        2,
        3,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array(sizes + [-size for size in sizes], dtype)


def arguments(dtype, seed=0):
    """Random bits, ordinary values, and those near 1 and near where exp leaves the range."""
    rng = np.random.default_rng(seed)
    info, signs = np.finfo(dtype), rng.choice([-1, 1], 5000)
    parts = [
        np.frombuffer(rng.bytes(20_000 * info.bits // 8), dtype) + 0,  # which quiets each NaN
        *(rng.normal(size=8000) * scale for scale in (0.3, 2, 30, 1e5)),
        signs * (1 + rng.normal(size=5000) * np.exp(rng.uniform(np.log(info.eps), -1, 5000))),
        np.log(info.max) * signs * rng.uniform(0.98, 1.01, 5000),
        np.log(info.smallest_subnormal) * rng.uniform(0.8, 1.01, 5000),
        np.arange(1, 2000) * np.pi / 2,
    ]
    return np.concatenate([*parts, landmarks(dtype)], dtype=dtype)


def check(name, reference, bound, *args):
    got = getattr(ops, name)(*map(c10.from_numpy, args)).numpy()
    exact = reference(*(x.astype(EXACT) for x in args))
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    places = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))
    errors = np.where(finite, abs(got - exact) / places, 0)
    worst = errors.argmax()
    assert errors[worst] <= bound, [x[worst] for x in (*args, got, rounded)]
    if name != "remainder":  # whose zero has the sign of the dividend, as in PyTorch
        assert (np.signbit(got) == np.signbit(rounded))[finite].all()


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    reference, single, double = UNARY[name]
    check(name, reference, single, arguments("float32"))
    check(name, reference, double + SLACK, arguments("float64"))


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    reference, single, double = BINARY[name]
    for dtype, bound in (("float32", single), ("float64", double + SLACK)):
        a, b = arguments(dtype)[::3], arguments(dtype, 1)[::3]
        check(name, reference, bound, a, b)
        check(name, reference, bound, a, np.random.default_rng(2).permutation(b))
        check(name, reference, bound, *map(np.ravel, np.meshgrid(*[landmarks(dtype)] * 2)))


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
def test_whole_powers_and_logarithms_are_exact(dtype):
    n = c10.arange(-149, 128, dtype=dtype)
    assert n.exp2().tolist() == (2**n).tolist() == [2.0**k for k in range(-149, 128)]
    assert n.exp2().log2().tolist() == n.tolist()
    assert c10.tensor([10.0**k for k in range(23)], dtype=dtype).log10().tolist() == [*range(23)]


def test_erfc():
    mpmath = pytest.importorskip("mpmath")
    check("erfc", in_double(special.erfc), 6, arguments("float32"))
    with mpmath.workdps(25):
        exact = np.vectorize(lambda x: EXACT(str(mpmath.erfc(float(x)))))
        check("erfc", exact, 6 + SLACK, np.linspace(-6, 27, 400))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-7), ("float64", 1e-13)])
def test_gamma_family(dtype, tolerance):
    x = np.concatenate([np.linspace(-20.3, 40, 3001), np.geomspace(1e-6, 1e36, 500)], dtype=dtype)
    x = x[abs(x - np.minimum(x.round(), 0)) > 1e-7]
    tensor, wide = c10.from_numpy(x), x.astype("float64")
    close = {"rtol": tolerance, "atol": tolerance}
    np.testing.assert_allclose(tensor.lgamma().numpy(), special.gammaln(wide), **close)
    np.testing.assert_allclose(tensor.digamma().numpy(), special.digamma(wide), **close)
    for n in (1, 2, 3):
        close = {"rtol": 10 * tolerance, "atol": 100 * tolerance}
        np.testing.assert_allclose(tensor.polygamma(n).numpy(), special.polygamma(n, wide), **close)
    poles = c10.from_numpy(np.array([0, -0.0, -3, np.inf], dtype))
    assert poles.lgamma().tolist() == [np.inf] * 4
    np.testing.assert_array_equal(poles.digamma().numpy(), [-np.inf, np.inf, np.nan, np.inf])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-7), ("float64", 2e-15)])
def test_gelu(dtype, tolerance):
    x = np.concatenate([np.linspace(-12, 12, 20_001), [-1e30, 1e30]], dtype=dtype)
    exact = x * special.ndtr(x.astype("float64"))
    got = ops.gelu(c10.from_numpy(x)).numpy()
    np.testing.assert_allclose(got, exact, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_depend_on_neither_position_nor_neighbours(dtype):
    x = c10.from_numpy(np.random.default_rng(3).permutation(arguments(dtype))[:150])
    for name in [*UNARY, "gelu", "silu", "mish", "softplus", "erfc", "lgamma", "digamma"]:
        op = getattr(ops, name)
        np.testing.assert_array_equal(op(x).numpy(), [op(item).item() for item in x], name)
