"""The L D L^T factorisation, against LAPACK's."""

import numpy as np
import pytest

import c10


def indefinite(*shape):
    a = np.random.default_rng(sum(shape)).normal(size=shape)
    return a + a.swapaxes(-1, -2)


@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_factors_are_packed_as_lapack_packs_them(n):
    lapack = pytest.importorskip("scipy.linalg.lapack")
    a = indefinite(20, n, n)
    a[0, :, n // 2] = a[0, n // 2] = 0
    packed, pivots, info = c10.linalg.ldl_factor_ex(c10.tensor(np.tril(a)))
    assert n == 1 or (pivots < 0).any()
    for i, matrix in enumerate(a):
        expected = lapack.dsytrf(matrix, lower=1)
        np.testing.assert_allclose(packed[i], np.tril(expected[0]), atol=1e-12)
        assert (pivots[i].tolist(), info[i].item()) == (expected[1].tolist(), expected[2])
    with pytest.raises(RuntimeError, match="expected an invertible matrix"):
        c10.linalg.ldl_factor(c10.tensor(a))


@pytest.mark.parametrize("n", [0, 1, 2, 9])
def test_solving(n):
    a, b = c10.tensor(indefinite(10, n, n)), c10.randn(2, 1, n, 3, dtype=c10.float64)
    x = c10.linalg.ldl_solve(*c10.linalg.ldl_factor(a), b)
    c10.testing.assert_close(a @ x, b.expand_as(x))


@pytest.mark.parametrize("pivot", [0, 3, -3])
def test_a_bad_pivot(pivot):
    with pytest.raises((RuntimeError, IndexError)):
        c10.linalg.ldl_solve(c10.eye(2), c10.tensor([pivot, pivot]), c10.ones(2, 1))
