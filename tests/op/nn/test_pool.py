import itertools

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.op import ops

PLANES = [(1, 1), (2, 3), (3, 11)]  # alone, part of a vector, and several vectors
SETTINGS = [(2, 2, 0, False), (3, 2, 1, True), (3, 1, 1, False), (2, 3, 1, True), (7, 4, 0, True)]


def distinct(*shape, dtype="float64"):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(dtype)


def sliding(size, kernel, stride, padding, ceil_mode, dilation=1):
    """Each window's taps, up to the end of the padding."""
    span = (kernel - 1) * dilation + 1
    last = size + padding - span + (stride - 1) * ceil_mode
    starts = range(-padding, min(last + 1, size), stride)
    return [range(start, min(start + span, size + padding), dilation) for start in starts]


def adaptive(size, count):
    return [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]


def pooled(x, rows, columns, reduce):
    """`reduce(values, taps)` for each window; `taps` counts the padding too."""
    out = np.empty((*x.shape[:-2], len(rows), len(columns)))
    for (i, down), (j, across) in itertools.product(enumerate(rows), enumerate(columns)):
        inside = x[..., [r for r in down if 0 <= r < x.shape[-2]], :]
        inside = inside[..., [c for c in across if 0 <= c < x.shape[-1]]]
        out[..., i, j] = reduce(inside.reshape(*x.shape[:-2], -1), len(down) * len(across))
    return out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [27, 52, 101])
@pytest.mark.parametrize("settings", [*SETTINGS, (20, 2, 3, False)])
def test_long_rows(settings, width, dtype):
    x = distinct(2, 21, width, dtype=dtype) // 3  # with ties
    x[1, 3, ::11] = np.nan
    windows = [sliding(size, *settings) for size in x.shape[1:]]
    values, indices = ops.max_pool2d(c10.tensor(x), *settings[:3], 1, settings[3], True)
    np.testing.assert_array_equal(values.numpy(), pooled(x, *windows, lambda v, _: v.max(-1)))
    found = np.take_along_axis(x.reshape(2, -1), indices.flatten(1).numpy(), -1)
    np.testing.assert_array_equal(found, values.flatten(1).numpy())
    means = ops.avg_pool2d(c10.tensor(x), *settings).numpy()
    np.testing.assert_allclose(means, pooled(x, *windows, lambda v, n: v.sum(-1) / n), 1e-6)


def test_gradient_of_wide_windows():
    x = c10.tensor(distinct(3, 2, 141), requires_grad=True)
    assert gradcheck(lambda x: ops.adaptive_avg_pool2d(x, (1, 2)), (x,))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("planes", PLANES)
