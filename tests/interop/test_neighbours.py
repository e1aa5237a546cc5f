"""c10, NumPy, SciPy and PyTorch in one process, each with a BLAS of its own."""

import importlib.util
import subprocess
import sys

import pytest

# Each library is used as soon as it is imported, and again once all are.
SCRIPT = """
import ctypes, importlib, sys

def use(name):
    library = importlib.import_module(name)
    rows = [[1 + i * (i == j) for j in range(200)] for i in range(200)]
    if name == "scipy.linalg":
        values = library.eigvalsh(rows)
    else:
        a = getattr(library, "tensor", library.asarray)(rows, dtype=library.float64)
        values = library.linalg.eigvalsh(a @ a) ** 0.5
    assert abs(float(values.sum()) - 20100) < 1e-3, name

for name in sys.argv[1:] * 2:
    use(name)
# SciPy's BLAS has the same symbols as ours, and would bind to any that were global.
assert not hasattr(ctypes.CDLL(None), "scipy_dsytrd_")
"""


@pytest.mark.parametrize(
    "order", ["c10 numpy scipy.linalg", "scipy.linalg c10", "c10 torch scipy.linalg", "torch c10"]
)
def test_any_import_order(order):
    for name in order.split():
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            pytest.skip(f"{name} is not installed")
    subprocess.run([sys.executable, "-c", SCRIPT, *order.split()], check=True)
