"""Scratch memory that each thread keeps between kernels."""

from libc.stdlib cimport calloc, free
from posix.stdlib cimport posix_memalign

from c10.cpu.pthread cimport (
    pthread_getspecific, pthread_key_create, pthread_key_t, pthread_setspecific,
)

cdef size_t KEEP_BYTES = 8 << 20  # A larger block is given back as soon as a smaller one will do.

cdef struct Scratch:
    void* data
    size_t size

cdef pthread_key_t key


cdef void release(void* blocks) noexcept nogil:
    cdef int use
    for use in range(<int>USES):
        free((<Scratch*>blocks)[use].data)
    free(blocks)


cdef char* workspace(Use use, size_t size) noexcept nogil:
    cdef Scratch* blocks = <Scratch*>pthread_getspecific(key)
    if not blocks:
        blocks = <Scratch*>calloc(USES, sizeof(Scratch))
        if not blocks or pthread_setspecific(key, blocks):
            free(blocks)
            return NULL
    cdef Scratch* block = &blocks[<int>use]
    if not block.data or size > block.size or size <= KEEP_BYTES < block.size:
        free(block.data)
        block.size = size
        if posix_memalign(&block.data, 64, size or 1):
            block.data = NULL
    return <char*>block.data


if pthread_key_create(&key, release):
    raise MemoryError("c10: no thread-local key is left for scratch memory")
