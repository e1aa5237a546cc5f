"""Floats that change between calls are inputs of a plan, wherever that gives eager's result."""

import copy
import json
import math
import types
from math import sqrt

import numpy as np
import pytest

import c10
from c10 import nn
from c10.jit import trace
from c10.optim import lr_scheduler
from c10.testing import assert_close

RATE, TWO = 0.5, np.float64(2)
RATES = [0.5 - 0.01 * step for step in range(16)]
# Through zero, one, NaN and the thresholds below, with changes too small for float32.
WILD = [0.5, 0.5 + 1e-12, 0.4, 0.3, 0.26, 0.2, 0.1, 0.0, -0.0, -0.3, 1.0, 2.0, 3.5, math.nan, 0.45]


def assigned(t, rate):
    t = t.clone()
    t[0] = rate
    return t


def divided(t, rate):
    try:
        return t * (1 / rate)
    except ZeroDivisionError:
        return t


REPLAYED = {
    "operand": lambda t, rate: rate * t + t / rate - rate,
    "arithmetic": lambda t, rate: t * (1 - rate**2 / 3) + abs(-rate),
    "math": lambda t, rate: t * math.cos(rate) + sqrt(abs(rate)),
    "keyword": lambda t, rate: t.add(t, alpha=-rate).addcmul(t, t, value=rate).clamp(max=rate),
    "in place": lambda t, rate: t.clone().mul_(rate).lerp_(t, rate),
    "fill": lambda t, rate: c10.full_like(t, rate) + t.masked_fill(t > 1, rate),
    "branch": lambda t, rate: t * rate if rate > 0.25 else -t,
    "bound": lambda t, rate: t * max(rate, 0.25),
    "returned": lambda t, rate: (t * rate, [rate, 2 * rate]),
    "integers": lambda t, rate: t.long() * rate,
    "ufunc": lambda t, rate: t * np.exp(rate) + TWO * rate,
    "error": divided,
    "cancelling sum": lambda t, rate: t * sum([1e16, rate, -1e16]),
    "sum of both": lambda t, rate: sum((k * rate if k < 2 else t * k for k in range(4)), start=1),
    "sum of tensors": lambda t, rate: sum([t, t], t * rate),
}
OTHERS = {
    "converted": lambda t, rate: t * (float(rate) > 0.25),
    "saturated": lambda t, rate: t * min(math.exp(rate), 1.3) * math.isnan(rate),
    "summed": lambda t, rate: t * (math.fsum(x for x in (rate, 1)) > 1.25),
    "formatted": lambda t, rate: (t, "%.0f" % rate, f"{rate:.0f}"),  # noqa: UP031
    "typed": lambda t, rate: t * (type(rate) is float) + isinstance(rate, float),
    "complex": lambda t, rate: t * ((1j * rate).imag > 0.25),
    "array": lambda t, rate: t * float(np.array([rate]).round()[0]),
    "numpy scalar": lambda t, rate: t * float(np.float32(rate) > 0.25),
    "literal": lambda t, rate: t + c10.tensor([rate, 1, 2]) + c10.tensor(rate),
    "rounded literal": lambda t, rate: t + c10.tensor([rate], dtype=c10.bfloat16),
    "assigned": assigned,
    "key": lambda t, rate: t * {0.26: 2}.get(rate, 1),
    "softplus": lambda t, rate: nn.functional.softplus(t, beta=abs(rate) + 1),
    "power": lambda t, rate: t**rate,
    "half": lambda t, rate: t.half() * rate,
}


def outcome(function, *args, gradient):
    t = c10.tensor([1.0, 2.0, 3.0], requires_grad=gradient)
    result = function(t, *args)
    first = result[0] if isinstance(result, tuple) else result
    return (
        repr(result[1:] if isinstance(result, tuple) else None),
        first.detach(),
        (c10.autograd.grad(first.sum(), t) if first.requires_grad else None),
    )


