# One number of any kind, kept exactly: an int64 never passes through a double.

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from libc.math cimport fabs, isfinite
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t

from c10.guts.dtype cimport DType, Kind, itemsize, kind_of
from c10.guts.half cimport from_bfloat16, from_float16, to_bfloat16, to_float16


cdef struct Scalar:
    Kind kind
    int64_t integer  # both fields are set; `kind` says which one is exact
    double real


cdef inline Scalar real_scalar(double value) noexcept nogil:
    cdef Scalar scalar
    scalar.kind, scalar.real = Kind.FLOATING, value
    scalar.integer = <int64_t>value if fabs(value) < 9223372036854775808.0 else INT64_MIN
    return scalar


cdef inline Scalar integer_scalar(int64_t value, Kind kind) noexcept nogil:
    cdef Scalar scalar
    scalar.kind, scalar.integer, scalar.real = kind, value, <double>value
    return scalar


cdef inline Kind kind_of_number(number) noexcept:
    if not isinstance(number, int):  # tests one flag, whereas the test for float walks the bases
        return Kind.FLOATING
    return Kind.BOOLEAN if number is True or number is False else Kind.INTEGRAL


cdef inline int unpack_scalar(number, Scalar* scalar) except -1:
    """From a Python bool, int or float."""
    if not isinstance(number, int) and PyFloat_Check(number):
        scalar[0] = real_scalar(PyFloat_AS_DOUBLE(number))
    else:
        scalar[0] = integer_scalar(number, kind_of_number(number))
    return 0


cdef inline object pack_scalar(Scalar scalar):
    if scalar.kind == Kind.FLOATING:
        return scalar.real
    if scalar.kind == Kind.BOOLEAN:
        return scalar.integer != 0
    return scalar.integer


cdef inline Scalar load_scalar(const void* source, int dtype) noexcept nogil:
    cdef int64_t value
    if dtype == DType.FLOAT32:
        return real_scalar((<const float*>source)[0])
    elif dtype == DType.FLOAT64:
        return real_scalar((<const double*>source)[0])
    elif dtype == DType.FLOAT16:
        return real_scalar(from_float16((<const uint16_t*>source)[0]))
    elif dtype == DType.BFLOAT16:
        return real_scalar(from_bfloat16((<const uint16_t*>source)[0]))
    elif dtype == DType.INT64:
        value = (<const int64_t*>source)[0]
    elif dtype == DType.INT32:
        value = (<const int32_t*>source)[0]
    elif dtype == DType.INT16:
        value = (<const int16_t*>source)[0]
    elif dtype == DType.INT8:
        value = (<const int8_t*>source)[0]
    elif dtype == DType.UINT8:
        value = (<const uint8_t*>source)[0]
    else:
        value = (<const uint8_t*>source)[0] != 0
    return integer_scalar(value, kind_of(dtype))


cdef inline void store_scalar(void* into, int dtype, Scalar scalar) noexcept nogil:
    """Integers wrap and floats round, as in a cast."""
    if dtype == DType.FLOAT32:
        (<float*>into)[0] = <float>scalar.real
    elif dtype == DType.FLOAT64:
        (<double*>into)[0] = scalar.real
    elif dtype == DType.FLOAT16:
        (<uint16_t*>into)[0] = to_float16(<float>scalar.real)
    elif dtype == DType.BFLOAT16:
        (<uint16_t*>into)[0] = to_bfloat16(<float>scalar.real)
    elif dtype == DType.INT64:
        (<int64_t*>into)[0] = scalar.integer
    elif dtype == DType.INT32:
        (<int32_t*>into)[0] = <int32_t>scalar.integer
    elif dtype == DType.INT16:
        (<int16_t*>into)[0] = <int16_t>scalar.integer
    elif dtype == DType.BOOL:
        (<uint8_t*>into)[0] = scalar.real != 0
    else:
        (<uint8_t*>into)[0] = <uint8_t>scalar.integer


cdef inline bint scalar_fits(Scalar scalar, int dtype) noexcept nogil:
    """Whether the value lies in the dtype's range. Floating types hold inf and NaN."""
    cdef double limit
    if dtype == DType.BOOL or dtype == DType.FLOAT64:
        return True
    if kind_of(dtype) == Kind.FLOATING:
        limit = 65504.0 if dtype == DType.FLOAT16 else 3.4028235677973362e38
        return fabs(scalar.real) <= limit or not isfinite(scalar.real)
    if dtype == DType.UINT8:
        return 0 <= scalar.real <= 255
    if dtype == DType.INT64 and scalar.kind != Kind.FLOATING:
        return True
    limit = 2.0 * (<int64_t>1 << (8 * itemsize(dtype) - 2))
    return -limit <= scalar.real < limit
