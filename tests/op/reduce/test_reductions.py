"""Reductions against NumPy, over dtypes, layouts, axes and the sizes at which the driver cuts."""

import itertools

import numpy as np
import pytest

import c10

SHAPES = [(1,), (67,), (5, 3), (700, 3), (3, 700), (70, 131), (4, 5, 6), (9, 2, 300), (600, 37, 7)]
DTYPES = ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]
LAYOUTS = {
    "dense": lambda a: a,
    "transposed": np.asfortranarray,
    "sliced": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "padded": lambda a: np.concatenate([a, a], -1)[..., : a.shape[-1]],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
}


def data(shape, dtype):
    """Small whole numbers: sums are exact in any order, and ties are everywhere."""
    values = np.random.default_rng(len(shape)).integers(-3, 4, shape)
    return values > 2 if dtype == "bool" else values.astype(dtype)


def axis_sets(ndim):
    return [axes for n in range(ndim) for axes in itertools.combinations(range(ndim), n + 1)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_reductions(dtype, layout):
    for shape in SHAPES:
        a = LAYOUTS[layout](data(shape, dtype))
        x, wide = c10.from_numpy(a), a.astype("int64" if a.dtype.kind != "f" else "float64")
        for axes in axis_sets(a.ndim):
            total = x.sum(axes).numpy()
            assert np.array_equal(total, wide.sum(axes).astype(total.dtype))
            assert np.array_equal(x.amax(axes).numpy(), wide.max(axes))
            assert np.array_equal(x.amin(axes, True).numpy(), wide.min(axes, keepdims=True))
            assert np.array_equal(x.any(axes).numpy(), wide.any(axes))
            assert np.array_equal(x.all(axes).numpy(), wide.all(axes))
        for axis in range(a.ndim):
            values, indices = x.min(axis)
            assert np.array_equal(values.numpy(), wide.min(axis))
            assert np.array_equal(indices.numpy(), wide.argmin(axis))
        if dtype != "bool":
            assert x.argmax().item() == wide.argmax()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-11)])
def test_rounded_reductions(dtype, tolerance, layout):
    for shape in SHAPES[1:]:
        a = LAYOUTS[layout](np.random.default_rng(0).uniform(0.99, 1.01, shape).astype(dtype))
        x, exact = c10.from_numpy(a), a.astype("float64")
        for axes in axis_sets(a.ndim):
            variance, mean = c10.var_mean(x, axes)
            for got, want in [
                (x.mean(axes), exact.mean(axes)),
                (mean, exact.mean(axes)),
                (variance, exact.var(axes, ddof=1)),
                (x.std(axes, correction=0), exact.std(axes)),
                (x.norm(dim=axes), np.sqrt((exact**2).sum(axes))),
            ]:
                np.testing.assert_allclose(got.numpy(), want, tolerance, 1e-14)
        np.testing.assert_allclose(x.prod(0).numpy(), exact.prod(0), 10 * tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(300_007,), (90_001, 3), (3, 90_001), (2100, 70), (130, 2100)])
def test_positions_in_long_reductions(shape, dtype):
    a = np.random.default_rng(1).integers(0, 5000, shape).astype(dtype)
    x = c10.from_numpy(a)
    for axis in (None, *range(a.ndim)):
        assert np.array_equal(x.argmax(axis).numpy(), a.argmax(axis))
        assert np.array_equal(x.argmin(axis).numpy(), a.argmin(axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 9, 16, 17, 33, 70, 129, 600, 70_000])
