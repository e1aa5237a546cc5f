"""Arguments, results, the cache, threads and interrupts."""

import collections
import copy
import gc
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import c10
from c10.jit import ArgumentSpec, GraphExecutor, GuardFailed, trace
from c10.testing import assert_close

Pair = collections.namedtuple("Pair", "first second")


def test_nested_arguments_and_results():
    def function(pair, options, *, scale):
        total = pair.first + pair.second[0] * options["weight"]
        return {"sum": [total * scale, None], "pair": Pair(total, "text"), "size": total.shape}

    def call(way, scale):
        ones = c10.ones(2)
        return way(Pair(ones, [ones * 2]), {"weight": ones * 3}, scale=scale)

    traced = trace(function)
    for scale in (2, 2, 2.0, np.float32(3), np.float32(3)):
        found = call(traced, scale)
        assert repr(found) == repr(call(function, scale))
    assert (traced.stats["hits"], traced.stats["misses"]) == (2, 3)
    found["sum"].clear()
    assert len(call(traced, 2)["sum"]) == 2


def test_specs_tell_apart_all_but_data():
    base = c10.zeros(4, 4)
    calls = [
        (base, base), (base, base.detach()), (base, base.clone()), (base, base.t().clone()),
        (base, base.double()), (base, base.clone().requires_grad_()), (base, base.to("meta")),
        (base, c10.Tensor()), (base[:2], base[1:3]), (base[:2], base[2:]), (base, [base]),
        (base, (base,)), (base, 1), (base, 1.0), (base, True), (base, 0.0), (base, -0.0),
        (base, "a"), (base, "b"), (base, 1 << 70), (base, 1 << 71), (base, None), (base,),
    ]  # fmt: skip
    assert len({ArgumentSpec(*call) for call in calls}) == len(calls)
    assert ArgumentSpec(base[0], "ab") == ArgumentSpec(base[1] + 1, "".join("ab"))
    with c10.no_grad():
        assert ArgumentSpec(base) == ArgumentSpec(base.clone().requires_grad_())


def test_aliased_arguments():
    def function(a, b):
        before = b * 1
        a.add_(1)
        return before + b

    traced = trace(function, (c10.zeros(3), c10.zeros(3)))
    cuts = [lambda t: (t[:3], t[3:]), lambda t: (t[:3], t[1:4]), lambda t: (t[:3],) * 2]
    cuts.append(lambda t: (t[:3], c10.from_numpy(t.numpy()[2:5])))
    for cut in cuts * 2:
        assert_close(traced(*cut(c10.arange(6.0))), function(*cut(c10.arange(6.0))))


def test_views_of_arguments_stay_views():
    traced = trace(lambda t: (t[1:], t, t.as_strided((1,), (1,), 0)), (c10.zeros(3),))
    whole = c10.arange(6.0)
    for given in (whole[:3], whole[3:], whole[3:]):
        tail, same, first = traced(given)
        assert same is given and tail.data_ptr() == given[1:].data_ptr() and first.item() == 0


def test_writes_count_and_respect_read_only_memory():
    traced = trace(lambda t: t.mul_(2), (c10.ones(2),))
    weight, value = c10.ones(2, requires_grad=True), c10.ones(2)
    product = weight * value
    assert traced(value) is value
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.sum().backward()
    with pytest.raises(RuntimeError, match="read-only"):
        traced(c10.frombuffer(bytes(8), dtype=c10.float32))


def test_changing_an_arguments_shape():
    traced = trace(lambda t: t.t_().unsqueeze_(0) + 1, (c10.ones(2, 3),))
    given = c10.ones(2, 3)
    assert traced(given).shape == given.shape == (1, 3, 2)
    assert traced.stats["hits"] == 1


def test_changing_a_list_that_it_is_given():
    traced = trace(lambda items: items.append(items[0] + 1), ([c10.ones(1)],))
    items = [c10.ones(1)]
    traced(items)
    assert len(items) == 2


def test_the_cache_is_bounded():
    traced = trace(lambda t: t + 1)
    for size in range(100):
        for _ in range(14):
            assert traced(c10.zeros(size)).sum() == size
    assert traced.stats["recordings"] == 64 and traced.stats["eager_calls"] == 0


