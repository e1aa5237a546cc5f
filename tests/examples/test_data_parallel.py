import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import c10

protocol = pytest.importorskip("distributed.protocol")
SCRIPT = Path(__file__).parents[2] / "examples" / "data_parallel.py"


def test_a_local_cluster_follows_the_losses_of_one_process():
    run = subprocess.run(
        [sys.executable, SCRIPT, "--steps", "8"], capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    example = runpy.run_path(SCRIPT)
    whole = [c10.cat(parts) for parts in zip(*example["make_shards"](2), strict=True)]
    expected = example["train"](lambda weights: [example["loss_and_gradients"](weights, whole)], 8)
    losses = [float(line.split()[-1]) for line in run.stdout.splitlines()]
    assert losses == pytest.approx(expected, abs=1e-5) and losses[-1] < losses[0]


def test_tensors_travel_out_of_band():
    weights = {"weight": c10.ones(300, 300)}
    header, frames = protocol.serialize(weights)
    sizes = sorted(memoryview(frame).nbytes for frame in frames)
    assert sizes[-1] == weights["weight"].nbytes and sum(sizes[:-1]) < 1000
    assert protocol.deserialize(header, frames)["weight"].equal(weights["weight"])
