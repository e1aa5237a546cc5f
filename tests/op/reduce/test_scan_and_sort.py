"""Softmax, scans, sorting and searching against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

import c10

SHAPES = [(1,), (5000,), (200, 3), (37, 16), (9, 33), (3, 257), (70, 600), (5, 11, 13)]
LAYOUTS = {
    "dense": lambda a: a,
    "transposed": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
}


def cases(layout, dtype, draw):
    for shape in SHAPES:
        a = LAYOUTS[layout](draw(np.random.default_rng(len(shape)), shape).astype(dtype))
        for dim in range(a.ndim):
            yield a, c10.from_numpy(a), dim


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 2e-3), ("float32", 1e-5), ("float64", 1e-12)]
)
def test_softmax_and_its_gradient(dtype, tolerance, layout):
    def check(got, want, scale=1.0):
        np.testing.assert_allclose(got.detach().numpy(), want, tolerance, tolerance * scale)

    for a, x, dim in cases(layout, dtype, lambda rng, shape: rng.normal(100, 3, shape)):
        exact, grad = a.astype("float64"), x - 100
        p, g = special.softmax(exact, dim), exact - 100
        check(x.logsumexp(dim), special.logsumexp(exact, dim))
        x.requires_grad_()
        check(x.softmax(dim), p, 0.01)
        check(x.log_softmax(dim), special.log_softmax(exact, dim))
        (of_softmax,) = c10.autograd.grad(x.softmax(dim), x, grad)
        check(of_softmax, p * (g - (g * p).sum(dim, keepdims=True)), 10)
        (of_log,) = c10.autograd.grad(x.log_softmax(dim), x, grad)
        check(of_log, g - p * g.sum(dim, keepdims=True), 30)


@pytest.mark.parametrize("length", [3, 40, 300])
def test_softmax_of_special_values(length):
    x = c10.zeros(9, length)
    x[0, 1:], x[1], x[2, 1], x[3, -1] = -c10.inf, -c10.inf, c10.nan, c10.inf
    for result in x.softmax(1), x.T.contiguous().softmax(0).T:
        assert result[0].tolist() == [1] + [0] * (length - 1)
        assert result[1:4].isnan().all() and not result[4:].isnan().any()
    assert x.logsumexp(1)[[0, 1, 3]].tolist() == [0, -c10.inf, c10.inf]


def test_a_row_does_not_depend_on_its_place():
    row = c10.from_numpy(np.random.default_rng(0).normal(size=11).astype("float32"))
    assert (row.expand(3000, 11).contiguous().softmax(1) == row.softmax(0)).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8"])
def test_scans(dtype, layout):
    for a, x, dim in cases(layout, dtype, lambda rng, shape: rng.choice([-1, 1], shape)):
        assert np.array_equal(x.cumsum(dim).numpy(), a.cumsum(dim))
        assert np.array_equal(x.cumprod(dim).numpy(), a.cumprod(dim))
        walk = x.cumsum(dim)
        values, indices = walk.cummax(dim)
        assert np.array_equal(values.numpy(), np.maximum.accumulate(walk.numpy(), dim))
        assert walk.gather(dim, indices).equal(values)


def test_running_float32_sums_are_kept_in_double():
    assert c10.full((1_000_000,), 0.1).cumsum(0)[-1].item() == pytest.approx(1e5, 1e-7)


def test_logcumsumexp():
    a = np.random.default_rng(1).normal(0, 500, (5, 37))
    a[0, :3] = -np.inf
    for dim in 0, 1:
        got = c10.from_numpy(a).logcumsumexp(dim).numpy()
        np.testing.assert_allclose(got, np.logaddexp.accumulate(a, dim))


def test_cumprod_gradients_through_zeros():
    x = c10.tensor([[2, 0, 3, 0, 5], [1, 2, 3, 4, 0]], dtype=c10.float64, requires_grad=True)
    assert c10.autograd.gradcheck(lambda x: x.cumprod(1), (x,))
    assert c10.autograd.gradgradcheck(lambda x: x.cumprod(1), (x,))


def check_sorts(a, dim):
    x, length = c10.from_numpy(a), a.shape[dim]
    rising = np.argsort(a, dim, "stable")
    falling = length - 1 - np.flip(np.argsort(np.flip(a, dim), dim, "stable"), dim)
    for descending, order in (False, rising), (True, falling):
        values, indices = x.sort(dim, descending)
        assert np.array_equal(indices.numpy(), order)
        assert np.array_equal(x.argsort(dim, descending).numpy(), order)
        assert values.numpy().tobytes() == np.take_along_axis(a, order, dim).tobytes()
        for k in {0, 1, min(length, 4), length // 2}:
            assert x.topk(k, dim, descending).indices.equal(indices.narrow(dim, 0, k))
        k = (length + 2) // 3
        assert np.array_equal(x.kthvalue(k, dim).indices.numpy(), rising.take(k - 1, dim))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "int16", "bool"])
def test_sorts_are_stable(dtype, layout):
    for a, _, dim in cases(layout, dtype, lambda rng, shape: rng.integers(-20, 20, shape)):
        check_sorts(a, dim)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [12, 700, 40_000])
def test_sorting_special_floats(dtype, length):
    rng = np.random.default_rng(2)
    a = rng.normal(size=length).astype(dtype)
    specials = [
        np.nan,
        -np.nan,
        np.inf,
        -np.inf,
        0.0,
        -0.0,
        0.0,
        np.finfo(dtype).smallest_subnormal,
    ]
    a[rng.permutation(length)[: len(specials)]] = specials
    check_sorts(a, 0)


def test_sorting_keys_that_differ_in_their_last_bits():
    rng = np.random.default_rng(3)
    bases = rng.choice([-(2**63), -5, 2**40, 2**63 - 9], 3000)
    check_sorts(bases + rng.integers(0, 9, 3000), 0)
    check_sorts(rng.choice([-1e300, 1.0], 3000) + rng.integers(0, 9, 3000) * 2.0**-52, 0)


@pytest.mark.parametrize("length", [1, 2, 7, 40, 3001])
def test_medians_and_quantiles(length):
    a = np.random.default_rng(4).normal(size=(4, length))
    a[1, 0] = a[2, length // 2 :] = np.nan
    x, q = c10.from_numpy(a), [0, 0.3, 1]
    np.testing.assert_array_equal(x.median(1).values, np.quantile(a, 0.5, 1, method="lower"))
    for row, found in zip(a, x.nanmedian(1).values.tolist(), strict=True):
        numbers = np.sort(row[row == row])
        assert found == numbers[(len(numbers) - 1) // 2] if len(numbers) else np.isnan(found)
    np.testing.assert_allclose(x.quantile(x.new_tensor(q), 1), np.quantile(a, q, 1))
    assert x[0].median().item() == np.quantile(a[0], 0.5, method="lower")


def test_mode():
    values, indices = c10.tensor([[3, 1, 3, 1, 2], [5, 4, 5, 0, 5]]).mode()
    assert (values.tolist(), indices.tolist()) == ([1, 5], [3, 4])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 100])
def test_searchsorted(length, dtype):
    rng = np.random.default_rng(5)
    edges = np.sort(rng.integers(0, 30, (3, length))).astype(dtype)
    values = rng.integers(-2, 32, (3, 1500)).astype(dtype)
    if dtype != "int32":
        values[1:, 0] = edges[0, length - 1 :] = np.nan
    for side in "left", "right":
        got = c10.searchsorted(c10.from_numpy(edges), c10.from_numpy(values), side=side)
        want = [np.searchsorted(*pair, side) for pair in zip(edges, values, strict=True)]
        assert np.array_equal(got.numpy(), want)


def test_counting():
    a = np.random.default_rng(6).integers(0, 50, (300, 2))
    x = c10.from_numpy(a)
    for dim in None, 0:
        got = x.unique(return_inverse=True, return_counts=True, dim=dim)
        want = np.unique(a, return_inverse=True, return_counts=True, axis=dim)
        for ours, theirs in zip(got, want, strict=True):
            assert np.array_equal(ours.flatten().numpy(), theirs.flatten())
    assert c10.tensor([1, 1, 2, 1]).unique_consecutive().tolist() == [1, 2, 1]
    assert np.array_equal(x[:, 0].bincount().numpy(), np.bincount(a[:, 0]))
    assert np.array_equal(x.float().histc(8, 0, 32).numpy(), np.histogram(a, 8, (0, 32))[0])
    for known in a[:3, 0], a[:40, 0]:
        assert np.array_equal(c10.isin(x, c10.from_numpy(known)).numpy(), np.isin(a, known))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.topk(4),
        lambda x: x.kthvalue(0),
        lambda x: x.long().softmax(0),
        lambda x: x.quantile(2),
        lambda x: (-x).long().bincount(),
        lambda x: c10.searchsorted(x.expand(2, 3), x),
    ],
)
def test_bad_calls(call):
    with pytest.raises(RuntimeError, match="expected"):
        call(c10.ones(3))


def test_nanquantile_skips_what_makes_quantile_nan():
    values = np.array([[3, np.nan, 1, 7], [4, 2, 8, 5], [np.nan] * 4])
    x, q = c10.tensor(values), c10.tensor([0.2, 0.9], dtype=c10.float64)
    np.testing.assert_allclose(x.quantile(q, 1), np.quantile(values, q.numpy(), 1))
    np.testing.assert_allclose(x[:2].nanquantile(q, 1), np.nanquantile(values[:2], q.numpy(), 1))
    assert x[2].nanquantile(0.5).isnan()


def test_cumulative_trapezoid():
    y = c10.tensor([1, 5, 10])
    assert c10.cumulative_trapezoid(y, dx=2).tolist() == [6, 21]
    assert c10.cumulative_trapezoid(y, c10.tensor([1, 3, 6])).tolist() == [6, 28.5]


@pytest.mark.parametrize(
    "line",
    [
        [-np.inf, -np.inf, 0, -50, -40],
        [1000, 1000, -1000, 2000],
        [1, np.inf, np.inf, 2, -np.inf],
        [1, np.nan, np.inf, 2],
        [np.nan, 1],
    ],
)
def test_logcumsumexp_at_the_extremes(line):
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(np.array(line, float))
    found = c10.tensor(line, dtype=c10.float64).logcumsumexp(0)
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_counting_and_repeating_by_strided_counts(dtype):
    for length in (0, 1, 50):
        counts = np.random.default_rng(length).integers(0, 4, 2 * length).astype(dtype)
        tensor, counts = c10.tensor(counts)[::2], counts[::2]
        assert tensor.count_nonzero().item() == np.count_nonzero(counts)
        for least in (0, 9):
            assert (
                tensor.bincount(None, least).tolist() == np.bincount(counts, None, least).tolist()
            )
        if dtype != "uint8":
            positions = c10.repeat_interleave(tensor)
            assert positions.dtype is tensor.dtype
            assert positions.tolist() == np.arange(length).repeat(counts).tolist()


@pytest.mark.parametrize("op", [c10.bincount, c10.repeat_interleave])
@pytest.mark.parametrize("values", [[1, -1], [2**63 - 1] * 2, [2**62] * 4, [[1]]])
def test_impossible_counts_are_refused(op, values):
    with pytest.raises((RuntimeError, OverflowError, MemoryError)):
        op(c10.tensor(values))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
@pytest.mark.parametrize("length", [1, 2, 7, 16, 17])
def test_sorting_many_short_lines(length, dtype):
    a = np.random.default_rng(length).integers(-3, 4, (83, length)).astype(dtype)
    if dtype.startswith("float"):
        a[a == 3] = np.nan
    order, x = np.argsort(a, kind="stable"), c10.from_numpy(a)
    np.testing.assert_array_equal(x.argsort(), order)
    np.testing.assert_array_equal(x.T.sort(0).values.T, np.sort(a))
    np.testing.assert_array_equal(x.kthvalue(length).indices, order[:, -1])
    np.testing.assert_array_equal(x.topk(1).values, np.sort(a)[:, -1:])


def test_sorting_lines_that_are_in_order():
    row = c10.randn(40)
    values, indices = row.expand(300, 40).topk(20, 0)
    assert values.equal(row.expand(20, 40))
    assert indices.equal(c10.arange(20)[:, None].expand(20, 40))
    line = c10.arange(500)
    assert line.argsort().equal(line)
    line[-1] = -1
    assert line.argsort().equal(c10.arange(500).roll(1))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
@pytest.mark.parametrize("spread", [1, 2**56])
def test_unique_and_isin_of_many_integers(dtype, spread):
    a = (np.random.default_rng(0).integers(-128, 128, (30, 50)) * spread).astype(dtype)
    x = c10.from_numpy(a)
    expected = np.unique(a, return_inverse=True, return_counts=True)
    for ours, theirs in zip(x.unique(True, True, True), expected, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
    for invert in False, True:
        found = c10.isin(x.T, x[0, :9], invert=invert)
        np.testing.assert_array_equal(found, np.isin(a.T, a[0, :9], invert=invert))


@pytest.mark.parametrize("dtype", [c10.float16, c10.float32, c10.float64, c10.int32, c10.bool])
def test_unique_values_alone_agree_with_a_full_sort(dtype):
    a = np.random.default_rng(0).integers(-99, 99, (30, 50)) * 300.0
    if dtype.is_floating_point:
        a[0, :5] = np.nan, -0.0, np.inf, -np.nan, 0.0
    x = c10.from_numpy(a).to(dtype).T
    before, (values, _, counts) = x.clone(), x.unique(True, True, True)
    for ours, theirs in zip(x.unique(return_counts=True), (values, counts), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    np.testing.assert_array_equal(x.numpy(), before.numpy())


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("keepdim", [False, True])
def test_order_of_a_broadcast_tensor(dim, keepdim):
    x = c10.from_numpy(np.random.default_rng(0).integers(0, 4, (7, 1, 9)).astype("f4"))
    x[2, 0, 3] = np.nan
    x = x.expand(7, 40, 9)
    calls = [
        *(lambda x, op=op: op(x, dim, keepdim) for op in (c10.median, c10.nanmedian, c10.mode)),
        lambda x: x.kthvalue(3, dim, keepdim),
        lambda x: x.topk(3, dim),
        lambda x: x.sort(dim),
    ]
    for call in calls:
        for ours, theirs in zip(call(x), call(x.contiguous()), strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


@pytest.mark.parametrize("common", [0, 5, 40, 299])
def test_unique_rows_that_begin_alike(common):
    a = np.random.default_rng(common).integers(0, 3, (12, 300))
    a[:, :common], a[7] = 1, a[2]
    expected = np.unique(a, return_inverse=True, axis=0)
    for ours, theirs in zip(c10.tensor(a).unique(True, True, dim=0), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [c10.bool, c10.int16, c10.int64, c10.bfloat16, c10.float64])
@pytest.mark.parametrize("side", [1, 5, 40])
def test_equal(side, dtype):
    x = c10.ones(side, side, dtype=dtype)
    y = x.clone().T
    assert x.equal(y)
    assert x.equal(x.clone())
    y[-1, -1] = 0
    assert not x.equal(y)
    assert not x.equal(y.contiguous())
    if dtype.is_floating_point:
        assert (x * 0).equal(x * -0.0)
        x[-1, -1] = c10.nan
        assert not x.equal(x)


def test_softmax_of_tall_columns():
    a = np.random.default_rng(0).normal(0, 3, (3000, 90)).astype("float32")
    a[5], a[:, 7] = -np.inf, np.nan
    x = c10.from_numpy(a)
    np.testing.assert_allclose(x.softmax(0), x.T.contiguous().softmax(1).T, 1e-5)
    np.testing.assert_allclose(x.log_softmax(0), special.log_softmax(a.astype("float64"), 0), 1e-5)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("length", "k"), [(17 << 17, 2), (2_200_001, 700), ((1 << 21) + 3, 5)])
def test_topk_of_lines_that_are_cut_into_segments(length, k, largest):
    x = np.random.default_rng(0).integers(0, 30_000, (length, 2)).astype("int16")
    x[-1] = 30_000 if largest else -1
    order = np.argsort(-x if largest else x, 0, kind="stable")[:k]
    values, indices = c10.tensor(x).topk(k, 0, largest)
    np.testing.assert_array_equal(indices.numpy(), order)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, order, 0))


@pytest.mark.parametrize("dtype", [c10.float16, c10.float32, c10.float64])
def test_histc_over_the_whole_range_of_a_dtype(dtype):
    x = c10.tensor([-1, -0.75, 0.25, 1], dtype=dtype) * c10.finfo(dtype).max
    assert x.histc(4).tolist() == [2, 0, 1, 1]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize("outlier", [False, True])
def test_integers_of_a_narrow_range_at_either_end_of_their_dtype(dtype, outlier):
    limits, steps = np.iinfo(dtype), np.random.default_rng(0).integers(9, size=1500).astype(dtype)
    for x in limits.max - steps, limits.min + steps:
        x[-1] = ~x[-1] if outlier else x[-1]
        ours = c10.from_numpy(x)
        assert ours.argsort().tolist() == np.argsort(x, stable=True).tolist()
        values, positions = ours.topk(700)
        assert positions.tolist() == np.argsort(~x, stable=True)[:700].tolist()
        assert values.tolist() == sorted(x.tolist())[::-1][:700]
        assert ours.kthvalue(900)[0].item() == sorted(x.tolist())[899]