def test_the_first_nan_wins(length, dtype):
    places = sorted({0, length // 3, length // 2, length - 1})
    a = np.random.default_rng(2).normal(size=(len(places), length)).astype(dtype)
    a[range(len(places)), places] = np.nan
    a[:, -1] = -np.nan
    for x, dim in (c10.from_numpy(a), 1), (c10.from_numpy(a.T.copy()), 0):
        assert x.argmax(dim).tolist() == x.argmin(dim).tolist() == places
        for result in x.amax(dim), x.amin(dim), x.max(dim).values, x.var(dim), x.logsumexp(dim):
            assert result.isnan().all()


def test_infinities_are_ordinary_extremes():
    x = c10.full((3, 21), -c10.inf)
    assert x.argmax(1).tolist() == [0] * 3 and (-x).argmin(0).tolist() == [0] * 21
    assert x.max().item() == x.logsumexp(1)[0].item() == -c10.inf


@pytest.mark.parametrize("width", [1, 2, 5, 40, 2000])
def test_long_float32_sums_on_every_axis(width):
    x = c10.full((2_000_000 // width, width), 0.1)
    for result, count in (x.sum(0), len(x)), (x.sum(), x.numel()), (x.T.sum(1), len(x)):
        np.testing.assert_allclose(result.numpy(), count * 0.1, 2e-6)
    np.testing.assert_allclose(x.norm(dim=0).numpy(), len(x) ** 0.5 * 0.1, 2e-6)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 1e10)])
def test_variance_far_from_zero(dtype, offset):
    a = (offset + np.random.default_rng(3).normal(size=(3000, 20))).astype(dtype)
    for axis in None, 0, 1:
        want = (a - offset).astype("float64").var(axis, ddof=1)
        np.testing.assert_allclose(c10.from_numpy(a).var(axis).numpy(), want, 1e-4)


def test_the_thread_count_changes_no_bit():
    x = c10.from_numpy(np.random.default_rng(4).random((701, 503), "float32"))
    answers = set()
    for threads in 1, 2, 5:
        c10.set_num_threads(threads)
        results = [op(x, dim) for op in (c10.sum, c10.var) for dim in (None, 0, 1)]
        answers.add(b"".join(result.numpy().tobytes() for result in results))
    assert len(answers) == 1


@pytest.mark.parametrize("place", [0, 1023, 1024, 599_999])
def test_any_and_all_of_a_long_mask(place):
    mask = c10.zeros(600_000, dtype=c10.bool)
    assert not mask.any() and (~mask).all()
    mask[place] = True
    assert mask.any() and not (~mask).all() and mask.sum() == 1


def test_no_elements():
    x = c10.empty(0, 2)
    assert x.sum(0).tolist() == [0, 0] and x.prod(0).tolist() == [1, 1]
    assert x.all().item() is True and x.any().item() is False
    assert x.mean().isnan() and x.var().isnan() and x.amax(1).shape == (0,)
    with pytest.raises(IndexError, match="amax: expected"):
        x.amax(0)
    with pytest.raises(RuntimeError, match="max: expected"):
        x.max()


def test_dtypes():
    x = c10.tensor([100, 100, 100], dtype=c10.int8)
    assert (x.sum().item(), x.sum().dtype) == (300, c10.int64)
    assert x.sum(dtype=c10.int8).item() == 44 and x.mean(dtype=c10.float64).item() == 100
    assert c10.tensor([0.6, 0.6]).sum(dtype=c10.int64).item() == 0
    assert c10.ones(5000, dtype=c10.bfloat16).sum().item() == 4992
    with pytest.raises(RuntimeError, match="mean: expected a floating dtype"):
        x.mean()


def test_overloads():
    x = c10.tensor([[1.0, 5.0], [3.0, 2.0]])
    assert x.max(x.T).tolist() == c10.max(x, other=x.T).tolist() == [[1, 5], [5, 2]]
    assert x.min(dim=0, keepdim=True).indices.tolist() == [[0, 1]]
    assert x.var(False).item() == x.var(correction=0).item() == 2.1875
    assert x.sum(()).item() == 11 and x.any(()).shape == (2, 2)
    with pytest.raises(RuntimeError, match="at most once"):
        x.sum((0, -2))
    with pytest.raises(IndexError, match="sum: expected a dimension"):
        x.sum(2)


def test_out_may_overlap_the_input():
    x = c10.arange(6.0).view(2, 3)
    c10.sum(x, 0, out=x[1])
    assert x.tolist() == [[0, 1, 2], [3, 5, 7]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum((0, 2)),
        lambda x: x.mean(1, True),
        lambda x: x.prod(1),
        lambda x: x.prod(),
        lambda x: x.amax((0, 1)),
        lambda x: x.min(2).values,
        lambda x: c10.std_mean(x, 1),
        lambda x: (x + 3).norm(3, -1),
        lambda x: x.logsumexp(0),
    ],
)
def test_gradients(function):
    a = np.random.default_rng(5).normal(size=(2, 3, 2))
    a[0, :2, 0] = 0
    a[1, 0, 0] = 4
    x = c10.from_numpy(a).requires_grad_()
    assert c10.autograd.gradcheck(function, (x,)) and c10.autograd.gradgradcheck(function, (x,))


def test_ties_share_the_gradient():
    x = c10.tensor([2.0, 1.0, 2.0], requires_grad=True)
    (x.max() + x.amax(0)).backward()
    assert x.grad.tolist() == [1, 0, 1]


def test_covariance():
    rng = np.random.default_rng(6)
    a, repeats, weights = rng.normal(size=(3, 9)), rng.integers(1, 4, 9), rng.random(9)
    x = c10.from_numpy(a)
    got = x.cov(fweights=c10.from_numpy(repeats), aweights=c10.from_numpy(weights))
    np.testing.assert_allclose(got.numpy(), np.cov(a, fweights=repeats, aweights=weights))
    np.testing.assert_allclose(x.corrcoef().numpy(), np.corrcoef(a))


def test_the_gradient_of_prod_where_a_zero_meets_an_overflow():
    assert not c10.func.grad(c10.prod)(c10.tensor([1e30, 1e30, 0, 0, 1e30, 1e30, 1])).any()


@pytest.mark.parametrize("dim", [0, 1, (0, 1), (1, 2)])
def test_extremes_of_a_broadcast_tensor(dim):
    x = (c10.arange(600.0).view(20, 1, 30) % 7 * 1j).expand(20, 40, 30)
    for op, input in (c10.amax, x.imag), (c10.amin, x.imag), (c10.any, x), (c10.all, x):
        assert op(input, dim).equal(op(x.imag.contiguous(), dim))
