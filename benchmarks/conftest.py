"""Times the same work under c10 and its peers, checks that they agree, and prints the ratios.

    def test_add(race, library):  # runs once for each of c10, NumPy and PyTorch
        race("small", "a + b", "a + b", {"a": library.ones(3), "b": library.ones(3)})

`@pytest.mark.peers("torch")` narrows the peers. A peer that is not installed is skipped.
"""

import contextlib
import importlib
import importlib.util
import json
import sys
import time
import timeit
from math import inf

import numpy as np
import pytest

from benchmarks import report

ROUND_SECONDS = 0.002
timings = {}  # seconds a call, by (group, case) and then by contestant
answers = {}  # c10's latest result, by (group, case)
stand_in = {}  # the modules and import finders of `as_torch`, between its turns


def pytest_addoption(parser):
    add = parser.addoption
    add("--threads", type=int, help="threads for every library; by default each one's own choice")
    add("--seed", type=int, default=0, help="chooses shapes and data")
    add("--seconds", type=float, default=0.05, help="time spent on each case and library")
    add("--rows", type=int, default=12, help="cases printed for each group, worst first")
    add("--ratios", help="a JSON file to write all timings to")
    add("--sweep", choices=["sample", "full"], help="also time every op: some or all variants")
    add("--as-torch", action="store_true", help="call c10 as a program under `as_torch` would")


def pytest_configure(config):
    config.addinivalue_line("markers", "peers(*names): the libraries to time besides c10")


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("peers")
        peers = marker.args if marker else ("numpy", "torch")
        installed = [name for name in ("c10", *peers) if importlib.util.find_spec(name)]
        metafunc.parametrize("library", installed, indirect=True)


@contextlib.contextmanager
def under_as_torch():
    """Gives c10's stand-in for `torch`. PyTorch's modules are hidden meanwhile."""
    from c10 import as_torch

    def taken_out():
        names = [name for name in sys.modules if name.partition(".")[0] == "torch"]
        return {name: sys.modules.pop(name) for name in names}

    modules, finders, path = taken_out(), sys.meta_path[:], sys.path[:]
    if not stand_in:
        as_torch.install()
        stand_in.update(modules={}, finders=sys.meta_path[:])
    sys.modules.update(stand_in["modules"])
    sys.meta_path[:] = stand_in["finders"]
    try:
        yield importlib.import_module("torch")
    finally:
        stand_in["modules"], sys.meta_path[:], sys.path[:] = taken_out(), finders, path
        sys.modules.update(modules)


@pytest.fixture
def library(request):
    module = importlib.import_module(request.param)
    threads = request.config.getoption("threads")
    if threads and module is np:
        importlib.import_module("threadpoolctl").threadpool_limits(threads, "blas")
    elif threads and hasattr(module, "set_num_threads"):
        module.set_num_threads(threads)
    is_disguised = request.param == "c10" and request.config.getoption("as_torch")
    with under_as_torch() if is_disguised else contextlib.nullcontext(module) as module:
        yield module


@pytest.fixture
def seed(request):
    return request.config.getoption("seed")


def wait_for_idle_threads():
    """A pool spins for a while after its last job, and would slow the next library's turn."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def as_arrays(result):
    if (
        isinstance(result, tuple | list)
        and result
        and not isinstance(result[0], int | float | list)
    ):
        return [array for item in result for array in as_arrays(item)]
    if hasattr(result, "detach"):
        result = result.detach()
        result = result.double() if result.is_floating_point() else result
    return [np.asarray(result).astype(np.complex128 if np.iscomplexobj(result) else np.float64)]


def check_agreement(key, contestant, result, tolerance):
    if contestant == "c10":
        answers.clear()
        answers[key] = as_arrays(result)
    elif key in answers:
        for ours, theirs in zip(answers[key], as_arrays(result), strict=True):
            scale = np.abs(ours[np.isfinite(ours)]).max(initial=1e-30)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)


@pytest.fixture
def record():
    """`record(group, case, contestant, seconds)` enters a time, as of a peer that times itself."""

    def enter(group, case, contestant, seconds):
        times = timings.setdefault((group, case), {})  # `--keep-duplicates` repeats a case
        times[contestant] = min(seconds, times.get(contestant, inf))

    return enter


@pytest.fixture
def race(benchmark, library, record, request):
    """`race(group, case, work, namespace=None)` times a statement, or a function of no arguments.

    Its first result must agree with c10's within `tolerance`, unless that is None. `contestant`
    names one of a library's several ways to do the work.
    """

    def run(group, case, work, namespace=None, *, tolerance=1e-4, contestant=None):
        contestant = contestant or request.node.callspec.params["library"]
        if tolerance is not None:
            result = work() if callable(work) else eval(work, namespace)
            check_agreement((group, case), contestant, result, tolerance)
            del result
        timer = timeit.Timer(work, globals=namespace)
        wait_for_idle_threads()
        # Each round is long enough that the clock and pytest-benchmark's own call cost nothing.
        timer.timeit(1)
        calls = 1
        while (took := timer.timeit(calls)) < ROUND_SECONDS / 2:
            calls *= 4
        rounds = max(5, int(request.config.getoption("seconds") / took))
        benchmark.group = f"{group}: {case}"
        benchmark.extra_info["calls_in_a_round"] = calls
        benchmark.pedantic(timer.timeit, (calls,), rounds=rounds)
        if benchmark.stats:
            record(group, case, contestant, benchmark.stats["min"] / calls)

    return run


def pytest_terminal_summary(terminalreporter, config):
    for line in report.lines(timings, config.getoption("rows")):
        terminalreporter.write_line(line)
    if path := config.getoption("ratios"):
        rows = [{"group": group, "case": case, **times} for (group, case), times in timings.items()]
        with open(path, "w") as file:
            json.dump(rows, file, indent=1)
