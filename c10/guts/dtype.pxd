# Element types. C code passes a DType code; Python sees one `dtype` object for each code.
# Every question about a dtype is answered by its row in the table that dtype.pyx fills.

from libc.stdint cimport int64_t, uint8_t, uint64_t

# The C API exposes these numbers, so a new dtype takes the next one. Their order means nothing.
cdef enum DType:
    BOOL
    UINT8
    INT8
    INT16
    INT32
    INT64
    FLOAT16
    BFLOAT16
    FLOAT32
    FLOAT64
    COMPLEX64
    COMPLEX128
    UINT16
    UINT32
    UINT64
    FLOAT8_E4M3FN
    FLOAT8_E5M2
    DTYPE_COUNT

# A value of one kind can be cast to any later kind.
cdef enum Kind:
    BOOLEAN
    INTEGRAL
    FLOATING
    COMPLEX


# 8 bytes, so that one instruction reaches a field of any row.
cdef struct DTypeRow:
    uint8_t kind
    uint8_t size  # in bytes, at most sizeof(Element)
    uint8_t is_signed
    uint8_t is_differentiable
    uint8_t real  # the dtype of the real part
    uint8_t arithmetic  # the dtype that arithmetic runs in
    uint8_t paired  # the narrowest complex dtype that holds its values
    uint8_t is_basic  # any kernel may be given it; see Note [Diversion]


# Room for one element of any dtype.
cdef struct Element:
    uint64_t words[2]


cdef class dtype:
    cdef DType code
    cdef readonly str name

cdef DTypeRow DTYPE_ROWS[<int>DTYPE_COUNT]
cdef uint8_t PROMOTED[<int>DTYPE_COUNT][<int>DTYPE_COUNT]
cdef tuple DTYPES  # the object of each code
cdef DType default_float

# One element of a dtype that is not basic, from and to the fields of a Scalar.
cdef void read_element(const void* source, int code, int64_t* integer, double* parts) noexcept nogil
cdef void write_element(
    void* into, int code, int64_t integer, double real, double imag
) noexcept nogil
cdef bint is_in_range(int code, int64_t integer, double real, double imag) noexcept nogil


cdef inline dtype dtype_of(int code):
    return <dtype>DTYPES[code]


cdef inline int itemsize(int code) noexcept nogil:
    return DTYPE_ROWS[code].size


cdef inline Kind kind_of(int code) noexcept nogil:
    return <Kind>DTYPE_ROWS[code].kind


cdef inline bint is_floating(int code) noexcept nogil:
    return DTYPE_ROWS[code].kind == FLOATING


cdef inline bint is_complex(int code) noexcept nogil:
    return DTYPE_ROWS[code].kind == COMPLEX


cdef inline bint is_basic(int code) noexcept nogil:
    return DTYPE_ROWS[code].is_basic


cdef inline bint is_signed(int code) noexcept nogil:
    return DTYPE_ROWS[code].is_signed


cdef inline bint is_differentiable(int code) noexcept nogil:
    """Whether tensors of the dtype can have gradients."""
    return DTYPE_ROWS[code].is_differentiable


cdef inline DType real_dtype(int code) noexcept nogil:
    return <DType>DTYPE_ROWS[code].real


cdef inline DType complex_dtype(int code) noexcept nogil:
    return <DType>DTYPE_ROWS[code].paired


cdef inline DType arithmetic_dtype(int code) noexcept nogil:
    """The dtype that arithmetic runs in: the 16-bit floats compute in float32."""
    return <DType>DTYPE_ROWS[code].arithmetic


cdef inline DType promote(int a, int b) noexcept nogil:
    """The smallest dtype that both promote to."""
    return <DType>PROMOTED[a][b]
