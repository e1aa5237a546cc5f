"""Tensors on memory that others own."""

from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t, intptr_t

from c10._tensor cimport wrap
from c10.cpu.storage cimport borrow_from
from c10.guts.dtype cimport dtype as dtype_object, itemsize
from c10.guts.geometry cimport (
    Span, add_overflows, count_elements, int_tuple, measure_span, mul_overflows,
)
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, new_impl
from c10.op.registry cimport BackendBase, find_backend
from c10.op.state cimport open_inference_scopes, thread_state

cdef BackendBase cpu = find_backend("cpu")


cdef str strides_in_elements(Geometry* geometry, const char* data, int dtype):
    cdef int size = itemsize(dtype), i
    cdef bint empty = count_elements(geometry.sizes, geometry.dim) == 0
    for i in range(geometry.dim):
        if geometry.strides[i] & (size - 1) and geometry.sizes[i] > 1 and not empty:
            return "strides that are not whole elements"
        geometry.strides[i] //= size
    return "unaligned elements" if <intptr_t>data & (size - 1) and not empty else None


cdef Tensor adopt(owner, char* data, int dtype, Geometry* geometry, bint readonly, str op):
    cdef int64_t numel = count_elements(geometry.sizes, geometry.dim), nbytes = 0
    cdef Span span = Span(0, 0)
    if numel < 0 or numel and (
        not measure_span(geometry.sizes, geometry.strides, geometry.dim, 0, &span)
        or add_overflows(span.high, -1 - span.low, &nbytes)
        or add_overflows(nbytes, 1, &nbytes)
        or mul_overflows(nbytes, itemsize(dtype), &nbytes)
    ):
        raise ValueError(
            f"{op}: expected memory that can be addressed, got sizes "
            f"{int_tuple(geometry.sizes, geometry.dim)} and strides "
            f"{int_tuple(geometry.strides, geometry.dim)}"
        )
    geometry.offset = -span.low
    data = data + span.low * itemsize(dtype) if numel else NULL
    cdef Storage storage = borrow_from(owner, data, nbytes, readonly)
    cdef TensorImpl impl = new_impl(cpu.impl_type, cpu.dense_id, dtype, storage, geometry, op)
    if open_inference_scopes:
        impl.inference = thread_state().inference
    return wrap(impl)


def frombuffer(
    buffer, *, dtype_object dtype not None, int64_t count=-1, int64_t offset=0, requires_grad=False
) -> Tensor:
    """A 1-d tensor on the memory of a buffer: `count` elements, or all, from byte `offset` on.

    The buffer is held open while the tensor lives. If it is read-only, so is the tensor.
    """
    if not PyObject_CheckBuffer(buffer):
        raise ValueError(f"frombuffer: expected a buffer, got {type(buffer).__name__}")
    held = PyMemoryView_FromObject(buffer)
    cdef Py_buffer* view = PyMemoryView_GET_BUFFER(held)
    cdef int size = itemsize(dtype.code)
    if not PyBuffer_IsContiguous(view, b"C"):
        raise ValueError("frombuffer: expected a contiguous buffer, got a strided one")
    # The names of a structure's fields stand between colons.
    if view.format != NULL and b"O" in b"".join((<bytes>view.format).split(b":")[::2]):
        raise ValueError("frombuffer: expected a buffer of plain data, got one of Python objects")
    if not 0 <= offset <= view.len:
        raise ValueError(f"frombuffer: expected an offset within {view.len} bytes, got {offset}")
    cdef int64_t available = view.len - offset
    if count < 0 and available % size:
        raise ValueError(f"frombuffer: expected a multiple of {size} bytes, got {available}")
    if count > available // size:
        raise ValueError(f"frombuffer: expected at most {available // size} elements, got {count}")

    cdef char* data = <char*>view.buf + offset
    cdef Geometry geometry
    geometry.dim, geometry.strides[0] = 1, size
    geometry.sizes[0] = available // size if count < 0 else count
    if strides_in_elements(&geometry, data, dtype.code) is not None:
        raise ValueError(
            f"frombuffer: expected an address that is a multiple of {size} for {dtype}, got an "
            "unaligned one; read it as uint8 and view() it"
        )
    tensor = adopt(held, data, dtype.code, &geometry, view.readonly, "frombuffer")
    return tensor.requires_grad_() if requires_grad else tensor
