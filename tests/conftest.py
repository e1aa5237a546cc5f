"""Fails any test that leaves a block of CPU memory behind."""

import gc
import signal
from collections.abc import Generator, Iterator

import pytest

import c10

PASSED = pytest.StashKey[bool]()

# A process started in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def live_bytes() -> int:
    return c10.cpu.memory_stats()["live_bytes"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    # A test that raised is not checked, as its traceback keeps its tensors.
    item.stash[PASSED] = True


@pytest.fixture(autouse=True)
def no_leaked_blocks(request: pytest.FixtureRequest) -> Iterator[None]:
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
