"""Allocators, contexts and the cache."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import c10
from c10.cpu import CPUAllocator, CPUContext, memory_stats


class Counting(CPUAllocator):
    def __init__(self):
        self.log = []

    def allocate(self, nbytes):
        self.log.append(nbytes)
        return super().allocate(nbytes)

    def deallocate(self, block):
        self.log.append(-len(block))


def empty_bytes(count):
    return c10.empty(count, dtype=c10.uint8)


@pytest.fixture
def cache():
    limit = c10.cpu.get_cache_limit()
    c10.cpu.set_cache_limit(64 << 20)
    c10.cpu.empty_cache()
    yield
    c10.cpu.set_cache_limit(limit)


def test_blocks_are_aligned_and_distinct(cache):
    rng = np.random.default_rng(0)
    edges = [2**power + step for power in range(1, 23) for step in (-1, 0, 1)]
    kept = {}
    for number, nbytes in enumerate([*edges, *rng.integers(1, 1500, 6000).tolist()]):
        kept[number] = t = empty_bytes(nbytes)
        assert t.data_ptr() % 64 == 0
        t.numpy()[:] = number % 251
        kept.pop(int(rng.integers(2 * number + 1)), None)
    assert all((t.numpy() == number % 251).all() for number, t in kept.items())


def test_stats_count_live_peak_and_allocations():
    c10.cpu.reset_peak_memory_stats()
    before = memory_stats()
    t = empty_bytes(1000)
    empty_bytes(5000)
    t[10:].view(-1, 2)
    empty_bytes(0)
    after = memory_stats()
    assert after["live_bytes"] == before["live_bytes"] + 1000
    assert after["peak_bytes"] == before["live_bytes"] + 6000
    assert after["allocations"] == before["allocations"] + 2


def test_cache_is_reused_bounded_and_emptied(cache):
    address = empty_bytes(3 << 20).data_ptr()
    assert memory_stats()["cached_bytes"] == 3 << 20
    assert empty_bytes((3 << 20) - 5).data_ptr() == address
    c10.cpu.set_cache_limit(4 << 20)
    for nbytes in (1 << 20, 2 << 20, 5 << 20, 3 << 20):
        empty_bytes(nbytes)
        assert 0 < memory_stats()["cached_bytes"] <= 4 << 20
    c10.cpu.empty_cache()
    assert memory_stats()["cached_bytes"] == 0
    with pytest.raises(ValueError):
        c10.cpu.set_cache_limit(-1)


def test_emptied_slabs_return_to_the_cache(cache):
    kept = [empty_bytes(1000) for _ in range(4096)]
    del kept
    assert memory_stats()["cached_bytes"] > 3 << 20


def test_blocks_outlive_a_change_of_limit(cache):
    kept = [empty_bytes(n) for n in (10, 5000, 3 << 20)]
    c10.cpu.set_cache_limit(0)
    kept += [empty_bytes(n) for n in (10, 5000, 3 << 20)]
    del kept
    assert memory_stats()["cached_bytes"] == 0


def test_blocks_show_in_tracemalloc():
    tracemalloc.start()
    try:
        t = empty_bytes(1 << 20)
        ours = [tracemalloc.DomainFilter(True, c10.cpu.TRACEMALLOC_DOMAIN)]
        (trace,) = tracemalloc.take_snapshot().filter_traces(ours).traces
        assert trace.size == 1 << 20
        t.resize_(2 << 20)
        assert 2 << 20 <= tracemalloc.get_traced_memory()[0] < 3 << 20
        del t
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("nbytes", [2**47, 2**57, 2**63 - 1])
def test_impossible_sizes_raise(nbytes):
    with pytest.raises(MemoryError) as caught:
        empty_bytes(nbytes)
    assert isinstance(caught.value, RuntimeError)


def test_allocator_is_swapped_under_live_tensors():
    first, second = Counting(), Counting()
    with CPUContext(first) as context:
        t, u = c10.ones(4), c10.empty(2)
        context.allocator = second
        t.resize_(100)
        del u
        assert (first.log, second.log) == ([16, 8, -16, -8], [400])
        context.allocator = None
    assert t[:4].tolist() == [1] * 4
    del t
    assert second.log == [400, -400]


def test_storage_remembers_its_context():
    with CPUContext(allocator := Counting(), keep_on_shrink=False):
        inside = c10.empty(10)
    outside = c10.empty(10)
    assert (inside.resize_(2).capacity(), outside.resize_(2).capacity()) == (8, 40)
    assert allocator.log == [40, 8, -40]


def test_scopes_nest_and_stay_in_their_thread():
    default, seen = c10.cpu.context(), []
    with CPUContext() as outer:
        with CPUContext() as inner, outer:
            assert c10.cpu.context() is outer
            with pytest.raises(RuntimeError):
                inner.__exit__(None, None, None)
        thread = threading.Thread(target=lambda: seen.append(c10.cpu.context()))
        thread.start()
        thread.join()
        assert c10.cpu.context() is outer
    assert seen == [default] and c10.cpu.context() is default


def test_global_context_can_be_set(monkeypatch):
    t = c10.empty(10)
    monkeypatch.setattr(c10.cpu.context(), "max_keep_on_shrink_memory", 4)
    assert t.resize_(9).capacity() == 40 and t.resize_(8).capacity() == 32


def test_context_checks_its_fields():
    with pytest.raises(TypeError):
        CPUContext(allocator=object())
    with pytest.raises(ValueError):
        CPUContext(max_keep_on_shrink_memory=-1)
    with pytest.raises(TypeError):
        CPUContext(max_keep_on_shrink_memory=1.5)


def test_reallocate_is_offered_and_may_decline():
    class Arena(CPUAllocator):
        memory = memoryview(CPUAllocator().allocate(256))

        def allocate(self, nbytes):
            return self.memory[:nbytes] if nbytes <= 256 else bytearray(nbytes + 63)

        def reallocate(self, block, nbytes):
            return self.memory[:nbytes] if nbytes <= 256 else None

    with CPUContext(Arena()):
        t = c10.empty(2)
    t.numpy()[:] = 1, 2
    address = t.data_ptr()
    assert t.resize_(64).data_ptr() == address and t.capacity() == 256
    assert t.resize_(65).data_ptr() != address and t.data_ptr() % 64 == 0
    assert t[:2].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("give", "error"),
    [
        (lambda n: None, TypeError),
        (lambda n: 4096, TypeError),
        (lambda n: bytes(n + 63), BufferError),
        (lambda n: bytearray(n - 1), RuntimeError),
        (lambda n: 1 / 0, ZeroDivisionError),
    ],
)
def test_bad_allocator_changes_nothing(give, error):
    class Bad(CPUAllocator):
        def allocate(self, nbytes):
            return give(nbytes)

    with CPUContext(keep_on_shrink=False) as context:
        t, late = c10.tensor([1, 2, 3]), c10.empty(3, defer=True)
    context.allocator = Bad()
    for attempt in (
        lambda: t.resize_(9),
        lambda: t.resize_(1),
        lambda: t.extend_(1),
        lambda: t.reserve_(9),
        lambda: late.reserve_(9),
        late.data_ptr,
    ):
        with pytest.raises(error):
            attempt()
    assert t.tolist() == [1, 2, 3] and t.capacity() == 24
    assert not late.is_allocated() and late.untyped_storage().nbytes() == 12


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    "meddle",
    ["t.numpy()", "t.resize_(50)", "t.free_memory_()", "t.as_strided((8,), (1,))", "t.set_()"],
)
def test_allocator_that_meddles_with_the_tensor(meddle, size):
    kept = []

    class Meddler(CPUAllocator):
        def allocate(self, nbytes):
            context.allocator = None
            kept.append(eval(meddle, {"t": t}))
            return super().allocate(nbytes)

    with CPUContext(keep_on_shrink=False) as context:
        t = c10.ones(8)
    context.allocator = Meddler()
    try:
        t.resize_(size)
    except RuntimeError:
        assert t.tolist() == ([] if meddle == "t.set_()" else [1] * 8)
    assert t.numel() * 4 <= t.capacity()
    assert all(set(value.tolist()[:8]) <= {1} for value in kept)
    kept.clear()
    t.reset()  # or it would keep its allocator, which keeps it


def test_exception_survives_a_python_deleter():
    with CPUContext(Counting()), pytest.raises(IndexError):
        c10.ones(2)[5]


def test_tensors_may_outlive_the_interpreter():
    program = """if True:
        import c10, numpy
        class Mine(c10.cpu.CPUAllocator): pass
        with c10.cpu.CPUContext(Mine()):
            t = c10.empty(3)
        kept = t.numpy(), t.__dlpack__(), numpy.from_dlpack(t), c10.from_dlpack(numpy.ones(2))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_reused_tensor_keeps_nothing_of_the_last(cache):
    def reserved():
        return c10.ones(3).reserve_(12)

    def written():
        return c10.ones(2, 6).t_().add_(1).data.mul_(2)

    def recorded():
        return c10.ones(12, requires_grad=True).exp()[2:]

    def inferred():
        with c10.inference_mode():
            return c10.ones(12)

    for spend in (reserved, written, recorded, inferred):
        address = spend().untyped_storage().data_ptr()
        fresh = [c10.empty(5, dtype=c10.int64) for _ in range(3)]
        assert address in [t.data_ptr() for t in fresh]
        for t in fresh:
            assert (t.shape, t.stride(), t.storage_offset(), t.capacity()) == ((5,), (1,), 0, 40)
            assert (t._version, t.data._version, t.type_id) == (0, 0, c10.TypeId.CPUTensor)
            assert not (t.requires_grad or t.is_inference() or t.grad_fn)
        del fresh, t


def test_reuse_is_counted_and_yields_to_an_allocator(cache):
    c10.ones(5)
    before = memory_stats()
    t = c10.ones(7)
    assert memory_stats()["live_bytes"] == before["live_bytes"] + 28
    assert memory_stats()["allocations"] == before["allocations"] + 1
    del t
    with CPUContext(allocator := Counting()):
        c10.ones(7)
    assert allocator.log == [28, -28]
    c10.cpu.empty_cache()
    assert memory_stats()["live_bytes"] == before["live_bytes"]
