"""The orders in which a data set is read. None builds a list of all its indices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import c10
from c10 import Tensor
from c10.op.random import follows_pytorch

T_co = TypeVar("T_co", covariant=True)

# How many indices become Python integers at a time.
_BLOCK = 4096


def _integers(indices: Tensor) -> Iterator[int]:
    return itertools.chain.from_iterable(map(Tensor.tolist, indices.split(_BLOCK)))


def _drawn(draw: Callable[[], Tensor], generator: Any) -> Iterator[int]:
    """The integers that `draw` gives. PyTorch calls it only when the first of them is asked for."""
    if follows_pytorch(generator):
        return itertools.chain.from_iterable(_integers(late()) for late in [draw])
    return _integers(draw())


def draw_seed(generator: Any) -> int:
    """A seed for another generator."""
    most = None if follows_pytorch(generator) else 2**62
    return int(c10.empty((), dtype=c10.int64, device="cpu").random_(0, most, generator=generator))


def _check_positive(owner: object, name: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{type(owner).__name__}: expected a positive {name}, got {value!r}")


class Sampler(Generic[T_co]):
    """An iterable of indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Shuffled indices, or with `replacement` independent draws."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        if not isinstance(replacement, bool):  # such as a num_samples given in its place
            raise TypeError(f"RandomSampler: expected a bool for replacement, got {replacement!r}")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_positive(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __blocks(self) -> Iterator[Tensor]:
        size, left, generator = len(self.data_source), self.num_samples, self.generator
        # If others draw from the generator too, it must move just when and as far as PyTorch's.
        is_shared = generator is not None and follows_pytorch(generator)
        if generator is None and follows_pytorch():
            generator = c10.Generator(algorithm="mt19937").manual_seed(draw_seed(None))
        while left > 0 and size:
            if self.replacement:
                shape = (min(left, 32 if is_shared else _BLOCK),)
                block = c10.randint(size, shape, generator=generator, device="cpu")
            else:
                block = c10.randperm(size, generator=generator, device="cpu")[:left]
            left -= len(block)
            yield block
        if is_shared and size and not self.replacement and self.num_samples % size == 0:
            c10.randperm(size, generator=generator, device="cpu")  # of which PyTorch uses nothing

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(map(_integers, self.__blocks()))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Any = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.indices), self.generator
        order = _drawn(lambda: c10.randperm(size, generator=generator, device="cpu"), generator)
        return (self.indices[place] for place in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to `weights`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Any = None
    ) -> None:
        _check_positive(self, "num_samples", num_samples)
        self.weights = c10.as_tensor(weights, dtype=c10.float64, device="cpu")
        if self.weights.dim() != 1:
            raise ValueError(
                f"WeightedRandomSampler: expected 1-d weights, got {tuple(self.weights.shape)}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        draw = self.weights, self.num_samples, self.replacement
        return _drawn(lambda: c10.multinomial(*draw, generator=self.generator), self.generator)

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[int]):
    """Share `rank` of `num_replicas` equal shares. `set_epoch` changes the shuffle."""

    _process_group: Any = staticmethod(lambda: None)  # as_torch replaces this

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if (group := self._process_group()) is not None:
            num_replicas = group.size() if num_replicas is None else num_replicas
            rank = group.rank() if rank is None else rank
        if num_replicas is None or rank is None or not 0 <= rank < num_replicas:
            raise ValueError(
                f"DistributedSampler: expected a rank below num_replicas, got {rank} and "
                f"{num_replicas}"
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0

    @functools.cached_property
    def num_samples(self) -> int:
        """The length of one share."""
        return batch_count(len(self.dataset), self.num_replicas, self.drop_last)

    @functools.cached_property
    def total_size(self) -> int:
        """The length of all shares together."""
        return self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        share = (c10.arange(self.num_samples, device="cpu") * self.num_replicas + self.rank) % size
        if self.shuffle:
            generator = c10.Generator().manual_seed(self.seed + self.epoch)
            share = c10.randperm(size, generator=generator, device="cpu")[share]
        return _integers(share)

    def __len__(self) -> int:
        return self.num_samples


def batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return (samples if drop_last else samples + batch_size - 1) // batch_size


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_positive(self, "batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        # The chain calls the sampler's __iter__ once, where islice would for every batch.
        indices = itertools.chain(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]
