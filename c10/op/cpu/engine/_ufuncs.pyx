"""Wraps NumPy's ufunc loops as c10 inner loops. Importing this module imports NumPy."""

cimport numpy as cnp
from libc.stdint cimport int64_t

import numpy

ctypedef void (*Function)(
    char** arguments, const cnp.npy_intp* length, const cnp.npy_intp* steps, void* data
) noexcept nogil

cdef struct Borrowed:
    Function function
    void* data
    cnp.npy_intp steps[3]
    int inputs

cdef dict kept = {}  # keeps alive each Borrowed whose address has been handed out


cdef void call_borrowed(char** data, int64_t n, void* aux) noexcept nogil:
    cdef Borrowed* borrowed = <Borrowed*>aux
    cdef char* arguments[3]
    cdef cnp.npy_intp length = n
    cdef int i
    for i in range(borrowed.inputs):
        arguments[i] = data[i + 1]
    arguments[borrowed.inputs] = data[0]
    borrowed.function(arguments, &length, borrowed.steps, borrowed.data)


def bind(str name, bint wide) -> tuple[int, int, int]:
    """For a ufunc on floats or doubles: the addresses of a Loop and its `aux`, and its arity."""
    cdef cnp.ufunc ufunc = getattr(numpy, name)
    cdef Borrowed borrowed
    code = "d" if wide else "f"
    cdef int index = (<object>ufunc).types.index(f"{code * ufunc.nin}->{code}")
    borrowed.function, borrowed.inputs = <Function><void*>ufunc.functions[index], ufunc.nin
    if borrowed.function == NULL:  # as for a loop that only NumPy's newer interface has
        raise RuntimeError(f"{name}: expected NumPy to have a loop for it, got {numpy.__version__}")
    borrowed.data = ufunc.data[index] if ufunc.data != NULL else NULL
    borrowed.steps[0] = borrowed.steps[1] = borrowed.steps[2] = 8 if wide else 4
    cdef bytes held = kept.setdefault((name, wide), (<char*>&borrowed)[:sizeof(borrowed)])
    return <size_t>call_borrowed, <size_t><char*>held, borrowed.inputs
