# Element types. C code passes a DType code; Python sees one `dtype` object for each code.

# Ordered by kind, then width. Complex types will follow FLOAT64.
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
    DTYPE_COUNT

cdef enum Kind:
    BOOLEAN
    INTEGRAL
    FLOATING


cdef class dtype:
    cdef DType code
    cdef readonly str name

cdef tuple DTYPES  # the object of each code
cdef DType default_float


cdef inline dtype dtype_of(int code):
    return <dtype>DTYPES[code]


cdef inline int itemsize(int code) noexcept nogil:
    return (<const char*>b"\1\1\1\2\4\10\2\2\4\10")[code]


cdef inline Kind kind_of(int code) noexcept nogil:
    return FLOATING if code >= FLOAT16 else BOOLEAN if code == BOOL else INTEGRAL


cdef inline bint is_floating(int code) noexcept nogil:
    return code >= FLOAT16


cdef inline DType arithmetic_dtype(int code) noexcept nogil:
    """The type that arithmetic runs in: the 16-bit floats have none of their own."""
    return FLOAT32 if code == FLOAT16 or code == BFLOAT16 else <DType>code


cdef inline DType promote(int a, int b) noexcept nogil:
    """The smallest type that holds both."""
    if a > b:
        a, b = b, a
    if a == UINT8 and b == INT8:
        return INT16
    return FLOAT32 if a == FLOAT16 and b == BFLOAT16 else <DType>b
