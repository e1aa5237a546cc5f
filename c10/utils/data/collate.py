"""Turning a list of samples into one batch."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from functools import partial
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
        return c10.as_tensor(data) if data.dtype.kind in "biufc" else data
    if isinstance(data, Mapping):
        return _like(data, map(default_convert, data.values()))
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, map(default_convert, data))
    return data


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
    return c10.stack(batch)


def _collate_numbers(batch: Sequence[float], *, collate_fn_map: Any = None) -> Tensor:
    return c10.tensor(batch, dtype=c10.float64 if isinstance(batch[0], float) else None)


def _collate_texts(batch: Sequence[str], *, collate_fn_map: Any = None) -> Sequence[str]:
    return batch


# How `default_collate` batches each type. Packages add their own.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: collate_tensor_fn,
    float: _collate_numbers,
    int: _collate_numbers,
    str: _collate_texts,
    bytes: _collate_texts,
}


def default_collate(batch: Sequence[Any]) -> Any:
    """The structure of one sample, with each tensor, array or number stacked over the batch."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """`default_collate` with another table of functions by type."""
    first, table = batch[0], collate_fn_map or {}
    if type(first) in table:
        return table[type(first)](batch, collate_fn_map=table)
    for kind, function in table.items():
        if isinstance(first, kind):
            return function(batch, collate_fn_map=table)
    each = partial(collate, collate_fn_map=table)
    if _is_numpy(first):  # not in the table, since that would import NumPy
        return each([c10.as_tensor(sample, device="cpu") for sample in batch])
    if isinstance(first, Mapping):
        return _like(first, [each([sample[key] for sample in batch]) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            "default_collate: expected tensors, arrays, numbers, strings, dicts or lists, "
            f"got {type(first).__name__}"
        )
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"default_collate: expected samples of one length, got {sorted(lengths)}"
        )
    return _like(first, map(each, zip(*batch, strict=True)))
