# One number of any kind, kept exactly: an integer never passes through a double.

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport fabs, isfinite
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

from c10.guts.dtype cimport (
    DType, Kind, is_basic, is_in_range, itemsize, kind_of, read_element, write_element,
)
from c10.guts.half cimport from_bfloat16, from_float16, to_bfloat16, to_float16

cdef extern from "Python.h":
    bint PyComplex_CheckExact(object)
    object PyComplex_FromDoubles(double real, double imag)
    double PyComplex_RealAsDouble(object)
    double PyComplex_ImagAsDouble(object)


cdef struct Scalar:
    Kind kind
    # All fields are set; `kind` says which are exact. From 2**63 on, `integer` wraps.
    int64_t integer
    double real
    double imag


cdef inline Scalar real_scalar(double value) noexcept nogil:
    cdef Scalar scalar
    scalar.kind, scalar.real, scalar.imag = Kind.FLOATING, value, 0
    scalar.integer = <int64_t>value if fabs(value) < 9223372036854775808.0 else INT64_MIN
    return scalar


cdef inline Scalar integer_scalar(int64_t value, Kind kind) noexcept nogil:
    cdef Scalar scalar
    scalar.kind, scalar.integer, scalar.real, scalar.imag = kind, value, <double>value, 0
    return scalar


cdef inline Kind kind_of_number(number) noexcept:
    if not isinstance(number, int):  # tests one flag, whereas the test for float walks the bases
        return Kind.COMPLEX if PyComplex_CheckExact(number) else Kind.FLOATING
    return Kind.BOOLEAN if number is True or number is False else Kind.INTEGRAL


cdef inline int unpack_scalar(number, Scalar* scalar) except -1:
    """From a Python bool, int, float or complex."""
    cdef int overflow = 0
    if not isinstance(number, int) and PyFloat_Check(number):
        scalar[0] = real_scalar(PyFloat_AS_DOUBLE(number))
    elif PyComplex_CheckExact(number):
        scalar[0] = real_scalar(PyComplex_RealAsDouble(number))
        scalar.kind, scalar.imag = Kind.COMPLEX, PyComplex_ImagAsDouble(number)
    else:
        scalar[0] = integer_scalar(
            PyLong_AsLongLongAndOverflow(number, &overflow), kind_of_number(number)
        )
        if overflow:
            scalar.integer = <int64_t><uint64_t>number
            scalar.real = <double><uint64_t>scalar.integer
    return 0


cdef inline object pack_scalar(Scalar scalar):
    if scalar.kind == Kind.FLOATING:
        return scalar.real
    if scalar.kind == Kind.BOOLEAN:
        return scalar.integer != 0
    if scalar.kind == Kind.COMPLEX:
        return PyComplex_FromDoubles(scalar.real, scalar.imag)
    if scalar.integer < 0 < scalar.real:
        return <uint64_t>scalar.integer
    return scalar.integer


cdef inline Scalar load_other_scalar(const void* source, int dtype) noexcept nogil:
    cdef int64_t integer
    cdef double parts[2]
    read_element(source, dtype, &integer, parts)
    cdef Scalar scalar = real_scalar(parts[0])
    scalar.kind, scalar.imag = kind_of(dtype), parts[1]
    if scalar.kind == Kind.INTEGRAL:
        scalar.integer = integer
    return scalar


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
    elif dtype == DType.BOOL:
        value = (<const uint8_t*>source)[0] != 0
    else:
        return load_other_scalar(source, dtype)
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
        (<uint8_t*>into)[0] = scalar.real != 0 or scalar.imag != 0
    elif dtype == DType.UINT8 or dtype == DType.INT8:
        (<uint8_t*>into)[0] = <uint8_t>scalar.integer
    else:
        write_element(into, dtype, scalar.integer, scalar.real, scalar.imag)


cdef inline bint scalar_fits(Scalar scalar, int dtype) noexcept nogil:
    """Whether the value lies in the dtype's range. Floating types hold inf and NaN."""
    cdef double limit
    if scalar.imag != 0 and kind_of(dtype) != Kind.COMPLEX:
        return dtype == DType.BOOL
    if dtype == DType.BOOL or dtype == DType.FLOAT64:
        return True
    if dtype != DType.FLOAT32 and not is_basic(dtype):
        return is_in_range(dtype, scalar.integer, scalar.real, scalar.imag)
    if kind_of(dtype) == Kind.FLOATING:
        limit = 65504.0 if dtype == DType.FLOAT16 else 3.4028235677973362e38
        return fabs(scalar.real) <= limit or not isfinite(scalar.real)
    if dtype == DType.UINT8:
        return 0 <= scalar.real <= 255
    if dtype == DType.INT64 and scalar.kind < Kind.FLOATING:
        return not scalar.integer < 0 < scalar.real
    limit = 2.0 * (<int64_t>1 << (8 * itemsize(dtype) - 2))
    return -limit <= scalar.real < limit
