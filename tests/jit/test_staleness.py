"""Whatever changes between calls, a traced function gives what the function would."""

import collections
import dataclasses
import functools
import gc
import itertools
import random
import sys
import threading
import time
import types

import numpy as np
import pytest

import c10
from c10 import nn
from c10.jit import trace
from c10.testing import assert_close

SCALE = 2.0
X = [1.0, 2.0, 3.0]


def x():
    return c10.tensor(X)


def follows(function, *changes, replays=True):
    """After each change it still agrees with `function`, and goes back to replaying."""
    traced = trace(function, (x(),))
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            hits = traced.stats["hits"]
            assert_close(traced(x()), function(x()))
        assert (traced.stats["hits"] > hits) == replays, str(traced.stats)


def scaled(tensor):
    return tensor * SCALE


def test_a_global_of_a_function_that_it_calls(monkeypatch):
    this = sys.modules[__name__]
    follows(
        lambda t: scaled(t) + 1,
        lambda: monkeypatch.setattr(this, "SCALE", 3.0),
        lambda: monkeypatch.setattr(this, "SCALE", 3),
        lambda: monkeypatch.setattr(this, "scaled", c10.neg),
    )


def test_closure_variables():
    shift, weight = 1.0, x()

    def rebind():
        nonlocal shift, weight
        shift, weight = -0.0, x() * 5

    follows(lambda t: t * weight + shift, lambda: weight.add_(1), rebind, lambda: weight.resize_(1))


def test_containers():
    data = {"sizes": [1, 2], "deep": ({"k": 1.0},), "set": {1}, "queue": collections.deque([1])}

    def function(t):
        return t * sum(data["sizes"]) + data["deep"][0]["k"] + len(data["set"]) + data["queue"][0]

    follows(
        function,
        lambda: data["sizes"].append(3),
        lambda: data["deep"][0].update(k=5.0),
        lambda: data["set"].add(2),
        lambda: data["queue"].appendleft(7),
    )


def test_attributes_of_every_kind():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        value: float

    class Plain:
        shared = 1.0

        @property
        def doubled(self):
            return 2 * self.own

        def __getitem__(self, key):
            return self.table[key]

    plain, slotted, local = Plain(), Slotted(1.0), threading.local()
    module, array = types.ModuleType("settings"), np.ones(2)
    plain.own, plain.table, plain.computed_name, module.rate, local.rate = 1.0, [1.0], 1.0, 1.0, 1.0

    def function(t):
        numbers = plain.doubled, plain.shared, plain[0], getattr(plain, "computed" + "_name")
        return t * sum(numbers) + slotted.value + module.rate + local.rate + float(array[0])

    follows(
        function,
        lambda: setattr(plain, "own", 2.0),
        lambda: setattr(Plain, "shared", 2.0),
        lambda: setattr(plain, "shared", 5.0),
        lambda: plain.table.insert(0, 9.0),
        lambda: setattr(plain, "computed_name", 4.0),
        lambda: setattr(slotted, "value", 2.0),
        lambda: setattr(module, "rate", 2.0),
        lambda: setattr(local, "rate", 2.0),
        lambda: array.fill(3),
    )


def test_an_attribute_that_comes_to_hide_another():
    class Settings:
        rate = 1.0

    settings = Settings()
    follows(lambda t: t * settings.rate, lambda: setattr(settings, "rate", 2.0))


def test_through_wrappers():
    box = [2.0]

    @c10.no_grad()
    def inner(t, by=box):
        return t * by[0]

    follows(functools.partial(c10.func.vmap(inner)), lambda: box.insert(0, 3.0))


def test_unrelated_changes_cost_nothing():
    holder = types.SimpleNamespace(used=2.0, unused=0)
    traced = trace(lambda t: t * holder.used, (x(),))
    holder.unused += 1
    holder.used = float("2")
    traced(x())
    assert traced.stats["hits"] == 1


def test_modules():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(1.0), nn.Linear(3, 2))
    follows(
        model,
        model.eval,
        lambda: setattr(model[0], "bias", None),
        lambda: model[2].weight.data.mul_(2),
        lambda: setattr(model[2].weight, "data", c10.ones(2, 3)),
        lambda: model.append(nn.Tanh()),
        lambda: model[0].register_forward_hook(lambda module, args, output: output * 3),
        lambda: model.requires_grad_(False),
    )


def test_distributions(monkeypatch):
    def function(t):
        return c10.distributions.Normal(0.0, t).entropy()

    follows(function)
    follows(lambda t: c10.distributions.Categorical(logits=t).entropy())
    traced = trace(function, x())
    with pytest.raises(ValueError, match="expected scale"):
        traced(-x())
    monkeypatch.setattr(c10.distributions.Distribution, "_validate_args", False)
    assert traced(-x()).isnan().all()


