"""The step that the exporters share."""

import copy
import random

import numpy as np
import pytest
from c10.ir.interpreter import Interpreter

import c10
from c10 import nn
from c10.export import ExportError
from c10.export.capturing import capture


def training(make_optimizer):
    c10.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1))
    optimizer = make_optimizer(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def replayed(found, *arguments):
    return Interpreter(found.graph).run([*arguments, *found.state], (), False)


@pytest.mark.parametrize(
    "make_optimizer",
    [c10.optim.Adam, c10.optim.RMSprop, lambda p: c10.optim.SGD(p, 0.1, momentum=0.9)],
)
def test_a_captured_step_starts_where_the_model_was(make_optimizer):
    x = c10.linspace(-1, 2, 15).view(5, 3)
    _, step = training(make_optimizer)
    want = [step(x).item() for _ in range(3)]
    model, step = training(make_optimizer)
    before = copy.deepcopy(model.state_dict())
    found = capture(step, (x,), caller="test")
    c10.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [replayed(found, x)[0].item() for _ in range(3)] == pytest.approx(want)


def test_a_first_step_that_later_ones_cannot_repeat_is_taken():
    x = c10.linspace(-1, 2, 15).view(5, 3)

    def damped(parameters):
        return c10.optim.SGD(parameters, 0.1, momentum=0.9, dampening=0.5)

    model, step = training(damped)
    model[2].eval()
    want = [step(x).item() for _ in range(4)]
    model, step = training(damped)
    model[2].eval()
    found = capture(step, (x,), caller="test")
    assert [replayed(found, x)[0].item() for _ in range(3)] == pytest.approx(want[1:])


def test_examples_are_not_written_to_and_may_be_one_tensor():
    x = c10.ones(2, 2).T
    found = capture(lambda a, b: a.add_(1) - b, (x, x), caller="test")
    assert x.tolist() == [[1, 1], [1, 1]] and found.graph.written_inputs() == [0]
    assert replayed(found, c10.zeros(2, 2), c10.ones(2, 2))[0].tolist() == [[0, 0], [0, 0]]


def test_as_strided_needs_a_dense_example():
    with pytest.raises(ExportError, match="dense example"):
        capture(lambda x: x.as_strided((2,), (1,), 0), (c10.ones(4)[2:],), caller="test")


def test_a_tensor_made_from_an_array_is_state():
    found = capture(lambda x: x * c10.from_numpy(np.arange(2.0)), (c10.ones(2),), caller="test")
    assert [tensor.tolist() for tensor in found.state] == [[0, 1]]


class Carried:
    def __init__(self):
        self.hidden, self.count = c10.zeros(2), 0

    def replaces(self, x):
        self.hidden = self.hidden * x
        return self.hidden

    def counts(self, x):
        self.count += 1
        return x * 2 if self.count > 100 else x + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (Carried().replaces, "reads another tensor"),
        (Carried().counts, "changes 'count'"),
        (lambda x: x * random.random(), "keep changing"),
        (lambda x: c10.from_numpy(x.numpy() + 1), "memory"),
    ],
)
def test_what_a_graph_would_freeze_is_refused(function, reason):
    with pytest.raises(ExportError, match=reason):
        capture(function, (c10.ones(2),), caller="test")


def test_an_argument_that_would_be_frozen_is_refused():
    for function, argument in [
        (lambda held: held.hidden + 1, Carried()),
        (lambda array: c10.as_tensor(array) + 1, np.ones(2)),
    ]:
        with pytest.raises(ExportError, match=f"got data in a {type(argument).__name__}"):
            capture(function, (argument,), caller="test")
    capture(lambda model, x, k: model(x) * k, (nn.Linear(2, 2), c10.ones(2), np.pi), caller="test")
