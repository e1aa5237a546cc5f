"""Activations. Each `_backward` op is a derivative in one pass; `outer` is the gradient."""

from __future__ import annotations

from math import pi, sqrt

from c10.op.annotations import Number, Operand, Tensor
from c10.op.declare import (
    ALL_FORMS,
    BOOLS,
    FIRST,
    FLOATS,
    FUNCTION,
    INPLACE,
    METHOD,
    NN,
    NUMBERS,
    OUT,
    TO_FLOAT,
    composite,
    declarer,
    ops,
)
from c10.op.dispatch import Op
from c10.op.elementwise.overloads import take_inplace
from c10.op.elementwise.where import where
from c10.op.pointwise import Pointwise, Rules
from c10.op.reduce.scaling import widened
from c10.op.transforms import DEFINITION, ELEMENTARY, ORDERED

activation = declarer(Pointwise, forms=NN, accepts=FLOATS, group="nn")
internal = declarer(Pointwise, forms=0, accepts=FLOATS, group="nn")


def _form(op: Op, inplace: bool) -> Op:
    return op.in_place if inplace else op


# Note [Saturated gates]
# `silu` and its like are x times a gate, which is exactly 0 or 1 beyond this size. The other factor
# is kept within it wherever it meets a 0, so that an infinite x gives the limit and not NaN.
_SATURATED = 1000


def _gated(input: Tensor, gate: Tensor) -> Tensor:
    return (input if input.is_complex() else input.clamp(min=-_SATURATED)) * gate


def _unsaturated(input: Tensor) -> Tensor:
    return input if input.is_complex() else input.clamp(-_SATURATED, _SATURATED)


# Piecewise linear and quadratic


@activation(
    group="core",
    forms=ALL_FORMS | NN,
    accepts=NUMBERS,
    refusal=RuntimeError,
    derivative=lambda grad, result: relu_backward(grad, result),
)
def relu(input: Tensor) -> Tensor:
    """max(x, 0) for each element."""
    return where(input < 0, 0, input)


@internal(group="core", derivative=lambda grad, output: relu_backward(grad, output))
def relu_backward(outer: Tensor, output: Tensor) -> Tensor:
    """The gradient through `relu`, from its output."""
    return where(output <= 0, 0, outer)


@activation(
    group="wide",
    forms=NN | FUNCTION | INPLACE,
    accepts=NUMBERS,
    derivative=lambda grad, input, threshold: where(widened(input) <= threshold, 0, grad),
    sample=lambda make, n: (make(n, n), 0.25, 2),
)
def threshold(input: Tensor, threshold: Number, value: Number) -> Tensor:
    """`value` in place of each element that is at most `threshold`."""
    if not input.is_floating_point():
        threshold, value = int(threshold), int(value)
    return where(input <= threshold, value, input)


@threshold.overload(always=True)
def _threshold(input: Tensor, threshold: Number, value: Number, inplace: bool = False) -> tuple:
    if not input.is_floating_point():
        for number in threshold, value:
            input.new_full((0,), number)  # raises if the number is outside the dtype's range
    return _form(ops.threshold, inplace), input, threshold, value


@activation(
    forms=NN | INPLACE,
    derivative=lambda grad, input, negative_slope: leaky_relu_backward(grad, input, negative_slope),
)
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Each negative element multiplied by `negative_slope`."""
    return where(input > 0, input, input * negative_slope)


@leaky_relu.overload
def _leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> tuple:
    return _form(leaky_relu, inplace), input, negative_slope


@internal(
    derivative={
        "outer": lambda grad, input, slope: leaky_relu_backward(grad, input, slope),
        "slope": lambda grad, outer, input: where(input > 0, 0, grad * outer),
    }
)
def leaky_relu_backward(outer: Tensor, input: Tensor, slope: Operand) -> Tensor:
    """The gradient through `leaky_relu`."""
    return where(input > 0, outer, outer * slope)


@composite(
    group="wide", forms=NN | FUNCTION | METHOD, sample=lambda make, n: (make(n, n), make(n)),
    autocast="lower",
)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope: one in all, or one for each channel."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: expected 1 or {channels} weights in a row, got shape {tuple(weight.shape)}"
        )
    if weight.dtype is not input.dtype:
        raise RuntimeError(f"prelu: expected weights of {input.dtype}, got {weight.dtype}")
    shape = (weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else ()
    return leaky_relu_backward(input, input, weight.view(shape))


@activation(
    forms=NN | INPLACE,
    accepts=NUMBERS,
    refusal=RuntimeError,
    promote=FIRST,
    rules=Rules.BOUNDS,
    derivative=lambda grad, input, min_val, max_val: hardtanh_backward(
        grad, input, min_val, max_val
    ),
    uints=ORDERED,
)
def hardtanh(input: Tensor, min_val: Operand = -1.0, max_val: Operand = 1.0) -> Tensor:
    """`clamp`, with no gradient at the bounds themselves."""
    return input.clamp(min_val, max_val)


@hardtanh.overload(always=True)
def _hardtanh(
    input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False
) -> tuple:
    if min_val > max_val:
        raise ValueError(f"hardtanh: expected min_val <= max_val, got {min_val} and {max_val}")
    return _form(hardtanh, inplace), input, min_val, max_val


@internal(
    derivative=lambda grad, input, low, high: hardtanh_backward(grad, input, low, high),
    sample=lambda make, n: (make(n, n), make(n, n), -0.25, 0.5),
)
def hardtanh_backward(outer: Tensor, input: Tensor, low: Number, high: Number) -> Tensor:
    """The gradient through `hardtanh`."""
    return where((input <= low) | (input >= high), 0, outer)


@composite(forms=NN, group="nn")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element kept between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


@activation(derivative=lambda grad, input: hardsigmoid_backward(grad, input))
def hardsigmoid(input: Tensor) -> Tensor:
    """x / 6 + 1 / 2 for each element, kept between 0 and 1."""
    return (input + 3).clamp(0, 6) / 6


@internal
def hardsigmoid_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `hardsigmoid`."""
    return hardtanh_backward(outer / 6, input, -3, 3)


