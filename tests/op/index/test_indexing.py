"""Indexing by tensors, gathers and scatters, against NumPy."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c10
from c10.nn import functional as F

DTYPES = ["bool", "int8", "int16", "int64", "float16", "float32", "float64"]
examples = settings(max_examples=300, deadline=None, derandomize=True, database=None)


def laid_out(array, rng):
    """A tensor of the array's values, with its dimensions in any order, direction and spacing."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, -1, 2], array.ndim)
    room = np.zeros([array.shape[d] * abs(steps[d]) for d in order], array.dtype)
    view = room.transpose(np.argsort(order))[(..., *[slice(None, None, step) for step in steps])]
    view[...] = array
    return c10.from_numpy(view)


def values(rng, shape, dtype="float32"):
    return np.asarray(rng.integers(0, 2 if dtype == "bool" else 6, shape)).astype(dtype)


def same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def random_key(rng, shape):
    """Slices, masks and index arrays. NumPy and PyTorch differ on plain ints among those."""
    key, d, length = [], 0, int(rng.integers(0, 5))
    while d < len(shape) and (rng.random() < 0.9 or not key):
        kind = rng.choice(["whole", "slice", "new", "integers", "integers", "mask"])
        if kind == "integers" and shape[d]:
            sizes = [(length,), (1,), (2, 1), (2, length)][rng.integers(4)]
            key.append(rng.integers(-shape[d], shape[d], sizes, rng.choice(["i4", "i8", "i2"])))
        elif kind == "mask":
            key.append(rng.random(shape[d : d + rng.integers(1, 3)]) < 0.6)
            d += key[-1].ndim - 1
        else:
            key.append({"slice": slice(1, None, 2), "new": None}.get(kind, slice(None)))
        d += kind != "new"
    return tuple(key)


shapes = st.lists(st.sampled_from([0, 1, 2, 3, 3, 5, 17]), min_size=1, max_size=4).map(tuple)


