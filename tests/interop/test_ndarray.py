"""NumPy arrays and buffers, in and out."""

import array
import ctypes
import hashlib
import io
import mmap
import operator
import subprocess
import sys
import weakref

import numpy as np
import pytest

import c10

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


def read_only(values):
    values.flags.writeable = False
    return values


def unaligned(values):
    moved = np.empty(values.nbytes + 1, "u1")[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def field(values, before):
    records = np.zeros(values.shape, [("before", before), ("values", values.dtype)])
    records["values"] = values
    return records["values"]


SHARED = {
    "dense": lambda a: a,
    "reversed": lambda a: a[::-1, ::-2],
    "fortran": np.asfortranarray,
    "broadcast": lambda a: np.broadcast_to(a[0], (2, 3, 4)),
    "read-only": read_only,
    "0-d": lambda a: a[1, 2, ...],
    "empty": lambda a: a[:0, ::-1],
    "aligned field": lambda a: field(a, "i8"),
    "64 dimensions": lambda a: a.reshape((1,) * 62 + a.shape),
}
COPIED = {
    "byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "whole elements": lambda a: field(a, "i1"),
}


def sample(dtype):
    return (np.arange(12) % 5).astype(dtype).reshape(3, 4)


@pytest.mark.parametrize("layout", SHARED)
@pytest.mark.parametrize("dtype", DTYPES)
def test_shared_both_ways(dtype, layout):
    a = SHARED[layout](sample(dtype))
    for take in (c10.from_numpy, c10.as_tensor):
        t = take(a)
        assert t.dtype is getattr(c10, dtype) and t.tolist() == a.tolist()
        for back in (t.numpy(), np.asarray(t), t.__array__()):
            np.testing.assert_array_equal(back, a, strict=True)
            assert back.dtype.type is a.dtype.type and back.flags.writeable == a.flags.writeable
            assert a.size == 0 or back.ctypes.data == a.ctypes.data
    copy = c10.tensor(a)
    assert copy.tolist() == a.tolist() and not np.shares_memory(copy.numpy(), a)
    copy.zero_().resize_(100)


@pytest.mark.parametrize("reason", COPIED)
@pytest.mark.parametrize("dtype", DTYPES[3:])
def test_what_cannot_be_shared_is_copied(dtype, reason):
    a = COPIED[reason](sample(dtype))
    with pytest.raises(ValueError, match=reason):
        c10.from_numpy(a)
    for t in (c10.tensor(a), c10.as_tensor(a), c10.zeros((), dtype=getattr(c10, dtype)) + a):
        assert t.dtype is getattr(c10, dtype) and t.tolist() == a.tolist()


def test_other_dtypes():
    assert c10.tensor(np.array([65535], ">u2")).tolist() == [65535]
    assert c10.tensor(np.array([2**32 - 1], "u4")).dtype is c10.uint32
    assert c10.from_numpy(np.ones(1, np.longlong)).dtype is c10.int64
    assert c10.tensor(np.float16(2)).dtype is c10.float16
    assert c10.tensor(np.array([2**63], np.ulonglong)).tolist() == [2**63]
    for dtype in ("O", "U3", "M8[s]", "i4,i4"):
        for take in (c10.from_numpy, c10.tensor):
            with pytest.raises(TypeError):
                take(np.zeros(2, dtype))
    with pytest.raises(TypeError):
        c10.from_numpy([1])
    with pytest.raises(TypeError, match="bfloat16"):
        np.asarray(c10.ones(1, dtype=c10.bfloat16))


def test_things_like_arrays():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3, dtype="i2")

    assert c10.tensor(Column()).dtype is c10.int16
    assert c10.tensor(memoryview(np.eye(2))).tolist() == [[1, 0], [0, 1]]
    assert c10.tensor(array.array("d", [1.5])).dtype is c10.float32
    assert c10.tensor([np.ones(2), np.zeros(2)]).tolist() == [[1, 1], [0, 0]]


