"""Objects whose references can be taken and given back by hand."""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF

from c10.guts.checks import check

# References taken by hand, by object address. They are rare, so objects carry no field for them.
cdef dict retained = {}


@cython.no_gc
cdef class Retainable:
    """An object that bindings can keep alive without holding a Python reference."""

    def retain(self) -> None:
        """Take a reference, to be given back with `release()`."""
        retained[id(self)] = retained.get(id(self), 0) + 1
        Py_INCREF(self)

    def release(self) -> None:
        """Give back a reference that `retain()` took."""
        count = retained.pop(id(self), 0)
        check(count, "release: expected an earlier retain(), got none outstanding")
        if count > 1:
            retained[id(self)] = count - 1
        Py_DECREF(self)

    def __reduce__(self):
        raise TypeError(f"cannot pickle a {type(self).__name__}; pickle its tensor instead")
