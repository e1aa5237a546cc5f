import copy
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c10
from c10 import nn
from c10.lazy import stats
from c10.testing import assert_close

always = c10.compile(min_elements=0)


def plans_run():
    return stats()["compiles"] + stats()["cache_hits"]


def test_a_large_chain_is_one_plan_with_no_temporaries():
    def normalise(x):
        centred = x - x.mean(-1, keepdim=True)
        return centred / ((centred * centred).mean(-1, keepdim=True) + 1e-5).sqrt()

    x, compiled = c10.rand(600, 500), c10.compile(normalise)
    compiled(x)
    plans, blocks = plans_run(), c10.cpu.memory_stats()["allocations"]
    result = compiled(x)
    assert plans_run() == plans + 1
    assert c10.cpu.memory_stats()["allocations"] - blocks <= 2
    assert result.device.type == "cpu" and c10.equal(result, normalise(x))
    compiled(x[:5])
    assert plans_run() == plans + 1


def test_the_python_runs_and_what_escapes_is_ordinary():
    kept = []

    @always
    def function(x):
        kept.append(x + 1)
        if len(kept) == 2:
            raise KeyError
        return kept[-1] * len(kept)

    assert function(c10.ones(2)).tolist() == [2, 2]
    with pytest.raises(KeyError):
        function(c10.ones(2) * 3)
    assert kept[1].numpy().tolist() == [4, 4]
    assert kept[0].resize_(100)[:2].tolist() == [2, 2]


def test_sources_are_read_before_they_change():
    @always
    def function(x, borrowed, array):
        results = [x * 2, borrowed * 2]
        array[:] = 5
        x.add_(1)
        results.append(x * 2)
        x.numpy()[:] = 7
        return c10.cat([*results, x * 2])

    array = np.ones(1, np.float32)
    assert function(c10.ones(1), c10.from_numpy(array), array).tolist() == [2, 2, 4, 14]


def test_another_thread_reads_a_pending_tensor():
    @always
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(c10.Tensor.tolist, x + 1).result()

    assert function(c10.ones(1)) == [2]


def test_errors_come_where_they_would():
    @always
    def function(x):
        try:
            return (x + 1) // (x - 1)
        except RuntimeError:
            return x

    assert function(c10.ones(1, dtype=c10.int64)).tolist() == [1]


def test_modules_and_gradients():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Softplus())
    compiled, x = always(copy.deepcopy(model)), c10.rand(3, 4)
    for way in (model, compiled):
        way(x).sum().backward()
    assert_close([p.grad for p in compiled.parameters()], [p.grad for p in model.parameters()])
    assert list(compiled.state_dict()) == list(model.state_dict())


def test_methods_nesting_and_tracing():
    class Scaler:
        @always
        def scale(self, x):
            return always(c10.exp)(x) * 2

    x = c10.rand(3)
    traced = c10.jit.trace(Scaler().scale, c10.rand(3))
    for way in (Scaler().scale, traced, always(traced)):
        assert_close(way(x), x.exp() * 2)


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected a function"):
        c10.compile(3)
    with pytest.raises(ValueError, match="min_elements"):
        c10.compile(print, min_elements=-1)


@pytest.mark.parametrize(
    "write",
    [
        c10.Tensor.zero_,
        lambda t: c10.zeros(2, out=t),
        lambda t: t.numpy().fill(0),
        lambda t: t.data[:].mul_(0),
        c10.jit.trace(lambda t: t.mul_(0), c10.ones(2)),
    ],
)
def test_another_thread_writes_a_source(write):
    @always
    def function(x):
        doubled = x * 2
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write, x).result()
        return doubled + x

    assert function(c10.ones(2)).tolist() == [2, 2]


def test_an_interrupt_loses_no_result(monkeypatch):
    def interrupt(graph):
        raise KeyboardInterrupt

    kept, x = [], c10.ones(3)
    monkeypatch.setattr(c10.lazy.programs, "make_plan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        always(lambda: kept.append((x.neg() * 7).abs_()))()
    x.zero_()
    assert kept[0].tolist() == [7, 7, 7]


@pytest.mark.parametrize("device", ["cpu", "lazy"])
def test_a_write_through_an_address_taken_earlier(device):
    x = c10.ones(1000, device=device)
    address = x.data_ptr()

    def double_then_clear(t):
        doubled = t * 2
        ctypes.memset(address, 0, t.nbytes)
        return doubled + t

    assert always(double_then_clear)(x).tolist() == [2] * 1000


def test_a_module_compiles_in_place_and_its_copies_do_not():
    from copy import deepcopy

    from c10.op.state import active_modes

    class Scale(c10.nn.Module):
        def forward(self, x, *, by):
            return (x + 1) * by, len(active_modes())

    module, x = Scale(), c10.ones(4)
    module.compile(min_elements=0)
    result, modes = module(x, by=3)
    assert result.tolist() == [6] * 4 and modes == 1
    assert deepcopy(module)(x, by=3)[1] == 0
