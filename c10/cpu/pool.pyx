"""The thread pool."""

cdef void parallel_for(Task task, void* context, int64_t chunks) noexcept nogil:
    cdef int64_t chunk
    for chunk in range(chunks):
        task(context, chunk)


cdef int thread_count() noexcept nogil:
    return 1
