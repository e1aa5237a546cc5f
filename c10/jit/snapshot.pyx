"""Some Python state as it once was, in a form that is quick to check."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next, PyDict_Size
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject, PyTypeObject
from libc.string cimport memcmp

from c10._tensor cimport Tensor
from c10.guts.cpython cimport items_of, length_of, type_dict
from c10.jit.spec cimport ArgumentSpec, new_spec

from types import CellType

cdef extern from "Python.h":
    PyObject* PyCell_GET(object cell)

ABSENT = object()
cdef object absent = ABSENT


cdef inline bint is_same(PyObject* now, PyObject* then) except -1:
    return now == then or (now != NULL and is_equal(<object>now, <object>then)) or (
        now == NULL and then == <PyObject*>absent
    )


cdef bint is_equal(now, then) except -1:
    """Whether different objects are plain values that nothing can tell apart."""
    cdef double a, b
    if type(now) is not type(then):
        return False
    if type(now) is float:
        a, b = PyFloat_AS_DOUBLE(now), PyFloat_AS_DOUBLE(then)
        return memcmp(&a, &b, sizeof(double)) == 0
    if type(now) is tuple:
        return same_items(<PyObject*>now, <PyObject*>then)
    return (type(now) is int or type(now) is str or type(now) is bytes) and now == then


cdef bint same_items(PyObject* now, PyObject* then) except -1:
    cdef Py_ssize_t i
    if length_of(now) != length_of(then):
        return False
    for i in range(length_of(then)):
        if not is_same(items_of(now)[i], items_of(then)[i]):
            return False
    return True


cdef inline bint same_entries(object now, PyObject* then) except -1:
    cdef Py_ssize_t position = 0
    cdef PyObject** item = items_of(then)
    cdef PyObject* key
    cdef PyObject* value
    if 2 * PyDict_Size(now) != length_of(then):
        return False
    while PyDict_Next(now, &position, &key, &value):
        if not (is_same(key, item[0]) and is_same(value, item[1])):
            return False
        item += 2
    return True


cdef ArgumentSpec spec_of_tensor(Tensor tensor):
    cdef ArgumentSpec spec = new_spec()
    spec.sees_grad = True
    spec.add_tensor(tensor)
    return spec


@cython.final
cdef class Snapshot:
    """Each method notes how something stands now, and returns what is in it."""

    def __cinit__(self):
        self.entries, self.dicts, self.lists, self.cells = [], [], [], []
        self.sizes, self.readings, self.tensors = [], [], []

    def add_entry(self, namespace, str key not None):
        if isinstance(namespace, type):
            namespace = type_dict(<PyTypeObject*>namespace)
        if not isinstance(namespace, dict):
            raise TypeError(f"Snapshot: expected a dict or a class, got {type(namespace).__name__}")
        value = dict.get(namespace, key, absent)
        self.entries += (namespace, key, value)
        return value

    def add_dict(self, mapping) -> tuple:
        items = tuple([item for pair in dict.items(mapping) for item in pair])
        self.dicts += (mapping, items)
        return items

    def add_size(self, mapping) -> None:
        self.sizes += (mapping, dict.__len__(mapping))

    def add_list(self, items) -> tuple:
        then = tuple(list.copy(items))
        self.lists += (items, then)
        return then

    def add_cell(self, cell):
        if type(cell) is not CellType:
            raise TypeError(f"Snapshot: expected a cell, got {type(cell).__name__}")
        value = absent if PyCell_GET(cell) == NULL else <object>PyCell_GET(cell)
        self.cells += (cell, value)
        return value

    def add_reading(self, read) -> tuple:
        """`read()` gives some objects, which must stay the same."""
        items = tuple(read())
        self.readings += (read, items)
        return items

    def add_tensor(self, Tensor tensor not None) -> None:
        """All but its data."""
        self.tensors += (tensor, spec_of_tensor(tensor))

    def drop_tensors(self, set ids not None) -> None:
        """Stop checking the tensors with these ids, which something else checks."""
        pairs = zip(self.tensors[::2], self.tensors[1::2])
        self.tensors = [item for pair in pairs if id(pair[0]) not in ids for item in pair]

    cpdef bint holds(self) except -1:
        """Whether everything stands as it did."""
        cdef PyObject** at = items_of(<PyObject*>self.entries)
        cdef Py_ssize_t i
        for i in range(0, len(self.entries), 3):
            if not is_same(PyDict_GetItemWithError(<object>at[i], <object>at[i + 1]), at[i + 2]):
                return False
        at = items_of(<PyObject*>self.cells)
        for i in range(0, len(self.cells), 2):
            if not is_same(PyCell_GET(<object>at[i]), at[i + 1]):
                return False
        at = items_of(<PyObject*>self.dicts)
        for i in range(0, len(self.dicts), 2):
            if not same_entries(<object>at[i], at[i + 1]):
                return False
        for i in range(0, len(self.sizes), 2):
            if PyDict_Size(self.sizes[i]) != <Py_ssize_t>self.sizes[i + 1]:
                return False
        at = items_of(<PyObject*>self.lists)
        for i in range(0, len(self.lists), 2):
            if not same_items(at[i], at[i + 1]):
                return False
        for i in range(0, len(self.tensors), 2):
            if not spec_of_tensor(self.tensors[i]).equals(self.tensors[i + 1]):
                return False
        for i in range(0, len(self.readings), 2):
            now = tuple(self.readings[i]())
            if not same_items(<PyObject*>now, <PyObject*>self.readings[i + 1]):
                return False
        return True
