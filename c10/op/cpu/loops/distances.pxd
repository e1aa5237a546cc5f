from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType

cdef enum:
    STRIPE = 64  # second points whose gradients one task takes

# The distances from some points to each of `columns` others. All arrays are dense.
cdef struct Distances:
    DType dtype  # float32 or float64
    double p  # 1, 2 or infinity; only 2 can use products
    int64_t columns
    int64_t length  # of a point
    char* out
    const char* first
    const char* second
    # Either `out` holds the points' products, and these their squares, all from one origin...
    const char* first_squares
    const char* second_squares
    # ...or this is not NULL, and holds the second points as columns.
    const char* transposed

# Write some rows of distances. `scratch` has room for one point.
cdef void finish_distances(
    const Distances* job, int64_t begin, int64_t end, void* scratch
) noexcept nogil

# For a p of 1 or infinity, add to the gradients of `n` second points from `start`. `into` has a row
# of STRIPE for each coordinate, so that threads share no cache line. `grad` is laid out as `out`,
# which holds the distances from `rows` first points.
cdef void add_gradients(
    const Distances* job, char* into, const char* grad, int64_t rows, int64_t start, int64_t n
) noexcept nogil
