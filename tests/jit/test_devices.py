"""Traced and compiled functions on a device whose memory the host can't address."""

import copy
import itertools
import threading
import time

import pytest

import c10
from c10 import nn
from c10.backend import Backend
from c10.ir.lowering import Lowering
from c10.jit import trace
from c10.lazy import stats
from c10.testing import assert_close

NAMES = (f"far{number}" for number in itertools.count())


class Buffer(bytearray):
    freed = itertools.count()

    def __del__(self):
        next(self.freed)


class Far(Backend):
    """All its methods are impure, as a driver's are. Its ops run on the host, through copies."""

    def __init__(self):
        super().__init__(next(NAMES))
        self.cpu_fallback, self.own_lowering = True, Lowering(self)
        self.times, self.lock, self.errors = [], threading.Lock(), []

    def allocate(self, nbytes):
        with self.lock:
            self.times.append(time.perf_counter())
        return Buffer(nbytes)

    def copy_in(self, buffer, start, data):
        self.times.append(time.perf_counter())
        buffer[start : start + len(data)] = data

    def copy_out(self, buffer, start, nbytes):
        if self.errors:
            raise self.errors.pop()
        return bytes(buffer[start : start + nbytes])

    def lowering(self):
        return self.own_lowering


@pytest.fixture
def device():
    yield Far().device
    c10.lazy.programs._plans.clear()


@pytest.mark.parametrize("method", ["SGD", "Adam", "NAdam"])
def test_a_training_step_replays_and_reads_nothing(device, method):
    def train(model, device, wrap):
        c10.manual_seed(0)
        optimizer = getattr(c10.optim, method)(model.to(device).parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            loss = (model(x) - c10.tensor([1.0], device=device)).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        step, losses = wrap(step), []
        for number in range(8):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + number)
            losses.append(step(c10.randn(4, 3).to(device)).cpu())
        return step, losses

    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(), nn.Linear(4, 1))
    traced, losses = train(copy.deepcopy(model), device, trace)
    assert_close(losses, train(model, "cpu", lambda step: step)[1])
    assert traced.stats["hits"] >= 5 and not traced.graph.guards, str(traced.stats)


def test_compile_runs_all_kinds_of_op_as_one_plan(device):
    def function(x, weight):
        hidden = (x @ weight).softmax(-1)
        part = hidden[1:]
        part.mul_(2)
        return (hidden * x).sum(), part

    def observe(way, device):
        c10.manual_seed(0)
        x, weight = (c10.randn(3, 3).to(device) for _ in range(2))
        return [result.cpu() for result in way(x, weight)]

    plans = stats()["compiles"]
    assert_close(observe(c10.compile(function), device), observe(function, "cpu"))
    assert stats()["compiles"] == plans + 1


def test_compile_keeps_gradients_and_versions(device):
    @c10.compile
    def function(x):
        saved = (x * 2).exp()
        return (saved * saved).sum(), saved

    x = c10.zeros(2, device=device, requires_grad=True)
    function(x)[0].backward()
    assert x.grad.tolist() == [4, 4]
    loss, saved = function(x)
    saved.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_whatever_reads_a_waiting_result_gets_its_data(device):
    @c10.compile
    def function(x):
        found, doubled = [], x * 2
        thread = threading.Thread(target=lambda: found.append((doubled + 1).tolist()))
        thread.start()
        thread.join()
        tripled = x * 3
        x.zero_()
        return found, (tripled - 1).to("lazy").tolist(), copy.deepcopy(tripled * 2).tolist()

    assert function(c10.ones(1, device=device)) == ([[3]], [2], [6])


def test_an_earlier_ops_error_is_not_swallowed_by_a_guard(device):
    traced, x = trace(lambda x: x if x else x[...]), c10.ones(1, device=device)
    for _ in range(4):
        error = RuntimeError("an earlier op divided by zero")
        error.deferred = True
        traced(x)
        c10.backend.find_backend(device).errors.append(error)
        with pytest.raises(RuntimeError, match="an earlier op"):
            traced(x)
