cimport cython
from libc.stdint cimport int64_t, uintptr_t

from c10.cpu.allocation cimport Deleter
from c10.cpu.contexts cimport CPUContext
from c10.guts.storage cimport Storage


@cython.final
@cython.no_gc
cdef class CPUStorage(Storage):
    cdef void* deleter_context
    cdef Deleter deleter
    cdef CPUContext context  # None if borrowed

# `nbytes` uninitialised bytes from the current context. It is also a kernel's scratch memory:
# keep the storage in a local variable and use its `data`.
cdef Storage new_storage(int64_t nbytes, bint defer)
# Someone else's bytes. `deleter(data, context)`, unless NULL, is called with the GIL when the
# storage goes; it is not called if this raises.
cdef Storage borrow(void* data, int64_t nbytes, bint readonly, Deleter deleter, void* context)
# Bytes that stay valid while `owner` lives.
cdef Storage borrow_from(owner, void* data, int64_t nbytes, bint readonly)

cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t nbytes)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cdef enum:
    DOMAIN = 0xc10  # in tracemalloc

# What memory_stats reports of the blocks that live storages hold.
cdef struct Account:
    int64_t live_bytes
    int64_t peak_bytes
    int64_t allocations
    bint traced  # whether tracemalloc may know of a block

cdef Account account


cdef inline void count_in(char* data, int64_t nbytes) noexcept:
    cdef Account* totals = &account
    totals.allocations += 1
    totals.live_bytes += nbytes
    totals.peak_bytes = max(totals.peak_bytes, totals.live_bytes)
    if PyTraceMalloc_Track(DOMAIN, <uintptr_t>data, nbytes) == 0:
        account.traced = True


cdef inline void count_out(char* data, int64_t nbytes) noexcept:
    account.live_bytes -= nbytes
    if account.traced:
        account.traced = PyTraceMalloc_Untrack(DOMAIN, <uintptr_t>data) == 0