@examples
@given(shapes, st.sampled_from(DTYPES), st.integers(0, 1 << 32))
def test_any_key_reads_and_writes_as_in_numpy(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    array, key = values(rng, shape, dtype), random_key(rng, shape)
    tensor = laid_out(array, rng)
    ours = tuple(laid_out(k, rng) if isinstance(k, np.ndarray) else k for k in key)
    try:
        expected = array[key]
    except IndexError:
        with pytest.raises(IndexError):
            tensor[ours]
        return
    same(tensor[ours], expected)
    new = values(rng, expected.shape[rng.integers(expected.ndim + 1) :], dtype)
    array[key], tensor[ours] = new, laid_out(new, rng)
    same(tensor, array)


SHAPES = [(7,), (5, 3), (70_000,), (9000, 3), (3, 9000), (300, 270), (40, 30, 20), (2, 600, 2, 9)]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_gathers_and_scatters(shape, dtype):
    c10.set_num_threads(3)
    rng = np.random.default_rng(len(shape))
    array, src = values(rng, shape, dtype), values(rng, shape, dtype)
    for dim, size in enumerate(shape):
        make = c10.from_numpy if dim % 2 == 0 else lambda a: laid_out(a, rng)
        x, s = make(array), make(src)
        index = rng.integers(0, size, shape, "i4" if dtype == "int32" else "i8")
        line = rng.integers(0, size, size)
        everywhere, slices = list(np.indices(shape)), (*[slice(None)] * dim, line)
        everywhere[dim] = index
        i, j = make(index), make(line)
        same(x.gather(dim, i), np.take_along_axis(array, index, dim))
        same(x.index_select(dim, j), array.take(line, dim))
        for actual, key, ufunc in [
            (x.scatter(dim, i, s), everywhere, None),
            (x.scatter_add(dim, i, s), everywhere, np.add),
            (x.scatter_reduce(dim, i, s, "amax"), everywhere, np.maximum),
            (x.scatter_reduce(dim, i, s, "amin"), everywhere, np.minimum),
            (x.scatter_reduce(dim, i, s, "prod"), everywhere, np.multiply),
            (x.index_copy(dim, j, s), slices, None),
            (x.index_add(dim, j, s), slices, np.add),
        ]:
            expected = array.copy()
            (ufunc.at if ufunc else np.ndarray.__setitem__)(expected, tuple(key), src)
            same(actual, expected)


@pytest.mark.parametrize("width", [1, 24, 700, 9000])
def test_sums_happen_in_the_order_of_the_indices(width):
    rng = np.random.default_rng(0)
    rows = 200_000 // width
    index, source = rng.integers(0, 50, rows), rng.normal(size=(rows, width)).astype("f4")
    expected = np.zeros((50, width), "f4")
    np.add.at(expected, index, source)
    for count in (1, 2, 5):
        c10.set_num_threads(count)
        same(c10.zeros(50, width).index_add_(0, c10.tensor(index), c10.tensor(source)), expected)


def test_16_bit_floats_are_summed_without_rounding_each_step():
    ones = c10.ones(1024, dtype=c10.bfloat16)
    assert ones[:1].index_put((c10.zeros(1024).long(),), ones * 0.25, True).item() == 256


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("shape", [(), (0, 3), (9,), (513,), (40_001,), (211, 190), (30, 7, 111)])
def test_masks(shape, density):
    rng = np.random.default_rng(0)
    mask, array = np.asarray(rng.random(shape) < density), values(rng, (*shape, 3))
    for make in (c10.from_numpy, lambda a: laid_out(a, rng)):
        same(make(mask).nonzero(), np.argwhere(mask))
        same(make(np.where(mask, np.nan, -0.0)).nonzero(), np.argwhere(mask))
        same(make(array)[make(mask)], array[mask])
        same(make(array[..., 1]).masked_select(make(mask)), array[..., 1][mask])


WRITES = {
    "index_put_": (lambda x, i, v: x.index_put_((i,), v), IndexError),
    "accumulate": (lambda x, i, v: x.index_put_((i,), v, True), IndexError),
    "scatter_": (lambda x, i, v: x.scatter_(0, i, v), RuntimeError),
    "index_add_": (lambda x, i, v: x.index_add_(0, i, v), IndexError),
    "index_fill_": (lambda x, i, v: x.index_fill_(0, i, 1), IndexError),
}


@pytest.mark.parametrize("bad", [10, -11, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("name", WRITES)
def test_a_bad_index_writes_nothing(name, count, bad):
    write, error = WRITES[name]
    x, index = c10.zeros(10), c10.ones(count, dtype=c10.int64)
    index[-1] = bad
    with pytest.raises(error, match=f"size 10, got {bad}"):
        write(x, index, c10.ones(count))
    assert not x.any()
    with pytest.raises(IndexError):
        x[index]


def test_only_subscripts_count_from_the_end():
    x, last = c10.arange(6.0).view(3, 2), c10.tensor([-1])
    assert x[last].tolist() == [[4, 5]]
    with pytest.raises(IndexError):
        F.embedding(last, x)
    with pytest.raises(RuntimeError):
        x.gather(0, last[None])


def test_operands_that_overlap_the_target_are_read_first():
    x = c10.tensor([1, 2, 3, 0])
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    assert c10.gather(x, 0, x.flip(0), out=x).tolist() == [3, 2, 1, 0]


def test_out_must_have_the_dtype_of_the_result():
    with pytest.raises(RuntimeError, match="'out' of"):
        c10.gather(c10.ones(2), 0, c10.tensor([0]), out=c10.ones(1).double())


def test_an_index_or_mask_that_changes_meanwhile_is_safe():
    x, index, mask = c10.ones(50_000), np.zeros(50_000, "i8"), np.zeros(50_000, bool)
    done = threading.Event()

    def meddle():
        while not done.is_set():
            index[::100], mask[:] = 1 << 40, True
            index[::100], mask[:] = 0, False

    thread = threading.Thread(target=meddle)
    thread.start()
    try:
        for _ in range(20):
            assert set(x[c10.from_numpy(mask)].unique().tolist()) <= {0, 1}
            try:
                x[c10.from_numpy(index)] = x[c10.from_numpy(index)]
            except IndexError:
                continue
    finally:
        done.set()
        thread.join()
    assert x.eq(1).all()


INDEX = [[0, 2, 2], [1, 1, 0]]
DIFFERENTIABLE = {
    "slice": lambda x, y, i: x[:, i] * y[y > -9].sum(),
    "assign": lambda x, y, i: x.index_put((i[1, 1:],), y[:, :1]),
    "gather": lambda x, y, i: x.gather(1, i) * y.index_select(1, i[0]),
    "scatter": lambda x, y, i: x.scatter(1, i[:, :1], y) * x.scatter_add(1, i[:1], y),
    "mean": lambda x, y, i: x.scatter_reduce(1, i, y, "mean", include_self=False),
    "amax": lambda x, y, i: x.scatter_reduce(1, i, y, "amax"),
    "prod": lambda x, y, i: x.scatter_reduce(1, i, y, "prod"),
    "embedding": lambda x, y, i: F.embedding(i, x.T) * y[..., None],
    "index_copy": lambda x, y, i: x.index_copy(1, i[0, :2], y[:, 1:]).index_add(
        1, i[1], y, alpha=2
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    c10.manual_seed(0)
    inputs = [c10.randn(2, 3, dtype=c10.float64, requires_grad=True) for _ in range(2)]
    index = c10.tensor(INDEX)
    if name == "prod":  # two zeros meet in one element, and one is alone in another
        inputs[1].data[0, 1:] = inputs[1].data[1, 0] = 0

    def function(x, y):
        return DIFFERENTIABLE[name](x, y, index)

    assert c10.autograd.gradcheck(function, inputs)
    assert c10.autograd.gradgradcheck(function, inputs)


def test_embedding_options():
    weight, index = c10.full((3, 4), 2.0, requires_grad=True), c10.tensor([0, 0, 2])
    rows = F.embedding(index, weight, padding_idx=-1, max_norm=1.0, scale_grad_by_freq=True)
    rows.sum().backward()
    assert weight[:, 0].tolist() == pytest.approx([0.5, 2, 0.5])
    assert weight.grad[:, 0].tolist() == [1, 0, 0]


def test_the_less_common_selections():
    array = np.arange(12).reshape(3, 4)
    x, index = c10.from_numpy(array), np.array([[-1, 0]])
    same(x.T.take(c10.tensor(index)), array.T.take(index))
    same(x.take_along_dim(c10.tensor(index), 1), np.take_along_axis(array, index, 1))
    same(F.one_hot(x[0]), np.eye(4, dtype="i8"))
    assert x.masked_scatter(x[0] == 1, -x)[:, 1].tolist() == [0, -1, -2]
    assert x.index_fill(1, c10.tensor([-1]), 0)[1].tolist() == [4, 5, 6, 0]
    assert x.select_scatter(x[:, 0], 1, 3)[2].tolist() == [8, 9, 10, 8]
    assert x.slice_scatter(x[:, :2], 1, 1, None, 2)[0].tolist() == [0, 0, 2, 1]


def test_fills_and_scatters_of_a_transposed_tensor_are_dense():
    x, first = c10.arange(6.0).view(2, 3).T, c10.tensor([0])
    assert x.masked_fill(x > 3, 0).view(-1).tolist() == [0, 3, 1, 0, 2, 0]
    assert x.index_add(0, first, x[2:]).view(-1).tolist() == [2, 8, 1, 4, 2, 5]


@pytest.mark.parametrize("chosen", [[], [3, -1, 3], list(range(0, 40, 2))])
@pytest.mark.parametrize("dim", [0, -1])
def test_index_fill_of_few_and_of_many_slices(chosen, dim):
    x, index = c10.ones(40, 40, requires_grad=True), c10.tensor(chosen, dtype=c10.int64)
    expected = np.ones((40, 40), "float32")
    expected.swapaxes(0, dim)[chosen] = 0
    filled = x.index_fill(dim, index, 0)
    filled.sum().backward()
    for result in filled.detach(), x.grad, c10.ones(40, 40).T.index_fill_(dim, index, 0):
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_a_refused_embedding_leaves_the_table_unscaled():
    table = c10.full((4, 3), 5.0)
    with pytest.raises(AssertionError, match="padding_idx below 4"):
        c10.nn.functional.embedding(c10.tensor([1]), table, padding_idx=7, max_norm=1.0)
    assert table.tolist() == [[5.0] * 3] * 4


@pytest.mark.parametrize("key", [0, slice(1), [0], c10.tensor([True, False])], ids=str)
def test_a_number_out_of_range_is_infinite_in_a_half_and_refused_in_an_integer(key):
    half, byte = c10.zeros(2, dtype=c10.half), c10.zeros(2, dtype=c10.uint8)
    half[key] = -1e9
    assert half.tolist() == [-np.inf, 0]
    with pytest.raises(RuntimeError, match="can hold"):
        byte[key] = 300
    assert not byte.any()


def test_index_put_and_index_fill_keep_the_layout():
    x, picks = c10.ones(60, 40).T, c10.arange(0, 40, 2)
    assert x.index_put((picks,), c10.tensor(5.0)).stride() == (1, 40)
    assert x.index_fill(0, picks, 5).stride() == (1, 40)
    assert x.index_fill(0, picks, 5).sum() == x.index_put((picks,), c10.tensor(5.0)).sum() == 7200


@pytest.mark.parametrize("op", [c10.gather, c10.index_select])
def test_a_bad_index_leaves_out_as_it_was(op):
    out = c10.ones(3)
    with pytest.raises(RuntimeError):
        op(c10.zeros(3), 0, c10.tensor([0, 1, 9]), out=out)
    assert out.tolist() == [1, 1, 1]