def test_asarray_reads_a_buffer_as_a_dtype_and_honours_copy():
    owner = bytearray(4)
    c10.asarray(owner, dtype=c10.int16, copy=False).add_(1)
    c10.asarray(owner, dtype=c10.int16, copy=True).add_(1)
    assert owner == b"\1\0\1\0"
    with pytest.raises(ValueError, match="copy"):
        c10.asarray(np.ones(2), dtype=c10.float32, copy=False)


def test_each_side_keeps_the_memory_alive():
    a = np.ones(1000)
    reference, view = weakref.ref(a), c10.from_numpy(a)[5:]
    del a
    assert reference() is not None
    del view
    assert reference() is None
    t = c10.ones(1000)
    a = t.numpy()
    t.reset()
    c10.zeros(1000)
    assert a.sum() == 1000


def test_long_chain_of_loans_is_freed_without_recursion(on_a_small_stack):
    def chain():
        t = c10.ones(1)
        for _ in range(20_000):
            t = c10.from_dlpack(c10.from_numpy(t.numpy()))
        return t.item()

    assert on_a_small_stack(chain) == 1


@pytest.mark.parametrize(
    "write",
    [
        *[
            "t.zero_()",
            "t[1:].add_(1)",
            "t.copy_(t+1)",
            "t.view(c10.int32).fill_(1)",
            "t.detach().neg_()",
        ],
        *["t.uniform_()", "t.data.mul_(2)", "t.__setitem__(0,1)", "t.__setitem__([0],1)"],
        *["t.__setitem__(t>0,1)", "c10.add(t,1,out=t)", "c10.cat([t+1],out=t)"],
        "c10.empty(0).set_(t).zero_()",
    ],
)
def test_read_only_memory_stays_so(write):
    frozen = read_only(np.ones(3, "f4"))
    t = c10.from_numpy(frozen)
    with pytest.raises(RuntimeError, match="read-only"):
        eval(write)
    assert frozen.tolist() == [1, 1, 1] and memoryview(t).readonly
    with pytest.raises(ValueError):
        t.numpy().flags.writeable = True


def test_tensor_that_requires_grad_is_not_exported():
    t = c10.ones(2, requires_grad=True)
    for export in (c10.Tensor.numpy, np.asarray):
        with pytest.raises(RuntimeError, match="detach"):
            export(t)
    assert t.numpy(force=True).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul", "lt", "eq"])
def test_operators_between_arrays_and_tensors_give_tensors(name):
    apply, a, b = getattr(operator, name), np.array([1.0, 2.0]), np.array([4.0, 2.0])
    for result in (apply(a, c10.tensor(b)), apply(c10.tensor(a), b)):
        assert isinstance(result, c10.Tensor) and result.tolist() == apply(a, b).tolist()


def test_numpy_functions_on_tensors():
    t = c10.tensor([0.0, 1.0])
    assert (np.float64(2) * t).dtype is c10.float32
    assert isinstance(np.exp(t), c10.Tensor) and np.isnan(t).tolist() == [False, False]
    assert np.array([t, t]).shape == np.stack([t, t]).shape == (2, 2)
    assert np.array([t[0], t[1]]).dtype == np.float32
    assert np.asarray(t, dtype="i2").tolist() == [0, 1]
    assert not np.shares_memory(np.array(t), t) and np.shares_memory(np.array(t, copy=False), t)
    assert np.arange(5)[c10.tensor([3, 1])].tolist() == [3, 1]


def test_matplotlib_draws_tensors():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    t = c10.arange(4.0)
    assert axes.plot(t, t * t)[0].get_xydata()[-1].tolist() == [3, 9]
    assert axes.imshow(t.view(2, 2).T).get_array().tolist() == [[0, 2], [1, 3]]
    assert axes.hist(t, bins=2)[0].tolist() == [2, 2]
    assert len(axes.scatter(t, t, c=t).get_offsets()) == 4


