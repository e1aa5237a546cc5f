"""Element types, their promotion and the default floating type."""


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
        return False

    @property
    def is_signed(self) -> bool:
        return self.code > UINT8

    def __repr__(self):
        return f"c10.{self.name}"

    def __reduce__(self):
        return self.name

    @property
    def __module__(self):
        return "c10"


cdef dtype declare(int code, str name):
    cdef dtype made = dtype.__new__(dtype)
    made.code, made.name = <DType>code, name
    return made


cdef str NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = tuple([declare(code, name) for code, name in enumerate(NAMES.split())])
default_float = FLOAT32

# Every dtype by name, in the order of their codes.
dtypes = dict(zip(NAMES.split(), DTYPES))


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
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise TypeError(f"set_default_dtype: expected a floating dtype, got {d!r}")
    default_float = (<dtype>d).code
