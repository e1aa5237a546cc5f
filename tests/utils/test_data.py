import copy
import itertools
import multiprocessing
import os
import random
import signal
import time
from collections import namedtuple
from multiprocessing.connection import Connection

import numpy as np
import pytest

import c10
from c10.utils import data
from c10.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

Pair = namedtuple("Pair", "left right")


class Calls(data.Dataset):
    """From Python 3.14 on, workers don't fork by default, so the function must pickle."""

    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Sharded(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7)[info.id :: info.num_workers] if info else range(7))


def batches(*args, **kwargs):
    return [batch.tolist() for batch in DataLoader(*args, **kwargs)]


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_come_in_order(workers):
    assert batches(range(5), 2, num_workers=workers) == [[0, 1], [2, 3], [4]]
    assert batches(range(5), 2, drop_last=True, num_workers=workers) == [[0, 1], [2, 3]]
    assert batches(range(5), batch_sampler=[[4], [0, 2]], num_workers=workers) == [[4], [0, 2]]
    assert batches(np.eye(2), None, num_workers=workers) == [[1, 0], [0, 1]]
    expected = [[0, 2, 4], [1, 3, 5], [6]] if workers else [[0, 1, 2], [3, 4, 5], [6]]
    assert batches(Sharded(), 3, num_workers=workers) == expected


