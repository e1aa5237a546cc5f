# The steps of a Fourier transform. Complex numbers in tensors are pairs, real part first.
#
# Note [Lines across lanes]
# One routine does all the arithmetic. It transforms a *tile*: as many lines as a vector has lanes,
# held as a vector of real parts and one of imaginary parts for each position. So its butterflies
# need no shuffles, whatever the length. The lines are the rows or columns of a batch, or the parts
# of one long line: read as a matrix, that line is transformed down its columns, multiplied by roots
# of unity, and transformed along its rows (the four-step algorithm).
#
# Only the forward transform is written. The inverse exchanges real and imaginary parts on the way
# in and on the way out.

from libc.stdint cimport int32_t, int64_t

cdef enum:
    MAX_RADIX = 127
    MAX_LEVELS = 63

# Every table of `count` complex numbers holds the real parts, then the imaginary parts.

# How the lines of a tile are transformed.
cdef struct Radices:
    int64_t length
    int levels
    unsigned char radix[MAX_LEVELS]
    const char* roots  # exp(-2 pi i k / length)
    const int32_t* places  # where the butterflies leave each frequency; past `length`, itself

cdef enum Layout:
    ROWS  # A line is dense, and `pitch` bytes from the next.
    COLUMNS  # Lines lie side by side, and a line's elements are `pitch` bytes apart.
    TILES  # Between the halves of the four-step algorithm: tiles that are `pitch` bytes apart.

cdef struct Side:
    char* data
    Layout layout
    int64_t pitch

cdef enum Direction:
    COMPLEX_TO_COMPLEX
    FROM_REAL
    TO_REAL

# 2 h real numbers are transformed as the h complex numbers that occupy the same memory. Untangling
# converts between the spectrum of those and the h + 1 frequencies of the real numbers.
cdef struct Untangling:
    Direction direction
    bint inverse
    bint mirrors  # whether to write the conjugate half of the spectrum too
    double scale
    double edges  # a further factor for frequencies 0 and h
    const char* roots  # exp(-pi i k / h), up to k = h // 2

cdef struct Step:
    bint is_double
    bint inverse
    double scale
    Side source
    Side target
    int64_t count  # of lines, or of the complex numbers in the one row
    const Radices* radices
    # For a target of TILES, the root for frequency k of line j is the product of two entries:
    # [k][j % lanes] of this table, and [j // lanes][k] of the next.
    const char* table
    const char* tile_table
    Untangling real  # for `untangle`, and for tiles that hold whole lines

# Each does the units from `begin` to `end`. Source and target may be the same memory.
ctypedef void (*StepLoop)(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil

cdef int vector_bytes() noexcept nogil
# Transform some tiles of lines. `tile` has room for its rows, and a vector's lanes more.
cdef void transform_tiles(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil
# Multiply a row by `table`, or by its conjugate if `inverse`. A unit is a vector.
cdef void modulate(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil
# Untangle a row with h = `count`. A unit is a vector of the frequencies from 1 to h // 2.
cdef void untangle(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil
