cimport cython
from libc.stdint cimport int64_t, uint64_t

from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl


@cython.final
@cython.no_gc
cdef class Block:
    cdef readonly uint64_t address
    cdef readonly int64_t nbytes
    cdef readonly object handle  # what the runtime knows it by
    cdef object loan  # a Loan, while another library's kernels may be using it
    cdef int size_class  # or -1 if its memory is another library's
    cdef Block next  # in the list of cached blocks of its class


@cython.final
cdef class BlockCache:
    cdef object runtime
    cdef list cached  # for each size class, its first block or None
    cdef int64_t allocated, peak_allocated, reserved, peak_reserved
    cdef readonly int64_t uploads, downloads
    cdef public bint is_forked

    cdef int check_usable(self) except -1
    cdef Block take(self, int64_t nbytes)
    cdef Block take_new(self, int size_class, int64_t nbytes)
    cdef void give_back(self, Block block) noexcept


@cython.final
@cython.no_gc
cdef class DeviceStorage(Storage):
    cdef BlockCache blocks
    cdef Block block  # None while there are no bytes


@cython.final
cdef class Loan:
    cdef BlockCache blocks
    cdef object owner

# The address of a tensor's first element.
cdef uint64_t address_of(TensorImpl impl) except? 0
