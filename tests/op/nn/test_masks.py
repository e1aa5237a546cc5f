"""Masks and infinities give no NaN where the answer is defined."""

import math

import pytest

import c10
from c10 import nn
from c10.nn import functional as F

inf = math.inf
T = c10.tensor
CLASSES, SOFT = T([0, -100]), T([[0.25, 0.75, 0], [0, 0, 0]])

# Each takes logits whose last column and last row are masked. Without those it must agree.
LOSSES = {
    "classes": lambda x, c: F.cross_entropy(x, CLASSES[: len(x)]),
    "weighted": lambda x, c: F.cross_entropy(x, CLASSES[: len(x)], T([2.0, 1, 0])[:c]),
    "soft": lambda x, c: F.cross_entropy(x, SOFT[: len(x), :c], reduction="sum"),
    "kl": lambda x, c: F.kl_div(x, SOFT[: len(x), :c], reduction="sum"),
    "kl of logs": lambda x, c: F.kl_div(x, SOFT[: len(x), :c].log(), None, None, "sum", True),
    "kl's target": lambda x, c: F.kl_div(2 * x, x.exp(), reduction="sum"),
    "binary": lambda x, c: F.binary_cross_entropy_with_logits(x, SOFT[: len(x), :c], None, False),
    "binary, pos_weight": lambda x, c: F.binary_cross_entropy_with_logits(
        x, SOFT[: len(x), :c], reduction="sum", pos_weight=T(0.5)
    ),
    "binary, weighted out": lambda x, c: F.binary_cross_entropy_with_logits(
        x, c10.ones_like(x), SOFT[: len(x), :c], reduction="sum"
    ),
    "poisson": lambda x, c: F.poisson_nll_loss(x, SOFT[: len(x), :c], reduction="sum"),
    "logsumexp twice": lambda x, c: x.logsumexp(1).logsumexp(0),
    "logsumexp of all": lambda x, c: x.logsumexp((0, 1)),
    "logcumsumexp": lambda x, c: x.flip(0, 1).flatten().logcumsumexp(0)[-1],
    "logaddexp": lambda x, c: x.logaddexp(2 * x).exp().sum(),
}


@pytest.mark.parametrize("second_order", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_masked_logits_change_nothing(name, second_order):
    found = []
    for logits in [[0.5, -1, -inf], [-inf] * 3], [[0.5, -1]]:
        x = T(logits, requires_grad=True)
        loss = 3 * LOSSES[name](x, x.shape[1])
        (grad,) = c10.autograd.grad(loss, x, create_graph=second_order)
        assert grad.isfinite().all()
        found.append([loss.item(), *grad[0, :2].tolist()])
    assert found[0] == pytest.approx(found[1], rel=1e-5)


def test_label_smoothing_ignores_a_row_whatever_it_holds():
    x = T([[0.5, -1], [-inf, math.nan]], requires_grad=True)
    loss = F.cross_entropy(x, CLASSES, label_smoothing=0.1)
    loss.backward()
    assert loss == F.cross_entropy(x[:1], CLASSES[:1], label_smoothing=0.1)
    assert x.grad[1].tolist() == [0, 0]


def test_logsumexp_shares_its_gradient_at_any_offset():
    for offset in -3e38, -1e9, 1e9, inf:
        assert c10.func.grad(lambda x: x.logsumexp(0))(T([offset] * 2)).tolist() == [0.5, 0.5]


def test_a_confident_binary_loss_keeps_its_digits():
    x = T([30.0, -30, inf], requires_grad=True)
    losses = F.binary_cross_entropy_with_logits(x, T([1.0, 0, 1]), reduction="none")
    losses.sum().backward()
    small = math.exp(-30)
    assert losses.tolist() == pytest.approx([small, small, 0], rel=1e-5, abs=0)
    assert x.grad.tolist() == pytest.approx([-small, small, 0], rel=1e-5, abs=0)


def test_float16_losses_are_summed_in_float32():
    x, ones = c10.zeros(100_000, 2, dtype=c10.float16), c10.ones(100_000, 2, dtype=c10.float16)
    for loss, expected in [
        (F.cross_entropy(x, ones[:, 0].long(), label_smoothing=0.1), math.log(2)),
        (F.kl_div(x - 1, ones, reduction="batchmean"), 2),
        (F.mse_loss(x, ones, weight=ones), 1),
    ]:
        assert (loss.dtype, loss.item()) == (c10.float16, pytest.approx(expected, rel=1e-3))


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_that_sees_no_key_attends_to_nothing(need_weights):
    c10.manual_seed(0)
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), c10.randn(2, 3, 4)
    output = layer(x, x, x, T([[False, False, True], [True] * 3]), need_weights)[0]
    output.sum().backward()
    assert not output[1].any() and layer.in_proj_weight.grad.isfinite().all()


@pytest.mark.parametrize(
    "function", [lambda x: F.threshold(x, 0.1, 0), lambda x: x.hardshrink(0.1)]
)
def test_a_16_bit_gradient_has_the_boundary_of_the_result(function):
    x = T([0.0995, 0.1, 0.101], dtype=c10.bfloat16, requires_grad=True)
    (y := function(x)).sum().backward()
    assert x.grad.equal((y != 0).bfloat16())


@pytest.mark.parametrize(
    "call",
    [
        "binary_cross_entropy(v, v, column)",
        "binary_cross_entropy_with_logits(v, v, column)",
        "binary_cross_entropy_with_logits(v, v, pos_weight=column)",
        "soft_margin_loss(v, column)",
        "gaussian_nll_loss(v, v, column)",
        "margin_ranking_loss(column, column, v)",
        "cosine_embedding_loss(column, column, column)",
        "triplet_margin_loss(column, column, v)",
        *(f"embedding_bag(v.long(), column, T({o}))" for o in ([1, 2], [0, 4], [0, 2, 1], [[0]])),
        "embedding_bag(v.long(), column, T([0]), mode='sum', per_sample_weights=v[:1])",
        "embedding_bag(v.long(), column, T([0]), padding_idx=3)",
    ],
)
def test_shapes_that_would_broadcast_wrongly_raise(call):
    with pytest.raises((RuntimeError, ValueError), match=call.partition("(")[0]):
        eval(call, {**vars(F), "T": T, "v": c10.ones(3), "column": c10.ones(3, 1)})


def test_the_gradient_of_a_bags_maximum_goes_to_the_first_of_rows_that_tie():
    weight = c10.tensor([[1.0, 2], [1, 0], [1, 2], [float("nan"), -1]], requires_grad=True)
    indices, offsets = c10.tensor([1, 0, 2, 2, 3]), c10.tensor([0, 3, 3])
    largest = c10.nn.functional.embedding_bag(indices, weight, offsets, mode="max")
    assert largest.nan_to_num(9).tolist() == [[1, 2], [0, 0], [9, 2]]
    largest.sum().backward()
    assert weight.grad.tolist() == [[0, 1], [1, 0], [0, 1], [1, 0]]
