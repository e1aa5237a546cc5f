# POSIX threads, and the compiler's sequentially consistent atomics.

from libc.stdint cimport int64_t
from posix.signal cimport sigset_t

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    ctypedef unsigned long pthread_key_t

    int pthread_create(pthread_t*, void* attributes, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(void*, void*, void (*child)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void* attributes)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_key_create(pthread_key_t*, void (*destructor)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t)
    int pthread_setspecific(pthread_key_t, const void*)

cdef extern from "<signal.h>" nogil:
    enum: SIG_SETMASK
    int pthread_sigmask(int how, const sigset_t* mask, sigset_t* previous)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    """
    #define c10_load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define c10_store(at, value) __atomic_store_n(at, value, __ATOMIC_SEQ_CST)
    #if defined(__x86_64__)
    #define c10_pause() __builtin_ia32_pause()
    #elif defined(__aarch64__)
    #define c10_pause() __asm__ volatile("isb")
    #else
    #define c10_pause()
    #endif
    """
    int64_t atomic_load "c10_load" (int64_t* at)
    void atomic_store "c10_store" (int64_t* at, int64_t value)
    int64_t atomic_subtract "__sync_sub_and_fetch" (int64_t* at, int64_t value)
    bint atomic_replace "__sync_bool_compare_and_swap" (int64_t* at, int64_t old, int64_t new)
    void pause "c10_pause" ()
