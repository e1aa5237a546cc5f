"""Changes to compiled classes that Python allows only for its own."""

from cpython.object cimport PyTypeObject
from cpython.type cimport PyType_Modified

cdef extern from "Python.h":
    const unsigned long IMMUTABLE "Py_TPFLAGS_IMMUTABLETYPE"

cdef list names = []  # A class does not own its name.


def set_mutable(type cls not None, bint mutable):
    """Allow or forbid assignment to the attributes of a compiled class."""
    cdef PyTypeObject* at = <PyTypeObject*>cls
    at.tp_flags = at.tp_flags & ~IMMUTABLE if mutable else at.tp_flags | IMMUTABLE
    PyType_Modified(cls)


def rename(type cls not None, bytes name not None):
    """Set the dotted name from which a compiled class takes `__module__` and `__name__`."""
    names.append(name)
    (<PyTypeObject*>cls).tp_name = name
