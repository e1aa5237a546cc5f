# Loops that reduce a tile: `rows` rows of `n` contiguous elements, `pitch` elements apart.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType

cdef enum Fold:
    SUM
    PRODUCT
    # Sums of floating terms.
    SQUARES
    NORM  # squares whose root is wanted; see Note [Negated roots]
    MAGNITUDES
    NUMBERS  # the sum of the elements that are not NaN
    # These keep their elements' type.
    MAX
    MIN
    # These have a second result.
    ARGMAX  # the value, and its first position, as a number of the value's type
    ARGMIN
    MOMENTS  # the sum of squared deviations, and the mean, as doubles whatever the elements

cdef enum:
    # The most that one call may reduce to a single result, for accuracy and for exact positions.
    MAX_ALONG = 32768
    MAX_ACROSS = 256  # or, where the rows are dense, as many as hold NARROW_BLOCK elements
    NARROW_BLOCK = 4096

# Results are contiguous and of the elements' type; second results follow all the first ones. The
# tile must have elements. Pass NULL last.
ctypedef void (*FoldLoop)(
    void* x, int64_t pitch, int64_t rows, int64_t n, void* results, void* unused
) noexcept nogil

# The nearest type that the fold has loops for.
cdef DType fold_dtype(Fold fold, DType dtype) noexcept nogil

# One result for each row, or if `across` for each column. `dtype` must come from `fold_dtype`.
cdef FoldLoop fold_loop(Fold fold, DType dtype, bint across) noexcept nogil

# Merge `more` (n results of `count` elements each) into `totals` (of the `seen` elements before
# them). Both hold doubles or both int64s, laid out as a FoldLoop's results.
cdef void merge(
    Fold fold, DType dtype, void* totals, int64_t seen, void* more, int64_t count, int64_t n
) noexcept nogil

# Divide n floats or doubles in place, then take square roots if `root`. They are the fold's first
# results, of `length` elements each.
cdef void finish(
    Fold fold, void* x, DType dtype, int64_t n, int64_t length, double divisor, bint root
) noexcept nogil


cdef inline bint needs_finishing(Fold fold, double divisor, bint root) noexcept nogil:
    return divisor != 1 or root or fold == MOMENTS
