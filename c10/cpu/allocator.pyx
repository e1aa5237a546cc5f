"""CPUAllocator, and the bridge by which one written in Python lends its buffers."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport intptr_t

from c10.cpu.allocation cimport ALIGNMENT
from c10.cpu.heap cimport block_suits, take_block


cdef class CPUAllocator:
    """The source of CPU blocks. A subclass overrides `allocate`, and optionally the rest."""

    def allocate(self, int64_t nbytes):
        """Return a writable buffer that holds `nbytes` from its first 64-byte boundary on."""
        if nbytes < 0:
            raise ValueError(f"allocate: expected zero or more bytes, got {nbytes}")
        cdef HeapBuffer made = HeapBuffer.__new__(HeapBuffer)
        take_block(&made.allocation, max(nbytes, 1))
        made.nbytes = nbytes
        return made

    def deallocate(self, block) -> None:
        """Take back a buffer from `allocate` or `reallocate` that no tensor uses any more."""

    def reallocate(self, block, nbytes):
        """Return a buffer of `nbytes` that replaces `block` and starts with its bytes.

        Or return None, to have c10 allocate, copy and deallocate.
        """

    cdef int allocate_raw(self, Allocation* block, int64_t nbytes) except -1:
        if type(self) is CPUAllocator:
            return take_block(block, nbytes)
        return borrow_buffer(block, self, self.allocate(nbytes), nbytes)

    cdef bint reallocate_raw(self, Allocation* block, int64_t nbytes) except -1:
        if type(self) is CPUAllocator:
            return block_suits(block, nbytes)
        if block.deleter != return_buffer or (<Loan>block.context).allocator is not self:
            return False
        cdef Loan replaced = <Loan>block.context
        buffer = self.reallocate(replaced.buffer, nbytes)
        if buffer is None:
            return False
        borrow_buffer(block, self, buffer, nbytes)
        # Another thread may have begun to use the old bytes meanwhile, so they stay for now.
        (<Loan>block.context).replaced = replaced
        replaced.replaced = None
        Py_DECREF(replaced)
        return True


@cython.final
cdef class HeapBuffer:
    """Bytes from the default allocator, as a buffer."""

    cdef Allocation allocation
    cdef Py_ssize_t nbytes

    def __dealloc__(self):
        if self.allocation.data != NULL:
            self.allocation.deleter(self.allocation.data, self.allocation.context)

    def __len__(self):
        return self.nbytes

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.allocation.data, self.nbytes, False, flags)


@cython.final
@cython.no_gc
cdef class Loan:
    """A Python allocator's buffer, held open so that it can't move or close under a tensor."""

    cdef CPUAllocator allocator
    cdef object buffer
    cdef Py_buffer view
    cdef Loan replaced

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef int borrow_buffer(Allocation* block, CPUAllocator allocator, buffer, int64_t nbytes) except -1:
    cdef Loan loan = Loan.__new__(Loan)
    PyObject_GetBuffer(buffer, &loan.view, PyBUF_WRITABLE)
    cdef int64_t lead = -<intptr_t>loan.view.buf & (ALIGNMENT - 1)
    if loan.view.len - lead < nbytes:
        raise RuntimeError(
            f"{type(allocator).__name__}: expected a buffer with {nbytes} bytes past its first "
            f"64-byte boundary (63 spare bytes ensure it), got {max(loan.view.len - lead, 0)}"
        )
    loan.allocator, loan.buffer = allocator, buffer
    Py_INCREF(loan)
    block[0] = Allocation(<char*>loan.view.buf + lead, <void*>loan, return_buffer)
    return 0


cdef void return_buffer(void* data, void* context) noexcept:
    cdef Loan loan = <Loan>context
    Py_DECREF(loan)
    PyBuffer_Release(&loan.view)
    loan.allocator.deallocate(loan.buffer)
