"""Sorting, searching and sets."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import c10
from c10 import Tensor
from c10.array_api.elementwise import promoted

UniqueAll = namedtuple("UniqueAll", "values indices inverse_indices counts")
UniqueCounts = namedtuple("UniqueCounts", "values counts")
UniqueInverse = namedtuple("UniqueInverse", "values inverse_indices")


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return x.sort(dim=axis, descending=descending, stable=stable)[0]


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    return x.argsort(dim=axis, descending=descending, stable=stable)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    if not x.ndim:
        raise ValueError("nonzero: expected at least one dimension, got a 0-d tensor")
    return tuple(x.nonzero().unbind(1))


def searchsorted(x1: Tensor, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    x1, x2 = promoted(x1, x2)
    return c10.searchsorted(x1 if sorter is None else x1[sorter.long()], x2, side=side)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    x1, x2 = promoted(x1, x2)
    if x1.is_complex() or x1.dtype is c10.bool:
        both = unique_inverse(c10.cat([x1.flatten(), x2.flatten()])).inverse_indices
        x1, x2 = both[: x1.numel()].view(x1.shape), both[x1.numel() :]
    return c10.isin(x1, x2, invert=invert)


def unique_all(x: Tensor, /) -> UniqueAll:
    flat = x.flatten()
    if x.is_complex():
        order = flat.imag.argsort(stable=True)
        order = order[flat.real[order].argsort(stable=True)]
    else:
        order = flat.argsort(stable=True)
    ordered, is_first = flat[order], c10.ones_like(flat, dtype=c10.bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    starts = is_first.nonzero()[:, 0]
    inverse = c10.empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1).view(x.shape)
    counts = starts.diff(append=starts.new_full((1,), len(flat)))
    return UniqueAll(ordered[starts], order[starts], inverse, counts)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    return UniqueCounts(*unique_all(x)[::3])


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    return UniqueInverse(*unique_all(x)[::2])


def unique_values(x: Tensor, /) -> Tensor:
    return unique_all(x).values if x.is_complex() else x.unique()
