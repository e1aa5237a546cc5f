"""Data sets, and ways to cut and join them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import c10
from c10 import Tensor

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__`, and usually `__len__`.

    It may also define `__getitems__(indices)`, to fetch the samples of a batch at once.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. A subclass defines `__iter__`.

    Each worker runs the whole stream, unless it takes a share by `get_worker_info()`.
    """

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


def _check_lengths(owner: object, parts: Iterable[Any], error: type[Exception]) -> None:
    if len(set(lengths := [len(part) for part in parts])) != 1:
        raise error(f"{type(owner).__name__}: expected parts of one length, got {lengths}")


def _samples(dataset: Any, indices: list[Any]) -> list[Any]:
    if callable(getattr(dataset, "__getitems__", None)):
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        _check_lengths(self, tensors, AssertionError)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Sample i is the tuple, or with keywords the dict, of sample i of each data set."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args and kwargs:
            raise ValueError("StackDataset: expected data sets by position or by name, got both")
        self.datasets: Any = args or kwargs
        self._parts = args or tuple(kwargs.values())
        _check_lengths(self, self._parts, ValueError)

    def __getitem__(self, index: Any) -> Any:
        return self.__joined(tuple(part[index] for part in self._parts))

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:
            return [self[index] for index in indices]
        columns = [_samples(part, indices) for part in self._parts]
        _check_lengths(self, [indices, *columns], ValueError)
        return [self.__joined(samples) for samples in zip(*columns, strict=True)]

    def __joined(self, samples: tuple[Any, ...]) -> Any:
        named = isinstance(self.datasets, dict)
        return dict(zip(self.datasets, samples, strict=True)) if named else samples

    def __len__(self) -> int:
        return len(self._parts[0])


class ConcatDataset(Dataset[T_co]):
    """Data sets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if any(isinstance(part, IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset: expected data sets with indices, got a stream")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> T_co:
        size = ConcatDataset.__len__(self)
        if not -size <= index < size:
            raise IndexError(f"ConcatDataset: expected an index within {size}, got {index}")
        index = index % size
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0


class ChainDataset(IterableDataset[T_co]):
    """Streams end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T_co]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Any = None
) -> list[Subset[Any]]:
    """Disjoint random subsets with the given lengths, or fractions that sum to one."""
    total, counts = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for spare in range(total - sum(counts)):
            counts[spare % len(counts)] += 1
    if sum(counts) != total or min(counts) < 0:
        raise ValueError(f"random_split: expected lengths that sum to {total} or 1, got {lengths}")
    order = c10.randperm(total, generator=generator, device="cpu")
    return [Subset(dataset, indices.tolist()) for indices in order.split(counts)]
