import numpy as np
import pytest
import scipy.linalg

import c10
from c10 import linalg
from c10.autograd import gradcheck, gradgradcheck

# On both sides of each width of the small kernels, and of the change to blocks.
SIZES = [1, 3, 4, 5, 8, 9, 16, 17, 33, 70]
OBLONG = [(6, 3), (3, 7), (5, 6), (2, 20, 9), (17, 40), (70, 50), (300, 270), (4200, 9)]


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [150, 290])
def test_large_systems_on_any_number_of_threads(n, dtype):
    a, b = np.linalg.qr(matrices(n, n, dtype=dtype)).Q, matrices(n, 133, dtype=dtype)
    symmetric = definite(n=n, dtype=dtype) / n
    expected = [
        (lambda: linalg.solve(strided(a), strided(b)), a.T @ b),
        (lambda: linalg.solve(strided(a), strided(b.T), left=False), b.T @ a.T),
        (lambda: linalg.inv(strided(a)), a.T),
        (lambda: linalg.lu_factor(strided(a)).pivots, scipy.linalg.lu_factor(a)[1] + 1),
        (lambda: linalg.cholesky(strided(np.tril(symmetric))), np.linalg.cholesky(symmetric)),
        (lambda: linalg.qr(strided(b)).Q, np.linalg.qr(b).Q),
        (lambda: linalg.lstsq(strided(b), strided(a)).solution, np.linalg.lstsq(b, a)[0]),
    ]
    for ours, theirs in expected:
        c10.set_num_threads(1)
        assert_close(alone := ours(), theirs)
        c10.set_num_threads(3)
        assert ours().equal(alone)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), *OBLONG, (0, 3), (0, 2, 2)])
def test_factorisations_rebuild_the_matrix(shape, dtype):
    a = matrices(*shape, dtype=dtype) / max(shape) ** 0.5
    u, s, vh = linalg.svd(strided(a), full_matrices=False)
    assert_close(u * s.unsqueeze(-2) @ vh, a)
    assert_close(linalg.svdvals(strided(a)), np.linalg.svdvals(a))
    if max(shape) > 1000:  # Its square factors would be large.
        return
    u, s, vh = linalg.svd(strided(a))
    assert_close(u[..., : s.shape[-1]] * s.unsqueeze(-2) @ vh[..., : s.shape[-1], :], a)
    for q in u, vh:
        assert_close(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), q.shape))
    for mode in "reduced", "complete":
        q, r = linalg.qr(strided(a), mode)
        assert_close(q @ r.triu(), a)
        assert_close(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), (q.mT @ q).shape))
    permutation, lower, upper = linalg.lu(strided(a))
    assert_close(permutation @ lower @ upper, a)
    assert_close(linalg.pinv(strided(a)), np.linalg.pinv(a))
    values, vectors = linalg.eigh(strided(a.mT @ a))
    assert_close(vectors * values.unsqueeze(-2) @ vectors.mT, a.mT @ a)


@pytest.mark.parametrize(("dtype", "power"), [("float32", 120), ("float64", 1000)])
@pytest.mark.parametrize("sign", [1, -1])
def test_factorisations_of_matrices_whose_squares_cannot_be_held(dtype, power, sign):
    a, scale = c10.tensor(definite(n=20, dtype=dtype) / 20), 2.0 ** (sign * power)
    for function in linalg.svdvals, linalg.eigvalsh, lambda a: linalg.qr(a).R:
        assert_close(function(a * scale) / scale, function(a).numpy())
    assert_close(linalg.lstsq(a * scale, a * scale).solution, np.eye(20))


@pytest.mark.parametrize("shape", [(3, 5), (6, 4), (10, 30), (30, 10)])
def test_full_singular_vectors_are_pytorchs(shape):
    torch = pytest.importorskip("torch")
    a = matrices(*shape)
    found = linalg.svd(c10.tensor(a)), torch.linalg.svd(torch.tensor(a))
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours.abs(), theirs.abs().numpy())


@pytest.mark.parametrize("rank", [0, 2, -1, None])
@pytest.mark.parametrize("shape", [(4, 4), *OBLONG])
def test_least_squares(shape, rank):
    a, b = matrices(*shape), matrices(*shape[:-1], 2)
    if rank is not None:
        rank %= min(shape[-2:])
        a = a[..., :rank] @ a[..., :rank, :]
    found = linalg.lstsq(strided(a), strided(b), 1e-10)
    assert_close(found.solution, np.linalg.pinv(a, 1e-10) @ b)
    assert_close(found.rank, np.asarray(np.linalg.matrix_rank(a, rtol=1e-10)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 40])
