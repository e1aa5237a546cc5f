import itertools

import numpy as np
import pytest
from scipy import special

import c10

LINE = np.r_[np.linspace(-26, 37, 631), np.inf, -np.inf, np.nan, 1e18, -1e15]
SHAPES = np.repeat(np.logspace(0, 4, 9), 13)
GAMMA = np.c_[
    np.array([*itertools.product(np.r_[np.logspace(-8, 3, 34), 0, np.inf], repeat=2)]).T,
    [SHAPES, abs(SHAPES + np.tile(np.arange(-6, 7), 9) * SHAPES**0.5)],
]
ARGUMENTS = {
    **dict.fromkeys(["ndtr", "log_ndtr", "erfcx", "entr"], (LINE,)),
    "ndtri": (np.r_[np.logspace(-300, 0, 901), 1 - np.logspace(-15, 0, 46), -1, 2, np.nan],),
    "xlog1py": ([0, 0, 2, 2, 0], [-1, 3, 1e-20, -1, np.nan]),
    **dict.fromkeys(["gammainc", "gammaincc"], tuple(GAMMA)),
}


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 3e-5), ("f8", 1e-11)])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_tails_follow_scipy(name, dtype, rtol):
    arguments = [np.asarray(values, dtype) for values in ARGUMENTS[name]]
    got = getattr(c10.special, name)(*map(c10.tensor, arguments)).numpy()
    with np.errstate(over="ignore"):
        expected = getattr(special, name)(*(a.astype("f8") for a in arguments)).astype(dtype)
    np.testing.assert_allclose(got, expected, rtol, np.finfo(dtype).tiny)


def test_the_slope_of_log_ndtr_far_out():
    slopes = c10.func.vmap(c10.func.grad(c10.special.log_ndtr))(c10.tensor([-1e9, -50, 50]))
    assert slopes.tolist() == pytest.approx([1e9, 50.01998, 0], rel=1e-6)


def test_lgamma_of_negative_floats():
    edges = [0, -0.0, -1, -2, -1e-40, -1e-9, -2.457, -8388607.5, -1e30, 1e31, 3e38, np.nan]
    x = c10.cat([c10.linspace(-30, 3, 997), c10.tensor([*edges, np.inf, -np.inf])])
    expected = x.double().lgamma().float()
    c10.testing.assert_close(x.lgamma(), expected, rtol=2e-7, atol=0, equal_nan=True)
