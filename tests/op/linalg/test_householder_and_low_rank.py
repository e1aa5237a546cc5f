import numpy as np
import pytest

import c10
from c10.testing import assert_close


def randn(*shape):
    return c10.randn(shape, dtype=c10.float64)


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (2, 4)])
def test_geqrf_packs_as_lapack_does(shape):
    a = randn(*shape)
    packed, tau = a.geqrf()
    theirs, factors = np.linalg.qr(a.numpy(), "raw")
    assert_close((packed, tau), (c10.tensor(theirs.T), c10.tensor(factors)))
    assert_close(c10.ormqr(packed, tau, packed.triu()), a)
    assert_close(c10.ormqr(packed, tau, a.T, left=False), packed.triu().T)
    assert_close(c10.orgqr(packed[:, : len(tau)], tau) @ packed.triu()[: len(tau)], a)


@pytest.mark.parametrize("dtype", [c10.float64, c10.complex128])
@pytest.mark.parametrize("count", [1, 40])
def test_kernels_of_reflections_agree_with_their_definitions(dtype, count):
    packed, tau = c10.randn(2, 70, 40, dtype=dtype).geqrf()
    tau, other = tau[:, :count], c10.randn(2, 70, 9, dtype=dtype)
    product = c10.linalg.householder_product
    assert_close(product(packed, tau), product.apply_definition((packed, tau)))
    for left, transpose in np.ndindex(2, 2):
        args = packed, tau, other if left else other.mT, bool(left), bool(transpose)
        assert_close(c10.ormqr(*args), c10.ormqr.apply_definition(args))


def test_tensor_systems():
    a, x = randn(6, 2, 3), randn(2, 3)
    b = c10.tensordot(a, x)
    assert_close(c10.linalg.tensorsolve(a, b), x)
    assert_close(c10.linalg.tensorsolve(a.movedim(2, 0), b, dims=[0]), x)
    assert_close(c10.linalg.tensorinv(a, 1) @ b, x)
    assert c10.vander(c10.tensor([2, 3]), 3).tolist() == [[4, 2, 1], [9, 3, 1]]


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_low_rank_factors_are_exact_for_a_low_rank(shape):
    a = randn(2, shape[0], 3) @ randn(3, shape[1])
    u, s, v = c10.svd_lowrank(a, 4)
    assert_close(u * s[:, None] @ v.mT, a)
    wanted = c10.linalg.svdvals(a - a.mean(1, keepdim=True))[:, :3]
    assert_close(c10.pca_lowrank(a + 5, 3)[1], wanted)


def test_norms_of_rows():
    x = c10.tensor([[3.0, 4], [0, 1], [0, 0]])
    assert_close(x.renorm(2, 0, 2.5), c10.tensor([[1.5, 2], [0, 1], [0, 0]]))
    assert c10.pdist(x, 1).tolist() == [6, 7, 1]
