"""The wider signatures of the hottest ops, compiled because small calls feel them."""

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_floating
from c10.guts.tensor_impl cimport is_tracked
from c10.op.dispatch cimport Op

from c10.op.elementwise import arithmetic, clamp as bounds, exponential, rounding
from c10.op.nn import activation
from c10.op.reduce import statistics
from c10.op.table import ops

cdef Op clamp = bounds.clamp, clamp_min = bounds.clamp_min, clamp_max = bounds.clamp_max
cdef Op power = exponential.power
cdef dict ROUNDING_MODES = {
    None: arithmetic.div, "floor": rounding.floor_divide, "trunc": rounding.div_trunc
}
cdef dict RECORDED_POWERS = exponential.RECORDED_POWERS
cdef dict COMMON_POWERS = {
    -1: arithmetic.reciprocal,
    -0.5: exponential.rsqrt,
    0.5: exponential.sqrt,
    2: exponential.square,
    3: exponential.cube,
}


cdef inline bint holds_floats(operand) noexcept:
    return isinstance(operand, Tensor) and is_floating((<Tensor>operand).impl.dtype)


cdef object checked_alpha(str op, input, other, alpha):
    if not isinstance(alpha, bool) and holds_floats(input):
        return alpha
    result = ops.result_type(input, other)
    if result.name == "bool":
        if not isinstance(alpha, float):
            return alpha != 0
    elif isinstance(alpha, bool):
        raise RuntimeError(f"{op}: expected a numeric alpha for {result}, got {alpha}")
    if isinstance(alpha, float) and not result.is_floating_point:
        raise RuntimeError(f"{op}: expected an integer alpha for {result}, got {alpha}")
    return alpha


def _take_alpha(Op op, Op scaled):
    @op.overload
    def front(input: Operand, other: Operand, *, alpha: Number = 1) -> tuple:
        if type(alpha) is int and alpha == 1:
            return op, input, other
        return scaled, input, other, checked_alpha(op.name, input, other, alpha)


def _take_inplace(Op op):
    @op.overload
    def front(input: Tensor, inplace: bool = False) -> tuple:
        return op.in_place if inplace else op, input


def _take_unbiased(Op op):
    @op.overload
    def front(
        input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *,
        correction: float | None = None,
    ) -> tuple:
        if type(dim) is bool and unbiased is None:
            dim, unbiased = None, dim
        if correction is None:
            correction = 0.0 if unbiased is False else 1.0
        elif unbiased is not None:
            raise TypeError(f"{op.name}: expected one of 'unbiased' and 'correction', got both")
        return op, input, (dim,) if type(dim) is int else dim, correction, keepdim


for _name in ("var", "std", "var_mean", "std_mean"):
    _take_unbiased(getattr(statistics, _name))
_take_alpha(arithmetic.add, arithmetic.add_scaled)
_take_alpha(arithmetic.sub, arithmetic.sub_scaled)
for _name in ("relu", "silu", "mish", "hardsigmoid", "hardswish"):
    _take_inplace(getattr(activation, _name))


@arithmetic.div.overload
def _div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> tuple:
    if rounding_mode not in ROUNDING_MODES:
        raise RuntimeError(
            f"div: expected rounding_mode None, 'trunc' or 'floor', got {rounding_mode!r}"
        )
    return ROUNDING_MODES[rounding_mode], input, other


@power.overload(always=True)
def _pow(input: Operand, exponent: Operand) -> tuple:
    if not (isinstance(exponent, (int, float)) and isinstance(input, Tensor)):
        return power, input, exponent
    if not holds_floats(input):
        if isinstance(exponent, float):
            return power, input, exponent
        if exponent < 0:
            raise RuntimeError(f"pow: expected no negative power of integers, got {exponent}")
        if isinstance(exponent, bool) and (<Tensor>input).impl.dtype == DType.BOOL:
            return ops.bitwise_or, input, not exponent
    common = COMMON_POWERS.get(exponent)
    if is_tracked((<Tensor>input).impl):
        common = RECORDED_POWERS.get(exponent, common)
    return (power, input, exponent) if common is None else (common, input)


@clamp.overload
def _clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> tuple:
    if min is None and max is None:
        raise RuntimeError("clamp: expected a min or a max, got neither")
    if min is None:
        return clamp_max, input, max
    return (clamp_min, input, min) if max is None else (clamp, input, min, max)
