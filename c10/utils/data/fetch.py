"""Reading one batch from a data set, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import c10
from c10 import Tensor
from c10.utils.data.collate import default_collate
from c10.utils.data.dataset import Subset, TensorDataset

MAP, STREAM = 0, 1  # the kinds of data set


class EndOfStream(StopIteration):
    """An IterableDataset has no more batches."""


class Fetcher:
    """Maps what a sampler gave to a batch. A stream ignores that, and ends with EndOfStream."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.batched, self.is_stream = loader._auto_collation, loader._dataset_kind == STREAM
        self.batch_size, self.drop_last = loader.batch_size if self.batched else 1, loader.drop_last
        self.stream: Iterator[Any] | None = None

    def start_epoch(self) -> None:
        """The one call of a stream's `__iter__` in an epoch: another might rewind it."""
        self.stream = None
        if self.is_stream:
            self.stream = iter(self.dataset)

    def __call__(self, request: Any) -> Any:
        if self.is_stream:
            return self.collate(self._read_batch() if self.batched else self._read(1, 1)[0])
        if not self.batched:
            return self.collate(self.dataset[request])
        return _fetch_batch(self.dataset, request, self.collate)

    def _read_batch(self) -> list[Any]:
        return self._read(self.batch_size if self.drop_last else 1, self.batch_size)

    def _read(self, least: int, most: int) -> list[Any]:
        samples = []
        if (stream := self.stream) is not None:
            try:
                for _ in range(most):
                    samples.append(next(stream))
            except StopIteration:
                self.stream = None
        if len(samples) < least:
            raise EndOfStream
        return samples


def _fetch_batch(dataset: Any, indices: Any, collate: Callable[[Any], Any]) -> Any:
    if getitems := getattr(dataset, "__getitems__", None):
        return collate(getitems(indices))
    # A subclass that overrides __getitem__ must be asked for each sample.
    getitem = type(dataset).__getitem__
    if getitem is Subset.__getitem__:
        return _fetch_batch(dataset.dataset, [dataset.indices[i] for i in indices], collate)
    if (
        getitem is TensorDataset.__getitem__
        and collate is default_collate
        and set(map(type, indices)) == {int}
        and all(isinstance(tensor, Tensor) for tensor in dataset.tensors)
    ):
        rows = c10.tensor(indices, device="cpu")
        return [tensor[rows] for tensor in dataset.tensors]
    return collate([dataset[index] for index in indices])
