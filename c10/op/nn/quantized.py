"""Linear layers whose weights have 8 or 4 bits.

Note [Quantised weights]
A weight of shape (outputs, inputs) is kept as codes and bfloat16 scales, in a layout that every
processor reads in place. The outputs are padded with zeros to a multiple of 64 and cut into blocks
of 16; the inputs are padded to a multiple of 32 and cut into words of 4.

- 8 bits: int8 codes (blocks, words, 16, 4), and a scale for each output, (blocks, 1, 16).
- 4 bits: uint8 codes (blocks, words / 2, 16, 4), with an even word in the low four bits and the
  next in the high four. A code is an index into LEVELS. Each group of 32 inputs has a scale:
  (blocks, groups, 16).

A product rounds its input to 8 bits too, with a scale for each group of each row, so an outlier
costs only its own group precision, and no row depends on another. State dicts hold these tensors,
so the layout and LEVELS can't change.
"""

from __future__ import annotations

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Launch, Tensor
from c10.op.declare import ops, structured
from c10.op.transforms import on_input_alone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

INT8, UINT8, BFLOAT16 = dtypes["int8"], dtypes["uint8"], dtypes["bfloat16"]
BLOCK, PANEL, GROUP = 16, 64, 32
INPUT_GROUPS = {8: 64, 4: GROUP}  # by the bits of the weight
# From Lloyd's algorithm on Student's t with 9 degrees of freedom, which trained weights resemble.
LEVELS = (-127, -96, -75, -58, -44, -32, -20, -10, 0, 10, 21, 33, 47, 63, 82, 108)
# A 4-bit group's largest element is tried at each of these levels, and the best fit is kept.
_TRIALS = (-127, -116, -138, 108)
_CHUNK_ELEMENTS = 1 << 18  # quantised at a time, so that the temporaries stay in the cache


