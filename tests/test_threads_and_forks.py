"""Threads share tensors, resize them and fork at any moment. Errors are fine; crashes are not.

Each scenario runs in a process of its own, so that a crash or a hang fails one test.
"""

import contextlib
import copy
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import c10

SECONDS = float(os.environ.get("C10_STRESS_SECONDS", "0.7"))
SHAPES = [(0,), (), (3,), (4, 4), (300, 300), (1, 2, 1, 2, 1, 2, 300), (200_000,)]
CHANGES = [
    lambda t, u, shape: t.resize_(shape),
    lambda t, u, shape: t.resize_(shape, keep_data=False),
    lambda t, u, shape: t.reserve_(shape),
    lambda t, u, shape: t.numel() < 10**6 and t.extend_(2),
    lambda t, u, shape: t.shrink_(1),
    lambda t, u, shape: t.free_memory_(),
    lambda t, u, shape: t.set_(u[1:]),
    lambda t, u, shape: t.transpose_(0, -1),
    lambda t, u, shape: t.swap(u),
    lambda t, u, shape: t.reset(c10.zeros(shape).get_impl()),
    lambda t, u, shape: setattr(t, "data", c10.zeros(shape)),
    lambda t, u, shape: c10.cpu.empty_cache(),
]
USES = [
    lambda t, u: t.fill_(1),
    lambda t, u: t.add_(u),
    lambda t, u: t.copy_(u),
    lambda t, u: c10.exp(t, out=u),
    lambda t, u: c10.cat([t, u]),
    lambda t, u: t.sum(0),
    lambda t, u: t.softmax(-1),
    lambda t, u: t.shape == (300, 300) and t.mm(u),
    lambda t, u: t[::2].clone(),
    lambda t, u: t[t > 0],
    lambda t, u: t.__setitem__([0, -1], 2),
    lambda t, u: t.uniform_(),
    lambda t, u: t[:2].tolist(),
    lambda t, u: c10.tensor([t, u]),
    lambda t, u: bytes(memoryview(t)),
    lambda t, u: t.numpy().fill(1),
    lambda t, u: c10.from_dlpack(t).neg_(),
    lambda t, u: pickle.dumps(t),
    lambda t, u: copy.deepcopy(t),
]
REFUSALS = RuntimeError, IndexError, ValueError, BufferError, TypeError


class Yielding(c10.cpu.CPUAllocator):
    """Lets other threads in at the worst moments."""

    def allocate(self, nbytes):
        time.sleep(1e-5)
        return super().allocate(nbytes)

    def deallocate(self, block):
        time.sleep(1e-5)


def act(tensors, rng):
    t, u = rng.choices(tensors, k=2)
    with contextlib.suppress(*REFUSALS):
        if rng.random() < 0.5:
            rng.choice(USES)(t, u)
        else:
            rng.choice(CHANGES)(t, u, rng.choice(SHAPES))


def fork_and_work(tensors, rng):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        for t in tensors:
            t.shrink_(0) if t.ndim else t.resize_(0)  # the lost threads' ops hold nothing now
        for _ in range(10):
            act(tensors, rng)
        os._exit(c10.ones(300_000).exp().log().sum().item() < 299_000)
    assert os.waitpid(child, 0)[1] == 0


def stress(scenario):
    sys.setswitchinterval(1e-5)
    c10.set_num_threads(2)
    c10.cpu.set_cache_limit(0)  # so that a freed block is gone, and touching it is noticed
    c10.cpu.context().keep_on_shrink = False
    tensors = [c10.zeros(300, 300) for _ in range(3)]
    if scenario == "allocator":
        c10.cpu.context().allocator = Yielding()
    end = time.monotonic() + SECONDS

    def work(seed, step):
        rng = random.Random(seed)
        while time.monotonic() < end:
            step(tensors, rng)

    threads = [threading.Thread(target=work, args=(seed, act)) for seed in range(3)]
    for thread in threads:
        thread.start()
    work(3, fork_and_work if scenario == "fork" else act)
    for thread in threads:
        thread.join()
    tensors.clear()
    assert c10.cpu.memory_stats()["live_bytes"] == 0


@pytest.mark.parametrize("scenario", ["threads", "allocator", "fork"])
def test_stress(scenario):
    command = [sys.executable, "-X", "faulthandler", "-W", "ignore", __file__, scenario]
    environment = os.environ | {"PYTHONPATH": os.path.dirname(c10.__path__[0])}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert (done.returncode, done.stderr) == (0, "")


def test_fork_while_another_thread_loads_the_cpu_and_numpy():
    program = """if True:
        import os, signal, threading, c10
        first_use = lambda: c10.ones(2).numpy()
        thread = threading.Thread(target=first_use)
        thread.start()
        while thread.is_alive():
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(int(first_use().sum()) - 2)
            thread.join(0.002)
            assert os.waitpid(child, 0)[1] == 0
    """
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True, timeout=300)


if __name__ == "__main__":
    stress(sys.argv[1])
