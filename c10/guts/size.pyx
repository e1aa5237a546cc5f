"""A tensor's shape as Python sees it."""

from cpython.number cimport PyNumber_Index
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM
from libc.string cimport memcmp, memcpy


class Size(tuple):
    """A tuple of sizes, one for each dimension."""

    __slots__ = ()
    __module__ = "c10"

    def __new__(cls, sizes=()):
        return tuple.__new__(cls, [PyNumber_Index(size) for size in sizes])

    def numel(self) -> int:
        """The product of the sizes."""
        product = 1
        for size in self:
            product *= size
        return product

    def __add__(self, other):
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other):
        if not isinstance(other, tuple):
            return NotImplemented
        joined = (*other, *self)
        return Size(joined) if all([type(size) is int for size in other]) else joined

    def __mul__(self, count):
        return Size(tuple(self) * count)

    __rmul__ = __mul__

    def __reduce__(self):
        return type(self), (tuple(self),)  # as PyTorch's, which `load` accepts

    def __repr__(self):
        return f"c10.Size({list(self)})"


cdef extern from "Python.h":
    """
    /* `shape[i]` is common, and a __getitem__ method would double its cost. */
    #define c10_set_subscript(cls, f) (((PyTypeObject*)(cls))->tp_as_mapping->mp_subscript = (f))
    #define c10_tuple_subscript PyTuple_Type.tp_as_mapping->mp_subscript

    /* From 3.14 on a tuple caches its hash, and the allocator's zero would pass for one. */
    static PyObject* c10_allocate_tuple(PyTypeObject* cls, Py_ssize_t length) {
        PyObject* made = PyType_GenericAlloc(cls, length);
    #if PY_VERSION_HEX >= 0x030e0000
        if (made) ((PyTupleObject*)made)->ob_hash = -1;
    #endif
        return made;
    }
    """
    void set_subscript "c10_set_subscript"(type cls, object (*subscript)(object, object))
    object tuple_subscript "c10_tuple_subscript"(object sizes, object key)
    object allocate_tuple "c10_allocate_tuple"(type cls, Py_ssize_t length)

cdef type size_type = Size


cdef object subscript(sizes, key):
    found = tuple_subscript(sizes, key)
    if type(key) is not slice:
        return found
    made = allocate_tuple(size_type, len(<tuple>found))
    for i, size in enumerate(<tuple>found):
        Py_INCREF(size)
        PyTuple_SET_ITEM(made, i, size)
    return made


set_subscript(size_type, subscript)


# Programs ask for the same few shapes over and over, and making a Size is most of the cost.
cdef enum:
    RECENT = 32
    RECENT_DIMS = 4

cdef list recent = [None] * RECENT
cdef int64_t recent_sizes[RECENT][RECENT_DIMS]


cdef tuple make_size(const int64_t* sizes, int dim):
    made = allocate_tuple(size_type, dim)
    for i in range(dim):
        size = <object>sizes[i]
        Py_INCREF(size)
        PyTuple_SET_ITEM(made, i, size)
    return <tuple>made


cdef tuple new_size(const int64_t* sizes, int dim):
    cdef int64_t padded[RECENT_DIMS]
    cdef size_t slot = 0
    cdef int i
    if dim > RECENT_DIMS:
        return make_size(sizes, dim)
    for i in range(RECENT_DIMS):
        padded[i] = sizes[i] if i < dim else -1
        slot = 37 * slot + padded[i]
    slot = (slot ^ slot >> 7) % RECENT
    found = recent[slot]
    if found is None or memcmp(recent_sizes[slot], padded, sizeof(padded)):
        recent[slot] = found = make_size(padded, dim)
        memcpy(recent_sizes[slot], padded, sizeof(padded))
    return <tuple>found
