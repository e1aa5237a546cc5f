"""Losses against their formulas."""

import numpy as np
import pytest
from scipy import special

import c10
from c10.nn import functional as F

REDUCE = {"none": lambda losses: losses, "sum": np.sum, "mean": np.mean}
FORMULAS = {
    F.mse_loss: lambda x, t: (x - t) ** 2,
    F.l1_loss: lambda x, t: abs(x - t),
    F.kl_div: lambda x, t: t * (np.log(t) - x),
    F.binary_cross_entropy: lambda x, t: -t * np.log(x) - (1 - t) * np.log(1 - x),
    F.binary_cross_entropy_with_logits: lambda x, t: np.logaddexp(0, x) - t * x,
    lambda x, t, **kw: F.huber_loss(x, t, delta=0.2, **kw): lambda x, t: special.huber(0.2, x - t),
    lambda x, t, **kw: F.smooth_l1_loss(x, t, beta=0.2, **kw): (
        lambda x, t: special.huber(0.2, x - t) / 0.2
    ),
}


@pytest.mark.parametrize("reduction", REDUCE)
@pytest.mark.parametrize("loss", FORMULAS)
def test_elementwise_losses(loss, reduction):
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 3))
    inputs = tuple(c10.tensor(array, requires_grad=True) for array in arrays)

    def function(x, t):
        return loss(x, t, reduction=reduction)

    np.testing.assert_allclose(
        function(*inputs).detach(), REDUCE[reduction](FORMULAS[loss](*arrays))
    )
    assert c10.autograd.gradcheck(function, inputs) and c10.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("reduction", REDUCE)
@pytest.mark.parametrize("shape", [(5, 3), (700, 21), (4, 3000), (3, 4, 2, 5)])
@pytest.mark.parametrize("weighted", [False, True])
def test_class_losses(shape, weighted, reduction):
    rng = np.random.default_rng(1)
    a, classes = rng.normal(size=shape), rng.integers(0, shape[1], shape[:1] + shape[2:])
    by_class = rng.uniform(1, 2, shape[1]) if weighted else np.ones(shape[1])
    classes.flat[:2] = 1, 0
    weights = by_class[classes] * (classes != 1)
    share = weights / weights.sum() if reduction == "mean" else weights
    one_hot = np.moveaxis(np.eye(shape[1])[classes], -1, 1)
    want = -(special.log_softmax(a, 1) * one_hot).sum(1) * share
    options = {"ignore_index": 1, "reduction": reduction}
    options["weight"] = c10.from_numpy(by_class) if weighted else None
    x, target = c10.tensor(a, requires_grad=True), c10.from_numpy(classes)
    for got in (
        F.cross_entropy(x, target, **options),
        F.nll_loss(x.log_softmax(1), target, **options),
    ):
        np.testing.assert_allclose(got.detach(), want if reduction == "none" else want.sum())
        (grad,) = c10.autograd.grad(got.sum() * 2, x)
        np.testing.assert_allclose(grad, 2 * share[:, None] * (special.softmax(a, 1) - one_hot))


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_classes_agree_with_their_probabilities(smoothing):
    x = c10.tensor(np.random.default_rng(2).normal(size=(4, 3)), requires_grad=True)
    target = c10.tensor([2, 0, 1, 1])

    def hard(x):
        return F.cross_entropy(x, target, label_smoothing=smoothing)

    soft = F.cross_entropy(x, c10.eye(3, dtype=x.dtype)[target], label_smoothing=smoothing)
    assert hard(x).item() == pytest.approx(soft.item(), 1e-12)
    assert c10.autograd.gradgradcheck(hard, (x,))


def test_extreme_inputs():
    logits = c10.tensor([[1e4, 1e4 - 10], [0, -c10.inf], [c10.nan, 0]])
    losses = F.cross_entropy(logits, c10.tensor([0, 0, -100]), reduction="none")
    assert losses.tolist() == pytest.approx([np.log1p(np.exp(-10)), 0, 0], abs=1e-7)
    assert F.binary_cross_entropy(c10.tensor([0.0, 1.0]), c10.ones(2), reduction="sum") == 100
    assert F.binary_cross_entropy_with_logits(c10.tensor([-1e4, 1e4]), c10.ones(2)) == 5000


def test_with_every_target_ignored_the_mean_is_nan_and_the_gradient_zero():
    x = c10.ones(2, 3, requires_grad=True)
    loss = F.cross_entropy(x, c10.tensor([-100, -100]))
    loss.backward()
    assert loss.isnan() and not x.grad.any()


def test_broadcasting_a_target_warns():
    with pytest.warns(UserWarning, match="mse_loss"):
        F.mse_loss(c10.ones(3, 1), c10.ones(3))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda x: F.cross_entropy(x, c10.tensor([0, 3]))),
        (IndexError, lambda x: F.nll_loss(x, c10.tensor([-1, 0]))),
        (ValueError, lambda x: F.cross_entropy(x, c10.tensor([0]))),
        (RuntimeError, lambda x: F.cross_entropy(x, c10.zeros(2))),
        (RuntimeError, lambda x: F.nll_loss(x, c10.tensor([0, 1]), c10.ones(2))),
        (RuntimeError, lambda x: F.binary_cross_entropy(x * 2, x)),
        (ValueError, lambda x: F.binary_cross_entropy_with_logits(x, x[0])),
        (ValueError, lambda x: F.mse_loss(x, x, reduction="max")),
    ],
)
def test_bad_calls(error, call):
    with pytest.raises(error, match="expected"):
        call(c10.ones(2, 3))


def test_a_target_on_another_device_is_refused():
    with pytest.raises(RuntimeError, match="meta"):
        F.binary_cross_entropy(c10.full((3,), 0.5), c10.ones(3, device="meta"))