@activation(derivative=lambda grad, input: hardswish_backward(grad, input))
def hardswish(input: Tensor) -> Tensor:
    """x * hardsigmoid(x) for each element."""
    return _gated(input, hardsigmoid(input))


@internal
def hardswish_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `hardswish`."""
    return where(input <= -3, 0, where(input < 3, outer * (input / 3 + 0.5), outer))


@internal(
    derivative=lambda grad, input, lambd: shrink_backward(grad, input, lambd),
    sample=lambda make, n: (make(n, n), make(n, n), 0.5),
)
def shrink_backward(outer: Tensor, input: Tensor, lambd: Operand) -> Tensor:
    """The gradient through `hardshrink` or `softshrink`."""
    return where(input.abs() <= lambd, 0, outer)


def _shrink_gradient(grad: Tensor, input: Tensor, lambd: float) -> Tensor:
    return shrink_backward(grad, input, lambd)


@activation(group="wide", forms=NN | FUNCTION | METHOD | OUT, derivative=_shrink_gradient)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 in place of each element within `lambd` of 0."""
    return where(input.abs() <= lambd, 0, input)


@activation(group="wide", forms=NN | OUT, derivative=_shrink_gradient)
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element moved by up to `lambd` towards 0."""
    return input - input.clamp(-lambd, lambd)


@softshrink.overload(always=True)
def _softshrink(input: Tensor, lambd: float = 0.5) -> tuple:
    if lambd < 0:
        raise RuntimeError(f"softshrink: expected a lambd of zero or more, got {lambd}")
    return softshrink, input, lambd


# Smooth


@activation(
    group="core",
    forms=ALL_FORMS | NN,
    accepts=BOOLS | NUMBERS,
    promote=TO_FLOAT,
    derivative=lambda grad, result: sigmoid_backward(grad, result),
    complex=ELEMENTARY, holomorphic=True,
)
def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + e**-x) for each element."""
    return 1 / (1 + (-input).exp())


@internal(
    group="core",
    derivative={
        "outer": lambda grad, output: sigmoid_backward(grad, output),
        "output": lambda grad, outer, output: grad * outer * (1 - 2 * output),
    },
    complex=DEFINITION, holomorphic=True,
)
def sigmoid_backward(outer: Tensor, output: Tensor) -> Tensor:
    """The gradient through `sigmoid`, from its output."""
    return outer * (1 - output) * output


@activation(forms=NN | OUT, derivative=lambda grad, input: logsigmoid_backward(grad, input))
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)) for each element, without underflow."""
    return input.clamp_max(0) - (-input.abs()).exp().log1p()


@internal
def logsigmoid_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `logsigmoid`."""
    return outer * sigmoid(-input)


@activation(
    group="core", derivative=lambda grad, input: silu_backward(grad, input),
    complex=DEFINITION, holomorphic=True,
)
def silu(input: Tensor) -> Tensor:
    """x * sigmoid(x) for each element."""
    return _gated(input, sigmoid(input))


