"""ArgumentSpec: all that a function can learn of its arguments without reading a tensor's data."""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

from c10.autograd.history cimport history_of
from c10.autograd.node cimport LEAF, Node, has_history
from c10.guts.dtype cimport default_float, itemsize
from c10.guts.geometry cimport Span
from c10.guts.overriding cimport has_handler, plain_subclass
from c10.guts.tensor_impl cimport TensorImpl, dim_of, is_tracked, sizes_of, span_of, strides_of
from c10.op.dispatch cimport kernel_epoch
from c10.op.random cimport Generator
from c10.op.registry cimport BackendBase, backend_of, find_backend
from c10.op.state cimport open_modes, thread_state

from collections import OrderedDict
from sys import modules

from c10.jit.containers import parts_of, registered
from c10.op.random import default_generator
from c10.op.registry import device

cdef enum:
    MAX_DEPTH = 64
    LOCAL_EXTENTS = 96

cdef struct Extent:
    uint64_t space  # 0 if the memory has an address here, else the address of its storage object
    uint64_t low
    uint64_t high
    uint64_t impl
    uint64_t handle
    Py_ssize_t position
    # The position of the first tensor that is in its cluster, has its impl, and is its handle.
    Py_ssize_t cluster
    Py_ssize_t first_of_impl
    Py_ssize_t first_of_handle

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
            describe_call(self, args, kwargs, [], True)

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
        if type(tensor) is not Tensor and Py_TYPE(tensor) != plain_subclass:
            self.is_usable &= not has_handler(<PyObject*>tensor)
        words[0] = <size_t>Py_TYPE(tensor)
        words[1] = (
            <int64_t>impl.dense_id << 21 | (tensor.attributes != NULL) << 20 | impl.dtype << 12
            | dim << 4 | impl.inference << 3 | impl.version_index << 2
            | (impl.storage.readonly != 0) << 1
        )
        if self.sees_grad and is_tracked(impl):
            words[1] |= 1 if has_history(impl) else 1 << 11  # a view that was made under no_grad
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
            if (<Tensor>value).attributes != NULL:
                self.compared = appended(self.compared, tuple(<object>(<Tensor>value).attributes))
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
        elif kind in registered and (parts := parts_of(value)) is not None:
            self.objects = appended(self.objects, kind)
            self.add_tree(parts, tensors, depth + 1)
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
    """Describe each cluster of overlapping tensors, relative to the first tensor in it."""
    cdef Py_ssize_t i, count = len(tensors)
    cdef TensorImpl impl, first
    cdef int64_t* words
    if not find_clusters(tensors, extents):
        return 0
    qsort(extents, count, sizeof(Extent), by_position)
    for i in range(count):
        if extents[i].cluster == i:
            continue
        impl, first = impl_at(tensors, i), impl_at(tensors, extents[i].cluster)
        words = reserve(spec, 5)
        words[0], words[1] = i, extents[i].cluster << 1 | (impl.storage is first.storage)
        words[2], words[3] = extents[i].first_of_impl, extents[i].first_of_handle
        words[4] = extents[i].low - extents[extents[i].cluster].low
    return 0


cdef bint find_clusters(list tensors, Extent* extents) except -1:
    """Whether any tensors overlap. If so, `extents` has one for each, in some order."""
    cdef Py_ssize_t i, j, start = 0, count = len(tensors)
    cdef bint any_meet = count > LOCAL_EXTENTS
    for i in range(count):
        load_extent(&extents[i], <Tensor?>tensors[i], i)
    for i in range(1, 0 if any_meet else count):  # For a few tensors, this is quicker than sorting.
        for j in range(i):
            any_meet |= (extents[i].low < extents[j].high) & (extents[j].low < extents[i].high)
    if not any_meet:
        return False
    qsort(extents, count, sizeof(Extent), by_address)
    cdef uint64_t high = extents[0].high
    any_meet = False
    for i in range(1, count + 1):
        if i < count and extents[i].space == extents[start].space and extents[i].low < high:
            high, any_meet = max(high, extents[i].high), True
        else:
            label_cluster(extents + start, i - start)
            start, high = i, extents[i].high if i < count else 0
    return any_meet


