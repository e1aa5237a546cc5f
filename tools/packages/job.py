"""python job.py MODULE FUNCTION: run one job, and print its numbers as JSON on the last line."""

import json
import random
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module

import numpy as np
import torch


def numbers(value):
    """A list for each tensor, array or number within a value."""
    if hasattr(value, "flatten"):
        return [[float(item) for item in value.flatten().tolist()]]
    if isinstance(value, Iterable):
        parts = value.values() if isinstance(value, Mapping) else value
        return [row for part in parts for row in numbers(part)]
    return [[float(value)]]


def allow_torchvision_without_its_ops():
    """PyPI's torchvision is built for CUDA, and beside a CPU-only PyTorch it can't be imported."""
    if "c10" not in sys.modules and torch.version.cuda is None:
        for name in "nms", "qnms":
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


if __name__ == "__main__":
    allow_torchvision_without_its_ops()
    job = getattr(import_module(sys.argv[1]), sys.argv[2])
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
    print("\n" + json.dumps(numbers(job())))
