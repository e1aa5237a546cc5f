# A strided matrix of float32, float64 or a complex dtype, as the factorisations pass it around.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType

cdef enum:
    TRIANGLE_ROWS = 32  # the most that one substitution takes

cdef struct Matrix:
    char* data
    int dtype
    int m
    int n
    int64_t row  # strides, in elements
    int64_t column
    int64_t step  # to the next matrix of a batch


cdef inline int element_size(Matrix a) noexcept nogil:
    return 4 if a.dtype == DType.FLOAT32 else 16 if a.dtype == DType.COMPLEX128 else 8


cdef inline char* element(Matrix a, int64_t i, int64_t j) noexcept nogil:
    return a.data + (i * a.row + j * a.column) * element_size(a)


cdef inline Matrix part(Matrix a, int i, int j, int m, int n) noexcept nogil:
    """The m by n block whose corner is (i, j)."""
    return Matrix(element(a, i, j), a.dtype, m, n, a.row, a.column, a.step)


cdef inline Matrix beyond(Matrix a, int i, int j) noexcept nogil:
    return part(a, i, j, a.m - i, a.n - j)


cdef inline Matrix transposed(Matrix a) noexcept nogil:
    return Matrix(a.data, a.dtype, a.n, a.m, a.column, a.row, a.step)


cdef inline Matrix upside_down(Matrix a) noexcept nogil:
    return Matrix(element(a, a.m - 1, 0), a.dtype, a.m, a.n, -a.row, a.column, a.step)


cdef inline Matrix backwards(Matrix a) noexcept nogil:
    """Rows and columns both reversed, which turns a lower triangle into an upper one."""
    return transposed(upside_down(transposed(upside_down(a))))


cdef inline Matrix component(Matrix a, bint imaginary) noexcept nogil:
    """The real or the imaginary part of a complex matrix."""
    cdef int dtype = DType.FLOAT32 if a.dtype == DType.COMPLEX64 else DType.FLOAT64
    cdef char* data = a.data + imaginary * element_size(a) // 2
    return Matrix(data, dtype, a.m, a.n, 2 * a.row, 2 * a.column, 2 * a.step)


cdef inline Matrix as_real(Matrix a) noexcept nogil:
    """A complex matrix with dense columns as a real one twice as tall, and a real one as it is."""
    if a.dtype == DType.COMPLEX64 or a.dtype == DType.COMPLEX128:
        a = component(a, False)
        a.m, a.row = 2 * a.m, 1
    return a


# `get` and `put` take real matrices.

cdef inline double get(Matrix a, int i, int j) noexcept nogil:
    cdef int64_t at = i * a.row + j * a.column
    return (<float*>a.data)[at] if a.dtype == DType.FLOAT32 else (<double*>a.data)[at]


cdef inline void put(Matrix a, int i, int j, double value) noexcept nogil:
    if a.dtype == DType.FLOAT32:
        (<float*>a.data)[i * a.row + j * a.column] = <float>value
    else:
        (<double*>a.data)[i * a.row + j * a.column] = value