def test_rows_of_tensors_are_gathered_as_they_would_be_collated():
    class Slow(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    tensors = c10.arange(20.0).view(10, 2), c10.arange(10)
    fast, slow = (
        [
            [part.tolist() for part in batch]
            for batch in DataLoader(data.Subset(rows, [7, -1, 2]), 2)
        ]
        for rows in (data.TensorDataset(*tensors), Slow(*tensors))
    )
    assert fast == slow == [[[[14, 15], [18, 19]], [7, 9]], [[[4, 5]], [2]]]


def test_collation_keeps_structure():
    sample = {"pair": Pair(1, 0.5), "name": "a", "rest": (np.ones(2, "f4"), np.int16(3), True)}
    batch = data.default_collate([sample] * 3)
    assert [part.dtype for part in batch["pair"]] == [c10.int64, c10.float64]
    assert isinstance(batch["pair"], Pair) and batch["name"] == ["a"] * 3
    assert [part.dtype for part in batch["rest"]] == [c10.float32, c10.int16, c10.bool]
    with pytest.raises(RuntimeError, match="one length"):
        data.default_collate([[1], [1, 2]])
    with pytest.raises(TypeError, match="NoneType"):
        data.default_collate([None])


def test_shuffles_differ_by_epoch_and_repeat_by_seed():
    def epochs():
        loader = DataLoader(range(50), 50, True, generator=c10.Generator().manual_seed(1))
        return [next(iter(loader)).tolist() for _ in range(2)]

    first, second = epochs()
    assert first != second and sorted(first) == list(range(50)) and epochs() == [first, second]


def test_samplers():
    endless = data.RandomSampler(range(3), replacement=True, num_samples=10**15)
    assert set(itertools.islice(endless, 100)) == {0, 1, 2}
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert sorted(data.SubsetRandomSampler([9, 4])) == [4, 9]
    assert list(data.WeightedRandomSampler([0, 1, 0], 2)) == [1, 1]
    shares = [list(data.DistributedSampler(range(5), 2, rank)) for rank in (0, 1)]
    assert len(shares[0]) == len(shares[1]) == 3 and {*shares[0], *shares[1]} == set(range(5))


def test_cutting_and_joining():
    parts = data.random_split(range(10), [0.35, 0.35, 0.3])
    assert [len(part) for part in parts] == [4, 3, 3]
    assert sorted(data.ConcatDataset(parts)) == list(range(10))
    assert data.StackDataset(a=[1, 2], b=[3, 4])[1] == {"a": 2, "b": 4}
    assert len(list(Sharded() + Sharded())) == 14
    with pytest.raises(ValueError, match="sum to 10"):
        data.random_split(range(10), [3, 3])


@pytest.mark.parametrize(
    "options",
    [dict(batch_size=0), dict(num_workers=-1), dict(shuffle=True, sampler=[0]), dict(timeout=-1)],
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        DataLoader(range(3), **options)


def draw(_):
    return np.array([c10.rand(()).item(), np.random.rand(), random.random()])


def test_each_worker_and_epoch_has_its_own_seeds():
    def two_epochs():
        c10.manual_seed(0)
        return np.array([batches(Calls(draw, 2), num_workers=2) for _ in range(2)])

    first = two_epochs()
    assert len(np.unique(first)) == first.size and (two_epochs() == first).all()


def test_an_error_in_a_worker_keeps_its_class_and_the_epoch_goes_on():
    epoch = iter(DataLoader(Calls((6).__floordiv__, 3), num_workers=2))
    with pytest.raises(ZeroDivisionError, match="worker 0"):
        next(epoch)
    assert [batch.item() for batch in epoch] == [6, 3]


def die(index):
    return os.kill(os.getpid(), signal.SIGKILL) if index == 3 else index


def test_a_dead_or_stuck_worker_is_reported():
    with pytest.raises(RuntimeError, match=r"worker 1 exited.*-9"):
        batches(Calls(die), num_workers=2)
    with pytest.raises(RuntimeError, match="timed out"):
        batches(Calls(time.sleep), sampler=[60], num_workers=1, timeout=0.1)


def test_requests_and_batches_larger_than_a_pipe():
    loader = DataLoader(range(600_000), 150_000, num_workers=1, collate_fn=c10.tensor)
    assert [batch[0].item() for batch in loader] == [0, 150_000, 300_000, 450_000]


def test_persistent_workers_start_each_epoch_afresh_and_end_with_the_loader():
    others = set(multiprocessing.active_children())
    loader = DataLoader(Sharded(), 1, num_workers=2, persistent_workers=True)
    next(abandoned := iter(loader))
    workers = set(multiprocessing.active_children()) - others
    assert [batch.item() for batch in loader] == list(range(7))
    assert len(workers) == 2 and set(multiprocessing.active_children()) - others == workers
    with pytest.raises(RuntimeError, match="newer iterator"):
        next(abandoned)
    del loader, abandoned
    assert not set(multiprocessing.active_children()) - others


class Rewinding(data.IterableDataset):
    """Its own iterator, which starts again whenever it is asked to, and after its end."""

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        self.at = (self.at + 1) % 6
        if not self.at:
            raise StopIteration
        return self.at


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_or_sampler_that_is_its_own_iterator_is_read_once(workers):
    for dataset, sampler in (Rewinding(), None), (range(9), Rewinding()):
        for size, expected in (2, [[1, 2], [3, 4], [5]]), (None, [1, 2, 3, 4, 5]):
            loader = DataLoader(dataset, size, None, sampler, None, workers, copy.copy)
            assert list(itertools.islice(loader, 9)) == expected


class BadAtFirst(data.IterableDataset):
    def __iter__(self):
        return map(int, ["bad", "2", "3", "4"])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_an_error(workers):
    epoch = iter(DataLoader(BadAtFirst(), 2, num_workers=workers))
    with pytest.raises(ValueError, match="bad"):
        next(epoch)
    assert [batch.tolist() for batch in epoch] == [[2, 3], [4]]


@pytest.mark.parametrize("method", ["poll", "_recv", "_send"])
@pytest.mark.parametrize("calls", range(1, 5))
def test_persistent_workers_survive_ctrl_c(method, calls, monkeypatch):
    loader = DataLoader(range(12), 2, num_workers=2, persistent_workers=True, timeout=20)
    expected = [batch.tolist() for batch in loader]
    original, left = getattr(Connection, method), iter(range(calls, 0, -1))

    def interrupted(*args):
        result = original(*args)
        if next(left, 0) == 1:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch:
        patch.setattr(Connection, method, interrupted)
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    assert [batch.tolist() for batch in loader] == expected


def test_what_a_loader_was_built_from_is_fixed():
    with pytest.raises(ValueError, match="batch_size"):
        DataLoader(range(8), 2).batch_size = 4


def test_collation_keeps_a_subclass_whole():
    class Sample(dict):
        def __init__(self, name, **items):
            super().__init__(**items)
            self.name = name

    batch = data.default_collate([Sample("a", x=1), Sample("b", x=2)])
    assert (batch.name, batch["x"].tolist()) == ("a", [1, 2])


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float32", "complex64"])
def test_an_unbatched_loader_converts_arrays_of_every_numeric_kind(dtype):
    (sample,) = DataLoader([np.ones(2, dtype)], batch_size=None)
    assert sample.dtype is getattr(c10, dtype)
