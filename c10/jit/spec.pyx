"""ArgumentSpec: all that a function can learn of its arguments without reading a tensor's data."""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_TYPE
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

from c10.autograd.history cimport history_of
from c10.autograd.node cimport LEAF, Node
from c10.guts.dtype cimport default_float, itemsize
from c10.guts.geometry cimport Span
from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport TensorImpl, dim_of, is_tracked, sizes_of, span_of, strides_of
from c10.op.registry cimport BackendBase, backend_of, find_backend
from c10.op.state cimport thread_state

from collections import OrderedDict
from sys import modules

from c10.op.registry import device

cdef enum:
    MAX_DEPTH = 64
    LOCAL_EXTENTS = 96

cdef struct Extent:
    uint64_t low
    uint64_t high

cdef frozenset COMPARED = frozenset([str, bytes, int, range, device])


@cython.final
cdef class ArgumentSpec:
    """The structure of some arguments, their plain values, and all but the data of their tensors.

    Specs are compared in full: equal hashes are not enough.
    """

    def __cinit__(self):
        self.words, self.capacity, self.is_usable = self.local, INLINE_WORDS, True
        self.sees_grad = not (thread_state().no_grad or thread_state().inference)

    def __init__(self, *args, **kwargs):
        if args or kwargs:
            describe_call(self, args, kwargs, [])

    def __dealloc__(self):
        if self.words != self.local:
            PyMem_Free(self.words)

    def __hash__(self):
        cdef uint64_t mixed = 0
        cdef Py_ssize_t i
        for i in range(self.count):
            mixed = (mixed ^ <uint64_t>self.words[i]) * 0x9e3779b97f4a7c15ULL + (mixed >> 32)
        return <Py_ssize_t>(mixed >> 1)

    def __eq__(self, other):
        return type(other) is ArgumentSpec and self.equals(<ArgumentSpec>other)

    cdef bint equals(self, ArgumentSpec other) except -1:
        return (
            self.count == other.count
            and memcmp(self.words, other.words, self.count * sizeof(int64_t)) == 0
            and (self.compared is other.compared or self.compared == other.compared)
        )

    cpdef int add_word(self, int64_t word) except -1:
        reserve(self, 1)[0] = word
        return 0

    cpdef int add_tensor(self, Tensor tensor) except -1:
        cdef TensorImpl impl = (<Tensor?>tensor).impl
        cdef BackendBase backend = backend_of(impl)
        cdef int i, dim = dim_of(impl)
        cdef int64_t* words = reserve(self, 2 + 2 * dim)
        if backend is None or backend.intercept_rank:
            self.is_usable = False  # It is undefined, or a mode would not see its ops.
        words[0] = <size_t>Py_TYPE(tensor)
        words[1] = (
            <int64_t>impl.dense_id << 21 | (tensor.attributes != NULL) << 20 | impl.dtype << 12
            | dim << 4 | impl.inference << 3 | impl.version_index << 2
            | (impl.storage.readonly != 0) << 1 | (self.sees_grad and is_tracked(impl))
        )
        for i in range(dim):
            words[2 + 2 * i], words[3 + 2 * i] = sizes_of(impl)[i], strides_of(impl)[i]
        return 0

    cpdef int add_aliasing(self, list tensors) except -1:
        cdef Extent local[LOCAL_EXTENTS]
        cdef Extent* extents = local
        if len(tensors) < 2:
            return 0
        if len(tensors) > LOCAL_EXTENTS:
            extents = <Extent*>PyMem_Malloc(len(tensors) * sizeof(Extent))
            if extents == NULL:
                raise MemoryError
        try:
            return find_aliases(self, tensors, extents)
        finally:
            if extents != local:
                PyMem_Free(extents)

    cdef int add_tree(self, value, list tensors, int depth) except -1:
        cdef type kind = type(value)
        cdef double real
        cdef int overflow = 1
        cdef int64_t word = 0
        if isinstance(value, Tensor):
            tensors.append(value)
            if kind is not Tensor:
                self.objects = appended(self.objects, kind)
            return self.add_tensor(<Tensor>value)
        self.add_word(<size_t><void*>kind)
        if kind is float:
            real = PyFloat_AS_DOUBLE(value)
            memcpy(&word, &real, sizeof(word))
            return self.add_word(word)
        if kind is int:
            word = PyLong_AsLongLongAndOverflow(value, &overflow)
            self.add_word(overflow)
            if not overflow:
                return self.add_word(word)
        if depth == MAX_DEPTH:
            self.is_usable = False
        elif kind is tuple or kind is list or is_named_tuple(value):
            if kind is not tuple and kind is not list:
                self.objects = appended(self.objects, kind)
            self.add_word(len(value))
            for item in value:
                self.add_tree(item, tensors, depth + 1 if self.is_usable else MAX_DEPTH)
        elif kind is dict or kind is OrderedDict:
            self.add_tree(tuple(value.items()), tensors, depth + 1)
        elif kind is slice:
            self.add_tree((value.start, value.stop, value.step), tensors, depth + 1)
        elif kind in COMPARED:
            self.compared = appended(self.compared, value)
        elif is_numpy_scalar(value):
            self.compared = appended(self.compared, value.tobytes())
        else:
            self.add_word(<size_t><void*>value)
            if not (value is None or kind is bool):
                self.objects = appended(self.objects, value)
        return 0


