"""A replay has eager's autograd graph, errors and random draws."""

import contextlib
import contextvars
import sys
import threading

import pytest

import c10
import c10.nn.functional as F
from c10.autograd import grad
from c10.jit import trace
from c10.testing import assert_close


def features_and_loss(a, b):
    hidden = (a * b).tanh()
    features = hidden.sin() * 2
    return features, (features.square() + hidden).sum()


def view_and_loss(a, b):
    whole = (a * b).exp()
    part = whole[1:]
    return part, part.sum() * whole.sum()


def written_then_used(a, b):
    features = (a * b).exp() + 1
    early = features.sum()
    features[0] *= 3
    return features, early + features.cos().sum()


def rollout(a, b):
    states = [a]
    for _ in range(12):
        states.append((states[-1] * b).sin() + states[-1])
    return *states[1:], states[-1].sum()


@pytest.mark.parametrize("function", [features_and_loss, view_and_loss, written_then_used, rollout])
def test_one_output_depends_on_another(function):
    def observe(way):
        a, b = (c10.linspace(0, end, 3).requires_grad_() for end in (1, 2))
        first, *_, loss = way(a, b)
        partial = grad(loss, first, retain_graph=True)
        seen = []
        first.register_hook(lambda given: seen.append(given.clone()) or given * 3)
        first.retain_grad()
        loss.backward()
        return partial, seen, first.grad, a.grad, b.grad

    traced = trace(function)
    for _ in range(4):
        assert_close(observe(traced), observe(function))
    assert traced.stats["hits"] == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.sin().sum(), b.sin().sum()),
        lambda a, b: (a.sin().exp().sum(), a.cos().exp().sum()),
        lambda a, b: ((shared := a + b).sin().sum(), shared.exp().sum()),
        lambda a, b: tuple(t.sum() for t in [t.exp() for t in (a.sin(), b.sin())]),
        lambda a, b: ((twice := (a * 2 + b).sum()), twice),
    ],
)
def test_a_backward_pass_for_each_output(function):
    def observe(way):
        a, b = (c10.linspace(0, end, 3).requires_grad_() for end in (1, 2))
        for output in way(a, b):
            output.backward()
        return a.grad, b.grad

    traced = trace(function)
    for _ in range(4):
        assert_close(observe(traced), observe(function))
    assert traced.stats["hits"] == 3


def test_a_step_between_the_passes_of_unrelated_outputs():
    traced = trace(lambda a, b: (a.sin().sum(), b.sin().sum()))
    for _ in range(4):
        a, b = c10.zeros(1, requires_grad=True), c10.zeros(1, requires_grad=True)
        first, second = traced(a, b)
        first.backward()
        with c10.no_grad():
            a -= a.grad
        second.backward()
        assert (a.item(), b.grad.item()) == (-1, 1)


def test_anomaly_mode():
    def function(x):
        return c10.where(x > 0, x.sqrt(), 0).sum()

    def step(x):
        with c10.autograd.detect_anomaly():
            function(x).backward()

    traced, whole = trace(function), trace(step)
    for _ in range(3):
        loss = traced(c10.full((1,), -1.0, requires_grad=True))
        whole(c10.ones(1, requires_grad=True))
    with pytest.raises(RuntimeError, match="SqrtBackward"):
        whole(c10.full((1,), -1.0, requires_grad=True))
    with c10.autograd.detect_anomaly():
        with pytest.raises(RuntimeError, match="SqrtBackward"):
            loss.backward()
        with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward.*x\.sqrt"):
            traced(c10.full((1,), -1.0, requires_grad=True)).backward()


def caught(state, index):
    state.add_(c10.rand(3))
    try:
        state[index]
    except IndexError:
        return state * c10.rand(3)
    return state.mul_(2)


def suppressed(state, index):
    state.add_(c10.rand(3))
    with contextlib.suppress(IndexError):
        return state[index] * 1
    return state * c10.rand(3)


