"""Reusing and growing buffers, exchange with NumPy, pickle and files."""

import copy
import io
import mmap
import pickle
import subprocess
import sys

import numpy as np
import pytest

import c10
from benchmarks.inputs import uniform

pytestmark = pytest.mark.peers("torch")

EXCHANGES = [
    "T.from_numpy(array)",
    "T.as_tensor(array)",
    "T.tensor(array)",
    "t.numpy()",
    "np.asarray(t)",
    "T.from_dlpack(array)",
    "np.from_dlpack(t)",
    "T.frombuffer(array, dtype=T.float32)",
]
COPIES = ["pickle.loads(pickle.dumps(t, 5))", "copy.deepcopy(t)"]
STATES = {"200 small tensors": (200, (24, 40)), "12 tensors, 48 MB": (12, (1000, 1000))}


def test_resize_within_capacity(race, library):
    namespace = {"t": library.zeros(100, 100)}
    work = "t.resize_(37, 50).resize_(90, 100).resize_(11).resize_(100, 100)"
    race("memory", "four resizes within capacity", work, namespace)
    before = c10.cpu.memory_stats()["allocations"]
    eval(work, namespace)
    assert c10.cpu.memory_stats()["allocations"] == before


@pytest.mark.peers()
@pytest.mark.parametrize("rows", [10_000, 100_000, 1_000_000])
def test_extend_is_linear(race, library, rows):
    def append():
        t = library.empty(0, 8)
        for _ in range(rows):
            t.extend_(1)

    race("memory", f"extend_ by one row, {rows} times", append, tolerance=None)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_bytes_of_one_element(record_property):
    program = """if True:
        import c10
        def pages(): return int(open("/proc/self/statm").read().split()[1])
        kept = [c10.ones(1)] * 500_000
        before = pages()
        for i in range(len(kept)): kept[i] = c10.ones(1)
        print((pages() - before) / len(kept))
    """
    nbytes = float(subprocess.check_output([sys.executable, "-c", program])) * mmap.PAGESIZE
    record_property("bytes", nbytes)
    print(f"a live one-element tensor takes {nbytes:.0f} bytes")
    assert nbytes < 400


@pytest.mark.parametrize("case", EXCHANGES)
def test_exchange(race, library, case, seed):
    array = uniform(seed, (5, 7))
    race(
        "exchange", case, case, {"T": library, "np": np, "array": array, "t": library.tensor(array)}
    )


@pytest.mark.parametrize("shape", [(5, 7), (900, 1100)], ids=str)
@pytest.mark.parametrize("case", COPIES)
def test_copies(race, library, case, shape, seed):
    namespace = {"pickle": pickle, "copy": copy, "t": library.tensor(uniform(seed, shape))}
    race("pickle and files", f"{case}, {shape}", case, namespace)


def state_of(library, name, seed):
    count, shape = STATES[name]
    return {f"layer{i}.weight": library.tensor(uniform(seed + i, shape)) for i in range(count)}


@pytest.mark.parametrize("name", STATES)
def test_save(race, library, name, seed):
    state, file = state_of(library, name, seed), io.BytesIO()

    def save():
        file.seek(0)
        library.save(state, file)

    race("pickle and files", f"save {name}", save, tolerance=None)


@pytest.mark.parametrize("name", STATES)
def test_load(race, library, name, seed, tmp_path):
    library.save(state_of(library, name, seed), path := tmp_path / "state.pt")
    race("pickle and files", f"load {name}", lambda: list(library.load(path).values()))
