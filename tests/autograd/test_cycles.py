"""Cycles that pass through the graph are freed, and what is still in use is not."""

import functools
import gc
import weakref

import pytest

import c10


class Witness:
    def hook(self, *held):
        self.calls = getattr(self, "calls", 0) + 1


def hooked(held):
    """Tensors, of which `y` has a hook that holds those that `held` picks."""
    x = c10.ones(3, requires_grad=True)
    y = x * x
    tensors = {"x": x, "y": y, "z": (y * x).exp(), "view": y[1:], "other": y.view(3, 1)}
    tensors["node"] = y.grad_fn
    witness = Witness()
    y.register_hook(functools.partial(witness.hook, [tensors[name] for name in held.split()]))
    return tensors, weakref.ref(witness)


HELD = ["y", "z", "node", "x y z", "view", "view other", "y view", "x y z view other node"]


@pytest.mark.parametrize("held", HELD)
def test_a_hook_that_leads_back_to_its_tensor(held):
    witness = hooked(held)[1]
    gc.collect()
    assert witness() is None


@pytest.mark.parametrize("held", HELD)
@pytest.mark.parametrize("kept", ["y", "z", "view", "other"])
def test_a_hook_lasts_while_a_tensor_leads_to_it(held, kept):
    tensors, witness = hooked(held)
    tensor = tensors[kept]
    del tensors
    gc.collect()
    tensor.sum().backward()
    assert witness().calls == 1


def test_a_leafs_hook_that_holds_its_loss():
    def build():
        x, witness = c10.ones(3, requires_grad=True), Witness()
        loss = (x * x).sum()
        x.register_hook(lambda grad: witness.hook(x, loss))
        return weakref.ref(witness)

    witness = build()
    gc.collect()
    assert witness() is None


def by_backward(x):
    (x * x).sum().backward(create_graph=True)
    x.t().sin().sum().backward(create_graph=True)


def by_assignment(x):
    (x.grad,) = c10.autograd.grad((x.t() @ x).exp().sum(), x, create_graph=True)


@pytest.mark.parametrize("fill", [by_backward, by_assignment])
def test_a_grad_that_has_history(fill, live_bytes):
    gc.collect()
    before = live_bytes()
    x = c10.full((50, 50), 0.01, requires_grad=True)
    fill(x)
    gc.collect()
    assert c10.autograd.grad(x.grad.sum(), x, retain_graph=True)[0].all()
    del x
    gc.collect()
    assert live_bytes() == before