@pytest.mark.parametrize("function", [caught, suppressed])
def test_an_error_is_caught_after_writes_and_draws(function):
    def observe(way):
        c10.manual_seed(0)
        state = c10.zeros(3)
        return [way(state, c10.tensor([i])).clone() for i in (0, 1, 7, 2, 7)], state

    traced = trace(function)
    assert_close(observe(traced), observe(function))
    assert traced.stats["hits"] == 2


def test_an_op_whose_result_is_unused_still_raises():
    traced = trace(lambda t, index: (t[index], t + 1)[1], (c10.ones(2), c10.tensor([0])))
    with pytest.raises(IndexError):
        traced(c10.ones(2), c10.tensor([5]))


def test_a_branch_on_a_draw_takes_eagers_path():
    def function(t):
        for _ in range(2):
            t = t + c10.rand(1) if c10.rand(()) < 0.5 else t
        return t

    def observe(way):
        c10.manual_seed(0)
        return [way(c10.zeros(1)) for _ in range(40)], c10.rand(1)

    traced = trace(function)
    assert_close(observe(traced), observe(function))
    assert traced.stats["hits"] > 30


@pytest.fixture(scope="module")
def interleaving():
    """An op that copies its input while another thread draws, and the list of those draws."""
    drawn = []

    @c10.library.custom_op
    def while_another_thread_draws(x: c10.Tensor):
        """A copy."""
        return c10.empty_like(x)

    @while_another_thread_draws.register_kernel("cpu")
    def _(out, x):
        thread = threading.Thread(target=lambda: drawn.append(c10.rand(1).item()))
        thread.start()
        thread.join()
        out.copy_(x)

    return while_another_thread_draws, drawn


def test_a_failed_guard_repeats_no_draw_of_another_thread(interleaving):
    while_another_thread_draws, others_draws = interleaving
    others_draws.clear()

    def function(x):
        noise = while_another_thread_draws(c10.rand(1))
        return noise if x > 0 else noise * 1

    traced = trace(function)
    own = [traced(c10.tensor(sign)).item() for sign in (1, -1, 1, -1, 1, -1)]
    assert len({*own, *others_draws}) == len(own) + len(others_draws)
    assert traced.stats["guard_failures"] == 5


def test_a_second_derivative_uses_the_same_mask(interleaving):
    while_another_thread_draws, _ = interleaving

    def function(x, other):
        return F.dropout(x * while_another_thread_draws(other)) * x

    traced = trace(function)
    for _ in range(3):
        x = c10.ones(64, requires_grad=True)
        result = traced(x, c10.ones(64))
        assert_close(grad(result.sum(), x, create_graph=True)[0], 2 * result)
    assert traced.stats["hits"] == 2


def test_an_unused_output_adds_no_nan_after_a_write_to_an_input():
    traced = trace(lambda a, b: ((shared := a.exp()) * 2, (shared * 0).log() + b))
    for _ in range(3):
        a, b = c10.zeros(2, requires_grad=True), c10.zeros(2)
        used, _ = traced(a, b)
        b.add_(1)
        assert grad(used.sum(), a)[0].tolist() == [2, 2]
    assert traced.stats["hits"] == 2


def test_an_error_loses_no_earlier_write():
    def function(count, index):
        count.add_(1)
        picked = c10.ones(3)[index]
        count.mul_(2)
        return picked

    traced, count = trace(function), c10.zeros(1)
    for _ in range(3):
        traced(count, c10.tensor([1]))
    with pytest.raises(IndexError):
        traced(count, c10.tensor([7]))
    assert count.item() == 15


def test_a_failure_to_plan_is_raised(monkeypatch):
    def fail(*args, **options):
        raise RuntimeError("no plan")

    traced = trace(c10.neg, c10.ones(1))
    monkeypatch.setattr(c10.jit.runner, "make_plan", fail)
    with pytest.raises(RuntimeError, match="no plan"):
        traced(c10.ones(1))