def check(function, rates, gradient=False, as_argument=True):
    box = types.SimpleNamespace()
    traced = trace(function if as_argument else lambda t: function(t, box.rate))
    for box.rate in rates:
        found = outcome(traced, *[box.rate] * as_argument, gradient=gradient)
        expected = outcome(function, box.rate, gradient=gradient)
        assert found[0] == expected[0]
        assert_close(found[1:], expected[1:], equal_nan=True)
        assert type(box.rate) is type(rates[0])
    return traced.stats


@pytest.mark.parametrize("as_argument", [True, False])
@pytest.mark.parametrize("name", REPLAYED)
def test_a_changing_float_replays(name, as_argument):
    stats = check(REPLAYED[name], RATES, as_argument=as_argument)
    assert stats["hits"] == len(RATES) - 2, str(stats)


@pytest.mark.parametrize("name", ["operand", "arithmetic", "math", "branch"])
def test_with_a_gradient(name):
    stats = check(REPLAYED[name], RATES, gradient=True)
    assert stats["hits"] == len(RATES) - 2, str(stats)


def test_numpy_floats():
    stats = check(REPLAYED["arithmetic"], [*map(np.float64, RATES)], as_argument=False)
    assert stats["hits"] == len(RATES) - 2, str(stats)


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("name", REPLAYED | OTHERS)
def test_any_use_gives_eagers_result(name, gradient):
    for start in range(0, len(WILD), 2):
        check((REPLAYED | OTHERS)[name], WILD[start:] + WILD, gradient, as_argument=start % 4 == 0)


def test_every_place_that_holds_one(monkeypatch):
    cell, table, items = 0.0, {"pair": (0.0, 1.0)}, [0.0]
    traced = trace(lambda t: t * RATE + cell - table["pair"][0] * items[0])
    for cell in RATES:
        monkeypatch.setitem(globals(), "RATE", cell)
        table["pair"], items[0] = (cell, 1.0), cell * 2
        assert_close(traced(c10.ones(())).item(), 2 * cell - 2 * cell**2, atol=1e-6, rtol=0)
        assert {type(v) for v in (RATE, cell, table["pair"][0], items[0])} == {float}
    assert traced.stats["hits"] == len(RATES) - 2


def test_one_that_escapes_is_as_good_as_a_float():
    log = []

    def function(t, rate):
        if rate < 0.4:
            log.extend([rate, {"rate": rate}])
        return t * rate

    traced = trace(function)
    for rate in (0.5, 0.25):
        traced(c10.ones(1), rate)
    assert type(log[0]) is float is type(log[1]["rate"] * 2)
    assert json.dumps(log) == json.dumps(copy.deepcopy(log)) == '[0.25, {"rate": 0.25}]'


def test_a_loss_returned_as_a_float():
    def function(t):
        total = t.sum()
        value = total.item()
        total.zero_()
        return {"sum": value, "mean": value / len(t)}, t * 2

    traced = trace(function)
    for step in range(10):
        found = traced(c10.full((2,), step / 2))[0]
        assert found == {"sum": step, "mean": step / 2} and type(found["sum"]) is float
    assert traced.stats["hits"] == 8


SCHEDULES = {
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 30),
    "steps": lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.5),
    "warm-up": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: np.sqrt(step / 30)),
    "cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.01, 31),
}


@pytest.mark.parametrize(
    ("method", "schedule"),
    [(method, schedule) for method in ("SGD", "AdamW") for schedule in SCHEDULES]
    + [
        (method, "cosine")
        for method in ["Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop"]
    ],
)
def test_a_step_under_a_schedule_replays(method, schedule):
    def train(model, wrap):
        c10.manual_seed(0)
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.02}]
        optimizer = getattr(c10.optim, method)(groups, lr=0.01, weight_decay=0.1)
        scheduler = SCHEDULES[schedule](optimizer)

        def step(x):
            optimizer.zero_grad()
            loss = (model(x) / math.sqrt(x.shape[1])).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item()

        step, losses = wrap(step), []
        for _ in range(30):
            losses.append(step(c10.randn(4, 3)))
            scheduler.step()
        return step, (c10.tensor(losses), model.state_dict())

    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    traced, found = train(copy.deepcopy(model), trace)
    assert_close(found, train(model, lambda step: step)[1])
    assert traced.stats["hits"] >= 25, str(traced.stats)
