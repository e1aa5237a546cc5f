# The arithmetic of a PixelNorm on one vector, for the loops that apply one to their results.

from libc.stdint cimport int64_t

from c10.op.cpu.loops.lanes cimport above, at, below, load_some, reals, splat
from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.vector cimport multiply_add_lanes


cdef inline void load_terms(
    const PixelNorm* norm, reals* terms, int64_t channel, int64_t count
) noexcept nogil:
    """Five vectors: center, scale, shift and the bounds. Those that are absent change no bit."""
    cdef reals zero = splat(terms, 0)
    cdef int j
    terms[0], terms[1], terms[2] = zero, splat(terms, 1), -zero
    terms[3], terms[4] = splat(terms, norm.low), splat(terms, norm.high)
    if norm.terms[0]:
        for j in range(3):
            terms[j] = load_some(at(<reals*>norm.terms[j], channel), count, zero)


cdef inline reals normalized(
    reals x, reals* terms, char* residual, int64_t offset, int64_t count
) noexcept nogil:
    """Unless the residual is null, its elements lie `offset` bytes into it."""
    x = multiply_add_lanes(x - terms[0], terms[1], terms[2])
    if residual:
        x = x + load_some(<reals*>(residual + offset), count, splat(terms, 0))
    return below(terms[4], above(terms[3], x))
