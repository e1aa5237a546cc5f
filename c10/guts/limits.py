"""The range and precision of each numeric dtype."""

from __future__ import annotations

from c10.guts.dtype import dtype, dtypes, get_default_dtype

# Bits of mantissa and the largest exponent.
_FLOATS = {
    "float8_e4m3fn": (3, 7), "float8_e5m2": (2, 15), "float16": (10, 15), "bfloat16": (7, 127),
    "float32": (23, 127), "float64": (52, 1023),
}  # fmt: skip


class _Limits:
    _shown: tuple[str, ...]

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._shown}
        fields = ", ".join(
            f"{name}={value:{'g' if isinstance(value, float) else ''}}"
            for name, value in values.items()
        )
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class finfo(_Limits):
    """The limits of a floating dtype, by default the default one."""

    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny", "dtype")

    def __init__(self, type: dtype | None = None) -> None:
        type = get_default_dtype() if type is None else dtypes["float64"] if type is float else type
        type = type.to_real() if isinstance(type, dtype) else type
        if not (isinstance(type, dtype) and type.name in _FLOATS):
            raise TypeError(f"finfo: expected a floating dtype, got {type!r}")
        mantissa, exponent = _FLOATS[type.name]
        self.eps = 2.0**-mantissa
        self.max = (2 - self.eps) * 2.0**exponent
        if type.name.endswith("fn"):  # The exponent that others keep for infinity holds numbers.
            self.max = (2 - 2 * self.eps) * 2.0 ** (exponent + 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = 10.0 ** -int(mantissa * 0.30103)
        self.bits, self.dtype = 8 * type.itemsize, type.name


class iinfo(_Limits):
    """The limits of an integer dtype."""

    _shown = ("min", "max", "dtype")

    def __init__(self, type: dtype) -> None:
        if not (isinstance(type, dtype) and "int" in type.name):
            raise TypeError(f"iinfo: expected an integer dtype, got {type!r}")
        self.bits, self.dtype = 8 * type.itemsize, type.name
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1
