"""Convolution and pooling in three dimensions."""

import itertools

import numpy as np
import pytest

import c10
import c10.nn.functional as F
from c10.autograd import gradcheck, gradgradcheck

# The kernel, stride, padding and dilation.
WINDOWS = [
    ((2, 3, 2), (1, 1, 1), (0, 0, 0), (1, 1, 1)),
    ((3, 2, 2), (2, 1, 3), (1, 1, 0), (1, 2, 1)),
    ((2, 1, 3), (3, 2, 1), (1, 0, 1), (2, 1, 1)),
]
SHAPE = (2, 4, 5, 4, 6)


def integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("float64")


def taps(x, kernel, stride, padding, dilation, fill=0):
    """(batch, channels, *windows, taps)."""
    x = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3, 4))
    windows = windows[:, :, *[slice(None, None, step) for step in stride + dilation]]
    return windows.reshape(*windows.shape[:5], -1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("window", WINDOWS)
def test_convolution(window, groups, dtype):
    x, weight, bias = integers(*SHAPE), integers(4, 4 // groups, *window[0]), integers(4)
    flat = weight.reshape(4, 4 // groups, -1)
    parts = zip(np.split(taps(x, *window), groups, 1), np.split(flat, groups), strict=True)
    expected = np.hstack([np.einsum("ncdhwt,oct->nodhw", a, w) for a, w in parts])
    tensors = [c10.tensor(array.astype(dtype)) for array in (x, weight, bias)]
    found = c10.conv3d(*tensors, *window[1:], groups)
    np.testing.assert_array_equal(found.numpy(), expected + bias[:, None, None, None])


@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window):
    x = integers(*SHAPE)
    values, indices = F.max_pool3d(c10.tensor(x), *window, return_indices=True)
    windows = taps(x, *window, -np.inf)
    places = taps(np.broadcast_to(np.arange(120).reshape(SHAPE[2:]), SHAPE), *window)
    first = np.take_along_axis(places, windows.argmax(-1)[..., None], -1)[..., 0]
    np.testing.assert_array_equal(values.numpy(), windows.max(-1))
    np.testing.assert_array_equal(indices.numpy(), first)
    assert c10.equal(F.max_pool3d(c10.tensor(x), *window), values)
    means = taps(x, *window[:3], (1, 1, 1)).mean(-1)
    np.testing.assert_allclose(F.avg_pool3d(c10.tensor(x), *window[:3]), means, atol=1e-12)
    np.testing.assert_array_equal(F.avg_pool3d(c10.tensor(x).long(), *window[:3]), np.trunc(means))


def calls(window):
    kernel, stride, padding, dilation = window
    weight = c10.tensor(integers(2, 1, *kernel), requires_grad=True)
    bias = c10.tensor(integers(2), requires_grad=True)
    yield lambda x, w, b: c10.conv3d(x, w, b, stride, padding, dilation, 2), (weight, bias)
    yield lambda x, w: c10.conv3d(x[0], w, None, 1, "same", dilation, 2), (weight,)
    yield (
        lambda *given: c10.conv_transpose3d(*given, stride, padding, 0, 2, dilation),
        (weight, bias),
    )
    yield lambda x: F.max_pool3d(x, *window, True), ()
    yield lambda x: F.avg_pool3d(x, kernel, stride, padding, True, False), ()
    yield lambda x: F.avg_pool3d(x, kernel, stride, padding, divisor_override=5), ()
    yield lambda x: F.adaptive_avg_pool3d(x, (2, None, 3)), ()
    yield lambda x: F.adaptive_max_pool3d(x[0], 2), ()


def distinct():
    values = np.random.default_rng(0).permutation(72).reshape(1, 2, 3, 3, 4) / 8
    return c10.tensor(values, requires_grad=True)


@pytest.mark.parametrize(("function", "parameters"), list(calls(WINDOWS[1])))
def test_gradients(function, parameters):
    assert gradcheck(function, (distinct(), *parameters))
    assert gradgradcheck(function, (distinct(), *parameters))


class CheckedAgainstDefinitions(c10.DispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def dispatch(self, op, args):
        result = op.apply(args)
        if op.name.startswith(("convolution", "max_pool", "avg_pool")):
            self.seen.add(op.name)
            c10.testing.assert_close(result, op.apply_definition(args))
        return result


def test_kernels_match_definitions():
    with CheckedAgainstDefinitions() as mode:
        for function, parameters in itertools.chain(*map(calls, WINDOWS)):
            x = distinct()
            c10.autograd.grad(function(x, *parameters).square().sum(), (x, *parameters))
    assert len(mode.seen) >= 7


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.adaptive_avg_pool3d(x, (3, 7, 4)),
        lambda x: F.adaptive_max_pool3d(x, (3, 7, 4)),
        lambda x: F.avg_pool3d(x, (3, 2, 5), (2, 1, 3), (1, 1, 2), True, False),
        lambda x: F.avg_pool3d(x, 3, padding=1, ceil_mode=True),
        lambda x: F.avg_pool3d(x, 4, divisor_override=5),
        lambda x: F.max_pool3d(x, 3, (1, 2, 4), 1, (2, 1, 1), ceil_mode=True),
    ],
)
def test_a_few_large_volumes_pool_as_each_does_alone(pool):
    x = c10.tensor(integers(1, 3, 30, 29, 31), requires_grad=True)
    alone = c10.cat([pool(volume) for volume in x.split(1, 1)], 1)
    with c10.no_grad():
        c10.testing.assert_close(pool(x), alone)
    c10.testing.assert_close(pool(x), alone)
