"""Shared fixtures. Any test fails that leaves a block of CPU memory behind."""

import gc
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

import c10

PASSED = pytest.StashKey[bool]()

# A process started in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish() -> None:
    """Many tests collect garbage. They need not walk the other tests and all that those import."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def live_bytes() -> Callable[[], int]:
    return lambda: c10.cpu.memory_stats()["live_bytes"]


@pytest.fixture
def on_a_small_stack() -> Iterator[Callable[..., object]]:
    """Calls a function in a thread that any deep recursion in C would crash."""
    before = threading.stack_size(256 << 10)
    with ThreadPoolExecutor(1) as thread:
        yield lambda function: thread.submit(function).result()
    threading.stack_size(before)


@pytest.fixture(autouse=True)
def restored_thread_count() -> Iterator[None]:
    before = c10.get_num_threads()
    yield
    c10.set_num_threads(before)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    # A test that raised is not checked, as its traceback keeps its tensors.
    item.stash[PASSED] = True


@pytest.fixture(autouse=True)
def no_leaked_blocks(
    request: pytest.FixtureRequest, live_bytes: Callable[[], int]
) -> Iterator[None]:
    before = live_bytes()
    yield
    if not request.node.stash.get(PASSED, False) or live_bytes() <= before:
        return
    request.node.funcargs.clear()
    # A cycle that has a finaliser, or an impl in it, takes more than one pass.
    while live_bytes() > before and gc.collect():
        pass
    leaked = live_bytes() - before
    assert leaked <= 0, f"the test left {leaked} bytes of tensors alive"
