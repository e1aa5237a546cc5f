import collections

import numpy as np
import pytest

import c10

NUMPY_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", NUMPY_DTYPES)
def test_values_in_each_dtype(name):
    dtype = getattr(c10, name)
    pairs = [
        (c10.zeros(2, 3, dtype=dtype), np.zeros((2, 3), name)),
        (c10.ones((), dtype=dtype), np.ones((), name)),
        (c10.full((0, 2), 3, dtype=dtype), np.full((0, 2), 3, name)),
        (c10.eye(2, 3, dtype=dtype), np.eye(2, 3, dtype=name)),
        (
            c10.tensor([[0, 1.5], [True, 100]], dtype=dtype),
            np.array([[0, 1.5], [1, 100]]).astype(name),
        ),
        (c10.ones(2, dtype=dtype).new_full((2,), 7), np.full(2, 7, name)),
    ]
    for tensor, array in pairs:
        assert (tensor.dtype, tensor.shape, tensor.tolist()) == (dtype, array.shape, array.tolist())


@pytest.mark.parametrize(
    "args", [(5,), (2, 100_001, 3), (5, -3, -2), (0, 1, 0.1), (3, 3), (2**62, 2**62 + 2)]
)
def test_arange(args):
    expected = np.arange(*args)
    assert c10.arange(*args, dtype=getattr(c10, expected.dtype.name)).tolist() == expected.tolist()


def test_arange_truncates_its_bounds_for_int64_alone():
    assert c10.arange(0, 2.5, dtype=c10.int64).tolist() == [0, 1]
    assert c10.arange(0, 2.5, dtype=c10.int32).tolist() == [0, 1, 2]
    assert c10.arange(-0.9, 2.1, 2.0, dtype=c10.uint8).tolist() == [0, 2]
    with pytest.raises(ValueError, match="step"):
        c10.arange(0, 1, 0.5, dtype=c10.int64)


def test_linspace_hits_both_ends():
    values = c10.linspace(0.1, 0.7, 7, dtype=c10.float64).tolist()
    assert (values[0], values[-1]) == (0.1, 0.7)
    np.testing.assert_allclose(values, np.linspace(0.1, 0.7, 7), 1e-15)
    assert c10.linspace(3, 5, 1).tolist() == [3] and c10.logspace(0, 2, 3).tolist() == [1, 10, 100]


@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        ([True, False], c10.bool, [True, False]),
        ([True, 2], c10.int64, [1, 2]),
        ([[1, 2], (3, 4.5)], c10.float32, [[1, 2], [3, 4.5]]),
        ([[], []], c10.float32, [[], []]),
        ([[np.True_, 2]], c10.int64, [[1, 2]]),
        (range(3), c10.int64, [0, 1, 2]),
        (collections.deque([1.0]), c10.float32, [1]),
        ([np.float64(0.1), 1], c10.float64, [0.1, 1]),
        ([np.arange(2, dtype="i4")] * 2, c10.int32, [[0, 1]] * 2),
    ],
)
def test_tensor_infers_shape_and_dtype(data, dtype, values):
    tensor = c10.tensor(data)
    assert (tensor.dtype, tensor.tolist()) == (dtype, values)


def test_tensor_copies_and_as_tensor_shares():
    source = c10.zeros(2)
    copies, shared = [c10.tensor(source), c10.tensor([source[0], 0])], c10.as_tensor(source)
    source += 1
    assert shared is source and [copy.tolist() for copy in copies] == [[0, 0]] * 2


def test_tensors_of_one_element_count_as_numbers():
    assert c10.tensor([c10.ones(1), c10.ones(1, 1), 2]).tolist() == [1, 1, 2]
    assert c10.tensor([np.ones(1)] * 2).shape == (2, 1)


def test_a_factory_takes_the_dtype_of_out():
    assert c10.zeros(2, out=c10.ones(3, dtype=c10.int8)).tolist() == [0, 0]
    assert c10.linspace(0, 0.1, 2, out=c10.ones(2, dtype=c10.float64)).tolist() == [0, 0.1]


def endless():
    data = []
    data.append(data)
    return data


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: c10.tensor([[1, 2], [3]]), ValueError),
        (lambda: c10.tensor([1, [2]]), ValueError),
        (lambda: c10.tensor([[1], 2]), ValueError),
        (lambda: c10.tensor(endless()), ValueError),
        (lambda: c10.tensor("1"), TypeError),
        (lambda: c10.tensor([None]), RuntimeError),
        (lambda: c10.tensor([300], dtype=c10.uint8), RuntimeError),
        (lambda: c10.tensor([[[0] * 10**5] * 10**5] * 10**5), (MemoryError, RuntimeError)),
        (lambda: c10.full((1,), float("nan"), dtype=c10.int32), RuntimeError),
        (lambda: c10.empty(-1), RuntimeError),
        (lambda: c10.logspace(c10.ones(2), 3, 4), RuntimeError),
        (lambda: c10.empty(2**62, 4), RuntimeError),
        (lambda: c10.arange(0, 5, -1), RuntimeError),
        (lambda: c10.arange(float("inf")), RuntimeError),
    ],
)
def test_bad_data_is_refused(call, error):
    with pytest.raises(error):
        call()


