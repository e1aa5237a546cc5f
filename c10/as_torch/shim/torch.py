"""Stands where PyTorch would be found, and puts c10 in its own place."""

import importlib
import sys

import c10.as_torch

del sys.modules[__name__]
c10.as_torch.install()
sys.modules[__name__] = importlib.import_module("torch")
