"""These tests run on the device that C10_TEST_DEVICE names: see `make opencl` and `make cuda`.

With C10_TEST_NVRTC set, each program that they make is also generated for CUDA and compiled.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import c10
from c10.backend import find_backend


@pytest.fixture(scope="session")
def backend():
    if not (name := os.environ.get("C10_TEST_DEVICE")):
        pytest.skip("C10_TEST_DEVICE names no device")
    found = find_backend(name)
    if not os.environ.get("C10_TEST_NVRTC"):
        yield found
        return
    from c10.codegen.target import CUDA, Target
    from c10.gpu import nvrtc, planner

    target, generate = Target(CUDA, 256, 132, 4, 4096, c10.float64), planner.generate
    compiled = {}

    def generate_twice(graph, own):
        for kernel in generate(graph, target).launches:
            if kernel.source not in compiled:
                source = CUDA.prelude + kernel.source
                compiled[kernel.source] = pool.submit(nvrtc.compile, source, (9, 0))
        return generate(graph, own)

    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "generate", generate_twice)
        yield found
        assert all(binary.result() for binary in compiled.values())


@pytest.fixture
def device(backend):
    yield backend.name
    backend.synchronize()  # No test may leave an error behind.


@pytest.fixture
def counted(backend):
    """`counted(work)` is how much each of the backend's counts grows while it runs."""

    def counted(work):
        before = backend.counts()
        work()
        return {name: count - before[name] for name, count in backend.counts().items()}

    return counted
