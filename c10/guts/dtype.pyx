"""The table of element types, their promotion and the default floating type."""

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
        return kind_of(self.code) == COMPLEX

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

    def __repr__(self):
        return f"c10.{self.name}"

    def __reduce__(self):
        return self.name

    @property
    def __module__(self):
        return "c10"


# Code, name, kind, bytes, signed, real part, arithmetic, and the nearest dtypes it promotes to.
cdef tuple TABLE = (
    (BOOL,     "bool",     BOOLEAN,  1, False, BOOL,     BOOL,    (UINT8, INT8)),
    (UINT8,    "uint8",    INTEGRAL, 1, False, UINT8,    UINT8,   (INT16,)),
    (INT8,     "int8",     INTEGRAL, 1, True,  INT8,     INT8,    (INT16,)),
    (INT16,    "int16",    INTEGRAL, 2, True,  INT16,    INT16,   (INT32,)),
    (INT32,    "int32",    INTEGRAL, 4, True,  INT32,    INT32,   (INT64,)),
    (INT64,    "int64",    INTEGRAL, 8, True,  INT64,    INT64,   (FLOAT16, BFLOAT16)),
    (FLOAT16,  "float16",  FLOATING, 2, True,  FLOAT16,  FLOAT32, (FLOAT32,)),
    (BFLOAT16, "bfloat16", FLOATING, 2, True,  BFLOAT16, FLOAT32, (FLOAT32,)),
    (FLOAT32,  "float32",  FLOATING, 4, True,  FLOAT32,  FLOAT32, (FLOAT64,)),
    (FLOAT64,  "float64",  FLOATING, 8, True,  FLOAT64,  FLOAT64, ()),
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
    # Two dtypes promote to the one that reaches exactly what both of them reach.
    for code in range(<int>DTYPE_COUNT):
        for other in range(<int>DTYPE_COUNT):
            for common in range(<int>DTYPE_COUNT):
                if reachable[common] == reachable[code] & reachable[other]:
                    PROMOTED[code][other] = common
                    break
            else:
                internal_assert(False, "{} and {} have no promotion", objects[code], objects[other])
    return tuple(objects)


DTYPES, default_float = load_table(), FLOAT32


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
    is_float = isinstance(d, dtype) and d.is_floating_point
    check(is_float, "set_default_dtype: expected a floating dtype, got {!r}", d, error=TypeError)
    default_float = (<dtype>d).code
