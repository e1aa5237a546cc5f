import contextlib
import copy
import pickle
import signal
import threading

import pytest

import c10
from c10 import nn
from c10.lazy import mark_step, stats
from c10.testing import assert_close


@pytest.fixture(autouse=True)
def nothing_pending():
    yield
    mark_step()


def lazy(*values):
    return c10.tensor(values, device="lazy")


def test_ops_wait_for_a_read():
    x = lazy(1.0, 2.0, 3.0)
    y = x * 2
    y[1:].add_(x[:2])
    x.zero_()
    assert (y.device.type, y.shape, stats()["pending"]) == ("lazy", (3,), 3)
    assert y.tolist() == [2, 5, 8] and x.tolist() == [0, 0, 0]
    assert stats()["pending"] == 0


def test_errors_come_at_once():
    with pytest.raises(RuntimeError, match="inner sizes"):
        lazy(1.0, 2.0) @ lazy(1.0)
    with pytest.raises(RuntimeError, match="lazy and cpu"):
        lazy(1.0, 2.0) + c10.ones(2)
    with pytest.raises(RuntimeError, match="share a memory location"):
        lazy(1.0).expand(2).add_(1)


def test_an_error_in_the_data_comes_at_the_read_and_stays():
    x = lazy(1.0, 2.0)
    picked = x[lazy(5)]
    with pytest.raises(IndexError):
        mark_step()
    with pytest.raises(RuntimeError, match="IndexError"):
        picked.tolist()
    assert (x + 1).tolist() == [2, 3]


def test_host_operands_are_read_at_once():
    scale, index = c10.tensor(2.0), c10.tensor([1])
    result = (lazy(1.0, 2.0) * scale)[index]
    scale.zero_()
    index.zero_()
    assert result.tolist() == [4]


def test_a_changing_learning_rate_compiles_nothing():
    def train(model, device):
        c10.manual_seed(0)
        optimiser, compiles = c10.optim.Adam(model.to(device).parameters()), []
        for step in range(8):
            optimiser.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimiser.zero_grad()
            (model(c10.randn(5, 4, device=device)).square().mean() * (step + 1)).backward()
            optimiser.step()
            assert device == "cpu" or stats()["pending"] > 10
            mark_step()
            compiles.append(stats()["compiles"])
        assert compiles[-1] == compiles[1]
        return [parameter.detach().cpu() for parameter in model.parameters()]

    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 1))
    assert_close(train(copy.deepcopy(model), "lazy"), train(model, "cpu"))


def test_programs_that_differ_only_in_wiring():
    a, b = lazy(1.0, 5.0), lazy(2.0, 7.0)
    assert [(a - b).tolist(), (a - a).tolist(), (b - a).tolist()] == [[-1, -2], [0, 0], [1, 2]]
    assert [(a[0] - a[1]).item(), (a[1] - a[0]).item()] == [-4, 4]


def test_pending_work_is_bounded():
    x = lazy(0)
    for _ in range(5000):
        x = x + 1
    assert stats()["pending"] < 4096
    assert x.item() == 5000
    big, total = c10.zeros(1 << 24), lazy(0.0)
    for _ in range(5):
        total = total + big.to("lazy").sum()
    assert stats()["pending"] < 10


def test_resizing_copying_and_saving():
    x = lazy(1.0, 2.0) * 2
    doubled = x * 2
    assert x.resize_(1000)[:2].tolist() == [2, 4]
    for other in (copy.deepcopy(doubled + 1), pickle.loads(pickle.dumps(doubled + 1))):
        assert other.device.type == "lazy" and other.tolist() == [5, 9]
    assert "device='lazy'" in repr(doubled)


def test_vmap():
    rows = c10.rand(3, 2)
    found = c10.func.vmap(lambda row: lazy(1.0, 2.0) * row)(rows.to("lazy"))
    assert_close(found.cpu(), rows * c10.tensor([1.0, 2.0]))


def test_threads():
    totals = {}

    def work(number):
        x = c10.zeros(20_000, device="lazy")
        for step in range(60):
            x.add_(number)
            if step % 7 == number:
                x.sum().item()
        totals[number] = x[-1].item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {number: 60 * number for number in range(4)}


@pytest.mark.parametrize("shift", [0, 2])
def test_an_empty_view_may_be_the_first_use_of_its_memory(shift):
    rows = c10.arange(14).reshape(2, 7)
    assert rows.to("lazy").roll(shift, 0).tolist() == rows.tolist()


def test_an_error_loses_only_what_depends_on_it():
    before, after, tainted, index = lazy(0.0), lazy(0.0), lazy(0.0), lazy(5)
    before.add_(1)
    unrelated = before * 3
    picked = unrelated[index]
    after.add_(unrelated)
    tainted.add_(picked)
    before.add_(1)
    with pytest.raises(IndexError):
        mark_step()
    assert [t.item() for t in (before, unrelated, after)] == [2, 3, 3]
    for lost in (picked, tainted):
        with pytest.raises(RuntimeError, match="IndexError"):
            lost.item()


def test_a_write_with_a_bad_index_raises_at_once():
    x = lazy(1.0, 2.0).add_(1)
    with pytest.raises(IndexError):
        x[lazy(5)] = 0
    assert x.tolist() == [2, 3]


def test_an_interrupt_while_planning_loses_nothing(monkeypatch):
    def interrupt(graph):
        raise KeyboardInterrupt

    x = lazy(1.0, 2.0)
    y = x.flip(0) * 1.25
    x[1:].mul_(y[:1])
    monkeypatch.setattr(c10.lazy.programs, "make_plan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mark_step()
    assert (x.tolist(), y.tolist()) == ([1, 5], [2.5, 1.25])


def test_an_interrupt_while_running_loses_no_write():
    def interrupt(*args):
        if is_running:
            is_running.clear()
            raise KeyboardInterrupt

    x, steps, is_running = c10.rand(200, 200, device="lazy"), lazy(0), []
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for interrupted in (False, True):
            for _ in range(100):
                x.copy_((x @ x).tanh())
                steps.add_(1)
            signal.setitimer(signal.ITIMER_REAL, 0.003)
            with contextlib.suppress(KeyboardInterrupt):
                is_running += [True] * interrupted
                mark_step()
                is_running.clear()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert steps.item() == 200
