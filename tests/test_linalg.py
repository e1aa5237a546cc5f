import numpy as np
import pytest
import scipy.linalg

import c10
from c10 import linalg
from c10.autograd import gradcheck, gradgradcheck

# On both sides of each width of the small kernels, and of the change to LAPACK.
SIZES = [1, 3, 4, 5, 8, 9, 16, 17, 40]


def matrices(*shape, dtype="float64"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def definite(*batch, n, dtype="float64"):
    a = matrices(*batch, n, n, dtype=dtype)
    return a @ a.mT + n * np.eye(n, dtype=dtype)


def strided(array):
    """The same values, transposed in memory and with gaps."""
    return c10.tensor(np.repeat(array.T, 2, axis=0))[::2].T


def assert_close(tensor, array):
    tolerance = 2e-3 if tensor.dtype is c10.float32 else 1e-9
    assert tensor.shape == array.shape
    np.testing.assert_allclose(tensor.numpy(), array, tolerance, tolerance)


@pytest.mark.parametrize("make", [c10.tensor, strided])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", [(), (3, 7)])
@pytest.mark.parametrize("n", SIZES)
def test_systems_against_numpy(n, batch, dtype, make):
    # Reversing the rows of a dominant diagonal keeps it well conditioned and forces exchanges.
    symmetric, b = definite(*batch, n=n, dtype=dtype) / n, matrices(n, 3, dtype=dtype)
    a = (symmetric + np.triu(symmetric))[..., ::-1, :] / 4
    assert_close(linalg.inv(make(a)), np.linalg.inv(a))
    assert_close(linalg.solve(make(a), make(b)), np.linalg.solve(a, b))
    assert_close(linalg.solve(make(a), make(b[:, 0])), np.linalg.solve(a, b[:, 0]))
    assert_close(linalg.det(make(a)), np.linalg.det(a))
    for ours, theirs in zip(linalg.slogdet(make(a)), np.linalg.slogdet(a), strict=True):
        assert_close(ours, theirs)
    for upper, triangle in (True, np.triu), (False, np.tril):
        factor = linalg.cholesky(make(triangle(symmetric)), upper=upper)
        assert_close(factor, np.linalg.cholesky(symmetric, upper=upper))
        solution = linalg.solve_triangular(make(symmetric), make(b), upper=upper)
        assert_close(solution, np.linalg.solve(triangle(symmetric), b))
    assert_close(linalg.lu_solve(*linalg.lu_factor(make(a)), make(b)), np.linalg.solve(a, b))


@pytest.mark.parametrize("shape", [(4, 4), (6, 3), (3, 7), (2, 20, 9), (0, 3), (0, 2, 2)])
def test_factorisations_rebuild_the_matrix(shape):
    a = matrices(*shape)
    u, s, vh = linalg.svd(strided(a), full_matrices=False)
    assert_close(u * s.unsqueeze(-2) @ vh, a)
    assert_close(linalg.svdvals(strided(a)), np.linalg.svdvals(a))
    for mode in "reduced", "complete":
        q, r = linalg.qr(strided(a), mode)
        assert_close(q @ r.triu(), a)
        assert_close(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), (q.mT @ q).shape))
    assert_close(c10.linalg.multi_dot([c10.eye(2).double()] * 3), np.eye(2))
    permutation, lower, upper = linalg.lu(strided(a))
    assert_close(permutation @ lower @ upper, a)
    assert_close(linalg.pinv(strided(a)), np.linalg.pinv(a))
    values, vectors = linalg.eigh(strided(a.mT @ a))
    assert_close(vectors * values.unsqueeze(-2) @ vectors.mT, a.mT @ a)


@pytest.mark.parametrize("function", [linalg.inv, linalg.det, linalg.cholesky])
def test_a_result_does_not_depend_on_its_batch(function):
    batch = c10.tensor(definite(19, n=7, dtype="float32"))
    assert function(batch).tolist() == [function(matrix).tolist() for matrix in batch]


def test_functions_of_matrices():
    a, b = matrices(5, 5), matrices(7, 5)
    assert_close(c10.matrix_exp(c10.tensor(np.stack([a, a / 99]))), scipy.linalg.expm([a, a / 99]))
    assert_close(linalg.matrix_power(c10.tensor(a), -3), np.linalg.matrix_power(a, -3))
    assert_close(
        linalg.lstsq(c10.tensor(b), c10.tensor(b[:, 0] + 1))[0], np.linalg.lstsq(b, b[:, 0] + 1)[0]
    )
    flat = c10.tensor(b[:, :2] @ a[:2])
    assert linalg.matrix_rank(flat).item() == linalg.lstsq(flat, flat).rank.item() == 2
    for order in "fro", "nuc", 1, -1, 2, -2, np.inf:
        assert_close(linalg.norm(c10.tensor(b), order), np.asarray(np.linalg.norm(b, order)))
    assert_close(
        c10.cross(c10.tensor(b[:, :3]), c10.tensor(b[:, 2:])), np.cross(b[:, :3], b[:, 2:])
    )


@pytest.mark.parametrize("n", [3, 20])
def test_failures_name_the_matrix_or_go_in_info(n):
    a = c10.tensor(definite(300, n=n))
    a[250, 1] = a[250, :, 1] = 0
    for function in linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a):
        with pytest.raises(linalg.LinAlgError, match="batch element 250"):
            function(a)
    for function in linalg.inv_ex, linalg.cholesky_ex:
        assert function(a).info.tolist() == [0] * 250 + [2] + [0] * 49
    assert linalg.det(a)[250] == 0
    a[0, 1, 1] = float("nan")
    for function in linalg.svd, linalg.eigh, linalg.cholesky:
        with pytest.raises(linalg.LinAlgError, match="batch element 0"):
            function(a)


@pytest.mark.parametrize(
    "function",
    [
        linalg.inv,
        linalg.det,
        linalg.svdvals,
        c10.matrix_exp,
        lambda a: linalg.slogdet(a)[1],
        lambda a: linalg.solve(a, a[0]),
        lambda a: linalg.solve_triangular(a, a.T, upper=False, left=False),
        lambda a: linalg.cholesky(a @ a.T),
        lambda a: c10.cholesky_solve(a, a.tril()),
        lambda a: linalg.lu_factor(a).LU,
        lambda a: [part * part for part in linalg.eigh(a + a.T)],
        lambda a: [part * part for part in linalg.svd(a[:2], False)],
        lambda a: [*linalg.qr(a[:2]), *linalg.qr(a[:, :2])],
        lambda a: linalg.pinv(a[:, :1] * a[:1]),
    ],
)
def test_first_and_second_derivatives(function):
    c10.manual_seed(0)
    a = c10.tensor(matrices(3, 3) + 2 * np.eye(3), requires_grad=True)
    assert gradcheck(function, a) and gradgradcheck(function, a)


def test_a_singular_matrix_has_a_determinant_gradient():
    a = c10.tensor([[1.0, 2.0], [2.0, 4.0]], dtype=c10.float64, requires_grad=True)
    linalg.det(a).backward()
    assert_close(a.grad, np.array([[4.0, -2], [-2, 1]]))


@pytest.mark.parametrize("name", ["cholesky", "eigh", "qr", "svd", "svdvals"])
def test_a_vast_batch_of_empty_matrices_is_no_work(name):
    results = getattr(c10.linalg, name)(c10.empty(2**40, 0, 0))
    for result in results if isinstance(results, tuple) else [results]:
        assert result.shape[:2] == (2**40, 0)
