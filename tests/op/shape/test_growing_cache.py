"""`cat([cache, new], -2)` writes only the new rows, and no program can tell."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest

import c10
from c10.nn.functional import scaled_dot_product_attention as attend


@pytest.fixture(autouse=True)
def seeded():
    c10.manual_seed(0)


def rows(count, dtype=c10.float32):
    return c10.randn(2, count, 3, 16).to(dtype).transpose(1, 2)


def live_bytes():
    return c10.cpu.memory_stats()["live_bytes"]


def grown(dtype=c10.float32):
    """A cache that lies in a store, and a plain tensor of the same values."""
    start, new = c10.randn(2, 3, 200, 16).to(dtype), rows(1, dtype)
    plain = c10.cat([start, new, new[:, :, :0]], 2)
    for _ in range(4097):  # After stores were wasted, `cat` copies for a while.
        before = live_bytes()
        cache = c10.cat([start, new], -2)
        if live_bytes() - before > cache.nbytes:
            return cache, plain
        del cache
    raise AssertionError("cat started no store")


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.bfloat16])
def test_decoding_copies_nothing_and_changes_no_bit(dtype):
    (cache, plain), query = grown(dtype), rows(1, dtype)
    news = [rows(1, dtype) for _ in range(20)]
    before, caches = live_bytes(), [cache]
    for new in news:
        caches.append(c10.cat([caches[-1], new], -2))
        attend(query, caches[-1], caches[-1])
    assert live_bytes() == before
    for cache, new in zip(caches[1:], news, strict=True):
        plain = c10.cat([plain, new, new[:, :, :0]], 2)
        assert c10.equal(attend(query, cache, cache), attend(query, plain, plain))
        assert c10.equal(query @ cache.mT, query @ plain.mT)
        assert c10.equal(cache, plain)


def test_a_plan_appends_too():
    def step(query, cache, new):
        cache = c10.cat([cache, new * 2], -2)
        return attend(query, cache, cache) + 1, cache

    def reading(query, cache, new):
        _, longer = step(query, cache, new)
        return attend(query, longer, cache[:, :, :1].expand_as(longer)) + longer[:, :, :1], longer

    def writing(query, cache, new):
        found, longer = step(query, cache, new)
        longer[:, 0, -2:] = 1
        return found, longer

    for function in step, reading, writing:
        (_, plain), query, new = grown(), rows(1), rows(1)
        traced = c10.jit.trace(function, (query, plain, new))
        traced(query, plain, new)
        cache = c10.cat([plain[:, :, :-1], plain[:, :, -1:]], -2)
        before, hits = live_bytes(), traced.stats["hits"]
        results = traced(query, cache, new)
        assert traced.stats["hits"] == hits + 1
        assert function is not step or live_bytes() - before == results[0].nbytes
        assert all(map(c10.equal, results, function(query, plain, new)))
        assert c10.equal(cache, plain)
        del results, cache


def test_memory_stays_bounded():
    before, (cache, plain), new = live_bytes(), grown(), rows(1)
    for _ in range(1000):
        cache = c10.cat([cache, new], -2)
        assert live_bytes() - before - plain.nbytes < 1.4 * cache.nbytes
    del cache, plain, new
    assert live_bytes() == before


VIEWS = [
    lambda t: t[1:, ::2, 3:-1, 2:],
    lambda t: t.transpose(1, 2),
    lambda t: t.flatten(0, 1).mT,
    lambda t: t.flatten(1, 2),
    lambda t: t[:, :, None].expand(-1, -1, 2, -1, -1),
    lambda t: t[1, 2],
    lambda t: t[:, :, :0],
    lambda t: t.view(3, 2, -1, 8),
    lambda t: t.view(2, 2, 3, -1, 4),
    lambda t: t.view(-1)[8:-8].view(1, -1, 16),
    lambda t: t.view(c10.int32),
    lambda t: t.view(c10.int16),
]


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    def extended(t):
        return c10.cat([t, t.new_ones(*t.shape[:-2], 1, t.shape[-1])], -2)

    for use in extended, lambda t: t.new_ones(2, t.shape[-2]) @ t:
        cache, plain = map(view, grown())
        assert c10.equal(use(cache), use(plain))


@pytest.mark.parametrize(
    "use",
    [
        lambda t: (t.shape, t.stride(), t.is_contiguous(), t.is_allocated(), t.capacity()),
        lambda t: t.untyped_storage().nbytes(),
        lambda t: t[1, 2, -1, 3].item(),
        lambda t: t.numpy().tolist(),
        lambda t: pickle.loads(pickle.dumps(t)).tolist(),
        lambda t: copy.deepcopy(t).tolist(),
        lambda t: (t.resize_(5000).capacity(), t.tolist()),
        lambda t: t.resize_(50_000)[:19_296].tolist(),
        lambda t: t.extend_(1)[:2].tolist(),
        lambda t: t.reserve_(50_000).tolist(),
        lambda t: t.free_memory_().is_allocated(),
        lambda t: c10.jit.trace(lambda x: x * 2 + 1, (c10.ones(t.shape),))(t).tolist(),
        lambda t: c10.jit.trace(lambda x: x[0, 0, 0].fill_(2), (c10.ones(t.shape),))(t).tolist(),
        lambda t: c10.compile(lambda x: x * 2 + 1, min_elements=0)(t).tolist(),
        lambda t: t.to("lazy").tolist(),
    ],
)
def test_it_passes_for_a_plain_tensor(use):
    cache, plain = grown()
    assert use(cache) == use(plain)


def test_a_cache_that_is_copied_anyway_gets_few_stores():
    (cache, _), new, stores = grown(), rows(1), 0
    for _ in range(100):
        before = live_bytes()
        longer = c10.cat([cache[:, :, :200], new], -2)
        stores += live_bytes() - before > longer.nbytes
        cache = longer.flip(0)
        del longer
    assert stores <= 4


def test_out_keeps_its_memory():
    (cache, plain), new, out = grown(), rows(1), c10.empty(2, 3, 202, 16)
    address = out.data_ptr()
    c10.cat([cache, new], -2, out=out)
    assert out.data_ptr() == address and c10.equal(out[:, :, :-1], plain)


def test_gradients():
    new, query = rows(1).requires_grad_(), rows(1)
    found = [c10.cat([t, new, *more], 2) for t, more in zip(grown(), [(), (rows(0),)], strict=True)]
    assert c10.equal(*(c10.autograd.grad(attend(query, t, t).sum(), new)[0] for t in found))


def test_branches_and_writes_never_meet():
    choose = random.Random(0)
    for _ in range(10):
        cache, plain = grown()
        pairs = [(cache, plain.numpy())]
        for _ in range(40):
            tensor, array = pairs[-1] if choose.random() < 0.6 else choose.choice(pairs)
            action, new = choose.randrange(10), rows(choose.randrange(12))
            if action == 0:
                tensor[:, 1] = array[:, 1] = choose.random()
            elif action == 1:
                tensor.numpy()[0] = array[0] = choose.random()
            else:
                cut = slice(*{2: (0, -3), 3: (2, None)}.get(action, (None,)))
                expected = np.concatenate([array[:, :, cut], new.numpy()], 2)
                pairs.append((c10.cat([tensor[:, :, cut], new], -2), expected))
                new.zero_()
        assert all(np.array_equal(tensor.numpy(), array) for tensor, array in pairs)


def test_threads_continue_one_cache():
    (cache, plain), results = grown(), {}

    def decode(value):
        own = cache
        for _ in range(50):
            own = c10.cat([own, c10.full((2, 3, 2, 16), value)], -2)
        results[value] = own

    threads = [threading.Thread(target=decode, args=(float(i),)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for value in range(4):
        assert c10.equal(results[value][:, :, :201], plain)
        assert (results[value][:, :, 201:] == value).all()
