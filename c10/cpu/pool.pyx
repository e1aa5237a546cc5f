"""The thread pool.

Note [Work stealing]
A job's chunks are dealt into one consecutive range for each thread, so that repeated calls find
their data in the same core's cache. A thread claims from one end of its own range, then from the
far end of the others'. The caller is thread 0, so a job never waits for a worker to wake up or to
be scheduled: only for chunks that have begun.

Jobs go through their ranges forwards and backwards by turns. What one job touched last is still in
the cache, and the next job, which often reads the same tensors, starts there.

A range is one word, changed by compare-and-swap. A job can't end while a claimed chunk is
unreported, so the task read *after* a claim belongs to that chunk, however late the worker is.
"""

from libc.stdint cimport intptr_t
from posix.signal cimport sigfillset, sigset_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from c10.cpu.pthread cimport (
    SIG_SETMASK, atomic_load, atomic_replace, atomic_store, atomic_subtract, pause,
    pthread_atfork, pthread_cond_init, pthread_cond_signal, pthread_cond_t, pthread_cond_wait,
    pthread_create, pthread_detach, pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t,
    pthread_mutex_unlock, pthread_sigmask, pthread_t, sched_yield,
)

from c10.cpu.cores import default_thread_count

cdef extern from *:
    """
    /* The symbol by which threadpoolctl knows this library. */
    __attribute__((visibility("default"))) const char c10_thread_pool = 1;
    """
    void prefetch "__builtin_prefetch" (const void* at) nogil

cdef enum:
    MAX_THREADS = 256
    CONTEXT_LINES = 7
    MAX_CHUNKS = 0x7fffffff  # so that two chunk numbers fit in one int64
    # Waking a thread takes tens of microseconds, so a waiter first spins, then polls while
    # offering its core to others, and only then sleeps.
    SPIN_NANOSECONDS = 50_000
    POLL_NANOSECONDS = 300_000

# One thread's part in the current job. The calling thread is worker 0.
cdef struct Worker:
    int64_t unclaimed  # first chunk << 32 | end
    int64_t asleep
    Task task
    void* context
    int width  # threads in the job
    bint forwards
    pthread_mutex_t mutex
    pthread_cond_t wakeup
    char own_cache_line[128]

cdef struct Pool:
    int64_t busy
    int64_t limit
    # These two are guarded by `busy`.
    bint forwards  # the direction of the last job
    int started  # the caller included
    char own_cache_line[128]
    int64_t unfinished
    char another_cache_line[128]
    Worker workers[MAX_THREADS]

cdef Pool pool


cdef inline bint has_work(int index) noexcept nogil:
    cdef int64_t chunks = atomic_load(&pool.workers[index].unclaimed)
    return chunks >> 32 < chunks & MAX_CHUNKS


cdef inline int64_t claim(Worker* worker, bint front) noexcept nogil:
    """Take one of the worker's unclaimed chunks, or return -1."""
    cdef int64_t chunks, first, end
    while True:
        chunks = atomic_load(&worker.unclaimed)
        first, end = chunks >> 32, chunks & MAX_CHUNKS
        if first >= end:
            return -1
        if atomic_replace(&worker.unclaimed, chunks, chunks + (1LL << 32 if front else -1)):
            return first if front else end - 1


cdef inline bint may_proceed(int index) noexcept nogil:
    """The caller waits for the job to end; a worker, for one to begin."""
    return has_work(index) if index else atomic_load(&pool.unfinished) == 0


cdef int64_t nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000LL + now.tv_nsec


cdef void wait(int index) noexcept nogil:
    cdef Worker* worker = &pool.workers[index]
    cdef int64_t start = 0, waited = 0
    while waited < POLL_NANOSECONDS:
        for _ in range(32):
            if may_proceed(index):
                return
            pause()
        start = start or nanoseconds()
        waited = nanoseconds() - start
        if waited > SPIN_NANOSECONDS:
            sched_yield()
    pthread_mutex_lock(&worker.mutex)
    atomic_store(&worker.asleep, True)
    # A worker that wakes too late for its chunks goes back to spinning: more jobs tend to follow.
    if not may_proceed(index):
        pthread_cond_wait(&worker.wakeup, &worker.mutex)
    atomic_store(&worker.asleep, False)
    pthread_mutex_unlock(&worker.mutex)


