"""Complex kernels and definitions against NumPy."""

import itertools
from math import inf, nan

import numpy as np
import pytest

import c10
from c10.op import ops

DTYPES = ["complex64", "complex128"]
WITH_CUTS = "sqrt log arcsin arccos arctan arcsinh arccosh arctanh"
WITH_LIMITS = "abs angle exp log sqrt sin cos tan sinh cosh tanh arcsin"
OTHERS = "conj expm1 exp2 log2 log10 negative reciprocal square"
UNARY = {name: getattr(np, name) for name in f"{WITH_CUTS} {WITH_LIMITS} {OTHERS}".split()}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
BINARY |= {"eq": np.equal, "ne": np.not_equal}


def numbers(*shape, dtype="complex128", seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(parts[0] + 1j * parts[1]).astype(dtype)


def assert_near(got, want, ulps, dtype):
    got = got.numpy()
    assert got.shape == want.shape
    error = abs(got.astype(complex) - want)
    assert (error <= ulps * np.finfo(dtype).eps * abs(want)).all(), (error / abs(want)).max()


def by_definition(name, *args):
    op = c10.op.ops.conj_forward if name == "conj" else getattr(c10, name)
    return op.apply_definition(args)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    z = numbers(5003, dtype=dtype) * np.resize([1e-6, 0.1, 1, 1, 3], 5003).astype(dtype)
    want = UNARY[name](z.astype(np.clongdouble))
    found = getattr(c10, name)(c10.tensor(z))
    assert_near(found, want, 16, dtype)
    assert_near(by_definition(name, c10.tensor(z)), want, 32, dtype)
    # No result depends on its place or its neighbours.
    mixed = c10.tensor(z)
    mixed[::7] = complex(inf, nan)
    assert c10.equal(getattr(c10, name)(mixed)[1::7], found[1::7])
    assert c10.equal(getattr(c10, name)(c10.tensor(z)[5::3]), found[5::3])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", WITH_LIMITS.split())
def test_special_values(name, dtype):
    big, tiny = np.finfo(dtype).max / 4, np.finfo(dtype).tiny
    parts = [0.0, -0.0, 1.0, -2.0, 60.0, 1e7, big, -big, tiny, inf, -inf, nan]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    with np.errstate(all="ignore"):
        want = UNARY[name](z.astype(complex))
        want = want.astype(dtype if want.dtype.kind == "c" else z.real.dtype)
    got = getattr(c10, name)(c10.tensor(z)).numpy()
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(got), part(want), rtol=1e-5, atol=tiny)


@pytest.mark.parametrize("name", WITH_CUTS.split())
def test_the_sign_of_zero_chooses_the_side_of_a_cut(name):
    pairs = [(size, zero) for size in (2.0, -2.0) for zero in (0.0, -0.0)]
    z = np.array([complex(*pair[::step]) for pair in pairs for step in (1, -1)])
    assert_near(getattr(c10, name)(c10.tensor(z)), UNARY[name](z), 8, "complex128")
    assert_near(by_definition(name, c10.tensor(z)), UNARY[name](z), 8, "complex128")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_binary_in_any_layout(name, dtype):
    for rows, columns in (2, 3), (9, 31), (130, 300):
        a, b = numbers(rows, columns, dtype=dtype), numbers(columns, rows, dtype=dtype, seed=1)
        x, y = c10.tensor(a), c10.tensor(b)
        views = [lambda v: v.T, lambda v: v[:, 0], lambda v: v[0][:, None], lambda v: v.T.real]
        for view in *views, lambda v: v[0, 0], lambda v: 1.5 - 2j, lambda v: 2:
            want = BINARY[name](a.astype(np.clongdouble), view(b))
            assert_near(getattr(c10, name)(x, view(y)), want, 64, dtype)
            if want.dtype != bool:
                assert_near(getattr(x.clone(), f"{name}_")(view(y)), want, 64, dtype)


