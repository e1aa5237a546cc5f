# A vector of int64 that holds a few values inline and moves to the heap beyond them.
# All zero bytes is an empty vector. Whoever owns one calls `destroy` on it.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from c10.guts.array_ref cimport ArrayRef, array_ref

cdef enum:
    INLINE_SIZE = 5
    MAX_DIMS = 64


cdef union SmallVectorValues:
    int64_t local[INLINE_SIZE]
    int64_t* heap


cdef struct SmallVector:
    int size
    int heap_capacity  # 0 while the values are inline
    SmallVectorValues values


cdef inline SmallVector small_vector() noexcept nogil:
    cdef SmallVector vector
    vector.size = vector.heap_capacity = 0
    return vector


cdef inline int64_t* elements(SmallVector* vector) noexcept nogil:
    return vector.values.heap if vector.heap_capacity else vector.values.local


cdef inline ArrayRef as_array_ref(SmallVector* vector) noexcept nogil:
    return array_ref(elements(vector), vector.size)


cdef inline void destroy(SmallVector* vector) noexcept:
    if vector.heap_capacity:
        PyMem_Free(vector.values.heap)
    vector.size = vector.heap_capacity = 0


cdef inline int reserve(SmallVector* vector, Py_ssize_t capacity) except -1:
    cdef int64_t* heap
    if capacity <= INLINE_SIZE or capacity <= vector.heap_capacity:
        return 0
    if capacity > MAX_DIMS:
        raise RuntimeError(f"SmallVector: expected at most {MAX_DIMS} values, got {capacity}")
    capacity = min(2 * capacity, <Py_ssize_t>MAX_DIMS)
    heap = <int64_t*>PyMem_Malloc(capacity * sizeof(int64_t))
    if heap == NULL:
        raise MemoryError
    memcpy(heap, elements(vector), vector.size * sizeof(int64_t))
    if vector.heap_capacity:
        PyMem_Free(vector.values.heap)
    vector.values.heap, vector.heap_capacity = heap, capacity
    return 0


cdef inline int push_back(SmallVector* vector, int64_t value) except -1:
    reserve(vector, vector.size + 1)
    elements(vector)[vector.size] = value
    vector.size += 1
    return 0


cdef inline int assign(SmallVector* vector, ArrayRef values) except -1:
    cdef Py_ssize_t i
    reserve(vector, values.size)
    cdef int64_t* into = elements(vector)
    for i in range(values.size):
        into[i] = values.data[i]
    vector.size = values.size
    return 0
