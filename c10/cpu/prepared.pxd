# Note [Prepared weights]
# A plan may keep something that it has computed from weights, such as a packed copy, for as long as
# nothing can have written to them. Ops count their writes in the storage's version counters. An
# export to NumPy, DLPack or C counts as a write, and nothing is kept while one lives. Nothing is
# kept either from memory that others can reach at any time: borrowed memory, a custom allocator's,
# or memory whose `data_ptr()` has been taken.
#
# The caller must give the same result without what was prepared, only more slowly.

cimport cython
from libc.stdint cimport uint64_t

from c10.guts.storage cimport Storage

cdef class Preparation


# One place in a plan that wants `function(*args)`, with tensors of the same shapes in every run.
@cython.final
cdef class Kept:
    cdef object function
    cdef Preparation current
    cdef uint64_t seen  # the count of writes when it last found them changed
    cdef int wait  # calls to let pass before it prepares again

    # The result, or None if it can't be kept. The caller's plan holds the tensors.
    cdef object get(self, tuple args)


# One function's result on some weights, which all plans share.
@cython.final
cdef class Preparation:
    cdef tuple watches  # for each argument: a Watch if it is a tensor, else the argument
    cdef list offsets
    cdef object result
    cdef uint64_t writes  # their count when `result` was begun
    cdef object __weakref__

    cdef bint is_of(self, tuple args) except -1
    cdef uint64_t count_writes(self) noexcept


# For a change that the version counters don't show.
cdef int note_unseen_write(Storage storage) except -1
