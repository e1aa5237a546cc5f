# Note [Prepared weights]
# A plan may keep something that it has computed from weights, such as a packed copy, for as long as
# nothing can have written to them. Ops count their writes in the storage's version counters. An
# export to NumPy, DLPack or C counts as a write, and nothing is kept while one lives. Nothing is
# kept either from memory that others can reach at any time: a custom allocator's, memory whose
# `data_ptr()` has been taken, or borrowed memory, unless it is from a Lender and has no rivals.
# A private map of a file shows later writes to the file, so its pages are copied before preparing.
#
# The caller must give the same result without what was prepared, only more slowly.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from c10.cpu.allocation cimport Deleter
from c10.guts.storage cimport Storage

cdef class Preparation


# The owner of a part of a mapped file. It counts what else can reach the bytes, beside one storage.
cdef class Lender:
    cdef Py_ssize_t rivals


# One place in a plan that wants `function(*args)`, with tensors of the same shapes in every run.
@cython.final
cdef class Kept:
    cdef object function
    cdef Preparation current
    cdef uint64_t seen  # the count of writes when it last found them changed
    cdef int wait  # calls to let pass before it prepares again

    # The result, or None if it can't be kept. The caller's plan holds the tensors.
    cdef object get(self, tuple args)
    # A quicker `get`, where the only argument is a tensor at this address. None means "ask `get`".
    cdef object ready_for(self, const char* data)


# One function's result on some weights, which all plans share.
@cython.final
cdef class Preparation:
    cdef tuple watches  # for each argument: a Watch if it is a tensor, else the argument
    cdef list offsets
    cdef int64_t start  # of the first tensor in its storage, in bytes
    cdef object result
    cdef uint64_t writes  # their count when `result` was begun
    cdef object __weakref__

    cdef bint is_of(self, tuple args) except -1
    cdef uint64_t count_writes(self) noexcept


# For a change that the version counters don't show.
cpdef int note_unseen_write(Storage storage) except -1

# The deleter of the storages that own a part of a private map, once there are any.
cdef Deleter unmapper
# Take copies of the pages of a private map that hold these bytes.
cdef void copy_pages(char* start, int64_t nbytes) noexcept nogil