def test_a_model_records_only_the_common_ones_of_many_lengths():
    def model(t):
        for _ in range(40):
            t = t.sin()
        return t

    traced = trace(model)
    for length in range(2, 200):
        for size in 1, length:
            assert c10.equal(traced(c10.ones(size)), model(c10.ones(size)))
    assert traced.stats["misses"] == 4 and traced.stats["hits"] == 197
    for length in range(200, 230):
        traced(c10.ones(length))
        traced(c10.ones(100))
    assert traced.stats["misses"] == 5 and traced.stats["hits"] > 205
    for _ in range(8):
        traced(c10.ones(300))
    assert traced.stats["misses"] == 6
    assert traced.graph_for(c10.ones(400)) is not None


def test_recording_keeps_no_tensor():
    given = c10.ones(1000, requires_grad=True)
    gc.collect()
    gc.disable()
    try:
        before = c10.cpu.memory_stats()["live_bytes"]
        traced = trace(lambda t: t.exp().sin().sum(), given)
        traced(given)
        assert c10.cpu.memory_stats()["live_bytes"] == before
    finally:
        gc.enable()


def test_other_devices_and_transforms():
    def function(t):
        return (t.exp() + t.t().t()).sum(-1)

    traced, rows = trace(function), c10.rand(2, 3)
    for _ in range(2):
        assert traced(rows.to("meta")).device.type == "meta"
        assert_close(traced(rows.to("lazy")).cpu(), function(rows))
        assert_close(c10.func.vmap(traced)(rows), function(rows))
        assert_close(trace(lambda t: traced(t) * 2, rows)(rows), function(rows) * 2)


def test_executor():
    graph = trace(lambda t: t * 2 if t.sum() > 0 else t, (c10.ones(2, 2),)).graph
    for optimize in (True, False):
        executor = GraphExecutor(graph, optimize)
        for _ in range(2):
            given = c10.rand(2, 2).t().requires_grad_()
            (result,) = executor(given)
            assert_close(c10.autograd.grad(result.sum(), given)[0], c10.full((2, 2), 2.0))
        assert ("fused" in str(executor.graph_for(given))) == optimize
        with pytest.raises(GuardFailed, match="expected True"):
            executor(-c10.ones(2, 2))
        with pytest.raises(RuntimeError, match="for which its graph was recorded"):
            executor(c10.ones(3))


def test_copies_of_a_traced_module():
    traced = trace(c10.nn.Linear(2, 2), c10.ones(2))
    for other in (copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))):
        assert_close(other(c10.ones(2)), traced(c10.ones(2)))
        assert other.weight is not traced.weight and other.stats["misses"] == 1


def test_threads_share_a_function():
    weight = c10.rand(200, 200)

    def function(t):
        return ((t @ weight).tanh() + 1).sum(-1)

    traced, wrong = trace(function), []

    def work(number):
        given = c10.full((100 + number % 2, 200), number / 1000)
        expected = function(given)
        wrong.extend(1 for _ in range(30) if not c10.allclose(traced(given), expected))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and traced.stats["hits"] > 100


def test_an_interrupt_stops_a_plan():
    def function(t, steps):
        for _ in range(100):
            t = (t @ t).tanh()
            steps.add_(t[0, 0] * 0 + 1)
        return t

    once = iter([True])

    def interrupt(*args):
        if steps.tolist() > 0 and next(once, False):
            raise KeyboardInterrupt

    given, steps = c10.rand(256, 256), c10.zeros(())
    traced = trace(function, (given, steps))
    traced(given, steps)
    steps.zero_()
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):
            traced(given, steps)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert 0 < steps < 100
    assert_close(traced(given, steps), function(given, steps))
    assert (given.requires_grad_() * 2).grad_fn is not None


def test_specs_tell_apart_how_many_views_alias():
    def spec(device, shift=0, last=lambda views: views[7][:]):
        whole = c10.zeros(400, device=device)
        views = [whole[at + shift * (at == 50) :][:150] for at in range(200)]
        return ArgumentSpec(*views, last(views))

    for device in ("cpu", "meta"):
        others = [lambda views: views[7], lambda views: c10.Tensor(views[7]), lambda v: v[7] + 0]
        specs = [spec(device), spec(device, 1), *(spec(device, last=last) for last in others)]
        assert len(set(specs)) == len(specs) and spec(device) == specs[0]


def test_many_views_take_little_memory():
    columns, traced = c10.ones(2, 1000).unbind(1), trace(lambda *columns: columns[-1] * 2)
    tracemalloc.start()
    try:
        assert [traced(*columns).tolist() for _ in range(3)] == [[2, 2]] * 3
        assert tracemalloc.get_traced_memory()[1] < 5000 * len(columns)
    finally:
        tracemalloc.stop()
