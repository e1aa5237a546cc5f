"""Public signatures that are wider than an op's own, such as `add(..., alpha=)`.

Each is applied in the file that declares its op. They are compiled to keep small calls fast.
"""

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_complex, is_differentiable
from c10.guts.tensor_impl cimport is_tracked
from c10.op.dispatch cimport Op

from c10.op.table import ops


cdef inline bint holds_floats(operand) noexcept:
    return isinstance(operand, Tensor) and is_differentiable((<Tensor>operand).impl.dtype)


cdef object checked_alpha(str op, input, other, alpha):
    if not isinstance(alpha, bool) and holds_floats(input):
        return alpha
    result = ops.result_type(input, other)
    if result.name == "bool":
        if not isinstance(alpha, float):
            return alpha != 0
    elif isinstance(alpha, bool):
        raise RuntimeError(f"{op}: expected a numeric alpha for {result}, got {alpha}")
    if isinstance(alpha, float) and not result.is_differentiable:
        raise RuntimeError(f"{op}: expected an integer alpha for {result}, got {alpha}")
    return alpha


def take_alpha(Op op, Op scaled):
    @op.overload
    def front(input: Operand, other: Operand, *, alpha: Number = 1) -> tuple:
        if type(alpha) is int and alpha == 1:
            return op, input, other
        return scaled, input, other, checked_alpha(op.name, input, other, alpha)


def take_inplace(Op op):
    @op.overload
    def front(input: Tensor, inplace: bool = False) -> tuple:
        return op.in_place if inplace else op, input


def take_unbiased(Op op):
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


def take_rounding_mode(Op div, dict by_mode):
    @div.overload
    def front(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> tuple:
        if rounding_mode not in by_mode:
            raise RuntimeError(
                f"div: expected rounding_mode None, 'trunc' or 'floor', got {rounding_mode!r}"
            )
        return by_mode[rounding_mode], input, other


cdef inline bint holds_complex(operand) noexcept:
    if isinstance(operand, Tensor):
        return is_complex((<Tensor>operand).impl.dtype)
    return type(operand) is type(1j)


def take_common_powers(Op power, dict by_exponent, dict if_tracked):
    @power.overload(always=True)
    def front(input: Operand, exponent: Operand) -> tuple:
        if holds_complex(exponent) and not holds_complex(input):
            # A negative base lies on the logarithm's cut, so its derivative needs a signed zero.
            dtype = ops.result_type(input, exponent)
            input = input.to(dtype) if isinstance(input, Tensor) else input + 0j
        if not (isinstance(exponent, (int, float)) and isinstance(input, Tensor)):
            return power, input, exponent
        if not holds_floats(input):
            if isinstance(exponent, float):
                return power, input, exponent
            if exponent < 0:
                raise RuntimeError(f"pow: expected no negative power of integers, got {exponent}")
            if isinstance(exponent, bool) and (<Tensor>input).impl.dtype == DType.BOOL:
                return ops.bitwise_or, input, not exponent
        common = by_exponent.get(exponent)
        if is_tracked((<Tensor>input).impl):
            common = if_tracked.get(exponent, common)
        return (power, input, exponent) if common is None else (common, input)


def take_one_bound(Op clamp, Op clamp_min, Op clamp_max):
    @clamp.overload
    def front(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> tuple:
        if min is None and max is None:
            raise RuntimeError("clamp: expected a min or a max, got neither")
        if min is None:
            return clamp_max, input, max
        return (clamp_min, input, min) if max is None else (clamp, input, min, max)