def test_division_does_not_overflow_on_the_way():
    z = c10.tensor([3e30 + 4e30j, 4e-30 + 3e-30j])
    for found in z / z, by_definition("div", z, z):
        assert found.tolist() == [1, 1]
    assert z.abs().tolist() == pytest.approx([5e30, 5e-30])
    top = c10.tensor([3e38 + 3e38j, 2e38 - 3e38j])
    for found in top / top, by_definition("div", top, top):
        assert found.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 700), (700, 3), (2, 300, 300)], ids=str)
def test_reductions(shape, dtype):
    z = np.exp(0.01 * numbers(*shape)).astype(dtype)
    for array, tensor in (z, c10.tensor(z)), (z.T, c10.tensor(z).permute(range(z.ndim)[::-1])):
        wide = array.astype(np.clongdouble)
        for dim in None, *range(z.ndim):
            count = max(z.size if dim is None else array.shape[dim], 4)
            assert_near(tensor.sum(dim), wide.sum(dim), 16, dtype)
            assert_near(tensor.prod(dim), wide.prod(dim), count, dtype)
            assert_near(tensor.norm(dim=dim), (abs(wide) ** 2).sum(dim) ** 0.5, 16, dtype)
            if z.size > 1:
                assert_near(tensor.mean(dim), wide.mean(dim), 16, dtype)
                assert_near(tensor.var(dim, correction=0), wide.var(dim), 512, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3), (3, 2)), ((9, 8), (8, 7)), ((130, 70), (70, 50)), ((50, 70), (70, 300)),
        ((300, 200), (200,)), ((200,), (200, 300)), ((100_003,), (100_003,)), ((4, 0), (0, 5)),
        ((3, 1, 9, 8), (2, 8, 7)), ((5, 9, 8), (8, 7)), ((9, 8), (5, 8, 1)), ((90, 1), (1, 80)),
        ((3, 1, 40_000), (3, 40_000, 1)), ((700, 2, 2), (700, 2, 2)),
    ],
    ids=str,
)  # fmt: skip
def test_products_in_any_layout(left, right, dtype):
    def layouts(array):
        dense, order = c10.tensor(array), range(array.ndim)[::-1]
        yield dense
        yield dense.permute(*order).contiguous().permute(*order)
        yield c10.stack([dense, dense], -1)[..., 1]
        yield dense.flip(-1)[..., ::-1]

    a, b = numbers(*left, dtype=dtype), numbers(*right, dtype=dtype, seed=1)
    want = a.astype(np.clongdouble) @ b
    tolerance = np.finfo(dtype).eps * (64 * left[-1] ** 0.5 + left[-1])  # that of a running sum
    for x, y in itertools.product(layouts(a), layouts(b)):
        np.testing.assert_allclose(x @ y, want, rtol=0, atol=tolerance)
        if x.ndim == y.ndim == 1:
            np.testing.assert_allclose(x.vdot(y), np.vdot(a.astype(complex), b), atol=tolerance)


def test_products_do_not_depend_on_the_thread_count():
    a, v = c10.tensor(numbers(300, 300)), c10.tensor(numbers(200_000))
    found = []
    for count in 1, 3:
        c10.set_num_threads(count)
        found.append(((a @ a).tolist(), (v @ v).item()))
    assert found[0] == found[1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 3, 5, 5), (40, 40), (0, 3, 3)], ids=str)