def test_a_traced_module_shares_its_state():
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(1.0))
    traced = trace(model, x())
    assert traced.eval() is traced and not model.training
    assert list(traced.state_dict()) == list(model.state_dict())
    assert next(nn.Sequential(traced).parameters()) is model[0].weight
    assert_close(traced(x()), model(x()))
    assert traced.stats["misses"] == 2


def test_an_example_that_is_also_captured():
    example = x()
    traced = trace(lambda t: t - example, (example,))
    assert traced(x() * 3).tolist() == [2, 4, 6]
    assert traced(example).tolist() == [0, 0, 0]


def test_a_function_that_changes_python_state():
    count, log, holder = 0, [], types.SimpleNamespace(total=x())

    def function(t):
        nonlocal count
        count += 1
        log.append(count)
        holder.total = holder.total + t
        return t * count

    traced = trace(function, (x(),))
    assert [traced(x())[0].item() for _ in range(100)] == list(range(2, 102))
    assert len(log) == 101 and holder.total[0] == 102
    assert traced.stats["misses"] < 25


def test_state_that_settles():
    cache = {}

    def function(t):
        if "mask" not in cache:
            cache["mask"] = t > 1
        return t * cache["mask"]

    follows(function)


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.random(),
        lambda: time.perf_counter(),
        lambda: c10.from_numpy(np.random.rand(1)).item(),
        functools.partial(lambda rng: rng.random(), np.random.default_rng(0)),
        functools.partial(lambda values: next(values), (float(i) for i in itertools.count())),
        functools.partial(next, iter(range(99))),
    ],
)
def test_sources_of_new_values(source):
    traced = trace(lambda t: t.double() + source(), (x(),))
    assert len({traced(x())[0].item() for _ in range(4)}) == 4


def test_raw_data_runs_eagerly():
    traced = trace(lambda t: t * float(t.numpy().sum()), (x(),))
    assert traced(x() * 2).tolist() == [24, 48, 72]
    assert "numpy" in traced.stats["reason"] and traced.stats["eager_calls"] == 1
    assert traced.graph_for(x()) is None


def test_seeding_inside():
    def function(t):
        c10.manual_seed(1)
        return t + c10.rand(3)

    follows(function, replays=False)
    follows(lambda t: t + c10.rand(3, generator=c10.Generator()), replays=False)


def test_settings():
    traced = trace(lambda t: t.long() / 2, (x(),))
    c10.set_default_dtype(c10.float64)
    try:
        assert traced(x().float()).dtype == c10.float64
    finally:
        c10.set_default_dtype(c10.float32)


def test_guards_on_values_and_shapes():
    def function(t):
        steps = 0
        while t.max() > 1:
            t, steps = t / 2, steps + 1
        return t[t > 0.3] * t.min().item(), steps

    traced = trace(function, (x(),))
    for scale in (1, 2, 4, 0.1, 1, 2, 4, 0.1):
        assert_close(traced(x() * scale), function(x() * scale))
    assert traced.stats["misses"] == 4


def test_a_failed_guard_has_no_effect_twice():
    def function(t, state):
        state[1:].add_(c10.rand(2))
        return state * 2 if t.sum() > 0 else state * c10.rand(1)

    traced, found = trace(function, (x(), x())), []
    for way in (traced, function):
        c10.manual_seed(0)
        state = x()
        found.append([way(x() * sign, state) for sign in (1, -1, 1, -1)] + [state._version])
    assert_close(*found)
    assert traced.stats["guard_failures"] == 3


def test_a_function_that_keeps_missing_runs_eagerly():
    traced = trace(lambda t: t * t.sum().item(), (x(),))
    for i in range(300):
        assert traced(x() + i)[0] == (1 + i) * (6 + 3 * i)
    assert traced.stats["misses"] < 30 and traced.stats["eager_calls"] > 250


def test_errors_that_depend_on_data():
    def function(t, index):
        try:
            return t[index]
        except IndexError:
            return t[:1]

    traced = trace(function, (x(), c10.tensor([1])))
    assert [traced(x(), c10.tensor([i])).item() for i in (2, 7, 1)] == [3, 1, 2]


def test_what_the_collector_runs_is_no_part_of_the_function():
    collections = []

    def littering(x):
        return x + len([[] for _ in range(5000)])

    traced = c10.jit.trace(littering)
    gc.callbacks.append(lambda phase, info: collections.append(phase))
    try:
        for _ in range(3):
            traced(c10.ones(1))
    finally:
        gc.callbacks.pop()
    assert traced.stats["hits"] == 2 and gc.isenabled()