def test_matrix_exp(n, dtype):
    a = matrices(n, n, dtype=dtype) / n**0.5
    a = np.stack([a, a / 99, (a - a.T) * 9, np.triu(a, 1) * 5, a * 0])
    ours, theirs = c10.matrix_exp(strided(a)).numpy(), scipy.linalg.expm(a.astype(float))
    errors = abs(ours - theirs).max((1, 2)) / abs(theirs).max((1, 2))
    assert errors.max() < 200 * np.finfo(dtype).eps


@pytest.mark.parametrize("n", [2, 20])
def test_a_nan_spreads_and_is_not_taken_for_a_zero(n):
    a = c10.ones(n, n)
    a[0, 0] = np.nan
    assert linalg.inv(a).isnan().all() and linalg.det(a).isnan()
    assert linalg.matrix_power(a, 0).equal(c10.eye(n))


def test_lu_refuses_a_singular_matrix_and_pivots_out_of_range():
    with pytest.raises(RuntimeError, match="pivot 2 is zero"):
        linalg.lu_factor(c10.ones(2, 2))
    assert linalg.lu(c10.ones(2, 2)).U.tolist() == [[1, 1], [0, 0]]
    for pivots in [0, 2], [1, 3], [1]:
        with pytest.raises(RuntimeError, match="pivots"):
            linalg.lu_solve(c10.eye(2), c10.tensor(pivots, dtype=c10.int32), c10.ones(2, 1))


@pytest.mark.parametrize("function", [linalg.inv, linalg.det, linalg.cholesky])
def test_a_result_does_not_depend_on_its_batch(function):
    batch = c10.tensor(definite(19, n=7, dtype="float32"))
    assert function(batch).tolist() == [function(matrix).tolist() for matrix in batch]


def test_functions_of_matrices():
    a, b = matrices(5, 5), matrices(7, 5)
    assert_close(c10.linalg.multi_dot([c10.tensor(a)] * 3), a @ a @ a)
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
        lambda a: [linalg.lu_factor(part).LU for part in (a, a[:2], a[:, :2])],
        lambda a: linalg.eigvalsh(a + a.T),
        lambda a: linalg.lstsq(a[:, :2], a[:, 2]).solution,
        lambda a: linalg.solve(c10.kron(c10.eye(6), a), a.flatten().repeat(2, 1, 2).mT),
        lambda a: linalg.solve(c10.kron(c10.eye(6), a), a.repeat(1, 6), left=False),
        c10.func.vmap(lambda row: linalg.svdvals(row.diag() + row)),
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


@pytest.mark.parametrize("rank", range(4))
def test_the_hessian_of_det_at_any_rank(rank):
    def expanded(m):
        return m[0] @ c10.linalg.cross(m[1], m[2])

    factor = c10.tensor([[1.0, 2, 0], [3, 6, 1], [2, 5, 4]], dtype=c10.float64)[:, :rank]
    a, hessian = factor @ factor.T.flip(1), c10.autograd.functional.hessian
    assert hessian(c10.linalg.det, a).allclose(hessian(expanded, a), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_gradients_of_tiny_and_huge_matrices(scale):
    def polar(m):
        u, _, vh = c10.linalg.svd(m)
        return (u @ vh)[0, 1]

    a, grad = c10.tensor([[2.0, 1], [0.5, 1]]), c10.func.grad
    assert (grad(polar)(a * scale) * scale).allclose(grad(polar)(a), atol=1e-6)
    assert (grad(c10.det)(a * scale) / scale).allclose(grad(c10.det)(a))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("batches", [((), (2,)), ((2,), ()), ((2,), (3, 1))])
def test_cholesky_solve_broadcasts_under_vmap(batches, upper):
    sides = c10.tensor(matrices(2, *batches[0], 4, 3))
    factors = linalg.cholesky(c10.tensor(definite(2, *batches[1], n=4)), upper=upper)
    expected = [c10.cholesky_solve(*pair, upper) for pair in zip(sides, factors, strict=True)]
    found = c10.vmap(c10.cholesky_solve, (0, 0, None))(sides, factors, upper)
    c10.testing.assert_close(found, c10.stack(expected))
