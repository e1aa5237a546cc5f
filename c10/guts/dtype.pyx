"""The table of element types, their promotion and the default floating type."""

from libc.math cimport fabs, isfinite
from libc.stdint cimport INT64_MIN, uint16_t, uint32_t

from c10.guts.float8 cimport from_float8, to_float8

from c10.guts.checks import check, internal_assert


cdef class dtype:
    """The type of a tensor's elements, such as `c10.float32`."""

    def __init__(self, *args):
        raise TypeError("dtype: there are no new dtypes; use one such as c10.float32")

    @property
    def itemsize(self) -> int:
        return itemsize(self.code)

    @property
    def is_floating_point(self) -> bool:
        return is_floating(self.code)

    @property
    def is_complex(self) -> bool:
        return is_complex(self.code)

    @property
    def is_basic(self) -> bool:
        """Whether it is bool, uint8, a signed integer or a float of 16 bits or more."""
        return is_basic(self.code)

    @property
    def is_signed(self) -> bool:
        return is_signed(self.code)

    @property
    def is_differentiable(self) -> bool:
        """Whether tensors of this dtype can have gradients."""
        return is_differentiable(self.code)

    def to_real(self) -> dtype:
        """The dtype of the real part of an element."""
        return dtype_of(real_dtype(self.code))

    def to_complex(self) -> dtype:
        """The narrowest complex dtype that holds the values of this one."""
        return dtype_of(complex_dtype(self.code))

    def __repr__(self):
        return f"c10.{self.name}"

    def __reduce__(self):
        return self.name

    @property
    def __module__(self):
        return "c10"


cdef tuple EIGHT_BIT = (FLOAT8_E4M3FN, FLOAT8_E5M2), HALVES = (FLOAT16, BFLOAT16)
# Code, name, kind, bytes, signed, real part, arithmetic, and the nearest dtypes it promotes to.
cdef tuple BASIC = (
    (BOOL,     "bool",     BOOLEAN,  1, False, BOOL,     BOOL,    (UINT8, INT8)),
    (UINT8,    "uint8",    INTEGRAL, 1, False, UINT8,    UINT8,   (INT16, UINT16)),
    (INT8,     "int8",     INTEGRAL, 1, True,  INT8,     INT8,    (INT16,)),
    (INT16,    "int16",    INTEGRAL, 2, True,  INT16,    INT16,   (INT32,)),
    (INT32,    "int32",    INTEGRAL, 4, True,  INT32,    INT32,   (INT64,)),
    (INT64,    "int64",    INTEGRAL, 8, True,  INT64,    INT64,   EIGHT_BIT),
    (FLOAT16,  "float16",  FLOATING, 2, True,  FLOAT16,  FLOAT32, (FLOAT32,)),
    (BFLOAT16, "bfloat16", FLOATING, 2, True,  BFLOAT16, FLOAT32, (FLOAT32,)),
    (FLOAT32,  "float32",  FLOATING, 4, True,  FLOAT32,  FLOAT32, (FLOAT64, COMPLEX64)),
    (FLOAT64,  "float64",  FLOATING, 8, True,  FLOAT64,  FLOAT64, (COMPLEX128,)),
)
cdef tuple TABLE = BASIC + (
    (COMPLEX64,  "complex64",  COMPLEX,  8,  True,  FLOAT32, COMPLEX64,  (COMPLEX128,)),
    (COMPLEX128, "complex128", COMPLEX,  16, True,  FLOAT64, COMPLEX128, ()),
    (UINT16,     "uint16",     INTEGRAL, 2,  False, UINT16,  INT32,      (UINT32, INT32)),
    (UINT32,     "uint32",     INTEGRAL, 4,  False, UINT32,  INT64,      (UINT64, INT64)),
    (UINT64,     "uint64",     INTEGRAL, 8,  False, UINT64,  UINT64,     EIGHT_BIT),
    (FLOAT8_E4M3FN, "float8_e4m3fn", FLOATING, 1, True, FLOAT8_E4M3FN, FLOAT32, HALVES),
    (FLOAT8_E5M2,   "float8_e5m2",   FLOATING, 1, True, FLOAT8_E5M2,   FLOAT32, HALVES),
)

# Every dtype by name.
dtypes = {}


cdef uint64_t reachable_from(int code, dict nearest) except 0:
    """A bit for the dtype, and for each dtype that it promotes to."""
    cdef uint64_t reachable = <uint64_t>1 << code
    for wider in nearest[code]:
        reachable |= reachable_from(wider, nearest)
    return reachable