def test_a_context_variable_is_no_message_to_a_thread():
    depth, stop = contextvars.ContextVar("depth", default=2), threading.Event()

    def function(t):
        token, left = depth.set(3), 3
        while left:
            t, left = t * depth.get(), left - 1
        depth.reset(token)
        return t * depth.get()

    (bystander := threading.Thread(target=stop.wait)).start()
    try:
        traced = trace(function, c10.ones(1))
    finally:
        stop.set()
        bystander.join()
    assert traced(c10.ones(1)).item() == 54
    assert traced.stats["hits"] == 1 or sys.gettrace()
    depth.set(1)
    assert traced(c10.ones(1)).item() == 27


def poll_with_while(answers):
    while not answers:
        pass


def poll_with_for(answers):
    for _ in range(10**9):
        if answers:
            break


@pytest.mark.parametrize("wait", [poll_with_while, poll_with_for])
def test_a_worker_that_is_reached_by_polling(wait):
    requests, answers, stop = [], [], threading.Event()

    def serve():
        served = 0
        while not stop.wait(0.02):
            if requests:
                served += 1
                answers.append(served * requests.pop())

    def ask(x):
        requests.append(1)
        wait(answers)
        return x + answers.pop()

    worker = threading.Thread(target=serve)
    worker.start()
    try:
        traced = trace(ask)
        assert [traced(c10.zeros(())).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    finally:
        stop.set()
        worker.join()


def test_a_while_loop_replays_beside_an_idle_thread():
    def halve(x, steps=3):
        while steps:
            x, steps = x / 2, steps - 1
        return x

    stop = threading.Event()
    idle = threading.Thread(target=stop.wait)
    idle.start()
    try:
        traced = trace(halve)
        assert [traced(c10.full((), 8.0)).item() for _ in range(3)] == [1, 1, 1]
    finally:
        stop.set()
        idle.join()
    assert traced.stats["hits"] == 2


CACHE_WRITES = {
    "index_copy": lambda cache, at, row: cache.index_copy_(1, at, row),
    "index_add": lambda cache, at, row: cache.index_add_(1, at, row),
    "index_put": lambda cache, at, row: cache.__setitem__((slice(None), at), row),
    "scatter": lambda cache, at, row: cache.scatter_(1, at.expand(row.shape), row),
    "scatter_add": lambda cache, at, row: cache.scatter_add_(1, at.expand(row.shape), row),
    "slice": lambda cache, at, row: cache[:, 3:4].add_(row),
    "several": lambda cache, at, row: [
        cache[1:].index_add_(1, at, row[1:]), cache[:, 5].mul_(2), cache.index_add_(1, at, row)
    ],
}  # fmt: skip


@pytest.mark.parametrize("route", CACHE_WRITES)
def test_a_write_to_a_cache_is_undone_without_a_copy_of_it(route):
    def step(cache, at, row, flag):
        CACHE_WRITES[route](cache, at % 1000, row)
        at.add_(1)
        return cache.sum() if flag else -cache.sum()

    c10.manual_seed(0)
    traced, cache, row = trace(step), c10.randn(4, 500, 16), c10.randn(4, 1, 16)
    at, twin = c10.tensor([0]), cache.clone()
    for count, flag in enumerate(map(c10.tensor, [True] * 5 + [False, True, False])):
        before = c10.cpu.memory_stats()["live_bytes"]
        c10.cpu.reset_peak_memory_stats()
        traced(cache, at, row, flag)
        if count == 4:
            assert c10.cpu.memory_stats()["peak_bytes"] - before < cache.nbytes // 4
        step(twin, c10.tensor([count]), row, flag)
        assert c10.equal(cache, twin) and cache._version == twin._version
    assert traced.stats["guard_failures"] >= 2
    if route != "slice":
        messages = []
        for function in step, traced:
            with pytest.raises((IndexError, RuntimeError)) as caught:
                function(cache, c10.tensor([700]), row, c10.tensor(False))
            messages.append(str(caught.value))
        assert messages[0] == messages[1]