def test_numpy_is_not_imported_until_needed():
    program = """if True:
        import pickle, sys, c10
        t = c10.tensor((1, 2))
        pickle.loads(pickle.dumps(t)), memoryview(t), c10.from_dlpack(t)
        assert "numpy" not in sys.modules
        assert t.numpy().sum() == 3
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_consumers_of_plain_bytes():
    t = c10.tensor([[1, 2], [3, 4]], dtype=c10.int16)
    raw = t.numpy().tobytes()
    assert hashlib.md5(t).digest() == hashlib.md5(raw).digest()
    assert memoryview(t.T).tolist() == [[1, 3], [2, 4]]
    io.BytesIO(bytes(8)).readinto(t)
    assert t.tolist() == [[0, 0], [0, 0]]
    assert io.BytesIO().write(c10.ones(3, dtype=c10.bfloat16).view(c10.int16)) == 6


@pytest.mark.parametrize("layout", SHARED)
def test_each_buffer_request_is_answered_as_numpy_does(layout):
    a = SHARED[layout](sample("f4"))

    def granted(exporter, flags):
        view = ctypes.create_string_buffer(128)
        try:
            ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(exporter), view, flags)
        except (BufferError, ValueError):
            return False
        ctypes.pythonapi.PyBuffer_Release(view)
        return True

    simple, writable, shaped, strided, c, fortran, either, full = 0, 1, 8, 24, 56, 88, 152, 285
    for flags in (simple, writable, shaped, strided, c, fortran, either, full):
        assert granted(c10.from_numpy(a), flags) == granted(a, flags), flags


def test_frombuffer_shares_and_holds_its_owner():
    owner = bytearray(np.arange(4, dtype="i4").tobytes())
    t = c10.frombuffer(owner, dtype=c10.int32, offset=4, count=2)
    t += 5
    assert np.frombuffer(owner, "i4").tolist() == [0, 6, 7, 3]
    with pytest.raises(BufferError):
        owner.clear()
    del t
    owner.clear()
    mapped = mmap.mmap(-1, 64)
    t = c10.frombuffer(mapped, dtype=c10.bfloat16)
    with pytest.raises(BufferError):
        mapped.close()
    assert t.tolist() == [0] * 32


@pytest.mark.parametrize(
    ("buffer", "keywords"),
    [
        (3, {}),
        (bytes(7), {}),
        (bytes(8), {"count": 3}),
        (bytes(8), {"count": 2**62}),
        (bytes(8), {"offset": 12}),
        (bytes(8), {"offset": -4}),
        (bytes(9), {"offset": 1}),
        (memoryview(bytes(16))[::2], {}),
        (np.array([None, None]), {}),
    ],
)
def test_frombuffer_refuses(buffer, keywords):
    with pytest.raises(ValueError, match="frombuffer"):
        c10.frombuffer(buffer, dtype=c10.int32, **keywords)


def test_frombuffer_refuses_objects_among_fields():
    with pytest.raises(ValueError, match="Python objects"):
        c10.frombuffer(np.zeros(2, [("size", "i8"), ("name", "O")]), dtype=c10.uint8)
    assert c10.frombuffer(np.zeros(2, [("O", "i8")]), dtype=c10.int64).tolist() == [0, 0]


def test_a_description_of_fields_is_no_dtype_to_convert_to():
    with pytest.raises(TypeError, match="expected a dtype"):
        c10.ones(2).__array__((float, c10.empty(2**40, 0, dtype=c10.int32)))


def test_bytes_of_integers_are_their_values():
    assert bytes(c10.tensor([104, 105])) == b"hi"
    assert bytes(c10.ones(1)) == np.ones(1, "f4").tobytes()


def test_a_masked_array_leaves_arithmetic_to_the_tensor():
    masked, tensor = np.ma.array([1.0, 2.0], mask=[False, True]), c10.tensor([4.0, 8.0])
    for found, expected in (masked + tensor, [5, 10]), (masked / tensor, [0.25, 0.25]):
        assert type(found) is c10.Tensor and found.tolist() == expected
