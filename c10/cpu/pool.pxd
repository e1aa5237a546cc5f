# The thread pool. A job is cut into chunks by its shape alone, so results never depend on the
# number of threads.

from libc.stdint cimport int64_t

ctypedef void (*Task)(void* context, int64_t chunk) noexcept nogil

# Run task(context, 0) ... task(context, chunks - 1), in any order even on one thread, and wait for
# them. Call it without the GIL. The caller takes chunks too, and takes them all if the pool is busy
# or this is a nested call.
cdef void parallel_for(Task task, void* context, int64_t chunks) noexcept nogil

cdef int thread_count() noexcept nogil


cdef inline void share(Task task, void* context, int64_t chunks, bint is_long) noexcept:
    """For a caller with the GIL: `parallel_for` if the work `is_long`, else a plain loop."""
    cdef int64_t chunk
    if is_long:
        with nogil:
            parallel_for(task, context, chunks)
    else:
        for chunk in range(chunks):
            task(context, chunk)
