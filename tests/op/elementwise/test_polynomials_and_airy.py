"""Orthogonal polynomials, Airy's function and the spherical Bessel function, against SciPy."""

import numpy as np
import pytest

import c10

reference = pytest.importorskip("scipy.special")


def third_kind(n, x, sign=-1):
    return reference.eval_chebyu(n, x) + sign * reference.eval_chebyu(n - 1, x)


CHEBYSHEV = {
    "t": reference.eval_chebyt,
    "u": reference.eval_chebyu,
    "v": third_kind,
    "w": lambda n, x: third_kind(n, x, 1),
}
POLYNOMIALS = {
    **{f"chebyshev_polynomial_{kind}": f for kind, f in CHEBYSHEV.items()},
    **{
        f"shifted_chebyshev_polynomial_{kind}": lambda n, x, f=f: f(n, 2 * x - 1)
        for kind, f in CHEBYSHEV.items()
    },
    "hermite_polynomial_h": reference.eval_hermite,
    "hermite_polynomial_he": reference.eval_hermitenorm,
    "laguerre_polynomial_l": reference.eval_laguerre,
    "legendre_polynomial_p": reference.eval_legendre,
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    f, x, n = getattr(c10.special, name), np.linspace(-2, 2, 17), np.arange(14)[:, None]
    expected = POLYNOMIALS[name](n, x)
    np.testing.assert_allclose(f(c10.tensor(x), c10.tensor(n)), expected, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(f(c10.tensor(x), 7.9), expected[7], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(f(0.5, c10.arange(14)), expected[:, 10], rtol=1e-4, atol=1e-5)
    assert f(c10.tensor([0.3, c10.inf]), c10.tensor([[-1], [0]])).tolist() == [[0, 0], [1, 1]]
    batched = c10.vmap(lambda n: f(c10.tensor(x), n))(c10.arange(14))
    np.testing.assert_allclose(batched, expected, rtol=1e-11, atol=1e-11)
    with pytest.raises(RuntimeError, match="expected degrees up to"):
        f(c10.ones(1), c10.inf)


def test_a_chebyshev_polynomial_of_a_high_degree():
    x = c10.tensor([0.5, 1.0], dtype=c10.float64)
    assert c10.special.chebyshev_polynomial_t(x, 6 * 10**9 + 3).tolist() == [-1, 1]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-13), (np.float32, 3e-5)])
def test_airy_and_spherical_bessel(dtype, tolerance):
    x = np.linspace(-20, 15, 701).astype(dtype)
    wide, found = x.astype(np.float64), c10.special.airy_ai(c10.tensor(x)).numpy()
    expected = reference.airy(wide)[0]
    np.testing.assert_allclose(found[x < 0], expected[x < 0], atol=tolerance, rtol=0)
    np.testing.assert_allclose(found[x >= 0], expected[x >= 0], rtol=tolerance)
    found = c10.special.spherical_bessel_j0(c10.tensor(x))
    np.testing.assert_allclose(found, np.sinc(wide / np.pi), atol=tolerance / 50)
