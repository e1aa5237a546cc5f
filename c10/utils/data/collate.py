"""Turning a list of samples into one batch."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import c10
from c10 import Tensor


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.number, numpy.bool_))


def _like(sample: Any, values: Iterable[Any]) -> Any:
    """A container of the kind of `sample`. A plain tuple becomes a list."""
    if isinstance(sample, tuple):
        return sample._make(values) if hasattr(sample, "_make") else list(values)
    is_mapping = isinstance(sample, Mapping)
    plain = dict(zip(sample, values, strict=True)) if is_mapping else list(values)
    if type(sample) in (dict, list):
        return plain
    try:
        # A copy keeps a subclass's attributes, whatever its constructor takes.
        if isinstance(sample, MutableMapping):
            (whole := copy.copy(sample)).update(plain)
            return whole
        if isinstance(sample, MutableSequence):
            items = copy.copy(sample)
            for place, value in enumerate(plain):
                items[place] = value
            return items
        return type(sample)(plain)
    except TypeError:
        return plain


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays as tensors."""
    if _is_numpy(data):
        return c10.as_tensor(data) if data.dtype.kind in "biuf" else data
    if isinstance(data, Mapping):
        return _like(data, map(default_convert, data.values()))
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, map(default_convert, data))
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """The structure of one sample, with each tensor, array or number stacked over the batch."""
    first = batch[0]
    if isinstance(first, Tensor):
        return c10.stack(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if _is_numpy(first):
        return c10.stack([c10.as_tensor(sample, device="cpu") for sample in batch])
    if isinstance(first, (int, float)):
        return c10.tensor(batch, dtype=c10.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, [default_collate([sample[key] for sample in batch]) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            "default_collate: expected tensors, arrays, numbers, strings, dicts or lists, "
            f"got {type(first).__name__}"
        )
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"default_collate: expected samples of one length, got {sorted(lengths)}"
        )
    return _like(first, map(default_collate, zip(*batch, strict=True)))
