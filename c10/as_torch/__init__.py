"""Run a PyTorch program on c10: after `install()`, `import torch` gives c10."""

import os
import sys

from c10.as_torch.finder import Facade, Finder
from c10.as_torch.methods import extend_tensor
from c10.as_torch.missing import explain_uncaught_errors
from c10.as_torch.naming import rename_core
from c10.op.random import set_default_algorithm

__all__ = ["install"]

_SHIM_FOLDER = os.path.join(os.path.dirname(__file__), "shim")


def install() -> None:
    """Make `torch` and its usual submodules resolve to c10, for the rest of this process."""
    if "torch" in sys.modules and not isinstance(sys.modules["torch"], Facade):
        raise RuntimeError(
            "as_torch.install: PyTorch is already imported; call install() before importing torch"
        )
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        rename_core()
        extend_tensor()
        explain_uncaught_errors()
        set_default_algorithm("mt19937")
        sys.meta_path.insert(0, Finder())
        # A child that multiprocessing spawns inherits sys.path, but not the finder.
        sys.path.insert(1, _SHIM_FOLDER)
