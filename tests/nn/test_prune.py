import pytest

import c10
from c10 import nn
from c10.nn import grad
from c10.nn.utils import prune


def layer():
    made = nn.Linear(3, 2, bias=False)
    made.weight.data.copy_(c10.tensor([[1.0, -5, 3], [-2, 6, 4]]))
    return made


def test_pruning_adds_up_trains_and_can_be_made_permanent():
    net = prune.l1_unstructured(layer(), "weight", 1)
    prune.l1_unstructured(net, "weight", amount=0.4)  # of the five that remain
    assert net.weight.tolist() == [[0, -5, 0], [0, 6, 4]] and prune.is_pruned(net)
    prune.ln_structured(net, "weight", 1, n=2, dim=1)  # The first column is gone already.
    net(c10.ones(3)).sum().backward()
    assert net.weight_orig.grad.tolist() == [[0, 1, 0], [0, 1, 0]]
    prune.remove(net, "weight")
    assert {key: value.tolist() for key, value in net.state_dict().items()} == {
        "weight": [[0, -5, 0], [0, 6, 0]]
    }
    assert not prune.is_pruned(net)


def test_global_pruning_ranks_all_parameters_together():
    small, large = layer(), layer()
    large.weight.data *= 4.5
    prune.global_unstructured(
        [(small, "weight"), (large, "weight")], prune.L1Unstructured, amount=5
    )
    assert (small.weight_mask.sum(), large.weight_mask.sum()) == (2, 5)


def test_a_bad_amount_leaves_the_module_alone():
    with pytest.raises(ValueError, match="from 0 to 6, got 7"):
        prune.random_unstructured(net := layer(), "weight", 7)
    assert list(net.state_dict()) == ["weight"]


def test_convolution_gradients_as_functions():
    x, weight = c10.randn(2, 4, 7, requires_grad=True), c10.randn(6, 2, 3, requires_grad=True)
    y = nn.functional.conv1d(x, weight, None, 2, 1, groups=2)
    y.backward(given := c10.randn_like(y))
    c10.testing.assert_close(grad.conv1d_input(x.shape, weight, given, 2, 1, groups=2), x.grad)
    c10.testing.assert_close(grad.conv1d_weight(x, weight.shape, given, 2, 1, 1, 2), weight.grad)
