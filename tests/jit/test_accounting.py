"""A call is replayed only if all that it did is accounted for, and otherwise says why not."""

import builtins
import collections
import ctypes
import datetime
import functools
import importlib
import io
import itertools
import logging
import operator
import os
import pdb
import pickle
import random
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c10
from c10 import nn
from c10.jit import trace
from c10.utils._pytree import tree_map
from tests.jit.namespaces import Box, module_from


def test_process_wide_settings(monkeypatch, tmp_path):
    path, module = tmp_path / "rate", module_from("RATE = 1", "_rates")
    path.write_text("1")
    monkeypatch.setenv("RATE", "1")
    monkeypatch.setattr(builtins, "RATE", 1, raising=False)
    monkeypatch.setitem(sys.modules, "_rates", module)

    def imported():
        import _rates

        return _rates.RATE

    readers = [
        lambda: int(os.getenv("RATE")),
        lambda: int(path.read_text()),
        lambda: RATE,  # noqa: F821
        imported,
        lambda: importlib.import_module("_rates").RATE,
        lambda: sys.modules["_rates"].RATE,
        lambda: c10.nn.functional.relu(c10.ones(())),
    ]
    traced = [trace(lambda t, read=read: t + read()) for read in readers]
    assert [function(c10.zeros(())).item() for function in traced * 3] == [1] * 21
    path.write_text("2")
    monkeypatch.setenv("RATE", "2")
    monkeypatch.setattr(builtins, "RATE", 2)
    monkeypatch.setitem(sys.modules, "_rates", module_from("RATE = 2", "_rates"))
    monkeypatch.setattr(c10.nn.functional, "relu", lambda t: t * 2)
    assert [function(c10.zeros(())).item() for function in traced] == [2] * 7


def draw_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(random.random).result()


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.normal(),
        lambda: getattr(np, "modnar"[::-1]).rand(),
        lambda: int.from_bytes(os.urandom(6), "little"),
        lambda: datetime.datetime.now().microsecond + 1e-3 * time.perf_counter_ns(),
        lambda: max(map(operator.call, [random.random])),
        lambda: __import__("random").random(),
        lambda: ctypes.CDLL(None).rand(),
        functools.partial(next, itertools.count()),
        itertools.count().__next__,
        functools.partial(lambda table: table.pop(), list(range(9))),
        functools.partial(lambda table: table[len(table)], collections.defaultdict(random.random)),
        draw_in_a_thread,
    ],
)
def test_sources_of_new_values(source):
    traced = trace(lambda t: t + source())
    assert len({traced(c10.zeros((), dtype=c10.float64)).item() for _ in range(6)}) == 6
    assert traced.stats["reason"]


def test_output_happens_on_every_call(capsys, caplog):
    logger = logging.getLogger("traced")
    for effect in (
        lambda: print("."),
        lambda: logger.error("."),
        lambda: warnings.warn(".", stacklevel=1),
    ):
        traced = trace(lambda t, effect=effect: (effect(), t + 1))
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(4):
                traced(c10.ones(1))
    assert len(capsys.readouterr().out.split()) == len(caplog.records) == len(caught) == 4


@pytest.mark.parametrize(
    "write",
    [
        lambda box: setattr(box, "mode", 1),
        lambda box: object.__setattr__(box, "mode", 1),
        lambda box: vars(box).update(mode=1),
    ],
)
def test_a_write_that_changed_nothing_when_recorded(write):
    box = Box(mode=1)
    traced = trace(lambda t: write(box), c10.ones(1))
    box.mode = 0
    traced(c10.ones(1))
    assert box.mode == 1


def test_identity_of_an_argument():
    special = c10.ones(1)
    traced = trace(lambda t: t * 2 if t is special else t * 3, c10.ones(1))
    assert [traced(t).item() for t in (c10.ones(1), special, c10.ones(1))] == [3, 2, 3]


def test_attributes_of_an_argument():
    def tagged(**attributes):
        tensor = c10.ones(1)
        vars(tensor).update(attributes)
        return tensor

    traced = trace(lambda t: t * getattr(t, "rate", 1), tagged(other=0))
    assert [traced(tagged(rate=rate)).item() for rate in (2, 3)] == [2, 3]


def test_an_array_on_a_tensor_that_it_writes():
    buffer = c10.zeros(1)
    array = buffer.numpy()

    def function(t):
        buffer.copy_(t)
        return t + float(array[0])

    traced = trace(function, c10.zeros(1))
    assert traced(c10.ones(1)).item() == 2


