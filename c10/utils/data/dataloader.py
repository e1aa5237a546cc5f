"""Iterating over a data set in batches."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from c10.op.random import follows_pytorch
from c10.utils.data.collate import default_collate, default_convert
from c10.utils.data.dataset import IterableDataset
from c10.utils.data.fetch import MAP, STREAM, EndOfStream, Fetcher
from c10.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batch_count,
    draw_seed,
)
from c10.utils.data.worker import Worker, WorkerInfo, WorkerLost

T_co = TypeVar("T_co", covariant=True)

# The samplers and the workers are built from these, so a later change would have no effect.
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")
_TOO_MANY_BATCHES = (
    "DataLoader: got more batches than the IterableDataset's length. Each worker runs the whole "
    "stream, unless the stream takes its share by get_worker_info()"
)


class DataLoader(Generic[T_co]):
    """Batches of a data set, in the sampler's order, fetched here or by `num_workers` processes.

    `batch_size=None` turns batching off. Each worker seeds c10, `random` and NumPy with a seed of
    its own, drawn from `generator`. `pin_memory` has no effect, and batches come in order even
    with `in_order=False`.
    """

    __initialized = False
    _IterableDataset_len_called: int | None = None  # what `len` has said of a stream

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        orders = [bool(shuffle), sampler is not None, batch_sampler is not None]
        is_stream = isinstance(dataset, IterableDataset)
        mistakes = {
            "num_workers and timeout can't be negative": num_workers < 0 or timeout < 0,
            "prefetch_factor must be positive": prefetch_factor is not None and prefetch_factor < 1,
            "prefetch_factor and persistent_workers need num_workers > 0": (
                not num_workers and (prefetch_factor or persistent_workers)
            ),
            "give at most one of shuffle, sampler and batch_sampler": sum(orders) > 1,
            "an IterableDataset takes no shuffle or sampler": is_stream and any(orders),
            "a batch_sampler replaces batch_size and drop_last": (
                batch_sampler is not None and (batch_size != 1 or drop_last)
            ),
            "drop_last needs a batch_size": batch_size is None and drop_last,
        }
        for mistake, made in mistakes.items():
            if made:
                raise ValueError(f"DataLoader: {mistake}")
        if num_workers and num_workers > (cores := os.cpu_count() or num_workers):
            message = (
                f"DataLoader: {num_workers} workers for {cores} cores may be slower than fewer"
            )
            warnings.warn(message, stacklevel=2)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        elif multiprocessing_context is not None and not hasattr(multiprocessing_context, "Pipe"):
            found = type(multiprocessing_context).__name__
            raise TypeError(f"DataLoader: expected a multiprocessing context, got a {found}")
        if is_stream:
            sampler = itertools.repeat(None)
        elif shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        self.dataset, self.collate_fn = dataset, collate_fn
        self.batch_size, self.drop_last = batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory_device, self.in_order = pin_memory_device, in_order
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"DataLoader: {name} can't be set once the loader is built")
        super().__setattr__(name, value)

    # Packages override these private names of PyTorch's, or give them to a loader of their own.

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _dataset_kind(self) -> int:
        return STREAM if isinstance(self.dataset, IterableDataset) else MAP

    @property
    def _index_sampler(self) -> Any:
        """The iterable that has an item for each batch."""
        is_batched = self._auto_collation and self._dataset_kind == MAP
        return self.batch_sampler if is_batched else self.sampler

    def _get_iterator(self) -> Any:
        return _WorkerEpoch(self) if self.num_workers else _LocalEpoch(self)

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def __len__(self) -> int:
        if self._dataset_kind == STREAM:
            self._IterableDataset_len_called = length = len(self.dataset)
            return batch_count(length, self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)


def _workers_for(loader: Any) -> Sequence[Worker]:
    kept = getattr(loader, "_kept_workers", ())
    persist = kept and all(worker.is_usable() for worker in kept)
    if persist and follows_pytorch(loader.generator):
        return kept
    # Drawn in every epoch, so that what follows does not depend on whether workers persist.
    seed = draw_seed(loader.generator)
    if persist:
        return kept
    for worker in kept:
        worker.stop()
    context = loader.multiprocessing_context
    if context is None or isinstance(context, str):
        context = multiprocessing.get_context(context)
    workers = []
    for place in range(loader.num_workers):
        info = WorkerInfo(place, loader.num_workers, seed + place, loader.dataset)
        workers.append(Worker(context, Fetcher(loader), info, loader.worker_init_fn))
    if loader.persistent_workers:
        loader._kept_workers = workers
    return workers


class _Epoch:
    """One pass over a loader. Unlike a generator, it can go on after a batch has raised."""

    def __init__(self, loader: Any) -> None:
        # A sampler may draw as it starts. PyTorch starts it before drawing the workers' seed, and
        # again once there are workers.
        early = not getattr(loader, "_kept_workers", ()) and follows_pytorch(loader.generator)
        requests = iter(loader._index_sampler) if early else None
        self._loader, self._handles, self._num_yielded = loader, _workers_for(loader), 0
        if self._handles or requests is None:
            requests = iter(loader._index_sampler)
        self._sampler_iter = requests

    def _next_data(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _next_data")

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def __iter__(self) -> Any:
        return self

    def __len__(self) -> int:
        return len(self._loader)


class _LocalEpoch(_Epoch):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._fetch = Fetcher(loader)
        self._fetch.start_epoch()

    def _next_data(self) -> Any:
        return self._fetch(next(self._sampler_iter))


class _WorkerEpoch(_Epoch):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        # For each batch that has been requested, in order, the worker that is fetching it.
        self._queue: deque[Worker] = deque()
        self._broken, self._promised = False, loader._IterableDataset_len_called
        self._workers = [worker.process for worker in self._handles]
        for worker in self._handles:
            worker.start_epoch()
        self._number = self._handles[0].epochs
        for worker in [*self._handles] * (loader.prefetch_factor or 2):
            self._ask(worker)
        self._handles = ()  # A worker ends when its last batch has left the queue.

    def _ask(self, worker: Worker) -> None:
        try:
            request = next(self._sampler_iter)
        except StopIteration:
            self._sampler_iter = iter(())  # a sampler that is asked again may start over
        else:
            worker.request(request)
            self._queue.append(worker)

    def _take(self) -> tuple[Any, Exception | None]:
        """The next answer in order. Its worker is asked for another, unless its stream is over."""
        worker = self._queue[0]
        if worker.epochs != self._number:
            raise RuntimeError("DataLoader: a newer iterator has taken the persistent workers")
        try:
            worker.wait(self._loader.timeout)
            self._broken = True  # until the queue is in step with the workers again
            batch, error = pickle.loads(worker.receive())
        except WorkerLost:
            for other in self._queue:
                other.stop()
            raise
        self._queue.popleft()
        if isinstance(error, EndOfStream):
            self._queue = deque(other for other in self._queue if other is not worker)
        else:
            self._ask(worker)
        self._broken = False
        return batch, error

    def _next_data(self) -> Any:
        if self._broken or (self._queue and self._queue[0].in_transfer):
            raise RuntimeError("DataLoader: this iterator lost a batch in transfer; make a new one")
        while self._queue:
            batch, error = self._take()
            if error is None:
                if self._promised is not None and self._num_yielded >= self._promised:
                    warnings.warn(_TOO_MANY_BATCHES, stacklevel=3)
                return batch
            if not isinstance(error, EndOfStream):
                try:
                    raise error
                finally:
                    del error  # or its traceback would keep the workers alive, in a cycle
        raise StopIteration
