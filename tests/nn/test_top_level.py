"""ATen's spellings of the layers, and other rarely used functions, against PyTorch's."""

import numpy as np
import pytest

import c10

torch = pytest.importorskip("torch")

CALLS = """
T.kl_div(r(3, 4), r(3, 4), 2, log_target=True)
T.binary_cross_entropy_with_logits(r(3), r(3).sigmoid(), r(3), r(3), 0)
T.cosine_embedding_loss(r(3, 4), r(3, 4), r(3).sign(), 0.1)
T.margin_ranking_loss(r(3), r(3), r(3).sign(), reduction=0)
T.poisson_nll_loss(r(3), r(3).exp(), True, True, 1e-8, 2)
T.triplet_margin_loss(r(3, 4), r(3, 4), r(3, 4), 1.0, 2, 1e-6, True, 0)
T.ctc_loss(r(5, 1, 3).log_softmax(2), T.tensor([[1, 2]]), [5], [2], 0, 2)
T.grid_sampler(r(1, 2, 3, 4), r(1, 2, 2, 2), 2, 1, True)
T.convolution(r(1, 2, 5), r(2, 3, 2), r(3), [2], [1], [2], True, [1], 1)
T.convolution(r(1, 2, 5, 5), r(4, 1, 2, 2), None, [2, 1], [1, 0], [1, 1], False, [0, 0], 2)
T.conv_tbc(r(5, 2, 3), r(2, 3, 4), r(4), 1)
T.feature_dropout(r(2, 3, 4), 1.0, True), T.alpha_dropout(r(3), 0.5, False)
T.native_dropout(r(3), 1.0, True), T.native_dropout(r(3), 0.5, False)
T.native_layer_norm(r(2, 3, 4), [3, 4], r(3, 4), None, 0.1)
T.native_group_norm(r(2, 4, 3), r(4), r(4), 2, 4, 3, 2, 0.1)
T.native_batch_norm(r(2, 4, 3), r(4), r(4), None, None, True, 0.1, 0.1)
T.norm_except_dim(r(2, 3, 4), 2, 1), T.norm_except_dim(r(3)), T.norm_except_dim(r(2, 3), 1, -1)
T.lstm_cell(r(2, 3), (r(2, 4), r(2, 4)), r(16, 3), r(16, 4), r(16), r(16))
T.gru_cell(r(2, 3), r(2, 4), r(12, 3), r(12, 4))
T.lstm(r(2, 5, 3), (r(1, 2, 4), r(1, 2, 4)), [r(16, 3), r(16, 4)], False, 1, 0, True, False, True)
T.gru(r(5, 3), T.tensor([2, 2, 1]), r(1, 2, 4), [r(12, 3), r(12, 4)], False, 1, 0, False, False)
T.rnn_relu(r(5, 2, 3), r(2, 2, 4), [r(4, 3), r(4, 4)] * 2, False, 1, 0, True, True, False)
T.slice_copy(r(3, 5), 1, 1, 4, 2), T.split_copy(r(5), 2), T.expand_copy(r(1), (3,))
T.segment_reduce(r(5, 2), "mean", lengths=T.tensor([2, 0, 3]))
T.segment_reduce(r(2, 4), "max", offsets=T.tensor([[1, 2, 4], [0, 0, 3]]), axis=1)
T.segment_reduce(r(5), "prod", lengths=T.tensor([2, 0, 3]), initial=2)
T.fake_quantize_per_tensor_affine(r(9), 0.25, 2, 0, 5)
T.fake_quantize_per_channel_affine(r(2, 9), r(2).abs(), T.tensor([1, 2]).int(), 0, 0, 3)
T.binomial(T.tensor([5.0, 7.0]), T.tensor([0.0, 1.0]))
F.grouped_mm(r(8, 4), r(2, 4, 4), offs=T.tensor([3, 8]).int())
F.grouped_mm(r(2, 4, 4), r(4, 8), offs=T.tensor([4, 8]).int())
F.grouped_mm(r(4, 8), r(8, 4), offs=T.tensor([4, 8]).int())
F.max_pool2d_with_indices(r(1, 4, 4), 2, 1), F.adaptive_max_pool1d_with_indices(r(1, 5), 2, False)
T.nn.CrossMapLRN2d(4, 0.5)(r(1, 6, 1, 2) * (T.arange(6) > 0).view(6, 1, 1))
"""


def flattened(value):
    return [x for v in value for x in flattened(v)] if isinstance(value, tuple | list) else [value]


@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_call(call):
    def run(T):
        rng = np.random.default_rng(0)
        names = {"r": lambda *shape: T.tensor(rng.normal(size=shape)).float()}
        return [x.numpy() for x in flattened(eval(call, {"T": T, "F": T.nn.functional, **names}))]

    for found, expected in zip(run(c10), run(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_fake_quantisation_passes_gradients_inside_its_range():
    x = c10.tensor([-3.0, 0.3, 9.0], requires_grad=True)
    c10.fake_quantize_per_tensor_affine(x, 0.25, 2, 0, 5).sum().backward()
    assert x.grad.tolist() == [0, 1, 0]