cdef tuple load_table():
    cdef uint64_t reachable[<int>DTYPE_COUNT]
    cdef list objects = [None] * DTYPE_COUNT
    cdef dict nearest = {row[0]: row[-1] for row in TABLE}
    cdef int code, other, common
    cdef DTypeRow* at
    cdef dtype made
    for code, name, kind, size, has_sign, real, arithmetic, _ in TABLE:
        at = &DTYPE_ROWS[code]
        internal_assert(size <= sizeof(Element), "an Element can't hold {}", name)
        at.kind, at.size, at.is_signed = kind, size, has_sign
        at.real, at.arithmetic, at.is_differentiable = real, arithmetic, at.kind >= FLOATING
        dtypes[name] = objects[code] = made = dtype.__new__(dtype)
        made.code, made.name, reachable[code] = <DType>code, name, reachable_from(code, nearest)
    internal_assert(None not in objects, "a dtype has no row")
    for row in BASIC:
        DTYPE_ROWS[<int>row[0]].is_basic = True
    # Two dtypes promote to the one that reaches exactly what both of them reach. Where there is
    # none, as for uint64 and a signed integer, they promote to float64, as in NumPy.
    for code in range(<int>DTYPE_COUNT):
        for other in range(<int>DTYPE_COUNT):
            for common in range(<int>DTYPE_COUNT):
                if reachable[common] == reachable[code] & reachable[other]:
                    PROMOTED[code][other] = common
                    break
            else:
                PROMOTED[code][other] = FLOAT64
        DTYPE_ROWS[code].paired = promote(code, COMPLEX64)
    return tuple(objects)


DTYPES, default_float = load_table(), FLOAT32


cdef void read_element(
    const void* source, int code, int64_t* integer, double* parts
) noexcept nogil:
    cdef uint64_t bits = 0
    if code == COMPLEX64:
        parts[0], parts[1] = (<const float*>source)[0], (<const float*>source)[1]
    elif code == COMPLEX128:
        parts[0], parts[1] = (<const double*>source)[0], (<const double*>source)[1]
    elif is_floating(code):
        parts[0], parts[1] = from_float8((<const uint8_t*>source)[0], code == FLOAT8_E5M2), 0
    else:
        if code == UINT16:
            bits = (<const uint16_t*>source)[0]
        elif code == UINT32:
            bits = (<const uint32_t*>source)[0]
        elif code == UINT64:
            bits = (<const uint64_t*>source)[0]
        parts[0], parts[1] = <double>bits, 0
    integer[0] = <int64_t>bits


cdef void write_element(
    void* into, int code, int64_t integer, double real, double imag
) noexcept nogil:
    if code == COMPLEX64:
        (<float*>into)[0], (<float*>into)[1] = <float>real, <float>imag
    elif code == COMPLEX128:
        (<double*>into)[0], (<double*>into)[1] = real, imag
    elif code == UINT16:
        (<uint16_t*>into)[0] = <uint16_t>integer
    elif code == UINT32:
        (<uint32_t*>into)[0] = <uint32_t>integer
    elif code == UINT64:
        if integer == INT64_MIN and 0 < real < 2.0 ** 64:  # a float that int64 can't hold
            integer = <int64_t><uint64_t>real
        (<int64_t*>into)[0] = integer
    else:
        (<uint8_t*>into)[0] = to_float8(<float>real, code == FLOAT8_E5M2)


cdef inline bint fits_float32(double value) noexcept nogil:
    return fabs(value) <= 3.4028235677973362e38 or not isfinite(value)


cdef bint is_in_range(int code, int64_t integer, double real, double imag) noexcept nogil:
    if is_complex(code):
        return code == COMPLEX128 or fits_float32(real) and fits_float32(imag)
    if kind_of(code) == INTEGRAL:
        # The largest uint64 rounds to 2**64 as a double.
        return 0 <= real < 256.0 ** itemsize(code) or real == 2.0 ** 64 and -1024 <= integer < 0
    return fabs(real) <= (57344 if code == FLOAT8_E5M2 else 448) or not isfinite(real)


def promote_types(dtype type1 not None, dtype type2 not None) -> dtype:
    """The smallest dtype that holds the values of both."""
    return dtype_of(promote(type1.code, type2.code))


def can_cast(dtype from_ not None, dtype to not None) -> bool:
    """Whether a result of one dtype may be written to a tensor of the other."""
    return kind_of(from_.code) <= kind_of(to.code)


def get_default_dtype() -> dtype:
    """The dtype that Python floats and the factories take."""
    return dtype_of(default_float)


def set_default_dtype(d) -> None:
    """Set the dtype that Python floats and the factories take."""
    global default_float
    is_float = isinstance(d, dtype) and d.is_floating_point and d.is_basic
    check(is_float, "set_default_dtype: expected a floating dtype, got {!r}", d, error=TypeError)
    default_float = (<dtype>d).code