cdef inline void load_extent(Extent* extent, Tensor tensor, Py_ssize_t position) noexcept:
    cdef TensorImpl impl = tensor.impl
    cdef Span span = span_of(impl)
    extent.position, extent.impl = position, <size_t><void*>impl
    extent.handle = <size_t><void*>tensor
    extent.space = 0 if impl.storage.data != NULL else <size_t><void*>impl.storage
    if not impl.numel:
        extent.space, span.low, span.high = extent.impl, 0, 1
    # Memory with no address gets a made-up one, far from the others, so that few seem to overlap.
    cdef uint64_t start = <size_t>impl.storage.data if not extent.space else extent.space << 16
    extent.low = start + span.low * itemsize(impl.dtype)
    extent.high = start + span.high * itemsize(impl.dtype)


cdef void label_cluster(Extent* extents, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i, j, start = 0, first = extents[0].position, first_of_impl = first
    for i in range(count):
        first = min(first, extents[i].position)
        if i == start or extents[i].position < first_of_impl:
            first_of_impl = extents[i].position
        extents[i].first_of_handle = extents[i].position
        if i and extents[i].handle == extents[i - 1].handle:
            extents[i].first_of_handle = extents[i - 1].first_of_handle
        if i + 1 == count or extents[i + 1].impl != extents[i].impl:
            for j in range(start, i + 1):
                extents[j].first_of_impl = first_of_impl
            start = i + 1
    for i in range(count):
        extents[i].cluster = first


cdef inline int compare(uint64_t a, uint64_t b) noexcept nogil:
    return (a > b) - (a < b)


cdef int by_address(const void* first, const void* second) noexcept nogil:
    cdef const Extent* a = <const Extent*>first
    cdef const Extent* b = <const Extent*>second
    return (
        compare(a.space, b.space) or compare(a.low, b.low) or compare(a.impl, b.impl)
        or compare(a.handle, b.handle) or compare(a.position, b.position)
    )


cdef int by_position(const void* a, const void* b) noexcept nogil:
    return compare((<const Extent*>a).position, (<const Extent*>b).position)


def overlaps_any(list tensors not None, set positions not None) -> bool:
    """Whether a tensor at one of the positions may share an element with one on another impl."""
    cdef Py_ssize_t i, count = len(tensors)
    if count < 2 or not positions:
        return False
    cdef bytearray room = bytearray(count * sizeof(Extent))
    cdef Extent* extents = <Extent*><char*>room
    if not find_clusters(tensors, extents):
        return False
    qsort(extents, count, sizeof(Extent), by_position)
    mixed = {e.cluster for e in extents[:count] if e.first_of_impl != e.cluster}
    return not mixed.isdisjoint([extents[i].cluster for i in range(count) if i in positions])


cdef ArgumentSpec new_spec():
    return ArgumentSpec.__new__(ArgumentSpec)


cdef inline int describe_call(
    ArgumentSpec spec, tuple args, dict kwargs, list tensors, bint with_floats
) except -1:
    spec.add_word(
        <int64_t>kernel_epoch << 32 | find_backend(None).dense_id << 16 | default_float << 8
        | ((<Generator>default_generator).twister is not None) << 2  # Samplers branch on it.
        | thread_state().inference << 1 | spec.sees_grad
    )
    if open_modes and thread_state().autocast != NULL:
        spec.add_word(<size_t>thread_state().autocast)
    spec.add_word(len(args))
    if kwargs:
        spec.add_tree(tuple(kwargs), tensors, 0)
        args += tuple(kwargs.values())
    for arg in args:
        if type(arg) is float and not with_floats:
            spec.floats = appended(spec.floats, arg)
            spec.add_word(0)
        else:
            spec.add_tree(arg, tensors, 0)
    return spec.add_aliasing(tensors)


cpdef ArgumentSpec spec_of_call(tuple args, dict kwargs, list tensors):
    cdef ArgumentSpec spec = new_spec()
    describe_call(spec, args, kwargs, tensors, True)
    return spec


cpdef ArgumentSpec spec_without_floats(tuple args, dict kwargs, list tensors):
    cdef ArgumentSpec spec = new_spec()
    describe_call(spec, args, kwargs, tensors, False)
    return spec


cpdef int history_state(Tensor tensor) except -1:
    cdef Node node = history_of((<Tensor?>tensor).impl)
    if node is None:
        return 0
    if node.rule is LEAF:
        return REQUIRES_GRAD + HAS_HOOKS * (node.notes is not None)
    return REQUIRES_GRAD + HAS_PAST + HAS_HOOKS * (node.notes is not None or node.keeps_grad)
