# A view of an array of int64, passed by value. It owns nothing, and must not outlive the array.

from libc.stdint cimport int64_t


cdef struct ArrayRef:
    const int64_t* data  # index it directly for unchecked access
    Py_ssize_t size


cdef inline ArrayRef array_ref(const int64_t* data, Py_ssize_t size) noexcept nogil:
    cdef ArrayRef values
    values.data, values.size = data, size
    return values


cdef inline int64_t at(ArrayRef values, Py_ssize_t index) except? -1:
    if not 0 <= index < values.size:
        raise IndexError(f"ArrayRef.at: expected an index below {values.size}, got {index}")
    return values.data[index]


cdef inline int64_t front(ArrayRef values) except? -1:
    if not values.size:
        raise IndexError("ArrayRef.front: expected a value, got an empty array")
    return values.data[0]


cdef inline int64_t back(ArrayRef values) except? -1:
    if not values.size:
        raise IndexError("ArrayRef.back: expected a value, got an empty array")
    return values.data[values.size - 1]


cdef inline ArrayRef slice(ArrayRef values, Py_ssize_t start, Py_ssize_t length) except *:
    if start < 0 or length < 0 or length > values.size - start:
        raise IndexError(
            f"ArrayRef.slice: expected a range within {values.size} values, "
            f"got {length} from {start}"
        )
    return array_ref(values.data + start, length)


cdef inline bint equals(ArrayRef a, ArrayRef b) noexcept nogil:
    cdef Py_ssize_t i
    if a.size != b.size:
        return False
    for i in range(a.size):
        if a.data[i] != b.data[i]:
            return False
    return True


cdef inline list vec(ArrayRef values):
    return [values.data[i] for i in range(values.size)]
