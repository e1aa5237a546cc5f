"""Function transforms, against torch.func, and the cost of recording a gradient."""

from importlib import import_module

import numpy as np
import pytest

from benchmarks.inputs import convert, names, uniform

pytestmark = pytest.mark.peers("torch")


@pytest.mark.parametrize("batch", [None, 60])
def test_jacobian_of_a_cart_and_pole(race, batch, library, seed):
    def step(state, force):
        _, speed, angle, spin = state
        sin, cos = angle.sin(), angle.cos()
        push = (force[0] + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        return state + 0.02 * library.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn])

    jacobian, lead = library.func.jacrev(step, (0, 1)), ()
    if batch:
        jacobian, lead = library.func.vmap(jacobian), (batch,)
    state, force = (convert(uniform(seed, (*lead, n)), library) for n in (4, 1))
    race(
        "function transforms",
        f"Jacobian of a cart and pole, batch {batch}",
        lambda: jacobian(state, force),
    )


def test_forward_mode_through_an_mlp(race, library, seed):
    nn = library.nn
    model = nn.Sequential(nn.Linear(20, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 5))
    for parameter in model.parameters():
        parameter.data = convert((uniform(seed, tuple(parameter.shape)) - 1) / 4, library)
    x, direction = (convert(uniform(seed + i, (30, 20)), library) for i in range(2))
    work = lambda: library.func.jvp(model, (x,), (direction,))[1].detach()  # noqa: E731
    race("function transforms", "jvp of an MLP", work)


def test_per_sample_gradients(race, library, seed):
    nn, func = library.nn, library.func
    model = nn.Sequential(
        nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 5)
    )
    weights = {
        name: convert((uniform(seed, tuple(p.shape)) - 1) / 4, library)
        for name, p in model.named_parameters()
    }
    inputs, labels = convert(uniform(seed, (30, 20)), library), convert(np.arange(30) % 5, library)

    def loss(weights, input, label):
        logits = func.functional_call(model, weights, (input.unsqueeze(0),))
        return nn.functional.cross_entropy(logits, label.unsqueeze(0))

    gradients = func.vmap(func.grad(loss), (None, 0, 0))
    work = lambda: list(gradients(weights, inputs, labels).values())  # noqa: E731
    race("function transforms", "per-sample gradients of an MLP", work)


@pytest.mark.parametrize("statement", ["a + b", "a * b", "a.tanh()", "a.sum()", "a[0]"])
@pytest.mark.parametrize("recording", [False, True])
def test_recording(race, statement, recording, library, seed):
    namespace = names(library, a=uniform(seed, (4, 5)), b=uniform(seed + 1, (4, 5)))
    for name in "ab":
        namespace[name].requires_grad_(recording)
    race("recording", f"{statement}, requires_grad={recording}", statement, namespace)


def test_ops_on_a_subclass(race, library, seed):
    class Tagged(library.Tensor):
        pass

    x = convert(uniform(seed, (4, 4)), library).as_subclass(Tagged)
    race("function transforms", "ops on a subclass", lambda: (x + x).sum(0).tolist())


def test_checkpointed_blocks(race, library, seed):
    checkpoint = import_module(f"{library.__name__}.utils.checkpoint").checkpoint
    x, weight = (convert(uniform(seed + i, (32, 32)) / 32, library) for i in range(2))
    weight.requires_grad_()

    def work():
        y = x
        for _ in range(4):
            y = checkpoint(lambda y: (y @ weight).tanh() @ weight + y, y, use_reentrant=False)
        return library.autograd.grad(y.sum(), weight)[0]

    race("function transforms", "gradient of checkpointed blocks", work)