cdef inline void wake(int index) noexcept nogil:
    cdef Worker* worker = &pool.workers[index]
    if atomic_load(&worker.asleep) and atomic_replace(&worker.asleep, True, False):
        # Holding the mutex once proves that the sleeper is inside pthread_cond_wait, or past it.
        pthread_mutex_lock(&worker.mutex)
        pthread_mutex_unlock(&worker.mutex)
        pthread_cond_signal(&worker.wakeup)


cdef void take_part(int index) noexcept nogil:
    """Run this thread's chunks, then whatever the others have not begun."""
    cdef Worker* worker = &pool.workers[index]
    cdef bint forwards = worker.forwards  # if stale, that only changes the order
    cdef int64_t chunk = claim(worker, forwards), done = 0
    cdef int width, other, step
    if chunk < 0 and index:
        return
    width = worker.width
    # The caller has just written the context. Its cache lines come over faster all at once.
    for step in range(CONTEXT_LINES if index else 0):
        prefetch(<char*>worker.context + 64 * step)
    # Wake-ups spread down a binary tree, so that the caller pays for one.
    for other in range(max(1, 2 * index), min(width, 2 * index + 2)):
        wake(other)
    for step in range(width):
        worker = &pool.workers[(index + step) % width]
        if step:
            chunk = claim(worker, not forwards)
        while chunk >= 0:
            worker.task(worker.context, chunk)
            done += 1
            chunk = claim(worker, forwards == (step == 0))
    if done and atomic_subtract(&pool.unfinished, done) == 0:
        wake(0)


cdef void* work(void* index) noexcept nogil:
    while True:
        wait(<int><intptr_t>index)
        take_part(<int><intptr_t>index)


cdef void clear(Worker* worker) noexcept nogil:
    worker.unclaimed = worker.asleep = 0
    pthread_mutex_init(&worker.mutex, NULL)
    pthread_cond_init(&worker.wakeup, NULL)


cdef void start(int threads) noexcept nogil:
    """Grow the pool as far as the system allows."""
    cdef sigset_t everything, previous
    cdef pthread_t thread
    # Workers inherit a full mask, so that signals reach the threads that Python knows.
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    while pool.started < threads:
        clear(&pool.workers[pool.started])
        if pthread_create(&thread, NULL, work, <void*><intptr_t>pool.started):
            break
        pthread_detach(thread)
        pool.started += 1
    pthread_sigmask(SIG_SETMASK, &previous, NULL)


cdef void reset() noexcept nogil:
    """Begin with no workers, as a forked child does."""
    pool.busy = False
    pool.started = 1
    clear(&pool.workers[0])


cdef void parallel_for(Task task, void* context, int64_t chunks) noexcept nogil:
    cdef int width = <int>min(chunks, thread_count()), index
    cdef int64_t chunk
    cdef Worker* worker
    if chunks < 2 or chunks > MAX_CHUNKS or not atomic_replace(&pool.busy, False, True):
        for chunk in range(chunks):
            task(context, chunk)
        return
    pool.forwards = not pool.forwards
    if pool.started < width:
        start(width)
        width = pool.started
    pool.unfinished = chunks
    for index in range(width - 1, -1, -1):
        worker = &pool.workers[index]
        worker.task, worker.context = task, context
        worker.width, worker.forwards = width, pool.forwards
        chunk = chunks * index // width
        atomic_store(&worker.unclaimed, chunk << 32 | chunks * (index + 1) // width)
    take_part(0)
    while not may_proceed(0):
        wait(0)
    atomic_store(&pool.busy, False)


cdef int thread_count() noexcept nogil:
    return <int>min(atomic_load(&pool.limit), MAX_THREADS)


def get_num_threads() -> int:
    """The number of threads that one CPU op may use."""
    return atomic_load(&pool.limit)


def set_num_threads(threads, /) -> None:
    """Set the number of threads that one CPU op may use. Results don't depend on it."""
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise RuntimeError(f"set_num_threads: expected an int, got {type(threads).__name__}")
    if not 0 < threads < 2**31:
        raise RuntimeError(f"set_num_threads: expected a positive 32-bit int, got {threads}")
    atomic_store(&pool.limit, threads.__index__())


reset()
pthread_atfork(NULL, NULL, reset)
set_num_threads(default_thread_count())
