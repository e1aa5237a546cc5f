"""What the comparison with PyTorch can't show: lazy sizes, random layers and refusals."""

import copy
import pickle

import pytest

import c10
from c10 import nn


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_lazy_layers_take_their_width_from_an_input_or_a_state(dims):
    def make():
        conv, norm = getattr(nn, f"LazyConv{dims}d"), getattr(nn, f"LazyBatchNorm{dims}d")
        return nn.Sequential(conv(4, 2, groups=2), norm(), nn.Flatten(), nn.LazyLinear(3))

    model, other, x = make(), make(), c10.randn(5, 6, *[3] * dims)
    early = list(model.parameters())
    model(x).square().sum().backward()
    assert all(param.grad.shape == param.shape and param.numel() for param in early)
    assert model[0].weight.shape[:2] == (4, 3) and model[3].in_features == 4 * 2**dims
    assert 0 < model[3].bias.abs().max() <= model[3].in_features ** -0.5
    other.load_state_dict(model.state_dict())
    assert other.eval()(x).equal(model.eval()(x))


def test_alpha_dropout_keeps_mean_and_variance():
    c10.manual_seed(0)
    x = c10.randn(50_000)
    y = nn.AlphaDropout(0.3)(x)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.02)
    assert (y == y.mode().values).float().mean().item() == pytest.approx(0.3, abs=0.02)


def test_a_keyword_that_a_layer_lacks_is_refused():
    for layer in nn.Tanh, nn.MSELoss, nn.BCELoss:
        with pytest.raises(TypeError, match="reduciton"):
            layer(reduciton="sum")
    with pytest.raises(RuntimeError, match=r"MSELoss\(\)\("):
        nn.MSELoss(c10.ones(2), c10.ones(2))


def test_a_misfit_is_told_in_the_layers_own_terms():
    for layer, args, message in [
        (nn.Conv3d(3, 2, 3), [c10.ones(1, 2, 5, 5, 5)], "conv3d: expected an input of 3 channels"),
        (nn.EmbeddingBag(3, 2), [c10.tensor([0, 1]), c10.tensor([1])], "start at 0"),
        (nn.LSTM(3, 4), [c10.ones(2, 1, 3), c10.ones(1, 1, 4)], r"got \[\(1, 1, 4\)\]"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            layer(*args)


def test_a_list_prints_like_modules_once():
    layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.GELU()])
    assert repr(layers) == "ModuleList(\n  (0-1): 2 x ReLU()\n  (2): GELU(approximate='none')\n)"


@pytest.mark.parametrize(("value", "dtype"), [(1e25, c10.float32), (3e3, c10.float16)])
def test_local_response_norm_of_large_values(value, dtype):
    x = c10.full((1, 1, 1), value, dtype=dtype)
    assert c10.nn.functional.local_response_norm(x, 1, 1.0, 0.5).item() == 1


def test_a_pretrained_bag_takes_its_settings_by_position():
    bag = c10.nn.EmbeddingBag.from_pretrained(
        c10.eye(3), True, None, 2, False, "sum", False, True, 2
    )
    assert bag(c10.tensor([1, 1, 2]), c10.tensor([0, 3])).tolist() == [[0, 2, 0]]


def test_initialising_a_lazy_layer_too_early_is_not_lost_silently():
    for make in lambda: c10.nn.LazyLinear(2), c10.nn.LazyBatchNorm1d:
        layer, x = make(), c10.ones(2, 3, dtype=c10.float64)
        layer.load_state_dict(make().state_dict())
        layer = layer.double()
        for same in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
            assert len(same(x)) == 2
        with pytest.raises(ValueError, match="after its first call"):
            c10.nn.init.zeros_(layer.weight)
        optimizer = c10.optim.SGD(layer.parameters(), 0.1)
        layer(x).sum().backward()
        optimizer.step()
        assert type(layer) in (nn.Linear, nn.BatchNorm1d) and type(layer.bias) is nn.Parameter
        assert layer.bias.dtype is c10.float64 and not layer._forward_pre_hooks


def test_a_lazy_module_of_ones_own():
    class Scale(nn.lazy.LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = nn.UninitializedParameter(), nn.UninitializedBuffer()

        def initialize_parameters(self, x):
            for tensor in filter(nn.parameter.is_lazy, (self.weight, self.seen)):
                tensor.materialize(x.shape)
                nn.init.constant_(tensor, 2)

        def forward(self, x):
            return x * self.weight

    first, second = Scale(), Scale()
    traced = c10.jit.trace(first)
    assert [traced(c10.ones(2)).tolist() for _ in range(4)] == [[2, 2]] * 4
    assert traced.stats["hits"] > 0
    second.load_state_dict(first.state_dict())
    assert second.seen.tolist() == [2, 2] and not second.has_uninitialized_params()


def test_an_unsized_lazy_layer_that_version_0_1_saved_still_loads():
    empty = nn.Linear(0, 2)
    old = nn.LazyLinear.__new__(nn.LazyLinear)
    old.__setstate__(empty.__getstate__())
    new = nn.LazyLinear(2)
    new.load_state_dict(empty.state_dict())
    assert old(c10.ones(3)).shape == new(c10.ones(4)).shape == (2,)
