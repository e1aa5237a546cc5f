"""Every way in which operands can lie in memory, against NumPy."""

import math
import random

import numpy as np
import pytest

import c10

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
# On both sides of the sizes at which the driver changes its plan.
SIZES = [1, 2, 3, 5, 17, 47, 50, 70, 130, 300, 1100, 5000]


def random_shape(chance):
    while True:
        shape = [chance.choice(SIZES) for _ in range(chance.randint(0, 4))]
        if math.prod(shape) < 120_000:
            return shape


def random_array(chance, shape, dtype, broadcasts=True):
    """Permuted, padded, stepped, reversed, and with sizes of 1 if it broadcasts."""
    if broadcasts:
        shape = [1 if chance.random() < 0.25 else size for size in shape]
    order = list(range(len(shape)))
    if chance.random() < 0.4:
        chance.shuffle(order)
    steps = [chance.choice([1] * 8 + [-1, 2, 3]) for _ in shape]
    room = [shape[d] * abs(steps[d]) + (chance.random() < 0.2) for d in order]
    values = np.random.default_rng(chance.getrandbits(32)).integers(0, 9, room, dtype="uint8")
    array = values.astype(dtype).transpose(np.argsort(order).tolist())
    return array[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, shape), ...)]


@pytest.mark.parametrize("seed", range(6))
def test_copies(seed):
    chance = random.Random(seed)
    for _ in range(60):
        shape, dtype = random_shape(chance), chance.choice(DTYPES)
        source = random_array(chance, shape, chance.choice([dtype, chance.choice(DTYPES)]))
        target = random_array(chance, shape, dtype, broadcasts=False)
        before, inside = target.base.copy(), target.copy()
        c10.from_numpy(target).copy_(c10.from_numpy(source))
        assert (target == source.astype(dtype)).all()
        target[...] = inside
        assert (target.base == before).all(), "something outside the target was written"


@pytest.mark.parametrize("seed", range(6))
def test_loops(seed):
    chance = random.Random(seed)
    for _ in range(50):
        shape, dtype = random_shape(chance), chance.choice(DTYPES[1:])
        mask = random_array(chance, shape, "bool")
        a = random_array(chance, shape, dtype)
        b = random_array(chance, shape, chance.choice([dtype, dtype, "bool"]))
        target = random_array(chance, shape, dtype, broadcasts=False)
        x, y, condition = map(c10.from_numpy, (a, b, mask))
        assert np.array_equal((x * y).numpy(), a * b)
        assert np.array_equal((x > y).numpy(), a > b)
        assert np.array_equal(c10.where(condition, x, y).numpy(), np.where(mask, a, b))
        assert np.array_equal(x.masked_fill(condition, 3).numpy(), np.where(mask, 3, a))
        expected = target + 2 * a
        c10.from_numpy(target).add_(x, alpha=2)
        assert np.array_equal(target, expected)


def test_outputs_too_large_for_the_cache():
    a = np.arange(2400 * 1201, dtype="float64").reshape(2400, 1201)
    x = c10.from_numpy(a)
    assert np.array_equal((x + x[0]).numpy(), a + a[0])
    assert np.array_equal(x.clone().numpy(), a)
    assert np.array_equal(x.long().numpy(), a)
    padded = c10.zeros(2400, 1201, dtype=c10.float64)
    c10.mul(x[:, 3:], x[:, :1], out=padded[:, 1:-2])
    assert np.array_equal(padded.numpy(), np.pad(a[:, 3:] * a[:, :1], ((0, 0), (1, 2))))
    padded[:, 2:].copy_(x[:, :-2])
    assert np.array_equal(padded.numpy()[:, 2:], a[:, :-2])


def test_many_dimensions():
    a = np.arange(2**14).reshape([2] * 14)
    assert np.array_equal((c10.from_numpy(a) - c10.from_numpy(a.T)).numpy(), a - a.T)
    assert (c10.ones([1] * 63 + [3]) + c10.ones([2] + [1] * 63)).flatten().tolist() == [2] * 6