def test_factorisations_rebuild_the_matrix(shape, dtype):
    def check(got, want):
        c10.testing.assert_close(got, want, rtol=0, atol=3000 * c10.finfo(got.dtype).eps)

    linalg, a = c10.linalg, c10.tensor(numbers(*shape, dtype=dtype))
    eye = c10.eye(shape[-1], dtype=a.dtype).expand_as(a)
    positive = a @ a.mH / shape[-1] + eye
    check((lower := linalg.cholesky(positive)) @ lower.mH, positive)
    check(linalg.inv(positive) @ positive, eye)
    check(positive @ linalg.solve(positive, a), a)
    values, vectors = linalg.eigh(positive, "U")
    check(vectors * values[..., None, :] @ vectors.mH, positive)
    np.testing.assert_allclose(linalg.det(a), np.linalg.det(a.cdouble()), rtol=1e-3)
    for part in a, a[..., :-1], a[..., :-1, :]:
        u, values, vh = linalg.svd(part, full_matrices=False)
        check(u * values[..., None, :] @ vh, part)
        for factors in linalg.qr(part), linalg.qr(part, "complete"):
            check(factors.Q @ factors.R, part)
        p, lower, upper = linalg.lu(part)
        check(p @ lower @ upper, part)


def test_factorisations_report_bad_matrices():
    zeros = c10.zeros(2, 3, 3, dtype=c10.complex64)
    for function, matrices, message in (
        (c10.linalg.inv, zeros, "singular one: pivot 1 is zero .batch element 0"),
        (c10.linalg.cholesky, zeros, "positive-definite"),
        (c10.linalg.cholesky, zeros + nan, "positive-definite"),
        (c10.linalg.svd, zeros + inf, "finite"),
        (c10.linalg.eigh, zeros + nan, "finite"),
    ):
        with pytest.raises(c10.linalg.LinAlgError, match=message):
            function(matrices)
    assert c10.linalg.cholesky_ex(zeros).info.tolist() == [1, 1]
    a = c10.tensor(numbers(3, 3), requires_grad=True)
    with pytest.raises(RuntimeError, match="phases"):
        c10.linalg.eigh(a + a.mH).eigenvectors.real.sum().backward()


def test_logcumsumexp_takes_the_branch_that_a_loop_would():
    z = c10.tensor(numbers(3, 40)) * 6
    loop = itertools.accumulate(z.unbind(1), ops.logaddexp)
    c10.testing.assert_close(z.logcumsumexp(1), c10.stack(list(loop), 1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 40, 300])
def test_moving_elements_moves_both_parts(n, dtype):
    order = c10.tensor(np.random.default_rng(0).permutation(n))
    grid, repeats = (order + order[:, None]) % n, order // 2
    z, w = (c10.tensor(numbers(n, n, dtype=dtype, seed=seed)) for seed in (0, 1))
    pad = c10.nn.functional.pad
    for function in (
        lambda z, w: z[order], lambda z, w: z[:, repeats], lambda z, w: z[grid, order],
        lambda z, w: z[grid > 1], lambda z, w: z[order > 1], lambda z, w: z.gather(0, grid),
        lambda z, w: z.index_put((repeats,), w, True), lambda z, w: z.scatter(1, grid, w),
        lambda z, w: z.index_put((grid, order), w), lambda z, w: z.index_add(1, repeats, w),
        lambda z, w: z.scatter_add(0, grid // 2, w), lambda z, w: z.index_copy(0, order, w),
        lambda z, w: z.index_select(1, repeats), lambda z, w: c10.stack([z, w], 2).flip(1).tril(),
        lambda z, w: pad(z, (1, 2), "reflect"), lambda z, w: c10.cat([z, w], 1).cumsum(1),
    ):  # fmt: skip
        for a, b in (z, w), (z.T, w[::-1]):
            want = c10.complex(function(a.real, b.real), function(a.imag, b.imag))
            c10.testing.assert_close(function(a, b), want, rtol=1e-4, atol=1e-4)
    assert (z.scatter(0, grid, 2 - 1j) == 2 - 1j).all()
    assert (pad(z, (1, 0), value=1j)[:, 0] == 1j).all()


def test_powers_of_zero():
    zeros, exponents = c10.zeros(3, dtype=c10.complex64), c10.tensor([0, 2, 1 + 1j])
    assert (zeros**exponents).tolist() == [1, 0, 0]
    assert by_definition("pow", zeros, exponents).tolist() == [1, 0, 0]
