# The register tiles of matrix products. blas/gemm.pyx cuts a product into blocks for them.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport BFLOAT16, FLOAT32, DType
from c10.op.cpu.loops.arithmetic cimport ceil_div

cdef struct RawMatrix:
    char* data
    int64_t row_stride  # in bytes, of any sign
    int64_t column_stride

# out = alpha * a @ b + beta * addend, with `a` m by k and `b` k by n. The addend may be `out`
# itself, or have null data; otherwise `out` overlaps nothing.
#
# A product of BFLOAT16 is one of FLOAT32, except that each element of `a` and `b` is a pair of
# bfloat16 that are neighbours along k. If `b` has a column stride of 2, the second of each pair is
# half a row stride after the first, and packing joins them. It needs AVX512_BF16.
cdef struct Product:
    DType dtype  # FLOAT32, FLOAT64, INT64 or BFLOAT16
    int64_t m, n, k
    RawMatrix a, b, addend, out
    double alpha, beta

# One dimension of a batch of products: its size, and the operands' strides in bytes.
cdef struct BatchDim:
    int64_t size, a, b, addend, out

# Two layouts of the same elements: as dense planes, and with one plane in each vector lane.
cdef struct Sheet:
    char* planes
    char* vectors
    int64_t count, area  # the number of planes (at most the lanes of a vector) and the size of each
    int64_t width, gap  # After every `width` vectors, `gap` are skipped.

cdef enum:
    TILE_ROWS = 6
    MAX_LANES = 16
    WIDENED_SUMS = 4096
    STREAM_AHEAD = 256  # bytes; fetching further ahead slows the last-level cache by a quarter

cdef int vector_bytes
cdef int panel_bytes  # the width of a tile


cdef inline int64_t word_size(DType dtype) noexcept nogil:
    """The bytes in an element of any matrix of a product."""
    return 4 if dtype == FLOAT32 or dtype == BFLOAT16 else 8


cdef inline char* element(const RawMatrix* matrix, int64_t row, int64_t column) noexcept nogil:
    return matrix.data + row * matrix.row_stride + column * matrix.column_stride


cdef inline RawMatrix transposed(RawMatrix matrix) noexcept nogil:
    return RawMatrix(matrix.data, matrix.column_stride, matrix.row_stride)


cdef inline int64_t even_share(int64_t count, int64_t most) noexcept nogil:
    """The size of each part, when `count` is split evenly into the fewest parts up to `most`."""
    cdef int64_t parts = ceil_div(count, most)
    return ceil_div(count, parts)


cdef inline int64_t strip_height(int64_t remaining) noexcept nogil:
    """Six rows, but two even strips at the end: a thin one has too few sums to hide latency."""
    if remaining == 5 or remaining == 7:
        return 3
    return 4 if remaining == 8 else min(remaining, TILE_ROWS)


# Copy a matrix into dense panels, each `rows` by `width` bytes, a whole number of vectors. Rows are
# padded with zeros to the end of their last vector.
cdef void pack(
    DType dtype, RawMatrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil

# Convert a Sheet from planes to vectors and back. Lanes that have no plane get zeros.
cdef void into_lanes(DType dtype, Sheet sheet) noexcept nogil
cdef void out_of_lanes(DType dtype, Sheet sheet) noexcept nogil

# A product as a sum of outer products. Rows of `b` and `out` are dense, and rows of the addend
# dense or constant. With `packed`, b.data holds panels of `panel_bytes`. With `batch`, each tile
# runs through the whole batch.
cdef void outer_tiles(const Product* block, bint packed, const BatchDim* batch) noexcept nogil

# The same for one packed panel, while as many bytes as it has are fetched from `next`.
cdef void outer_panel(const Product* block, const char* next) noexcept nogil

# Inner products. Rows of `a` and columns of `b` are dense.
cdef void inner_tiles(const Product* block) noexcept nogil

# A few rows times a `b` with dense rows, which is read as several long sequential runs: memory
# delivers those twice as fast as neighbouring rows. The result must fit WIDENED_SUMS floats.
cdef void stream_tiles(const Product* block) noexcept nogil

# A product in FLOAT32, with `b` widened from a 16-bit `dtype` as it is read. It needs AVX2. Either
# the layout is that of `inner_tiles`, or `b` has dense rows and the result fits WIDENED_SUMS.
cdef void widening_tiles(const Product* block, DType dtype) noexcept nogil

# A batch of products that are 1 by 1, of dense vectors.
cdef void dots(const Product* first, BatchDim dim) noexcept nogil

# a @ b for integers, with any strides.
cdef void integer_rows(const Product* block) noexcept nogil

# Finish a product from `count` dense m by n terms of a @ b, adding them in double.
cdef void add_terms(const Product* product, const char* terms, int64_t count) noexcept nogil
