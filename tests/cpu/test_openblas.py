import ctypes
import os
import subprocess
import sys

from c10.cpu import openblas


def test_a_routine_is_bound_by_address():
    vector = (ctypes.c_double * 3)(1, 2, 3)
    strided = ctypes.c_void_p, ctypes.c_int
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, *strided, *strided)
    assert signature(openblas.address("cblas_ddot"))(3, vector, 1, vector, 1) == 14
    assert "OpenBLAS" in openblas.describe()


def test_its_own_threads_are_switched_off():
    openblas.library().scipy_openblas_set_num_threads(2)
    openblas.use_one_thread()
    assert openblas.library().scipy_openblas_get_num_threads() == 1


def test_small_products_do_not_load_it_and_loading_leaves_no_trace():
    script = """
import os, sys, c10
c10.ones(64, 64) @ c10.ones(64, 64)
assert "c10.cpu.openblas" not in sys.modules
from c10.cpu import openblas
openblas.library()
sys.exit(os.system('test "$OPENBLAS_NUM_THREADS" = 7'))
"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "7"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