@internal(group="core", complex=DEFINITION)
def silu_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `silu`."""
    gate = sigmoid(input)
    return outer * gate * (1 + _unsaturated(input) * (1 - gate))


@internal(accepts=NUMBERS, promote=TO_FLOAT, complex=DEFINITION)
def glu_forward(values: Tensor, gates: Tensor) -> Tensor:
    """`glu`, given its two halves."""
    return values * sigmoid(gates)


@composite(forms=NN, group="nn", sample=lambda make, n: (make(n, 2 * n),))
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if not input.ndim or input.size(dim) % 2:
        raise RuntimeError(
            f"glu: expected an even size in dimension {dim}, got shape {tuple(input.shape)}"
        )
    half = input.size(dim) // 2
    return glu_forward(*input.split((half, half), dim))


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * (x * sqrt(0.5)).erf()


@activation(group="core", forms=NN | OUT, derivative=lambda grad, input: gelu_backward(grad, input))
def gelu(input: Tensor) -> Tensor:
    """x times the normal distribution function; `approximate` may be "none" or "tanh"."""
    return _gated(input, _normal_cdf(input))


@gelu.overload
def _gelu(input: Tensor, approximate: str = "none") -> tuple:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: expected approximate 'none' or 'tanh', got {approximate!r}")
    return gelu if approximate == "none" else gelu_tanh, input


@internal(group="core")
def gelu_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `gelu`."""
    input = _unsaturated(input)
    density = (-0.5 * input.square()).exp() / sqrt(2 * pi)
    return outer * (_normal_cdf(input) + input * density)


# (1 + tanh(y)) / 2 is sigmoid(2 y), and here 2 y = x * (LINEAR + CUBIC * x**2).
_LINEAR = 2 * sqrt(2 / pi)
_CUBIC = 0.044715 * _LINEAR


@internal(group="core", derivative=lambda grad, input: gelu_tanh_backward(grad, input))
def gelu_tanh(input: Tensor) -> Tensor:
    """The tanh approximation of `gelu`."""
    return _gated(input, sigmoid(input * (_LINEAR + _CUBIC * input.square())))


@internal(group="core")
def gelu_tanh_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `gelu_tanh`."""
    input = _unsaturated(input)
    square = input.square()
    gate = sigmoid(input * (_LINEAR + _CUBIC * square))
    return outer * gate * (1 + input * (1 - gate) * (_LINEAR + 3 * _CUBIC * square))


@activation(
    forms=NN | INPLACE,
    derivative=lambda grad, input, alpha, scale, input_scale: elu_backward(
        grad, input, alpha, scale, input_scale
    ),
    sample=lambda make, n: (make(n, n), 1.0, 1.0, 1.0),
)
def elu(input: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    """alpha * (e**x - 1) in place of each negative element."""
    return scale * where(input > 0, input, alpha * (input * input_scale).expm1())


@elu.overload
def _elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> tuple:
    return _form(elu, inplace), input, alpha, 1.0, 1.0


@internal(sample=lambda make, n: (make(n, n), make(n, n), 1.0, 1.0, 1.0))
def elu_backward(
    outer: Tensor, input: Tensor, alpha: float, scale: float, input_scale: float
) -> Tensor:
    """The gradient through `elu`."""
    below = alpha * input_scale * (input.clamp_max(0) * input_scale).exp()
    return outer * scale * where(input > 0, 1, below)


@composite(forms=NN | FUNCTION | INPLACE, group="wide")
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu` with the constants that keep a mean of 0 and a variance of 1."""
    return _form(elu, inplace)(input, 1.6732632423543772, 1.0507009873554805, 1.0)


@composite(forms=NN | FUNCTION | INPLACE, group="wide")
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """alpha * (e**(x / alpha) - 1) in place of each negative element."""
    if not alpha:
        raise RuntimeError("celu: expected an alpha other than 0, got 0")
    return _form(elu, inplace)(input, alpha, 1.0, 1 / alpha)


@activation(
    forms=NN | OUT,
    derivative=lambda grad, input, beta, threshold: softplus_backward(grad, input, beta, threshold),
    autocast="float32 on gpu",
)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + e**(beta x)) / beta for each element, or x where beta x exceeds `threshold`."""
    return where(input * beta > threshold, input, -logsigmoid(input * -beta) / beta)


@internal(sample=lambda make, n: (make(n, n), make(n, n), 1.0, 20.0))
def softplus_backward(outer: Tensor, input: Tensor, beta: float, threshold: float) -> Tensor:
    """The gradient through `softplus`."""
    return where(input * beta > threshold, outer, outer * sigmoid(input * beta))


@activation(derivative=lambda grad, input: mish_backward(grad, input))
def mish(input: Tensor) -> Tensor:
    """x * tanh(softplus(x)) for each element."""
    return _gated(input, softplus(input).tanh())


@internal
def mish_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `mish`."""
    gate = softplus(input).tanh()
    return outer * (gate + _unsaturated(input) * sigmoid(input) * (1 - gate * gate))


@activation(
    group="wide",
    accepts=NUMBERS,
    promote=TO_FLOAT,
    derivative=lambda grad, input: grad / (1 + input.abs()).square(),
    complex=DEFINITION,
)
def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|) for each element."""
    return input / (1 + input.abs())


@composite(forms=NN, group="wide")
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x) for each element."""
    return input - input.tanh()


for _op in relu, silu, mish, hardsigmoid, hardswish:
    take_inplace(_op)
