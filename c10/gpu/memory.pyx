"""A device's memory: cached blocks, and the storage that lies in one.

All of a device's work runs in order on one stream, so a block can be used again as soon as its
tensor is dropped, even if kernels that use it have yet to run.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory

from c10.guts.dtype cimport itemsize
from c10.guts.hold cimport is_pinned

import gc

cdef extern from *:
    int leading_zeros "__builtin_clzll"(unsigned long long value)

cdef enum:
    SMALLEST_BITS = 9
    CLASS_BITS = 3  # Eight size classes to each power of two waste at most an eighth.
    LARGEST_BITS = 48


@cython.final
@cython.no_gc
cdef class Block:
    """A range of a device's memory."""


@cython.final
cdef class BlockCache:
    """Keeps dropped blocks, since a driver takes tens of microseconds to allocate and free one."""

    def __cinit__(self, runtime):
        self.runtime, self.cached = runtime, [None] * ((LARGEST_BITS + 1) << CLASS_BITS)

    cdef int check_usable(self) except -1:
        if self.is_forked:
            raise RuntimeError(
                f"{self.runtime.name}: expected the process that first used the device, got a fork "
                "of it; start workers with the 'spawn' method, or keep their tensors on the CPU"
            )
        return 0

    cdef Block take(self, int64_t nbytes):
        self.check_usable()
        if nbytes >> LARGEST_BITS:
            return self.take_new(-1, nbytes)
        cdef int64_t last = max(nbytes, 1 << SMALLEST_BITS) - 1
        cdef int shift = 63 - leading_zeros(last) - CLASS_BITS
        cdef int size_class = (shift << CLASS_BITS) + (last >> shift)
        cdef Block block = self.cached[size_class]
        if block is None:
            block = self.take_new(size_class, (last >> shift) + 1 << shift)
        else:
            self.cached[size_class], block.next = block.next, None
        self.allocated += block.nbytes
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return block

    cdef Block take_new(self, int size_class, int64_t nbytes):
        cdef Block block = Block.__new__(Block)
        # Sizes that keep changing must not fill the device with blocks that nothing asks for again.
        limit = max(4 * self.peak_allocated, self.runtime.capacity >> 3)
        if self.reserved - self.allocated > limit:
            self.empty_cache()
        found = None
        if nbytes <= self.runtime.capacity:
            if self.reserved + nbytes <= self.runtime.capacity:
                found = self.runtime.allocate(nbytes)
            if found is None:
                gc.collect()
                self.empty_cache()
                if self.reserved + nbytes <= self.runtime.capacity:
                    found = self.runtime.allocate(nbytes)
        if found is None:
            raise MemoryError(
                f"{self.runtime.name}: out of memory: expected {nbytes} free bytes, got fewer; "
                f"tensors hold {self.allocated} of the device's {self.runtime.capacity}"
            )
        (block.address, block.handle), block.nbytes, block.size_class = found, nbytes, size_class
        self.reserved += nbytes
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return block

    cdef void give_back(self, Block block) noexcept:
        if block is not None and block.size_class >= 0:
            block.loan = None
            self.allocated -= block.nbytes
            block.next = <Block>self.cached[block.size_class]
            self.cached[block.size_class] = block

    def empty_cache(self) -> None:
        """Give the blocks that no tensor holds back to the driver."""
        cdef Block block
        self.check_usable()
        for size_class in range(len(self.cached)):
            while (block := self.cached[size_class]) is not None:
                self.cached[size_class], block.next = block.next, None
                self.reserved -= block.nbytes
                self.runtime.free(block.address, block.handle)

    def stats(self) -> dict:
        return {
            "allocated_bytes.all.current": self.allocated,
            "allocated_bytes.all.peak": self.peak_allocated,
            "reserved_bytes.all.current": self.reserved,
            "reserved_bytes.all.peak": self.peak_reserved,
        }

    def reset_peaks(self) -> None:
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved


@cython.final
@cython.no_gc
cdef class DeviceStorage(Storage):
    def __dealloc__(self):
        if self.blocks is not None:
            self.blocks.give_back(self.block)

    cdef int materialize(self) except -1:
        cdef Block block
        while self.deferred:  # Allocating may let another thread at this storage.
            block = self.blocks.take(self.nbytes) if self.nbytes else None
            if self.deferred and (0 if block is None else block.nbytes) >= self.nbytes:
                self.block, self.deferred = block, False
            else:
                self.blocks.give_back(block)
        return 0

    cdef int free(self) except -1:
        check_movable(self)
        self.blocks.give_back(self.block)
        self.block, self.deferred = None, True
        return 0

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        cdef Block block = None
        cdef int64_t old_nbytes = self.nbytes
        check_movable(self)
        if self.deferred:
            self.nbytes = nbytes
            return 0
        # Meanwhile nobody else may move the block, or open a window on a part that is going.
        self.pins += 1
        self.nbytes = min(nbytes, old_nbytes)
        try:
            try:
                block = self.blocks.take(nbytes) if nbytes else None
                if min(keep, self.nbytes):
                    self.blocks.runtime.copy(block, self.block, min(keep, self.nbytes))
            finally:
                self.pins -= 1
                self.nbytes = old_nbytes
            check_movable(self)
            block, self.block, self.nbytes = self.block, block, nbytes
        finally:
            self.blocks.give_back(block)
        return 0

    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1:
        if nbytes:
            self.blocks.check_usable()
            self.materialize()
            self.blocks.downloads += 1
            view = PyMemoryView_FromMemory(<char*>into, nbytes, PyBUF_WRITE)
            self.blocks.runtime.download(self.block, start, view)
            self.blocks.runtime.raise_reported_error()
        return 0

    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1:
        if nbytes:
            self.blocks.check_usable()
            self.materialize()
            self.blocks.uploads += 1
            view = PyMemoryView_FromMemory(<char*>source, nbytes, PyBUF_READ)
            self.blocks.runtime.upload(self.block, start, view)
        return 0


@cython.final
cdef class Loan:
    """Memory that is shared with another library. It ends when both have finished with it."""

    def __cinit__(self, BlockCache blocks not None, owner):
        self.blocks, self.owner = blocks, owner

    def __del__(self):
        if not self.blocks.is_forked:
            self.blocks.runtime.wait_for_others()


cdef int check_movable(DeviceStorage storage) except -1:
    if is_pinned(storage) or storage.borrowed:
        raise RuntimeError("storage: expected a block that can move, got one that is in use")
    return 0


cdef uint64_t address_of(TensorImpl impl) except? 0:
    cdef DeviceStorage storage = <DeviceStorage?>impl.storage
    if storage.deferred:
        storage.materialize()
    if storage.block is None:
        return 0
    return storage.block.address + impl.offset * itemsize(impl.dtype)
