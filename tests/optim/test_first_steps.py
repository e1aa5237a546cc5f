"""ASGD, Rprop, Adafactor and Muon, on steps that can be worked out by hand."""

import copy

import pytest

import c10
from c10 import optim
from c10.testing import assert_close


def stepped(kind, start, grads, **settings):
    param = c10.tensor(start, dtype=c10.float64, requires_grad=True)
    optimizer = kind([param], **settings)
    for grad in grads:
        param.grad = param.new_tensor(grad)
        optimizer.step()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    return param.detach(), optimizer.state[param]


def test_asgd_averages_its_iterates():
    param, state = stepped(optim.ASGD, 0.0, [1.0] * 4, lr=1, lambd=0, t0=0)
    assert (param.item(), state["ax"].item()) == (-4, -3)


def test_rprop_grows_shrinks_and_rests():
    param, _ = stepped(optim.Rprop, [0.0, 0], [[9, 1], [1e-300, -1], [1e-300, -1]], lr=1)
    assert param.tolist() == pytest.approx([-1 - 1.2 - 1.44, -1 + 0.5])


def test_adafactor_is_exact_for_a_gradient_of_rank_one():
    param, state = stepped(optim.Adafactor, [[2.0] * 3] * 2, [[[1, -2, 3], [2, -4, 6]]], lr=0.1)
    assert_close(param, param.new_tensor([[1.8, 2.2, 1.8]] * 2))
    assert (state["row_var"].shape, state["col_var"].shape) == ((2, 1), (1, 3))


def test_muon_evens_out_singular_values():
    grad = [[30, 0], [0, -1], [0, 0]]
    settings = {"lr": 1, "ns_coefficients": (1.5, -0.5, 0), "ns_steps": 30}
    param, _ = stepped(optim.Muon, [[0.0] * 2] * 3, [grad], **settings)
    assert_close(param, -param.new_tensor(grad).sign() * 1.5**0.5)
    with pytest.raises(ValueError, match="matrices"):
        optim.Muon([c10.zeros(3)])
