# A module that cimports this has every `inline` function inlined. Left to itself the compiler
# counts Cython's error paths, finds such functions large, and makes a small op pay for each call.

cdef extern from *:
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """
