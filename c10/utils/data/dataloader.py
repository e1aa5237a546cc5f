"""Iterating over a data set in batches."""

from __future__ import annotations

import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import c10
from c10.utils.data.collate import default_collate, default_convert
from c10.utils.data.dataset import IterableDataset
from c10.utils.data.fetch import Fetcher
from c10.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count
from c10.utils.data.worker import Worker, WorkerInfo, WorkerLost

T_co = TypeVar("T_co", covariant=True)


class DataLoader(Generic[T_co]):
    """Batches of a data set, in the sampler's order, fetched here or by `num_workers` processes.

    `batch_size=None` turns batching off. Each worker seeds c10, `random` and NumPy with a seed of
    its own, drawn from `generator`. `pin_memory` and `in_order` are accepted and have no effect.
    """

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
        self._workers: list[Worker] = []

    @property
    def _requests(self) -> Any:
        if self.batch_sampler is None or isinstance(self.dataset, IterableDataset):
            return self.sampler
        return self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._requests)

    def _start_workers(self) -> list[Worker]:
        # Drawn in every epoch, so that what follows does not depend on whether workers persist.
        seed = c10.randint(2**62, (), generator=self.generator, device="cpu").item()
        if self._workers and all(worker.process.is_alive() for worker in self._workers):
            return self._workers
        context = self.multiprocessing_context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        workers = []
        for place in range(self.num_workers):
            info = WorkerInfo(place, self.num_workers, seed + place, self.dataset)
            workers.append(Worker(context, Fetcher(self), info, self.worker_init_fn))
        if self.persistent_workers:
            self._workers = workers
        return workers

    def __iter__(self) -> Iterator[Any]:
        return (_WorkerEpoch if self.num_workers else _Epoch)(self, self._start_workers())


class _Epoch:
    """One pass over a loader. Unlike a generator, it can go on after a batch has raised."""

    def __init__(self, loader: DataLoader[Any], workers: list[Worker]) -> None:
        self._loader = loader
        self._requests = iter(loader._requests)
        self._fetch = Fetcher(loader)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        return self._fetch(next(self._requests))


class _WorkerEpoch(_Epoch):
    def __init__(self, loader: DataLoader[Any], workers: list[Worker]) -> None:
        super().__init__(loader, workers)
        # Who holds each batch that has been asked for, in order.
        self._queue: deque[Worker] = deque()
        for worker in workers:
            worker.start_epoch()
        self._number = workers[0].epochs
        for worker in workers * (loader.prefetch_factor or 2):
            self._ask(worker)

    def _ask(self, worker: Worker) -> None:
        for request in itertools.islice(self._requests, 1):
            worker.request(request)
            self._queue.append(worker)

    def __next__(self) -> Any:
        while self._queue:
            if self._queue[0].epochs != self._number:
                raise RuntimeError("DataLoader: a newer iterator has taken the persistent workers")
            try:
                batch, error = self._queue[0].answer(self._loader.timeout)
            except WorkerLost:
                for worker in self._queue:
                    worker.stop()
                raise
            worker = self._queue.popleft()
            if isinstance(error, StopIteration):
                self._queue = deque(other for other in self._queue if other is not worker)
                continue
            self._ask(worker)
            if error is None:
                return batch
            try:
                raise error
            finally:
                del error  # or its traceback would keep the workers alive, in a cycle
        raise StopIteration
