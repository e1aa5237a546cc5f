cimport cython
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor

cdef enum:
    INLINE_WORDS = 48

cpdef enum History:
    REQUIRES_GRAD = 1
    HAS_PAST = 2  # it is no leaf
    HAS_HOOKS = 4


@cython.final
cdef class ArgumentSpec:
    cdef int64_t* words
    cdef Py_ssize_t count
    cdef Py_ssize_t capacity
    cdef list compared  # leaves that are told apart by ==, or None
    cdef readonly list objects  # leaves and classes that are told apart by identity, or None
    cdef readonly list floats  # see `spec_without_floats`; None if there are none
    cdef readonly bint is_usable  # False if a plan can't take such arguments
    cdef bint sees_grad
    cdef int64_t local[INLINE_WORDS]

    cpdef int add_word(self, int64_t word) except -1
    cpdef int add_tensor(self, Tensor tensor) except -1
    # Which of the tensors share an impl or memory, and how.
    cpdef int add_aliasing(self, list tensors) except -1
    cdef int add_tree(self, value, list tensors, int depth) except -1
    cdef bint equals(self, ArgumentSpec other) except -1

cdef ArgumentSpec new_spec()
# The spec of a call and of this thread's settings. Appends the call's tensors to `tensors`.
cpdef ArgumentSpec spec_of_call(tuple args, dict kwargs, list tensors)
# The same, but an argument that is a float goes to `floats`, and its value is no part of the spec.
cpdef ArgumentSpec spec_without_floats(tuple args, dict kwargs, list tensors)
# 0 for a tensor that does not require grad, else a sum of History flags.
cpdef int history_state(Tensor tensor) except -1