cdef inline list appended(list items, item):
    if items is None:
        return [item]
    items.append(item)
    return items


cpdef bint is_named_tuple(value) except -1:
    return isinstance(value, tuple) and hasattr(value, "_fields")


cpdef bint is_numpy_scalar(value) except -1:
    numpy = modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.number, numpy.bool))


cdef inline int64_t* reserve(ArgumentSpec spec, Py_ssize_t count) except NULL:
    cdef int64_t* words
    if spec.count + count > spec.capacity:
        words = <int64_t*>PyMem_Malloc((4 * spec.capacity + count) * sizeof(int64_t))
        if words == NULL:
            raise MemoryError
        memcpy(words, spec.words, spec.count * sizeof(int64_t))
        if spec.words != spec.local:
            PyMem_Free(spec.words)
        spec.words, spec.capacity = words, 4 * spec.capacity + count
    spec.count += count
    return spec.words + spec.count - count


cdef inline TensorImpl impl_at(list tensors, Py_ssize_t index):
    return (<Tensor?>tensors[index]).impl


cdef int find_aliases(ArgumentSpec spec, list tensors, Extent* extents) except -1:
    cdef Py_ssize_t i, j, count = len(tensors)
    cdef TensorImpl impl
    cdef Span span
    cdef bint any_meet = False
    for i in range(count):
        impl = impl_at(tensors, i)
        span = span_of(impl)
        # Memory that has no address is told apart by its storage's, far from any real one.
        extents[i].low = <size_t>impl.storage.data or <size_t><void*>impl.storage << 16 | 1ULL << 63
        extents[i].high = extents[i].low + max(span.high, span.low + 1) * itemsize(impl.dtype)
        extents[i].low += span.low * itemsize(impl.dtype)
    if count > LOCAL_EXTENTS and not any_overlap(extents, count):
        return 0
    for i in range(1, count):
        any_meet = False
        for j in range(i):
            any_meet |= meet(&extents[i], &extents[j])
        for j in range(i if any_meet else 0):
            if meet(&extents[i], &extents[j]):
                add_pair(spec, tensors, i, j)
    return 0


cdef inline bint meet(const Extent* a, const Extent* b) noexcept:
    return (a.low < b.high) & (b.low < a.high)


cdef int by_start(const void* a, const void* b) noexcept nogil:
    return ((<Extent*>a).low > (<Extent*>b).low) - ((<Extent*>a).low < (<Extent*>b).low)


cdef bint any_overlap(const Extent* extents, Py_ssize_t count) except -1:
    """Without comparing every pair, which would be slow for a large model's tensors."""
    cdef Extent* ordered = <Extent*>PyMem_Malloc(count * sizeof(Extent))
    cdef Py_ssize_t i
    cdef bint found = False
    if ordered == NULL:
        raise MemoryError
    memcpy(ordered, extents, count * sizeof(Extent))
    qsort(ordered, count, sizeof(Extent), by_start)
    for i in range(1, count):
        found |= ordered[i].low < ordered[i - 1].high
    PyMem_Free(ordered)
    return found


cdef int add_pair(ArgumentSpec spec, list tensors, Py_ssize_t i, Py_ssize_t j) except -1:
    cdef TensorImpl a = impl_at(tensors, i), b = impl_at(tensors, j)
    if a is not b and not may_overlap(a, b):
        return 0
    cdef int64_t* words = reserve(spec, 4)
    words[0], words[1] = i, j
    words[2] = (tensors[i] is tensors[j]) + (a is b) + (a.storage is b.storage)
    words[3] = a.offset * itemsize(a.dtype) - b.offset * itemsize(b.dtype)
    words[3] += a.storage.data - b.storage.data
    return 0


cdef ArgumentSpec new_spec():
    return ArgumentSpec.__new__(ArgumentSpec)


cdef inline int describe_call(ArgumentSpec spec, tuple args, dict kwargs, list tensors) except -1:
    spec.add_word(
        find_backend(None).dense_id << 16 | default_float << 8
        | thread_state().inference << 1 | spec.sees_grad
    )
    spec.add_word(len(args))
    for arg in args:
        spec.add_tree(arg, tensors, 0)
    if kwargs:
        spec.add_tree(kwargs, tensors, 0)
    return spec.add_aliasing(tensors)


cpdef ArgumentSpec spec_of_call(tuple args, dict kwargs, list tensors):
    cdef ArgumentSpec spec = new_spec()
    describe_call(spec, args, kwargs, tensors)
    return spec


cpdef int history_state(Tensor tensor) except -1:
    cdef Node node = history_of((<Tensor?>tensor).impl)
    if node is None:
        return 0
    if node.rule is LEAF:
        return REQUIRES_GRAD + HAS_HOOKS * (node.notes is not None)
    return REQUIRES_GRAD + HAS_PAST + HAS_HOOKS * (node.notes is not None or node.keeps_grad)
