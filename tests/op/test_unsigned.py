"""uint16, uint32 and uint64: every op against a wider dtype, and the usual ones against NumPy."""

import io
import operator
import pickle

import numpy as np
import pytest

import c10
from c10.op.roles import Empty, Grow, Memory
from c10.testing.samples import accepts, leaves, sample

KINDS = [c10.uint16, c10.uint32, c10.uint64]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)
# Their integer intermediates wrap or round, as they do for the other integers and in NumPy.
INEXACT_AT_THE_TOP = ("trapezoid", "avg_pool", "lp_pool", "index_reduce")
# They subtract before they convert to floats, which wraps for uint8 too.
DIFFERENCES = {"pairwise_distance", "l1_loss"}
OPS = [
    op
    for op in c10.op.declared()
    if not (op.random or isinstance(op.role, Empty | Grow | Memory) or op.name in DIFFERENCES)
    and (op.forms or op.is_primitive)
    and accepts(op, c10.int32)
]


def exact(tensor):
    return np.array(tensor.flatten().tolist(), dtype=object)


def scaled(call, kind, scale, dtype):
    def convert(x):
        if isinstance(x, c10.Tensor) and x.dtype is kind:
            return c10.tensor((exact(x) * scale).tolist(), dtype=dtype).view(x.shape)
        return dtype if x is kind else x

    return call.map(convert)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_op_that_takes_signed_integers(op):
    """Results are those of int64, wrapped; or for large uint64, those of float64 that fit."""
    for kind in KINDS:
        top, call = 256**kind.itemsize, sample(op, dtype=kind)
        most = max([0, *(x for t in call.tensors() if t.dtype is kind for x in exact(t))])
        scales = [1, top >> most.bit_length()] if most else [1]
        if any(name in op.name for name in INEXACT_AT_THE_TOP):
            scales = [1]
        for scale in scales:
            wide = c10.float64 if scale > 2**32 else c10.int64
            try:
                expected = list(leaves(scaled(call, kind, scale, wide).run(op)))
            except (RuntimeError, TypeError, IndexError, ValueError):
                assert scale > 1
                continue
            found = list(leaves(scaled(call, kind, scale, kind).run(op)))
            for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
                assert ours.shape == theirs.shape
                if ours.dtype.is_differentiable:
                    rounded = scaled(call, kind, scale, ours.dtype.to_real())
                    theirs = theirs if wide is c10.int64 else [*leaves(rounded.run(op))][at]
                    c10.testing.assert_close(ours, theirs, equal_nan=True)
                    continue
                for a, b in zip(exact(ours), exact(theirs), strict=True):
                    if wide is c10.int64:
                        assert (a - b) % top == 0, (kind, scale)
                    elif 0 <= b < top:
                        assert abs(a - b) <= b * 1e-15, (kind, scale)