def test_the_default_dtype():
    c10.set_default_dtype(c10.float64)
    try:
        made = [c10.tensor(1.0), c10.ones(1), c10.Tensor([1]), c10.arange(2) / 2]
    finally:
        c10.set_default_dtype(c10.float32)
    assert {tensor.dtype for tensor in made} == {c10.float64}


def test_layouts_are_kept_or_chosen():
    columns = c10.ones(3, 4).T
    assert columns.clone().stride() == c10.zeros_like(columns).stride() == (columns + 1).stride()
    assert columns.contiguous().stride() == (3, 1)
    image = c10.ones(2, 3, 4, 5).to(memory_format=c10.channels_last)
    assert image.stride() == (60, 1, 15, 3) and image.is_contiguous(c10.channels_last)


@pytest.mark.parametrize("name", NUMPY_DTYPES[1:])
def test_limits(name):
    kind = "finfo" if "float" in name else "iinfo"
    ours, theirs = getattr(c10, kind)(getattr(c10, name)), getattr(np, kind)(name)
    for field in ["bits", "min", "max"] + ["eps", "tiny"] * (kind == "finfo"):
        assert getattr(ours, field) == getattr(theirs, field)


def test_legacy_constructors():
    assert c10.Tensor(2, 3).shape == c10.LongTensor(c10.Size([2, 3])).shape == (2, 3)
    made = c10.LongTensor([2, 3])
    assert made.tolist() == [2, 3] and made.new(4).dtype is c10.int64
    assert isinstance(made, c10.LongTensor) and not isinstance(made, c10.FloatTensor)
    assert made.type(c10.DoubleTensor).type(made.float().type()).dtype is c10.float32


def test_reading_values():
    assert (int(c10.tensor([2.7])), float(c10.tensor(2)), [0, 1, 2][c10.tensor(1)]) == (2, 2.0, 1)
    assert 2 in c10.arange(3) and len({c10.ones(1), c10.ones(1)}) == 2
    with pytest.raises(RuntimeError, match="one element"):
        bool(c10.ones(2))


@pytest.mark.parametrize("spaced", [c10.linspace, c10.logspace])
@pytest.mark.parametrize("dtype", [None, c10.int64])
def test_bounds_that_are_tensors_need_no_guard(spaced, dtype):
    traced = c10.jit.trace(lambda start: spaced(start, 2, 5, dtype=dtype))
    for start in -1.5, 0.25, 3.0:
        assert traced(c10.tensor(start)).equal(spaced(start, 2, 5, dtype=dtype))
    assert traced.stats["hits"] == 2
    assert spaced(c10.tensor(0), 0.1, 2, out=c10.ones(2).double()).equal(
        spaced(0, 0.1, 2, dtype=c10.float64)
    )


def test_linspace_between_tensors_that_require_grad():
    x = c10.tensor([1.0, 3.0], requires_grad=True)
    assert c10.linspace(x.min(), x.max(), 3).numpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize("steps", [2, 3, 8, 70_001])
def test_linspace_agrees_with_its_definition(steps):
    for dtype in (c10.float64, c10.bfloat16):
        defined = c10.linspace.apply_definition((0.3, -7.1, steps, dtype, None))
        assert c10.linspace(0.3, -7.1, steps, dtype=dtype).equal(defined)


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (3, 5), (5, 3), (40_000, 2)])
def test_the_indices_of_triangles(name, rows, columns):
    for offset in (-9, -2, 0, 1, 9):
        found = getattr(c10, name)(rows, columns, offset).numpy()
        np.testing.assert_array_equal(found, getattr(np, name)(rows, offset, columns))


def test_a_filling_factory_writes_straight_to_an_out_that_fits():
    out = c10.rand(4, 3).t()
    before = c10.cpu.memory_stats()["allocations"]
    assert c10.ones(3, 4, out=out).tolist() == [[1] * 4] * 3
    assert c10.full((3, 4), 7, out=out).tolist() == [[7] * 4] * 3
    assert c10.cpu.memory_stats()["allocations"] == before
    assert c10.zeros(2, out=out).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="can hold"):
        c10.full((2,), 300, out=c10.zeros(2, dtype=c10.uint8))


def test_a_float_start_of_zero_makes_a_range_floating():
    assert c10.arange(0.0, 5).dtype == c10.float32


def test_out_is_never_written_outside_a_strided_view():
    grid = c10.zeros(2, 4)
    c10.arange(1, 5, out=grid[:, :2])
    with pytest.raises(RuntimeError, match="strided view"):
        c10.add(c10.ones(6), 1, out=grid[:, :2])
    assert grid.tolist() == [[1, 2, 0, 0], [3, 4, 0, 0]]
