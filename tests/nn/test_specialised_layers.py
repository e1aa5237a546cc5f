import pytest

import c10
from c10 import nn
from c10.nn.utils.parametrizations import orthogonal
from c10.testing import assert_close


def test_adaptive_softmax():
    layer, x, target = nn.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5]), c10.randn(9, 16), c10.arange(9)
    whole = layer.log_prob(x * 9)
    assert_close(whole.exp().sum(1), c10.ones(9))
    assert_close(tuple(layer(x * 9, target)), (whole.diagonal(), -whole.diagonal().mean()))
    assert c10.equal(layer.predict(x * 9), whole.argmax(1))
    with pytest.raises(RuntimeError, match="from 0 to 8"):
        layer(x, target + 1)


def test_lazy_transposed_convolutions_and_instance_norms():
    def model():
        return nn.Sequential(nn.LazyConvTranspose2d(6, 2, groups=2), nn.LazyInstanceNorm2d())

    first, second, x = model(), model(), c10.randn(2, 4, 3, 3)
    y = first(x)
    assert first[0].weight.shape == (4, 3, 2, 2)
    assert first[1].running_mean.shape == first[1].weight.shape == (6,)
    second.load_state_dict(first.state_dict())
    assert second[0].in_channels == 4
    assert_close(second(x), y)


def test_feature_alpha_dropout_drops_whole_channels():
    y = nn.FeatureAlphaDropout(0.3)(c10.randn(200, 50, 4))
    assert (y.diff() == 0).all(2).float().mean().item() == pytest.approx(0.3, abs=0.03)
    assert [y.mean().item(), y.var().item()] == pytest.approx([0, 1], abs=0.05)


def test_sync_batch_norm_takes_over_the_tensors():
    model, x = nn.Sequential(nn.BatchNorm2d(2)), c10.randn(3, 2, 2, 2)
    weight, y = model[0].weight, model(x)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0]) is nn.SyncBatchNorm
    assert model[0].weight is weight
    assert_close(model(x), y)


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_fusing_a_batch_norm(kind):
    conv, norm, x = kind(2, 3, 2).eval(), nn.BatchNorm1d(3), c10.randn(4, 2, 5)
    norm(conv(x) * 9)
    assert_close(nn.utils.fuse_conv_bn_eval(conv, norm.eval(), conv.transposed)(x), norm(conv(x)))


def test_skip_init_draws_nothing():
    before = c10.get_rng_state()
    assert nn.utils.skip_init(nn.Linear, 2, 3).weight.data.zero_().tolist() == [[0, 0]] * 3
    assert c10.equal(before, c10.get_rng_state())


@pytest.mark.parametrize("trivialize", [True, False])
@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
def test_an_orthogonal_weight_stays_so(shape, kind, trivialize):
    layer = orthogonal(nn.Linear(*shape).double(), "weight", kind, use_trivialization=trivialize)
    start = layer.weight.detach()
    (layer.weight * c10.randn_like(start)).sum().backward()
    c10.optim.SGD(layer.parameters(), 0.3, weight_decay=0.1).step()
    assert not c10.allclose(layer.weight, start)
    assert_close(c10.linalg.svdvals(layer.weight), c10.ones(min(shape)).double())
    if trivialize or kind == "householder":
        layer.weight = start
        assert_close(layer.weight, start)
