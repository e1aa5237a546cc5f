"""Rules for pointwise ops. Operands arrive in the dtype to compute in: bool, or 32 bits or more."""

from __future__ import annotations

from math import inf, pi, sqrt
from typing import Any

from c10._tensor import Tensor
from c10.export.onnx.program import BOOL, FLOAT32, FLOAT64, Unsupported, Wire
from c10.export.onnx.translation import RULES, Translator, rule, substitute
from c10.op import ops

_ALIKE = """
    add:Add sub:Sub mul:Mul div:Div neg:Neg abs:Abs reciprocal:Reciprocal exp:Exp log:Log sqrt:Sqrt
    floor:Floor ceil:Ceil round:Round erf:Erf sin:Sin cos:Cos tan:Tan asin:Asin acos:Acos
    atan:Atan tanh:Tanh sigmoid:Sigmoid relu:Relu gelu:Gelu hardswish:HardSwish maximum:Max
    minimum:Min clamp_min:Max clamp_max:Min
"""
_COMPARISONS = "eq:Equal lt:Less le:LessOrEqual gt:Greater ge:GreaterOrEqual isnan:IsNaN"


def _declare(pair: str, to: Any = None) -> None:
    name, kind = pair.split(":")

    def alike(g: Translator, *operands: Wire) -> Wire:
        if kind in ("Floor", "Ceil", "Round") and not operands[0].dtype.is_floating_point:
            return operands[0]
        return g.op(kind, *map(g.wide, operands), to=to)

    RULES[name] = alike


def _declare_logic(name: str) -> None:
    def logic(g: Translator, *operands: Wire) -> Wire:
        return g.op(name if operands[0].dtype is BOOL else f"Bitwise{name}", *operands)

    RULES[f"bitwise_{name.lower()}"] = RULES[f"logical_{name.lower()}"] = logic


for _pair in _ALIKE.split():
    _declare(_pair)
for _pair in _COMPARISONS.split():
    _declare(_pair, BOOL)
for _name in ("And", "Or", "Xor", "Not"):
    _declare_logic(_name)


@rule("ne")
def _ne(g: Translator, x: Wire, y: Wire) -> Wire:
    return g.op("Not", g.op("Equal", x, y, to=BOOL))


@rule("where")
def _where(g: Translator, condition: Wire, x: Wire, y: Wire) -> Wire:
    return g.op("Where", condition, g.wide(x), g.wide(y))


@rule("clamp hardtanh")
def _clamp(g: Translator, x: Wire, low: Wire, high: Wire) -> Wire:
    if low.shape or high.shape:
        raise Unsupported
    return g.op("Clip", g.wide(x), g.wide(low), g.wide(high))


@rule("fmod")
def _fmod(g: Translator, x: Wire, y: Wire) -> Wire:
    if not x.dtype.is_floating_point:
        raise Unsupported
    return g.op("Mod", x, y, fmod=1)


@rule("remainder")
def _remainder(g: Translator, x: Wire, y: Wire) -> Wire:
    if x.dtype.is_floating_point:
        raise Unsupported
    return g.op("Mod", x, y)


@substitute("remainder")
def _float_remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = x.fmod(y)
    return ops.where((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@rule("floor_divide")
def _floor_divide(g: Translator, x: Wire, y: Wire) -> Wire:
    return g.op("Div", g.op("Sub", x, _remainder(g, x, y)), y)


@substitute("floor_divide")
def _float_floor_divide(x: Tensor, y: Tensor) -> Tensor:
    rest = x.fmod(y)
    quotient = ((x - rest) / y).round() - ((rest != 0) & ((rest < 0) ^ (y < 0))).to(x.dtype)
    return ops.where(y == 0, x / y, quotient)


@rule("pow")
def _pow(g: Translator, x: Wire, y: Wire) -> Wire:
    if not x.dtype.is_floating_point:  # Runtimes compute it in floats, which is inexact.
        raise Unsupported
    return g.op("Pow", x, y)


@substitute("pow")
def _integer_pow(x: Tensor, y: Tensor) -> Tensor:
    result, rest = ((y >= 0) | (x.abs() == 1)).to(x.dtype), y.abs()
    for _ in range(8 * x.element_size() - 1):
        result, x, rest = ops.where(rest % 2 == 1, result * x, result), x * x, rest // 2
    return result


@rule("leaky_relu")
def _leaky_relu(g: Translator, x: Wire, slope: float) -> Wire:
    return g.op("LeakyRelu", x, alpha=float(slope))


@rule("elu")
def _elu(g: Translator, x: Wire, alpha: float, scale: float, input_scale: float) -> Wire:
    if (scale, input_scale) != (1, 1):
        raise Unsupported
    return g.op("Elu", x, alpha=float(alpha))


@rule("hardsigmoid")
def _hardsigmoid(g: Translator, x: Wire) -> Wire:
    return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule("gelu_tanh")
def _gelu_tanh(g: Translator, x: Wire) -> Wire:
    return g.op("Gelu", x, approximate="tanh")


@substitute("gelu")
def _gelu(x: Tensor) -> Tensor:
    return x * ((x / sqrt(2)).erf() + 1) * 0.5  # the form that runtimes recognise


@substitute("silu")
def _silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@substitute("erf")
def _erf_in_float64(x: Tensor) -> Tensor:
    """2 / sqrt(pi) * exp(-x^2) * the sum over n of 2^n x^(2n+1) / (2n+1)!!"""
    near = x.clamp(-6, 6).unsqueeze(-1)  # Beyond 6 it rounds to 1.
    odd = ops.arange(3, 240, 2, dtype=FLOAT64, device=x.device)
    terms = ((2 * near * near + 1e-300).log() - odd.log()).cumsum(-1).exp()
    return (2 / sqrt(pi) * near * (-near * near).exp()).squeeze(-1) * (1 + terms.sum(-1))


@substitute("erfc")
def _erfc(x: Tensor) -> Tensor:
    """1 - erf would lose the tail, which comes from Laplace's continued fraction."""
    far = fraction = x.clamp(min=1.5)
    for n in range(80 if x.dtype is FLOAT64 else 20, 0, -1):
        fraction = far + n / 2 / fraction
    return ops.where(x > 1.5, (-far * far).exp() / (sqrt(pi) * fraction), 1 - x.erf())


@substitute("atan2")
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    width, height = x.abs(), y.abs()
    low, high = ops.minimum(width, height), ops.maximum(width, height)
    slope = ops.where(low == high, (high > 0).to(x.dtype), low / high)
    angle = slope.to(FLOAT32).atan().to(x.dtype)
    if x.dtype is FLOAT64:  # One step of Newton's method gives the other digits.
        sine, cosine = angle.sin(), angle.cos()
        angle = angle + (slope * cosine - sine) / (cosine + slope * sine)
    angle = ops.where(height > width, pi / 2 - angle, angle)
    angle = ops.where((x < 0) | (1 / x == -inf), pi - angle, angle)
    return angle * ops.where((y < 0) | (1 / y == -inf), -1, 1)
