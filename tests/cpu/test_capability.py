"""The choice of inner loops, also on processors that QEMU emulates."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

QEMU = shutil.which("qemu-x86_64-static") or shutil.which("qemu-x86_64")
PROGRAM = """import c10
from c10.cpu.capability import capability
print((c10.ones(1000) / 0.4).floor().half().float().sum().item(), capability())"""


@pytest.mark.skipif(not QEMU or platform.machine() != "x86_64", reason="needs QEMU on x86-64")
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("qemu64", "ImportError: c10: expected a processor of level x86-64-v2"),
        ("Nehalem", "2000.0 v2"),
        ("Haswell,-f16c", "2000.0 v2"),
        ("Haswell,-movbe", "2000.0 v2"),
        ("Haswell", "2000.0 v3"),
    ],
)
def test_loops_need_the_whole_of_their_level(model, expected):
    command = [QEMU, "-cpu", model, sys.executable, "-c", PROGRAM]
    run = subprocess.run(command, env=os.environ | {"C10_CPU_CAPABILITY": ""}, capture_output=True)
    assert expected in (run.stdout + run.stderr).decode()


PRODUCT = """import sys, c10
a = c10.arange(200.0 * 200).view(200, 200) % 7
assert (a @ a).long().equal(a.long() @ a.long())
print("c10.cpu.openblas" in sys.modules)"""


@pytest.mark.parametrize(("variant", "uses_blas"), [("default", True), ("default,plain", False)])
def test_the_narrowest_vectors_leave_large_products_to_openblas(variant, uses_blas):
    environment = os.environ | {"C10_CPU_CAPABILITY": variant}
    run = subprocess.run([sys.executable, "-c", PRODUCT], env=environment, capture_output=True)
    assert run.stdout.decode().strip() == str(uses_blas), run.stderr.decode()
