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
PRODUCTS = [
    HERE.parents[1] / name
    for name in (
        "nn/test_quantized.py",
        "nn/test_winograd.py",
        "nn/test_channels_last.py::test_convolution_and_its_gradients",
        "linalg/test_matmul.py::test_16_bit_products_are_rounded_once",
    )
]
RUNS = {name: FILES + PRODUCTS for name in capabilities() if name != capability()}
RUNS |= {f"{name},plain": PRODUCTS for name in capabilities()[1:]}


@pytest.mark.parametrize("variant", RUNS)
def test_loops(variant):
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *RUNS[variant]],
        env=os.environ | {"C10_CPU_CAPABILITY": variant},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
