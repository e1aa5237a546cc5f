"""Every op gives the same for tensors at odd addresses. See Note [Unaligned elements]."""

import pytest

import c10
from c10.op import declared
from c10.op.roles import Empty, Grow, Memory
from c10.testing.samples import forms_of, leaves, sample


def moved(value, offset):
    if not isinstance(value, c10.Tensor) or not value.numel():
        return value
    source = value.untyped_storage()
    storage = c10.UntypedStorage(len(source) + offset)[offset:].copy_(source)
    return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())


def results(op, call, offset):
    c10.manual_seed(0)
    try:
        return [found.detach() for found in leaves(call.map(lambda x: moved(x, offset)).run(op))]
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return type(error)


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.bfloat16, c10.int64])
def test_each_op(dtype):
    compared = 0
    for op in filter(forms_of, declared()):
        if isinstance(op.role, Empty | Grow | Memory):
            continue
        try:
            call = sample(op, 20, dtype=dtype)
        except (RuntimeError, IndexError, ValueError, TypeError):
            continue
        expected, found = results(op, call, 64), results(op, call, 5)
        if isinstance(expected, type):
            assert found is expected, op
            continue
        for ours, wanted in zip(found, expected, strict=True):
            assert ((ours == wanted) | (ours != ours) & (wanted != wanted)).all(), op
            compared += 1
    assert compared > 200