@pytest.mark.parametrize(("settings", "dilation"), [*[(s, 1) for s in SETTINGS], (SETTINGS[1], 2)])
def test_max_pool(settings, dilation, planes, dtype):
    x = distinct(*planes, 9, 12, dtype=dtype)
    windows = [sliding(size, *settings, dilation) for size in (9, 12)]
    values, indices = ops.max_pool2d(c10.tensor(x), *settings[:3], dilation, settings[3], True)
    np.testing.assert_array_equal(values.numpy(), pooled(x, *windows, lambda v, _: v.max(-1)))
    alone = ops.max_pool2d(c10.tensor(x), *settings[:3], dilation, settings[3])
    np.testing.assert_array_equal(alone.numpy(), values.numpy(), strict=True)
    found = np.take_along_axis(x.reshape(*planes, -1), indices.flatten(2).numpy(), -1)
    np.testing.assert_array_equal(found, values.flatten(2).numpy())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("planes", PLANES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_avg_pool(settings, planes, dtype):
    x = distinct(*planes, 9, 12, dtype=dtype)
    windows = [sliding(size, *settings) for size in (9, 12)]
    for options, reduce in [
        ((True,), lambda values, taps: values.sum(-1) / taps),
        ((False,), lambda values, _: values.mean(-1)),
        ((True, -5), lambda values, _: values.sum(-1) / -5),
    ]:
        result = ops.avg_pool2d(c10.from_numpy(np.asfortranarray(x)), *settings, *options)
        np.testing.assert_allclose(result.numpy(), pooled(x, *windows, reduce), rtol=1e-6)


@pytest.mark.parametrize("size", [(1, 1), (4, 5), (None, 3), (11, 30)])
def test_adaptive_pools(size):
    x = distinct(2, 5, 9, 12)
    windows = adaptive(9, size[0] or 9), adaptive(12, size[1])
    for op, reduce in [(ops.adaptive_avg_pool2d, np.mean), (ops.adaptive_max_pool2d, np.max)]:
        expected = pooled(x, *windows, lambda values, _, reduce=reduce: reduce(values, -1))
        np.testing.assert_allclose(op(c10.tensor(x), size).numpy(), expected)


@pytest.mark.parametrize("planes", PLANES)
@pytest.mark.parametrize(
    "window", [((5, 6), (3, 2), (2, 2), (1, 0)), ((4, 5), (0, 0), (1, 1), (0, 0))]
)
def test_kernels_match_definitions(planes, window):
    x, y = c10.tensor(distinct(*planes, 9, 12)), c10.tensor(distinct(*planes, *window[0]))
    maximum = (x, *window, (1, 1))
    for op, arguments in [
        (ops.max_pool_with_indices, maximum),
        (ops.max_pool_backward, (y, ops.max_pool_with_indices(*maximum)[1], (9, 12))),
        (ops.avg_pool, (x, *window, False, 0)),
        (ops.avg_pool_backward, (y, (9, 12), *window[1:], True, 0)),
    ]:
        for got, expected in zip(op(*arguments), op.apply_definition(arguments), strict=True):
            np.testing.assert_allclose(got.numpy(), expected.numpy())


@pytest.mark.parametrize("channels", [1, 20])
def test_nan_wins_and_ties_go_to_the_first(channels):
    x = c10.tensor([[1.0, c10.nan, 5, 2, 2, 1, -c10.inf, -c10.inf, -c10.inf]] * channels)
    values, indices = ops.max_pool1d(x, 3, return_indices=True)
    np.testing.assert_array_equal(values.numpy(), [[np.nan, 2, -np.inf]] * channels)
    assert indices.tolist() == [[1, 3, 6]] * channels


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.max_pool2d(x, 3, 1, 1),
        lambda x: ops.max_pool1d(x, 2),
        lambda x: ops.avg_pool2d(x, 3, 2, 1, True, False),
        lambda x: ops.adaptive_avg_pool1d(x, 3),
    ],
)
def test_derivatives(function):
    x = c10.tensor(distinct(3, 4, 5), requires_grad=True)
    assert gradcheck(function, x) and gradgradcheck(function, x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.max_pool2d(x[0], 2),
        lambda x: ops.max_pool2d(x[:0], 2),
        lambda x: ops.max_pool2d(x, 0),
        lambda x: ops.max_pool2d(x, 5),
        lambda x: ops.max_pool2d(x, 2, padding=2),
        lambda x: ops.avg_pool2d(x, 2, divisor_override=0),
        lambda x: ops.adaptive_avg_pool2d(x, (1,)),
        lambda x: ops.adaptive_avg_pool2d(x, -1),
        lambda x: ops.max_pool_backward(x, x.long() * 4, (2, 2)),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(RuntimeError, match=r"^\w+: expected"):
        call(c10.ones(2, 4, 4))


@pytest.mark.parametrize("scale", [1, 10**9, 2**50])
@pytest.mark.parametrize("width", [3, 7, 49])
def test_integer_averages_are_exact(scale, width):
    values = np.random.default_rng(width).integers(-3, 4, (2, 20 * width, width)) * scale + 1
    sums = values.reshape(2, 20, -1).sum(-1, keepdims=True)
    found = c10.nn.functional.avg_pool2d(c10.tensor(values), width)
    np.testing.assert_array_equal(found.numpy(), np.sign(sums) * (abs(sums) // width**2))
    ones = c10.ones(1, width, dtype=c10.int64)
    assert c10.avg_pool1d(ones * scale, width).item() == scale


def test_pooling_to_no_windows_has_a_gradient_of_zero():
    planes = c10.ones(2, 4, 4, requires_grad=True)
    c10.nn.functional.adaptive_avg_pool2d(planes, (2, 0)).sum().backward()
    assert planes.grad.tolist() == c10.zeros(2, 4, 4).tolist()


def test_windows_for_more_dimensions_than_the_settings_are_refused():
    x, windows, settings = c10.ones(8, 8, 4), (4, 4, 1), ((2, 2), (2, 2), (0, 0))
    for op in ops.max_pool, ops.max_pool_with_indices:
        with pytest.raises(RuntimeError, match="last 2 dimensions alone"):
            op(x, windows, *settings, (1, 1))
    with pytest.raises(RuntimeError, match="last 2 dimensions alone"):
        ops.avg_pool(x, windows, *settings, True, 0)
