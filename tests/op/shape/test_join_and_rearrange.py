"""Joining, rearranging and padding, against NumPy."""

import numpy as np
import pytest

import c10
from c10.nn import functional as F

LAYOUTS = {
    "dense": lambda a: a,
    "transposed": np.asfortranarray,
    "reversed": lambda a: a[..., ::-1].copy()[..., ::-1],
}


def values(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    "shape", [(3,), (2, 0, 3), (4, 5, 6), (20_000, 3), (2, 70_001), (190, 211)]
)
def test_cat_and_stack(shape, dtype, layout):
    arrays = [LAYOUTS[layout](values(shape, dtype, seed)) for seed in range(3)]
    for dim in range(-1, len(shape)):
        same(c10.stack([c10.from_numpy(a) for a in arrays], dim), np.stack(arrays, dim))
        parts = [
            a.take(range(min(n, shape[dim])), dim) for a, n in zip(arrays, (1, 0), strict=False)
        ]
        parts += arrays
        same(c10.cat([c10.from_numpy(a) for a in parts], dim), np.concatenate(parts, dim))


def test_many_pieces():
    arrays = [values(n % 300, seed=n) for n in range(500)]
    same(c10.cat([c10.from_numpy(a) for a in arrays]), np.concatenate(arrays))


def test_cat_promotes_and_skips_empty_vectors():
    empty, x = (
        c10.empty(0, dtype=c10.float64, requires_grad=True),
        c10.ones(2, 1, requires_grad=True),
    )
    joined = c10.cat([empty, x, c10.tensor([[2], [3]])], -1)
    assert joined.dtype is c10.float64 and joined.tolist() == [[1, 2], [1, 3]]
    (joined * 2).sum().backward()
    assert x.grad.tolist() == [[2], [2]] and empty.grad.shape == (0,)


def test_cat_into_one_of_its_inputs():
    x = c10.arange(4)
    assert c10.cat([x[2:], x[:2]], out=x).tolist() == [2, 3, 0, 1]


# Each takes a matrix.
REARRANGEMENTS = {
    "flip": (lambda x: x.flip(0, -1), np.flip),
    "fliplr": (c10.fliplr, np.fliplr),
    "flipud": (c10.flipud, np.flipud),
    "rot90": (lambda x: x.rot90(-1), lambda a: np.rot90(a, -1)),
    "roll": (lambda x: x.roll((1, -2), (0, 1)), lambda a: np.roll(a, (1, -2), (0, 1))),
    "roll flat": (lambda x: x.roll(5), lambda a: np.roll(a, 5)),
    "repeat": (lambda x: x.repeat(2, 1, 3), lambda a: np.tile(a, (2, 1, 3))),
    "tile": (lambda x: x.tile(2), lambda a: np.tile(a, 2)),
    "interleave": (lambda x: x.repeat_interleave(2, 1), lambda a: a.repeat(2, 1)),
    "interleave each": (
        lambda x: x.repeat_interleave(c10.arange(len(x)) % 3, 0),
        lambda a: a.repeat(np.arange(len(a)) % 3, 0),
    ),
    "tril": (lambda x: x.tril(-1), lambda a: np.tril(a, -1)),
    "triu": (lambda x: x.expand(2, -1, -1).triu(1), lambda a: np.triu([a, a], 1)),
    "triu far": (lambda x: x.triu(-(2**63)), lambda a: a),
    "diag": (lambda x: x.diag(1).diag(-1), lambda a: np.diag(np.diag(a, 1), -1)),
    "hstack": (lambda x: c10.hstack(x.vsplit([1])[1:] * 2), lambda a: np.hstack([a[1:]] * 2)),
    "dstack": (lambda x: c10.dstack([x, x]), lambda a: np.dstack([a, a])),
    "columns": (lambda x: c10.column_stack([x[:, 0], x]), lambda a: np.c_[a[:, 0], a]),
    "split": (lambda x: x.tensor_split(3, 1)[1], lambda a: np.array_split(a, 3, 1)[1]),
    "meshgrid": (
        lambda x: c10.meshgrid(x[0], x[:, 0], indexing="xy")[1],
        lambda a: np.meshgrid(a[0], a[:, 0])[1],
    ),
    "pad": (
        lambda x: F.pad(x, (2, -1, -1, 3), value=7),
        lambda a: np.pad(a[1:, :-1], ((0, 3), (2, 0)), constant_values=7),
    ),
    **{
        ours: (
            lambda x, mode=ours: F.pad(x[None], (2, 3, 1, 2), mode)[0],
            lambda a, mode=theirs: np.pad(a, ((1, 2), (2, 3)), mode),
        )
        for ours, theirs in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    },
}


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearrangements(name):
    ours, theirs = REARRANGEMENTS[name]
    for shape, dtype in [((3, 4), "float64"), ((5, 4), "bool"), ((301, 250), "int16")]:
        for layout in LAYOUTS.values():
            array = layout(values(shape, dtype)) if dtype != "bool" else layout(values(shape) < 50)
            if name != "pad" or dtype != "bool":
                same(ours(c10.from_numpy(array)), theirs(array))
    x = c10.tensor(values((3, 4), "float64"), requires_grad=True)
    assert c10.autograd.gradcheck(ours, [x])
    assert c10.autograd.gradgradcheck(lambda x: ours(x) ** 2, [x])


