# What the folds NORM and MOMENTS do about squares that overflow or underflow.
#
# Note [Negated roots]
# These folds sum squares as they are, and then check each sum. One that is out of range is computed
# again from scaled elements, and stored as the negative of its root, which is in range. No sum of
# squares is negative, so `merge` and `finish` can tell the two apart. For MOMENTS the root is that
# of the mean square, because the root of the sum may overflow where the deviation does not.

from libc.math cimport fabs, hypot, sqrt
from libc.stdint cimport int64_t

from c10.op.cpu.loops.arithmetic cimport real


cdef inline bint is_in_range(real total) noexcept nogil:
    """Whether no square in a sum can have underflowed and mattered, and more sums can be added."""
    if real is float:
        return (total > <float>1e-28) & (total < <float>3e38)
    else:
        return (total > 1e-280) & (total < 1e280)


cdef inline bint are_in_range(const real* totals, int64_t n) noexcept nogil:
    cdef int64_t i
    cdef int outside = 0
    for i in range(n):
        outside |= not is_in_range(totals[i])
    return not outside


cdef inline bint has_roots(const double* first, const double* second, int64_t n) noexcept nogil:
    cdef int64_t i
    cdef int found = 0
    for i in range(n):
        found |= (first[i] < 0) | (second[i] < 0)
    return found


cdef inline double rescaling(double total) noexcept nogil:
    """The power of two that brings the doubles behind a sum that is out of range into range."""
    return 2.0**600 if total < 1 else 2.0**-600


cdef inline real negated_norm(const real* x, int64_t step, int64_t n, real total) noexcept nogil:
    cdef double factor = 1 if real is float else rescaling(total), squares = 0, value
    cdef int64_t i
    for i in range(n):
        value = x[i * step] * factor
        squares += value * value
    return <real>(-sqrt(squares) / factor)


cdef inline void rescale_moments(
    const double* x, int64_t step, int64_t n, double* squares, double* mean
) noexcept nogil:
    """Replace the moments of n elements. See Note [Shifted moments]."""
    cdef double factor = rescaling(squares[0]), shift = x[0] * factor, sums = 0, total = 0, d
    cdef int64_t i
    for i in range(n):
        d = x[i * step] * factor - shift
        sums += d
        total += d * d
    total -= sums * sums / n
    squares[0] = 0 if total <= 0 else -sqrt(total / n) / factor
    mean[0] = (shift + sums / n) / factor


cdef inline double root_of(double total, int64_t count) noexcept nogil:
    return -total if total < 0 else sqrt(total / count)


cdef inline double merged_norm(double a, double b) noexcept nogil:
    if (a < 0 or b < 0) and a == a and b == b:
        return -hypot(root_of(a, 1), root_of(b, 1))
    return a + b


cdef inline bint merges_plainly(double a, double b, double step) noexcept nogil:
    """For two sums of squared deviations, whose means are `step` apart."""
    cdef bint is_tiny = (step != 0) & (fabs(step) < 1e-130) & (a + b < 1e-280)
    return (a >= 0) & (b >= 0) & (fabs(step) < 1e130) & (not is_tiny)


cdef inline void merge_by_roots(
    double* squares, double* mean, int64_t seen, double more, double its_mean, int64_t count
) noexcept nogil:
    cdef double old = sqrt(<double>seen / (seen + count)), share = <double>count / (seen + count)
    cdef double new = sqrt(share), half_step = its_mean / 2 - mean[0] / 2
    cdef double within = hypot(root_of(squares[0], seen) * old, root_of(more, count) * new)
    cdef double root = hypot(within, half_step * (2 * old * new))
    squares[0] = squares[0] + more if squares[0] != squares[0] or more != more else 0 - root
    mean[0] = mean[0] + half_step * share + half_step * share