def quantized_shapes(outputs: int, inputs: int, bits: int) -> tuple[tuple[int, ...], ...]:
    """The shapes of the codes and the scales."""
    blocks, groups = -(-outputs // PANEL) * (PANEL // BLOCK), -(-inputs // GROUP)
    return (blocks, groups * bits, BLOCK, 4), (blocks, 1 if bits == 8 else groups, BLOCK)


def _fit_bytes(rows: Tensor) -> tuple[Tensor, Tensor]:
    largest = ops.pad(rows.abs(), (0, 1)).amax(1, keepdim=True)
    scales = (largest * ((1 + 2**-7) / 127)).to(BFLOAT16)  # rounded, it is still large enough
    return (rows / scales).nan_to_num_(0).round_().clamp_(-127, 127).to(INT8), scales


def _fit_nibbles(rows: Tensor) -> tuple[Tensor, Tensor]:
    groups, levels = rows.reshape(-1, GROUP), rows.new_tensor(LEVELS)
    nearest = ops.bucketize(
        ops.arange(256, device=rows.device) - 127.5, (levels[1:] + levels[:-1]) / 2
    )
    extreme = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    unit, fitted = (groups / extreme).nan_to_num_(0), levels[nearest]

    def places(scale: Tensor | float) -> Tensor:
        return (unit * scale).add_(128).clamp_(0, 255).long()

    best = fit = chosen = unit.new_zeros(len(unit), 1)
    for trial in _TRIALS:
        found = fitted[places(trial)]
        overlap = (found * unit).sum(1, keepdim=True)
        factor = overlap / found.square_().sum(1, keepdim=True)  # by least squares
        is_better = overlap * factor > best
        best, fit = ops.where(is_better, overlap * factor, best), ops.where(is_better, factor, fit)
        chosen = ops.where(is_better, trial, chosen)
    codes = nearest.to(UINT8)[places(chosen)].view(len(rows), rows.shape[1] // 8, 2, 4)
    scales = (fit * extreme).to(BFLOAT16).view(len(rows), rows.shape[1] // GROUP)
    return (codes[:, :, 0] | codes[:, :, 1] << 4).flatten(1), scales


def quantize_weight(weight: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """The codes and scales of a finite weight."""
    codes_shape, scales_shape = quantized_shapes(len(weight), weight.shape[1], bits)
    codes = weight.new_empty(codes_shape, dtype=INT8 if bits == 8 else UINT8)
    scales = weight.new_empty(scales_shape, dtype=BFLOAT16)
    step = max(_CHUNK_ELEMENTS // max(weight.shape[1] * BLOCK, 1), 1)
    for first in range(0, len(codes), step):
        rows, count = weight[first * BLOCK :][: step * BLOCK], min(step, len(codes) - first)
        rows = ops.pad(rows.float(), (0, -rows.shape[1] % GROUP, 0, count * BLOCK - len(rows)))
        found, factors = _fit_bytes(rows) if bits == 8 else _fit_nibbles(rows)
        codes[first : first + step] = found.view(count, BLOCK, codes.shape[1], 4).transpose(1, 2)
        scales[first : first + step] = factors.view(count, BLOCK, scales.shape[1]).transpose(1, 2)
    return codes, scales


def dequantize_rows(codes: Tensor, scales: Tensor, inputs: int) -> Tensor:
    """Rows of a weight in float32, from their codes (..., words, 4) and scales (..., groups)."""
    if codes.dtype is INT8:
        return (codes.flatten(-2) * scales.float())[..., :inputs]
    indices = ops.stack([codes & 15, codes >> 4], -2).flatten(-3).long()
    values = ops.tensor(LEVELS, dtype=dtypes["float32"], device=codes.device)[indices]
    values = values.unflatten(-1, (scales.shape[-1], GROUP)) * scales.float().unsqueeze(-1)
    return values.flatten(-2)[..., :inputs]


def dequantize_weight(codes: Tensor, scales: Tensor, outputs: int, inputs: int) -> Tensor:
    """The float32 weight that codes and scales stand for."""
    rows = dequantize_rows(codes.transpose(1, 2), scales.transpose(1, 2), inputs)
    return rows.flatten(0, 1)[:outputs]


def _sample(make: Callable[..., Tensor], n: int) -> tuple[Any, ...]:
    return make(n, n), *quantize_weight(make(n, n), 8), make(n), n


def _input_gradient(
    grad: Tensor, codes: Tensor, scales: Tensor, input_shape: tuple[int, ...], outputs: int
) -> Tensor:
    """As if the input were not rounded."""
    return grad @ dequantize_weight(codes, scales, outputs, input_shape[-1]).to(grad.dtype)


@structured(
    forms=0,
    derivative={"input": _input_gradient, "bias": lambda grad: grad},
    batch=on_input_alone,
    sample=_sample,
    group="wide",
    built_in=True,
)
def quantized_linear(
    input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, outputs: int
) -> Launch:
    """`linear` with a quantised weight, on an input rounded to 8 bits unless it is float64."""
    shape = input.shape
    check(
        shape and input.is_floating_point() and outputs >= 0,
        "quantized_linear: expected floating rows and outputs >= 0, got {} of shape {} and {}",
        input.dtype, shape, outputs,
    )  # fmt: skip
    wanted = quantized_shapes(outputs, shape[-1], 8 if codes.dtype is INT8 else 4)
    check(
        (codes.shape, scales.shape) == wanted
        and codes.dtype in (INT8, UINT8) and scales.dtype is BFLOAT16,
        "quantized_linear: expected 8-bit codes and bfloat16 scales of shapes {}, got {} and {}",
        wanted, codes.shape, scales.shape,
    )  # fmt: skip
    if bias is not None and bias.shape != (outputs,):
        check(
            False, "quantized_linear: expected a bias of shape {}, got {}", (outputs,), bias.shape
        )
    return input.new_empty((*shape[:-1], outputs)), input, codes, scales, bias, outputs


@quantized_linear.define
def _(input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
    inputs, group = input.shape[-1], INPUT_GROUPS[8 if codes.dtype is INT8 else 4]
    weight = dequantize_weight(codes, scales, outputs, inputs)
    if input.dtype is dtypes["float64"]:
        return ops.linear(input, weight.double(), None if bias is None else bias.double())
    groups = ops.pad(input.float(), (0, -inputs % group)).unflatten(
        -1, (-(-inputs // group), group)
    )
    bound = groups.abs().amax(-1, keepdim=True).clamp(min=2.0**-117)
    rounded = (groups * (ops.full_like(bound, 127) / bound)).round() * (bound / 127)
    bias = None if bias is None else bias.float()
    return ops.linear(rounded.flatten(-2)[..., :inputs], weight, bias).to(input.dtype)
