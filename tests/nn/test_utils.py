import copy
import math
import pickle

import pytest

import c10
from c10 import nn
from c10.nn import functional as F
from c10.nn.utils import parametrize, rnn


def with_gradients(*grads):
    params = [nn.Parameter(c10.zeros(len(grad))) for grad in grads]
    for param, grad in zip(params, grads, strict=True):
        param.grad = c10.tensor(grad)
    return params


@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), (math.inf, 12), ("inf", 12)])
def test_clipping_by_norm(order, norm):
    params = [*with_gradients([3.0, -4.0], [12.0]), nn.Parameter(c10.zeros(1))]
    assert nn.utils.clip_grad_norm_(iter(params), 100, order).item() == norm
    assert params[1].grad.item() == 12
    nn.utils.clip_grad_norm_(params, 1, order)
    assert params[0].grad.tolist() == pytest.approx([3 / norm, -4 / norm])


def test_clipping_by_value_and_of_bad_gradients():
    (param,) = with_gradients([3.0, -math.inf, 0.5])
    with pytest.raises(RuntimeError, match="finite"):
        nn.utils.clip_grad_norm_(param, 1, error_if_nonfinite=True)
    nn.utils.clip_grad_value_(param, 1)
    assert param.grad.tolist() == [1, -1, 0.5]


def test_parameters_to_a_vector_and_back():
    model = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(c10.arange(6.0), model.parameters())
    assert model.bias.tolist() == [4, 5] and model.bias.requires_grad
    assert nn.utils.parameters_to_vector(model.parameters()).tolist() == list(range(6))


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
def test_removing_a_norm_keeps_the_function(kind):
    model, x = getattr(nn.utils, kind)(nn.Linear(3, 2)).eval(), c10.ones(3)
    before = model(x)
    getattr(nn.utils, f"remove_{kind}")(model)
    assert sorted(model.state_dict()) == ["bias", "weight"] and model(x).allclose(before)


def test_padding_keeps_the_first_dtype_unless_that_drops_fractions():
    whole, half = c10.tensor([1, 2]), c10.tensor([0.5], dtype=c10.float64)
    assert rnn.pad_sequence([whole.float(), half]).dtype is c10.float32
    assert rnn.pad_sequence([whole, half]).tolist() == [[1, 0.5], [2, 0]]


def test_packing_and_padding():
    rows = [c10.tensor([1]), c10.tensor([2, 3, 4]), c10.tensor([5, 6])]
    assert rnn.pad_sequence(rows, True, 9, "left").tolist() == [[9, 9, 1], [2, 3, 4], [9, 5, 6]]
    packed = rnn.pack_sequence(rows, enforce_sorted=False)
    assert packed.data.tolist() == [2, 5, 1, 3, 6, 4] and packed.batch_sizes.tolist() == [3, 2, 1]
    assert [row.tolist() for row in rnn.unpack_sequence(packed)] == [[1], [2, 3, 4], [5, 6]]
    with pytest.raises(RuntimeError, match="decreasing"):
        rnn.pack_sequence(rows)
    with pytest.raises(RuntimeError, match="from 1 to 2"):
        rnn.pack_padded_sequence(c10.ones(2, 2), [3, 1])


def test_gumbel_softmax_draws_in_proportion():
    c10.manual_seed(0)
    draws = F.gumbel_softmax(c10.tensor([0.2, 0.8]).log().expand(5000, 2), hard=True)
    assert draws.sum(1).equal(c10.ones(5000))
    assert draws.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.02)


class Doubled(nn.Module):
    def forward(self, x):
        return x * 2

    def right_inverse(self, y):
        return y / 2


def test_a_parametrization_comes_and_goes_with_the_same_parameter():
    model = nn.Linear(2, 2)
    weight, start = model.weight, model.weight.detach().clone()
    parametrize.register_parametrization(model, "weight", Doubled())
    assert model.weight.equal(start) and weight.equal(start / 2)
    model.weight = c10.ones(2, 2)
    parametrize.register_parametrization(model, "weight", nn.Tanh())
    with parametrize.cached():
        assert model.weight is model.weight
    with pytest.raises(RuntimeError, match="right_inverse"):
        model.weight = start
    with pytest.raises(ValueError, match="expected"):
        parametrize.register_parametrization(model, "bias", nn.Unflatten(0, (1, 2)))
    twin = copy.deepcopy(model)
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    assert pickle.loads(pickle.dumps(normed)).weight.equal(normed.weight)
    parametrize.remove_parametrizations(model, "weight")
    assert type(model) is nn.Linear and model.weight is weight
    assert weight.equal(c10.ones(2, 2).tanh()) and twin.weight.equal(weight)


def test_a_packed_sequence_converts_only_its_data():
    packed = nn.utils.rnn.pack_sequence([c10.ones(2, 1)], enforce_sorted=False).cpu().double()
    assert [part.dtype for part in packed] == [c10.float64, *[c10.int64] * 3]


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_the_spectral_norm_of_a_complex_weight(norm):
    c10.manual_seed(0)
    layer = norm(nn.Linear(3, 2, dtype=c10.complex128), n_power_iterations=200)
    layer(c10.ones(3, dtype=c10.complex128))
    assert c10.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1)


@pytest.mark.parametrize("form", [None, "cayley"])
def test_an_orthogonal_complex_weight_stays_unitary(form):
    layer = nn.Linear(3, 2, dtype=c10.complex128)
    nn.utils.parametrizations.orthogonal(layer, orthogonal_map=form)
    nn.init.normal_(layer.parametrizations.weight.original)
    assert (layer.weight @ layer.weight.mH).allclose(c10.eye(2, dtype=c10.complex128))


def test_local_response_norm_keeps_an_imaginary_part():
    assert F.local_response_norm(c10.full((1, 1, 1), 2j), 1, alpha=0).item() == 2j
