"""The loops of each instruction set that this machine runs, other than the one in use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from c10.cpu.capability import capabilities, capability

HERE = Path(__file__).parent
FILES = [HERE / f"test_{name}.py" for name in ("accuracy", "algebra", "cast")]
FILES += [
    HERE.parents[1] / f"{name}.py"
    for name in ("reduce/test_reductions", "reduce/test_scan_and_sort", "nn/test_normalization")
]


@pytest.mark.parametrize("variant", [name for name in capabilities() if name != capability()])
def test_loops(variant):
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *FILES],
        env=os.environ | {"C10_CPU_CAPABILITY": variant},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
