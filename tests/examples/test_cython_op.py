import importlib

import numpy as np
import pytest

import c10
from c10.testing import assert_close


@pytest.fixture(scope="module")
def example(install):
    install("cython_op")
    return importlib.import_module("c10_magnitude")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 4), (2, 1, 2, 3, 2, 1, 2)])
def test_values_in_any_layout(example, dtype, shape):
    random = np.random.default_rng(0)
    dense = random.normal(size=shape).astype(dtype)
    arrays = [dense, random.normal(size=shape[::-1]).astype(dtype).T, np.flip(dense)]
    result = example.magnitude([c10.as_tensor(array) for array in arrays])
    assert_close(result.numpy(), np.asarray(np.sqrt(sum(array**2 for array in arrays))))


def test_gradients_of_two_orders(example):
    c10.manual_seed(0)
    inputs = tuple(c10.randn(2, 3, dtype=c10.float64, requires_grad=True) for _ in range(3))
    assert c10.autograd.gradcheck(lambda *parts: example.magnitude(parts), inputs)
    assert c10.autograd.gradgradcheck(lambda *parts: example.magnitude(parts), inputs)


def test_out_and_meta_come_with_the_declaration(example):
    parts = [c10.full((2, 2), 3.0), c10.full((2, 2), 4.0)]
    out = c10.empty(2, 2).t()
    assert example.magnitude(parts, out=out) is out
    assert out.tolist() == [[5, 5], [5, 5]]
    assert example.magnitude([part.to("meta") for part in parts]).shape == (2, 2)


def test_bad_calls(example):
    with pytest.raises(RuntimeError, match="one shape"):
        example.magnitude([c10.ones(2), c10.ones(3)])
    with pytest.raises(TypeError, match="sequence of Tensors"):
        example.magnitude([c10.ones(2), 3])
    with pytest.raises(RuntimeError, match="one device"):
        example.magnitude([c10.ones(2), c10.ones(2, device="meta")])


def test_array_ref(example):
    tensor = c10.empty(2, 3, 4)
    assert (example.first_size(tensor), example.last_size(tensor)) == (2, 4)
    assert example.size_at(tensor, 1) == 3
    assert example.sizes_from(tensor, 1, 2) == [3, 4]
    assert example.sizes_from(tensor, 3, 0) == []


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("first_size", (), ()),
        ("last_size", (), ()),
        ("size_at", (2,), (1,)),
        ("size_at", (2,), (-1,)),
        ("sizes_from", (2, 3), (1, 2)),
        ("sizes_from", (2, 3), (-1, 1)),
        ("sizes_from", (2, 3), (1, 2**63 - 1)),
    ],
)
def test_array_ref_checks(example, name, shape, args):
    with pytest.raises(IndexError, match="ArrayRef"):
        getattr(example, name)(c10.empty(shape), *args)


def test_small_vector_moves_to_the_heap_and_has_a_limit(example):
    tensor = c10.empty(2, 3)
    assert example.outer_shape(tensor, "skipped", None, c10.empty(4)) == [2, 3, 4]
    assert example.outer_shape(*[tensor] * 32) == [2, 3] * 32
    with pytest.raises(RuntimeError, match="at most 64"):
        example.outer_shape(*[tensor] * 33)