def test_blocks_products_and_pixels():
    assert c10.block_diag(c10.ones(1, 2), c10.tensor(2)).tolist() == [[1, 1, 0], [0, 0, 2]]
    pairs = c10.cartesian_prod(c10.tensor([1, 2]), c10.tensor([3, 4]))
    assert pairs.tolist() == [[1, 3], [1, 4], [2, 3], [2, 4]]
    same(c10.triu_indices(3, 5, 1), np.array(np.triu_indices(3, 1, 5)))
    same(c10.tril_indices(5, 3, -1), np.array(np.tril_indices(5, -1, 3)))
    assert c10.tril_indices(10**6, 10**6, 1 - 10**6).tolist() == [[10**6 - 1], [0]]
    tall = np.zeros((7, 2), "f4")
    np.fill_diagonal(tall, 5, wrap=True)
    same(c10.zeros(7, 2).fill_diagonal_(5, wrap=True), tall)
    image = c10.arange(8).view(4, 1, 2)
    assert F.pixel_shuffle(image, 2).tolist() == [[[0, 2, 1, 3], [4, 6, 5, 7]]]
    assert F.pixel_unshuffle(F.pixel_shuffle(image, 2), 2).equal(image)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: c10.cat([]), ValueError),
        (lambda x: c10.cat([x, x[0]]), RuntimeError),
        (lambda x: c10.cat([x[:1].expand(2**60, 3)] * 16), RuntimeError),
        (lambda x: c10.stack([x, x], 3), IndexError),
        (lambda x: x.flip(0, -2), RuntimeError),
        (lambda x: x.repeat(1, 2**62), RuntimeError),
        (lambda x: x.repeat_interleave(c10.tensor([1, -1]), 0), RuntimeError),
        (lambda x: F.pad(x, (2**63 - 1, 1)), RuntimeError),
        (lambda x: F.pad(x, (-2, -2)), RuntimeError),
        (lambda x: F.pad(x, (3, 0), "reflect"), RuntimeError),
        (lambda x: F.interpolate(x[None]), ValueError),
    ],
)
def test_bad_calls(call, error):
    with pytest.raises(error, match=r"^\w+: expected .*, got "):
        call(c10.ones(2, 3))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("widths", [(1, 1), (1, 1, 1), (4, 4), (4, 4, 4), (2, 1, 3), (1, 1, 2)])
def test_joining_a_few_narrow_pieces(widths, dtype):
    rows = 40_001
    # Each piece starts one element in, so that a word of several is not aligned.
    pieces = [values(rows * w + 1, dtype, i)[1:].reshape(rows, w) for i, w in enumerate(widths)]
    same(c10.cat([c10.from_numpy(piece) for piece in pieces], 1), np.concatenate(pieces, 1))


def test_flip_keeps_the_layout():
    a = values((5, 7))
    flipped = c10.from_numpy(a).T.flip(0)
    assert flipped.stride() == (1, 7)
    np.testing.assert_array_equal(flipped, a.T[::-1])


@pytest.mark.parametrize("name", ["tril", "triu"])
def test_a_triangle_is_cut_in_place(name):
    array = np.arange(600.0 * 500).reshape(600, 500)
    for x in c10.tensor(array), c10.tensor(array.T).T:
        assert getattr(x, f"{name}_")(3) is x
        np.testing.assert_array_equal(x.numpy(), getattr(np, name)(array, 3))


def test_triangle_indices_need_no_data():
    for name in "tril_indices", "triu_indices":
        for args in (4, 3, -1), (3, 5, 2), (3, 3, 9), (3, 3, -9), (0, 2, 0), (6, 2, 1):
            indices = getattr(c10, name)
            assert indices(*args, device="meta").shape == indices(*args).shape
    assert c10.pdist(c10.empty(5, 2, device="meta")).shape == (10,)
