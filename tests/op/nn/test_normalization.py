"""Normalisations and their gradients against the formulas in float64."""

import numpy as np
import pytest

import c10
from c10.nn import functional as F

PRECISIONS = [(c10.float32, 2e-5), (c10.float64, 1e-10), (c10.bfloat16, 3e-2)]


def normal(*shape, mean=0.0):
    return c10.from_numpy(np.random.default_rng(sum(shape)).normal(mean, 1, shape))


def standardized(x, dims):
    x = x - x.mean(dims, True)
    return x / ((x * x).mean(dims, True) + 1e-5).sqrt()


def check(function, formula, tensors, dtype, tolerance):
    ours = [tensor.to(dtype).detach().requires_grad_() for tensor in tensors]
    exact = [tensor.detach().double().requires_grad_() for tensor in ours]
    got, want = function(*ours), formula(*exact)
    grad = normal(*got.shape, 2)[..., 0].to(dtype)
    found = (got, *c10.autograd.grad(got, ours, grad))
    wanted = (want, *c10.autograd.grad(want, exact, grad.double()))
    for a, b in zip(found, wanted, strict=True):
        assert a.dtype == dtype
        assert (a - b).abs().max() <= tolerance * max(1, b.abs().max().item())


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("shape", [(7,), (300, 5), (3, 4, 16), (150, 100), (70, 1030), (2, 9000)])
@pytest.mark.parametrize("transposed", [False, True])
def test_layer_and_rms_norm(shape, transposed, dtype, tolerance):
    x = normal(*shape[::-1], mean=30).permute(*range(len(shape))[::-1])
    last = shape[-1:]
    tensors = x if transposed else x.contiguous(), normal(*last), normal(*last, mean=1)
    check(
        lambda x, w, b: F.layer_norm(x, last, w, b),
        lambda x, w, b: standardized(x, -1) * w + b,
        tensors, dtype, tolerance,
    )  # fmt: skip
    check(
        lambda x, w: F.rms_norm(x, last, w, 1e-5),
        lambda x, w: x * ((x * x).mean(-1, True) + 1e-5).rsqrt() * w,
        tensors[:2], dtype, tolerance,
    )  # fmt: skip


def test_layer_norm_of_several_dimensions_without_parameters():
    check(
        lambda x: F.layer_norm(x, (4, 5)),
        lambda x: standardized(x, (1, 2)),
        [normal(3, 5, 4).mT], c10.float64, 1e-10,
    )  # fmt: skip


def test_layer_norm_far_from_zero():
    x = normal(4, 50, mean=1e6).float()
    assert (F.layer_norm(x, (50,)) - standardized(x.double(), -1)).abs().max() < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(
    "shape",
    [(9, 6), (900, 70), (1003, 70), (131, 1030), (17, 2100), (5, 6, 3), (4, 6, 5, 7), (3, 4, 5000)],
)
def test_batch_and_group_norm(shape, dtype, tolerance):
    channels, others = shape[1], (0, *range(2, len(shape)))
    tensors = normal(*shape, mean=30), normal(channels), normal(channels, mean=1)

    def affine(y, w, b):
        return (y.movedim(1, -1) * w + b).movedim(-1, 1)

    check(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
        lambda x, w, b: affine(standardized(x, others), w, b),
        tensors, dtype, tolerance,
    )  # fmt: skip
    check(
        lambda x, w, b: F.group_norm(x, 2, w, b),
        lambda x, w, b: affine(standardized(x.view(len(x), 2, -1), 2).view(shape), w, b),
        tensors, dtype, tolerance,
    )  # fmt: skip


@pytest.mark.parametrize("shape", [(5, 3), (40, 1100), (4, 9, 3), (2, 9, 50), (0, 9)])
def test_batch_norm_by_given_statistics(shape):
    x = normal(*shape)
    mean, weight, bias, spread = normal(shape[1], 4).T
    with c10.no_grad():
        got = F.batch_norm(x, mean, spread**2, weight, bias, eps=0.1)
    want = (x.movedim(1, -1) - mean) / (spread**2 + 0.1).sqrt() * weight + bias
    np.testing.assert_allclose(got.movedim(1, -1), want)


def test_running_statistics():
    x = normal(6, 3, 10, mean=2)
    mean, variance = x.new_zeros(3), x.new_ones(3)
    F.batch_norm(x, mean, variance, training=True, momentum=0.25)
    np.testing.assert_allclose(mean, x.numpy().mean((0, 2)) / 4)
    np.testing.assert_allclose(variance, 0.75 + x.numpy().var((0, 2), ddof=1) / 4)
    want = (x - mean[:, None]) / (variance[:, None] + 1e-5).sqrt()
    np.testing.assert_allclose(F.batch_norm(x, mean, variance), want)
    F.instance_norm(x, mean, variance, momentum=1)
    np.testing.assert_allclose(variance, x.numpy().var(2, ddof=1).mean(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: F.layer_norm(x, (4,), w, w),
        lambda x, w: F.rms_norm(x, (4,), w),
        lambda x, w: F.group_norm(x, 2, w, w),
        lambda x, w: F.batch_norm(x, None, None, w, w, True),
    ],
)
def test_second_derivatives(function):
    inputs = normal(2, 4, 4).requires_grad_(), normal(4).requires_grad_()
    assert c10.autograd.gradgradcheck(function, inputs)


def test_an_empty_batch_gives_the_parameters_a_zero_gradient():
    weight = c10.ones(4, requires_grad=True)
    x = c10.ones(0, 4)
    (F.layer_norm(x, (4,), weight, weight) + F.group_norm(x, 2, weight)).sum().backward()
    assert weight.grad.tolist() == [0] * 4


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (RuntimeError, lambda x: F.layer_norm(x, (3,))),
        (RuntimeError, lambda x: F.layer_norm(x, (2, 1, 4))),
        (RuntimeError, lambda x: F.layer_norm(x, (4,), c10.ones(3))),
        (RuntimeError, lambda x: F.layer_norm(x, (4,), c10.ones(4).double())),
        (RuntimeError, lambda x: F.group_norm(x, 3)),
        (RuntimeError, lambda x: F.group_norm(x, 0)),
        (RuntimeError, lambda x: F.batch_norm(x, None, None)),
        (ValueError, lambda x: F.batch_norm(x, None, None, training=True)),
    ],
)
def test_bad_calls(error, call):
    with pytest.raises(error, match="expected"):
        call(c10.ones(1, 4))
