import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import c10


def product_is_right() -> bool:
    ones = c10.ones(150, 150)
    return bool(((ones @ ones).numpy() == 150).all())


def test_thread_count_is_checked():
    c10.set_num_threads(np.int64(3))
    for wrong in (0, -1, 2**40, 1.5, "2", None, True):
        with pytest.raises(RuntimeError, match="set_num_threads"):
            c10.set_num_threads(wrong)
    assert c10.get_num_threads() == 3


def test_python_threads_share_the_pool_while_it_is_resized():
    results = []

    def work():
        for turn in range(60):
            c10.set_num_threads(turn % 5 + 1)
            results.append(product_is_right())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 180


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fork_while_another_thread_uses_the_pool():
    c10.set_num_threads(3)
    stop = threading.Event()

    def work():
        while not stop.is_set():
            product_is_right()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(not product_is_right())
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


def test_an_idle_pool_sleeps():
    c10.set_num_threads(4)
    assert product_is_right()
    time.sleep(0.15)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.1


@pytest.mark.parametrize("imports", ["c10, threadpoolctl", "threadpoolctl, c10"])
def test_threadpoolctl_limits_the_pool(imports):
    pytest.importorskip("threadpoolctl")
    script = f"""
import {imports}
with threadpoolctl.threadpool_limits(5, user_api="c10"):  # before any other use of c10
    assert c10.get_num_threads() == 5
c10.set_num_threads(3)
found = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "c10"]
assert [pool["num_threads"] for pool in found] == [3]
with threadpoolctl.threadpool_limits(1):
    assert c10.get_num_threads() == 1
assert c10.get_num_threads() == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
