import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import c10

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=3)


def numbered(shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return array, c10.tensor(array)


def assert_same(tensor, array):
    assert tensor.shape == array.shape and tensor.tolist() == array.tolist()


@seeded
@given(st.data(), shapes)
def test_basic_indexing_reads_and_writes_as_numpy_does(data, shape):
    array, tensor = numbered(shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_same(tensor[key], np.asarray(array[key]))
    array[key] = -array[key] - 1
    tensor[key] = -tensor[key] - 1
    assert_same(tensor, array)


@seeded
@given(st.data(), shapes)
def test_view_succeeds_exactly_where_numpy_needs_no_copy(data, shape):
    array, tensor = numbered(shape)
    key = tuple(data.draw(st.slices(size)) for size in shape)
    order = data.draw(st.permutations(range(len(shape))))
    array, tensor = np.asarray(array[key]).transpose(order), tensor[key].permute(order)
    target, rest = [], array.size
    while rest > 1:
        target.append(data.draw(st.sampled_from([n for n in range(2, rest + 1) if rest % n == 0])))
        rest //= target[-1]
    expected = array.reshape([*target, rest])
    assert_same(tensor.reshape(*target, rest), expected)
    if np.shares_memory(expected, array) or array.size <= 1:
        assert_same(tensor.view(*target, rest), expected)
    else:
        with pytest.raises(RuntimeError, match="reshape"):
            tensor.view(*target, rest)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda t: t.T, lambda a: a.T),
        (lambda t: t.mT.flatten(1), lambda a: a.swapaxes(1, 2).reshape(2, 12)),
        (lambda t: t.movedim(0, -1), lambda a: np.moveaxis(a, 0, -1)),
        (
            lambda t: t.unsqueeze(-1).expand(2, 2, -1, -1, 3), lambda a: np.broadcast_to(
                a[..., None], (2, 2, 3, 4, 3)
            )
        ),
        (lambda t: t[:1, :, None].squeeze(), lambda a: a[0]),
        (lambda t: t.narrow(2, -3, 2).select(1, -1), lambda a: a[:, -1, 1:3]),
        (lambda t: t.diagonal(1, 1, 2), lambda a: a.diagonal(1, 1, 2)),
        (lambda t: t.unfold(2, 2, 1), lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, 2)),
        (lambda t: t.unflatten(2, (-1, 2)), lambda a: a.reshape(2, 3, 2, 2)),
        (lambda t: t.split(3, 2)[1], lambda a: a[..., 3:]),
        (lambda t: t.chunk(2, 1)[0], lambda a: a[:, :2]),
        (lambda t: list(t)[1].unbind(1)[2], lambda a: a[1, :, 2]),
        (lambda t: t.view(c10.int16), lambda a: a.view(np.int16)),
    ],
)  # fmt: skip
def test_views_against_numpy(ours, theirs):
    array, tensor = numbered((2, 3, 4))
    assert_same(ours(tensor), theirs(array))


def test_in_place_views_change_only_the_tensor_itself():
    tensor = c10.arange(6).view(2, 3)
    other = tensor[:]
    assert tensor.t_().unsqueeze_(0) is tensor
    assert (tensor.shape, other.shape) == ((1, 3, 2), (2, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.as_strided((2,), (1,), 7),
        lambda t: t.as_strided((2,), (-1,), 0),
        lambda t: t.as_strided((3, 3), (2**62, 2**62)),
        lambda t: t.as_strided((2,), (1,), 2**63 - 1),
        lambda t: t.as_strided((-1,), (1,)),
        lambda t: t[:1].expand(2**40, 2**40),
        lambda t: t.view(-1, -1),
        lambda t: t.narrow(0, c10.tensor([1, 2]), 1),
        lambda t: t.view(*[1] * 64, 8),
        lambda t: t[(None,) * 64],
        lambda t: t[:1].expand(2**40).unbind(),
        lambda t: t[1:].view(c10.float64),
    ],
)
def test_no_view_leaves_its_storage_or_its_limits(call):
    with pytest.raises(RuntimeError):
        call(c10.ones(8))


@pytest.mark.parametrize("key", [8, -9, 2**70, (0, 0), 1.0, "a", c10.ones])
def test_bad_keys(key):
    with pytest.raises(IndexError):
        c10.ones(8)[key]


def test_size_is_a_tuple_that_stays_a_size():
    size = c10.ones(2, 3, 4).shape
    assert size == (2, 3, 4) and repr(size[1:] + (5,)) == "c10.Size([3, 4, 5])"  # noqa: RUF005
    assert {size, size[1:], c10.Size([7])} == {(2, 3, 4), (3, 4), (7,)}
    assert size.numel() == 24 and type(size[0]) is int


@pytest.mark.parametrize("offset", [-(2**63), -4, -1, 0, 2, 5, 2**63 - 1])
@pytest.mark.parametrize("dims", [(0, 1), (2, 0), (-1, -2)])
def test_diagonals_of_a_reversed_tensor(offset, dims):
    array, tensor = numbered((3, 4, 5))
    expected = array[::-1].diagonal(max(-9, min(offset, 9)), *dims)
    np.testing.assert_array_equal(
        tensor[::-1].diagonal(offset, *dims).numpy(), expected, strict=True
    )


@pytest.mark.parametrize("dtype", [c10.bool, c10.uint8, c10.int64, c10.float16, c10.float32])
@pytest.mark.parametrize("value", [True, 2, -3, 2.7, 2**62 + 1, 1e39])
@pytest.mark.parametrize("key", [(1, -1), (0, 3), (-3, 0), (2**70, 0)])
def test_one_element_is_written_as_through_its_view(dtype, value, key):
    def outcome(key):
        t = c10.zeros(3, 3, dtype=dtype)[1:]
        try:
            t[key] = value
        except (IndexError, RuntimeError) as error:
            return str(error)
        return t.tolist(), t._version

    assert outcome(key) == outcome((*key, ...))


def test_shapes_that_were_asked_for_lately_are_not_confused():
    shapes = [shape for dim in range(6) for shape in itertools.product((0, 1, 2, 37), repeat=dim)]
    for shape in shapes * 2:
        assert c10.empty(shape, device="meta").shape == shape