def spread(kind, *shape, seed=0):
    """Values of every size, with the edges of the range among them."""
    random, top = np.random.default_rng(seed), 256**kind.itemsize
    values = random.integers(0, top, shape, dtype=kind.name)
    values >>= random.integers(0, 8 * kind.itemsize, shape, dtype=kind.name) * (values % 2)
    values.flat[:6] = random.permutation(
        np.array([1, 2, top // 2 - 1, top // 2, top - 2, top - 1], kind.name)
    )
    return values


def same(found, expected, dtype=None):
    expected = np.asarray(expected)
    assert found.tolist() == expected.tolist()
    assert found.dtype.name == (dtype or expected.dtype.name)


OPERATORS = "add sub mul floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"
FUNCTIONS = "maximum minimum fmax fmin fmod gcd lcm logical_and logical_xor"


@each_kind
@pytest.mark.parametrize("device", ["cpu", "lazy"])
@pytest.mark.parametrize("size", [9, 150])
def test_pairs_against_numpy(kind, size, device):
    import c10.lazy

    a, b = spread(kind, size, 1), spread(kind, size, seed=1) | 1
    b[6:9] = 3, 15, 2
    x, y = c10.tensor(a, device=device), c10.tensor(b, device=device)
    for name in OPERATORS.split():
        f = getattr(operator, name)
        same(f(x, y), f(a, b))
        for number in 3, int(b.max()):
            same(f(x, number), f(a, b.dtype.type(number)))
            same(f(number, y), f(b.dtype.type(number), b))
        if hasattr(operator, in_place := f"i{name.rstrip('_')}"):
            same(getattr(operator, in_place)(x.repeat(1, size), y), f(a, b))
    for name in FUNCTIONS.split():
        same(getattr(c10, name)(x, y), getattr(np, name)(a, b))
    same(c10.div(x, y, rounding_mode="trunc"), a // b)
    same(c10.add(x, y, alpha=3), a + 3 * b)
    same(x.clamp(y // 2, y), a.clip(b // 2, b))
    same(x.clamp(-1, 300), a.clip(0, 300))
    same(c10.where(x > y, x, y), np.maximum(a, b))
    for name in "negative", "bitwise_not", "abs", "sign", "square", "floor", "signbit":
        same(getattr(c10, name)(x), getattr(np, name)(a), "bool" if name == "signbit" else None)
    with pytest.raises(RuntimeError, match="divisors other than 0"):
        (x // (y * 0)).tolist()


@each_kind
def test_other_dtypes_against_numpy(kind):
    a = spread(kind, 40, 1)
    for other in "int8", "int64", "uint8", "uint32", "uint64", "bool", "float64":
        b = spread(c10.uint64, 40, seed=1).astype(other)
        x, y = c10.tensor(a), c10.tensor(b)
        for f in operator.add, operator.lt, operator.eq, operator.ge, np.maximum:
            ours = c10.maximum if f is np.maximum else f
            same(ours(x, y), f(a, b))
            same(ours(y, x), f(b, a))
        same(x > y[3], a > b[3] if other != "float64" else a.astype("f4") > b[3].astype("f4"))
        same(c10.cat([x[:, 0], y]), np.concatenate([a[:, 0], b]))
        same(x.to(y.dtype), a.astype(other))
        same(x[:, 0].repeat(30)[::3].to(y.dtype), np.tile(a[:, 0], 30)[::3].astype(other))
        same(c10.searchsorted(x[:, 0].sort()[0], y), (a < b).sum(0))
        same(c10.isin(x.repeat(1, 99), y), np.tile((a == b).any(1, keepdims=True), 99))
        if other != "float64":
            same(y.to(kind), b.astype(kind.name))
    same(x.float(), a.astype("float32"))
    floats = (a // 2 + a // 4).astype("float64")
    same(c10.tensor(floats).to(kind), floats.astype(kind.name))
    same(x > -1, a > -1)
    same(x == -1, a == -1)


@each_kind
def test_lines_and_moves_against_numpy(kind):
    a = spread(kind, 7, 9)
    a[3] = a[1]
    x, total = c10.tensor(a), "uint64" if kind is c10.uint64 else "int64"
    for name in "sum", "prod", "cumsum", "cumprod":
        same(getattr(x, name)(1), getattr(a, name)(1, total))
        same(getattr(x, name)(0, dtype=kind), getattr(a, name)(0, kind.name))
    for name in "amax", "amin", "argmax", "argmin", "any", "all", "count_nonzero", "flip":
        same(getattr(c10, name)(x, 0), getattr(np, name)(a, 0))
    same(x.argsort(0), a.argsort(0, kind="stable"))
    same(x.topk(2).values, np.sort(a)[:, :-3:-1])
    same(x.median(1).values, np.sort(a)[:, 4])
    same(x.cummax(1).values, np.maximum.accumulate(a, 1))
    same(x.unique(), np.unique(a))
    same(x.diff(), np.diff(a))
    same(x @ x.T, a @ a.T)
    same(x.nonzero(), np.argwhere(a))
    same(x[x > 2**15], a[a > 2**15])
    same(c10.searchsorted(x[0].sort()[0], int(a.max())), (a[0] < a.max()).sum())
    assert c10.bucketize(-1, x[0].sort()[0]) == 0
    index = c10.tensor([2, 0, 2], dtype=kind)
    same(x[0, :3].repeat_interleave(index.to(c10.uint32)), a[0, :3].repeat([2, 0, 2]))
    same(x[index], a[[2, 0, 2]])
    same(x.index_select(1, index), a[:, [2, 0, 2]])
    same(index.bincount(), [1, 0, 2])
    same(c10.nn.functional.embedding(index, x), a[[2, 0, 2]])
    same(c10.nn.functional.pad(x, (1, 0), value=int(a.max()))[:, 0], np.full(7, a.max()))
    x.index_put_((index,), x[4], True)
    np.add.at(a, [2, 0, 2], a[4])
    x[index[:2], 1] = a[[2, 0], 1] = int(a.max())
    same(x, a)
    with pytest.raises(IndexError):
        x[c10.tensor([c10.iinfo(kind).max], dtype=kind)]
    with pytest.raises(RuntimeError, match=kind.name):
        x.mean()


@each_kind
def test_factories_and_draws(kind):
    top = 256**kind.itemsize
    same(
        c10.arange(top - 7, top - 1, 2, dtype=kind),
        np.array([top - 7, top - 5, top - 3], kind.name),
    )
    same(c10.full((2,), top - 1, dtype=kind), np.full(2, top - 1, kind.name))
    same(c10.eye(2, dtype=kind), np.eye(2, dtype=kind.name))
    same(c10.randperm(9, dtype=kind).sort()[0], np.arange(9, dtype=kind.name))
    c10.manual_seed(0)
    for drawn in c10.randint(0, top, (999,), dtype=kind), c10.empty(999, dtype=kind).random_():
        assert drawn.dtype is kind and 400 < (drawn >= top // 2).sum() < 600
    with pytest.raises((RuntimeError, OverflowError), match=r"can hold|fit"):
        c10.randint(0, top + 1, (2,), dtype=kind)
    with pytest.raises((RuntimeError, ValueError), match=r"can hold|fit"):
        c10.tensor([top], dtype=kind)


def test_numbers_beyond_int64():
    assert (c10.ones(1, dtype=c10.float64) * 2**63).item() == 2.0**63
    assert (c10.tensor([-1, 2**63 - 1]) < 2**63).all()
    for call in (
        lambda x: x + 2**63,
        lambda x: c10.arange(2**63, 2**63 + 1),
        lambda x: x.roll(2**63),
    ):
        with pytest.raises(OverflowError):
            call(c10.arange(2))


@each_kind
def test_exchange_and_files(kind):
    a = spread(kind, 3, 4)
    x, file = c10.from_numpy(a), io.BytesIO()
    c10.save(x, file)
    file.seek(0)
    for back in c10.load(file), pickle.loads(pickle.dumps(x)), c10.from_dlpack(a), c10.tensor(a):
        same(back, a)
    for back in x.numpy(), np.from_dlpack(x), np.asarray(memoryview(x)):
        assert back.dtype == a.dtype and np.shares_memory(back, a)
    assert repr(x.max()) == f"tensor({a.max()}, dtype={kind})"


@each_kind
def test_transforms_and_graphs(kind):
    def f(x, y):
        z = (x * y + 7) // 3
        return c10.where(z > x, z >> 1, -y).sort()[0].cumsum(0), (x + y).sum(), (x + y) / 2

    x, y = (c10.tensor(spread(kind, 4, 9, seed=seed)) for seed in (0, 1))
    expected = [[part.tolist() for part in f(*row)] for row in zip(x, y, strict=True)]
    for run in c10.jit.trace(f), c10.compile(f):
        assert [[part.tolist() for part in run(*row)] for row in zip(x, y, strict=True)] == expected
    assert [*zip(*(part.tolist() for part in c10.vmap(f)(x, y)), strict=True)] == [
        *map(tuple, expected)
    ]
    assert [p.dtype for p in f(x[0].to("meta"), y[0].to("meta"))] == [
        p.dtype for p in f(x[0], y[0])
    ]


@pytest.mark.parametrize("dtype", [c10.float32, c10.complex64, c10.uint64])
@pytest.mark.parametrize("kind", [c10.uint16, c10.uint64])
def test_an_unsigned_mask_is_refused(dtype, kind):
    x, mask = c10.zeros(2, dtype=dtype), c10.zeros(2, dtype=kind)
    for call in x.masked_fill, x.masked_fill_, x.where:
        with pytest.raises(RuntimeError, match=f"to be of c10.bool, got {kind}"):
            call(mask, 1)
