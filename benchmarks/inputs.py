"""Seeded inputs with the same values under every library, and the peers' spellings."""

import functools
import importlib

import numpy as np


def convert(array, library):
    """An array in the library's own memory."""
    return array.copy() if library is np else library.tensor(array)


@functools.lru_cache(maxsize=8)
def uniform(seed, shape, dtype="float32"):
    return np.random.default_rng(seed).uniform(0.1, 2, shape).astype(dtype)


def odd_shape(seed, elements):
    """Rows and columns whose product is near `elements`, and neither a power of two."""
    side = elements**0.5
    rows = int(side * np.random.default_rng((seed, elements)).uniform(0.7, 1.4)) | 1
    return rows, int(elements / rows) | 1


def names(library, **arrays):
    """A statement's namespace: the library as T, its nn.functional as F, and the arrays."""
    found = {"T": library} | {name: convert(array, library) for name, array in arrays.items()}
    if library is not np:
        found["F"] = importlib.import_module(f"{library.__name__}.nn.functional")
    return found


def spelled(case, library):
    """A case is one statement for all, or `ours | NumPy's`; NumPy may have none."""
    ours, bar, numpy = case.partition(" | ")
    return numpy if bar and library is np else ours


def label(case):
    return case.partition(" | ")[0]