def test_a_kernel_registered_later():
    @c10.library.custom_op
    def traced_doubling(x: c10.Tensor):
        return c10.empty_like(x)

    traced_doubling.define(lambda x: x * 2)
    traced = trace(lambda t: traced_doubling(t), c10.ones(1))
    assert traced(c10.ones(1)).item() == 2 and traced.stats["hits"] == 1
    traced_doubling.register_kernel("cpu", lambda out, x: out.copy_(x * 3))
    assert traced(c10.ones(1)).item() == 3


def test_state_that_a_custom_derivative_reads():
    box = Box(rate=1.0)

    @c10.library.custom_op(derivative=lambda grad: grad * box.rate)
    def traced_identity(x: c10.Tensor):
        return c10.empty_like(x)

    traced_identity.define(lambda x: x.clone())
    traced, x = trace(lambda t: traced_identity(t.sin()).sum()), c10.zeros(1, requires_grad=True)
    for box.rate in (1.0, 1.0, 1.0, 2.0):
        assert c10.autograd.grad(traced(x), x)[0] == box.rate


def test_first_called_at_a_debugger_prompt():
    module = module_from("def scaled(t):\n    return t * RATE", RATE=2)
    traced = trace(module.scaled)
    commands, before = io.StringIO("p traced(c10.ones(1))\nc\n"), sys.gettrace()
    pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
    module.RATE = 3
    sys.settrace(before)
    assert traced(c10.ones(1)).item() == 3 and traced.stats["misses"] == 2


def test_another_tool_keeps_its_trace_function():
    model, lines = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), []
    optimizer, box = c10.optim.Adam(model.parameters()), Box(rate=1)

    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        return x * box.rate

    def tool(frame, event, _):
        lines.append(frame.f_code)
        return tool

    traced, before = trace(step), sys.gettrace()
    sys.settrace(tool)
    try:
        found = [traced(c10.ones(2))[0].item() for box.rate in (1, 1, 1, 1, 2)]
        assert sys.gettrace() is tool
    finally:
        sys.settrace(before)
    assert found == [1, 1, 1, 1, 2] and traced.stats["hits"] == 2 and step.__code__ in lines


def test_builtins_are_left_as_they_were():
    original, pickles = getattr, []

    def function(t):
        found = hasattr(t, "shape"), vars()["t"] is t
        pickles.append(pickle.dumps(t.shape.count))
        assert all(found)
        raise KeyError

    with pytest.raises(KeyError):
        trace(function, c10.ones(1))
    assert getattr is original and pickles == [pickle.dumps(c10.ones(1).shape.count)]


@pytest.mark.parametrize("kind", ["impure", "counter", "log", "guard", "argument", "state"])
def test_a_function_that_cannot_be_replayed_is_seldom_recorded(kind):
    box = Box(count=0, log=[], step=0)

    def function(t, step):
        if kind == "impure":
            random.random()
        if kind == "counter":
            box.count += 1
        if kind == "log":
            box.log.append(t)
        if kind == "state":
            return t * box.step
        return t * float(t.sum()) if kind == "guard" else t * step

    traced = trace(function)
    for box.step in range(300):
        traced(c10.full((2,), float(box.step)), box.step if kind == "argument" else 0)
    stats = traced.stats
    assert stats["misses"] <= (1 if kind in ("impure", "counter", "log") else 3), stats
    assert stats["guard_failures"] <= 16 and stats["reason"] and not stats["hits"], stats


def test_a_method_that_loads_on_first_use():
    program = (
        "import c10; traced = c10.jit.trace(lambda t: t.i0(), c10.ones(1)); traced(c10.ones(1)); "
        "assert traced.stats['hits'] == 1, traced.stats"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_id_of_a_lasting_object_is_replayed_until_another_takes_its_place():
    first, second = nn.Identity(), nn.Identity()
    box, factors = Box(), {id(first): 2, id(second): 3}
    box.layer = first
    traced = trace(lambda t: t * factors[id(box.layer)] * len([*box.layer.parameters(), t]))
    assert [traced(c10.ones(())).item() for _ in range(3)] == [2] * 3
    assert traced.stats["hits"] == 2
    box.layer = second
    assert traced(c10.ones(())).item() == 3
    assert type(builtins.id) is type(len)


@pytest.mark.parametrize(
    "key",
    [
        lambda t, items: id(t),
        lambda t, items: id(items),
        lambda t, items: next(map(id, [t])),
        lambda t, items: tree_map(id, t),
    ],
)
def test_the_id_of_an_argument_is_not_replayed(key):
    calls = [(c10.ones(()), [1]) for _ in range(4)]
    factors = {key(*call): n for n, call in enumerate(calls)}
    traced = trace(lambda t, items: t * factors[key(t, items)])
    assert [traced(*call).item() for call in calls] == [0, 1, 2, 3]
    assert "takes the id of" in traced.stats["reason"]
