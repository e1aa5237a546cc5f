"""BLAS and LAPACK from the scipy-openblas32 wheel, opened at first use.

The library is opened by path, with local symbols: importing its package is slow, and would put its
symbols in front of SciPy's own. Its integers, sizes and leading dimensions among them, are 32-bit.
"""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path


@functools.cache
def library() -> ctypes.CDLL:
    spec = importlib.util.find_spec("scipy_openblas32")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    path = min(folder.glob("lib/libscipy_openblas*"), default=None) if folder else None
    if path is None:
        raise ImportError("c10 needs OpenBLAS here: pip install scipy-openblas32")
    # Loading starts as many threads as this variable says, and they would spin against our pool.
    # putenv leaves os.environ as it was, to restore from.
    variable = "OPENBLAS_NUM_THREADS"
    os.putenv(variable, "1")
    try:
        return ctypes.CDLL(str(path))
    finally:
        if variable in os.environ:
            os.putenv(variable, os.environ[variable])
        else:
            os.unsetenv(variable)


def address(name: str) -> int:
    """The address of a routine such as "cblas_sgemm" or "dgetrf_", for a function pointer."""
    return ctypes.cast(library()[f"scipy_{name}"], ctypes.c_void_p).value or 0


def use_one_thread() -> None:
    """Call before any large routine: threadpoolctl may have turned OpenBLAS's own threads on."""
    if library().scipy_openblas_get_num_threads() != 1:
        library().scipy_openblas_set_num_threads(1)


def describe() -> str:
    """OpenBLAS's version and the kernels that it chose."""
    config = library().scipy_openblas_get_config
    config.restype = ctypes.c_char_p
    return " ".join(config().decode().split())
