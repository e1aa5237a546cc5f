import ctypes
import threading
import weakref

import numpy as np
import pytest

import c10

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
LAYOUTS = {
    "dense": (...,),
    "sliced": (slice(1, None), slice(None, None, 2)),
    "0-d": (1, 2, ...),
    "empty": (slice(0),),
    "reversed": (slice(None, None, -1),),
}


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32),
        ("index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def contents(capsule) -> Versioned:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Versioned.from_address(pointer(capsule, b"dltensor_versioned"))


class Legacy:
    def __init__(self, producer):
        self.producer = producer

    def __dlpack__(self, stream=None):
        return self.producer.__dlpack__()

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()


@pytest.mark.parametrize("era", [lambda producer: producer, Legacy], ids=["versioned", "legacy"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_with_numpy(dtype, layout, era):
    a = (np.arange(12) % 3).astype(dtype).reshape(3, 4)[LAYOUTS[layout]]
    t = c10.from_dlpack(era(a))
    assert t.dtype is getattr(c10, dtype) and t.tolist() == a.tolist()
    back = np.from_dlpack(era(t))
    np.testing.assert_array_equal(back, a, strict=True)
    assert a.size == 0 or t.data_ptr() == a.ctypes.data
    assert a.size == 0 or (back.ctypes.data == a.ctypes.data) == (layout != "reversed")


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    theirs = (torch.arange(12) % 3).to(getattr(torch, dtype)).view(3, 4).T[1:]
    for t in (c10.from_dlpack(theirs), c10.from_dlpack(torch.to_dlpack(theirs))):
        assert t.dtype is getattr(c10, dtype) and t.tolist() == theirs.tolist()
        for back in (torch.from_dlpack(t), torch.from_dlpack(c10.to_dlpack(t))):
            assert back.dtype == theirs.dtype and back.equal(theirs)
            assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())


def test_negative_strides_reach_others_as_a_copy():
    t = c10.arange(6).view(2, 3)[:, ::-1]
    capsule = t.__dlpack__(max_version=(1, 0))
    assert (contents(capsule).flags, contents(capsule).strides[:2]) == (2, [3, 1])
    with pytest.raises(BufferError, match="negative strides"):
        t.__dlpack__(copy=False)
    assert c10.from_dlpack(t, copy=False).data_ptr() == t.data_ptr()
    assert np.from_dlpack(t[:, :1], copy=False).ctypes.data == t.data_ptr()
    torch = pytest.importorskip("torch")
    for view in t, t[:, :1], t[:0]:
        for given in view, c10.to_dlpack(view):
            assert torch.from_dlpack(given).tolist() == view.tolist()


def test_an_empty_tensor_has_no_address():
    capsule = c10.ones(4)[2:2].__dlpack__(max_version=(1, 0))
    assert contents(capsule).data is None


def test_another_device_reaches_the_cpu_by_a_copy():
    t = c10.ones(2, device="lazy") + 1
    assert c10.from_dlpack(t, device="cpu").tolist() == [2, 2]
    with pytest.raises(BufferError):
        c10.from_dlpack(t, device="cpu", copy=False)


def test_read_only_flag():
    t = c10.from_dlpack(np.frombuffer(bytes(8)))
    with pytest.raises(RuntimeError, match="read-only"):
        t.zero_()
    assert not np.from_dlpack(t).flags.writeable
    with pytest.raises(BufferError):
        t.__dlpack__()
    assert c10.from_dlpack(t.__dlpack__(copy=True)).add_(1).item() == 1


def test_copy_keyword_and_flag():
    t = c10.ones(2)
    for copy in (None, False, True):
        capsule = t.__dlpack__(max_version=(1, 0), copy=copy)
        managed = contents(capsule)
        assert (managed.major, managed.flags) == (1, 2 if copy else 0)
        assert (managed.data != t.data_ptr()) == bool(copy)
        assert (c10.from_dlpack(t, copy=copy).data_ptr() != t.data_ptr()) == bool(copy)


def test_version_is_negotiated():
    t = c10.ones(1)
    assert '"dltensor"' in repr(t.__dlpack__(max_version=(0, 8)))
    assert '"dltensor_versioned"' in repr(t.__dlpack__(max_version=(2, 0)))
    assert t.__dlpack_device__() == (1, 0)


def test_what_cannot_be_exported():
    for export in (
        lambda: c10.ones(1).__dlpack__(stream=1),
        lambda: c10.ones(1).__dlpack__(dl_device=(2, 0)),
        lambda: c10.ones(1, requires_grad=True).__dlpack__(),
        lambda: c10.ones(1, device="meta").__dlpack__(),
    ):
        with pytest.raises(BufferError):
            export()


def test_capsule_is_consumed_once():
    capsule = c10.to_dlpack(c10.ones(2))
    assert c10.from_dlpack(capsule).tolist() == [1, 1]
    for spent in (capsule, 3):
        with pytest.raises(RuntimeError, match="consumed"):
            c10.from_dlpack(spent)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("major", 2),
        ("device", 2),
        ("ndim", 65),
        ("ndim", -1),
        ("code", 3),
        ("bits", 128),
        ("lanes", 4),
        ("data", None),
        ("shape", None),
        ("shape", (ctypes.c_int64 * 1)(-1)),
        ("strides", (ctypes.c_int64 * 1)(2**62)),
    ],
)
def test_unusable_capsule_is_refused_and_given_back(field, value):
    a = np.ones(4)
    reference, capsule = weakref.ref(a), a.__dlpack__(max_version=(1, 0))
    setattr(contents(capsule), field, value)
    with pytest.raises((BufferError, ValueError)):
        c10.from_dlpack(capsule)
    del a, capsule
    assert reference() is None


def test_byte_offset_and_absent_strides():
    capsule = c10.arange(6.0)[:4].view(2, 2).T.__dlpack__(max_version=(1, 0))
    contents(capsule).strides, contents(capsule).byte_offset = None, 8
    assert c10.from_dlpack(capsule).tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_unaligned_memory_is_copied(shape):
    a = np.zeros(49, "u1")[1:].view("f8")[: int(np.prod(shape))].reshape(shape).T
    a[...] = np.arange(a.size).reshape(a.shape) + 1
    assert c10.from_dlpack(a).tolist() == a.tolist()
    with pytest.raises(BufferError, match="aligned"):
        c10.from_dlpack(a, copy=False)


def test_deleter_takes_the_gil_itself():
    t = c10.ones(2)
    capsule = t.__dlpack__(max_version=(1, 0))
    managed, used = contents(capsule), b"used_dltensor_versioned"
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), used)
    thread = threading.Thread(target=managed.deleter, args=[ctypes.addressof(managed)])
    thread.start()
    thread.join()
    assert t.resize_(100).numel() == 100


def test_a_producer_may_make_the_copy():
    field = np.zeros(3, [("a", "f4"), ("b", "u1")])["a"]
    assert c10.from_dlpack(field, copy=True).tolist() == [0, 0, 0]
