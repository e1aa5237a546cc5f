"""Linear layers whose weights have 8 or 4 bits.

Note [Quantised weights]
Row i of a weight of shape (outputs, inputs) stands as

    level(codes[i]) * scales[i] * columns[0] + shares[i] * columns[1]

`columns[1]` is the direction that the rows have in common, and `columns[0]` evens out what is left
of each input. Without them, GPT-2's table of tokens would spend its bits on what its rows share.

The layout is one that every processor reads in place. The outputs are padded with zeros to a
multiple of 64 and cut into blocks of 16; the inputs to a multiple of 32, in words of 4.

- 8 bits: int8 codes (blocks, words, 16, 4), which are their own levels, and a scale for each row.
- 4 bits: uint8 codes (blocks, words / 2, 16, 4), with an even word in the low four bits and the
  next in the high four. A code is an index into LEVELS. Each group of 32 inputs has a scale.
- The scales are bfloat16, (blocks, groups + 1, 16). The last of the groups holds the shares.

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
_SAMPLED_ROWS = 2048
_CHUNK_ELEMENTS = 1 << 18  # quantised at a time, so that the temporaries stay in the cache


def quantized_shapes(outputs: int, inputs: int, bits: int) -> tuple[tuple[int, ...], ...]:
    """The shapes of the codes and the scales."""
    blocks, groups = -(-outputs // PANEL) * (PANEL // BLOCK), -(-inputs // GROUP)
    return (blocks, groups * bits, BLOCK, 4), (blocks, 2 if bits == 8 else groups + 1, BLOCK)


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


def _of_unit_length(rows: Tensor) -> Tensor:
    return (rows / rows.norm(dim=-1, keepdim=True)).nan_to_num_(0)


def _fit_columns(weight: Tensor) -> Tensor:
    rows = _of_unit_length(weight[:: len(weight) // _SAMPLED_ROWS + 1].float())
    common = _of_unit_length(rows.sum(0))
    spread = _of_unit_length(rows - (rows @ common)[:, None] * common).square_().sum(0)
    # The root of the deviation measured best: the inputs are rounded too, and take on the rest.
    evening = (spread / spread.mean()).nan_to_num_(1).pow_(0.25).clamp_(1 / 16, 16)
    return ops.stack([evening, common])


def quantize_weight(weight: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, scales and columns of a finite weight."""
    codes_shape, scales_shape = quantized_shapes(len(weight), weight.shape[1], bits)
    codes = weight.new_empty(codes_shape, dtype=INT8 if bits == 8 else UINT8)
    scales, columns = weight.new_empty(scales_shape, dtype=BFLOAT16), _fit_columns(weight)
    step = max(_CHUNK_ELEMENTS // max(weight.shape[1] * BLOCK, 1), 1)
    for first in range(0, len(codes), step):
        rows, count = weight[first * BLOCK :][: step * BLOCK], min(step, len(codes) - first)
        rows = ops.pad(rows.float(), (0, 0, 0, count * BLOCK - len(rows)))
        shares = (rows @ columns[1])[:, None].to(BFLOAT16)
        rows = ops.pad((rows - shares * columns[1]) / columns[0], (0, -rows.shape[1] % GROUP))
        found, factors = _fit_bytes(rows) if bits == 8 else _fit_nibbles(rows)
        factors = ops.cat([factors, shares], 1)
        codes[first : first + step] = found.view(count, BLOCK, codes.shape[1], 4).transpose(1, 2)
        scales[first : first + step] = factors.view(count, BLOCK, scales.shape[1]).transpose(1, 2)
    return codes, scales, columns


def _scaled_levels(codes: Tensor, scales: Tensor, inputs: int) -> Tensor:
    scales = scales[..., :-1].float()
    if codes.dtype is INT8:
        return (codes.flatten(-2) * scales)[..., :inputs]
    indices = ops.stack([codes & 15, codes >> 4], -2).flatten(-3).long()
    levels = scales.new_tensor(LEVELS)[indices].unflatten(-1, (scales.shape[-1], GROUP))
    return (levels * scales.unsqueeze(-1)).flatten(-2)[..., :inputs]


def dequantize_rows(codes: Tensor, scales: Tensor, columns: Tensor) -> Tensor:
    """Rows of a weight, from their codes (..., words, 4) and scales (..., groups + 1)."""
    own = _scaled_levels(codes, scales, columns.shape[1])
    return own * columns[0] + scales[..., -1:] * columns[1]


def _by_output(blocks: Tensor, outputs: int) -> Tensor:
    return blocks.transpose(1, 2).flatten(0, 1)[:outputs]


def dequantize_weight(codes: Tensor, scales: Tensor, columns: Tensor, outputs: int) -> Tensor:
    """The float32 weight that codes, scales and columns stand for."""
    return dequantize_rows(_by_output(codes, outputs), _by_output(scales, outputs), columns)


def _sample(make: Callable[..., Tensor], n: int) -> tuple[Any, ...]:
    return make(n, n), *quantize_weight(make(n, n), 8), make(n), n


def _input_gradient(
    grad: Tensor, codes: Tensor, scales: Tensor, columns: Tensor, outputs: int
) -> Tensor:
    """As if the input were not rounded."""
    return grad @ dequantize_weight(codes, scales, columns, outputs).to(grad.dtype)


@structured(
    forms=0,
    derivative={"input": _input_gradient, "bias": lambda grad: grad},
    batch=on_input_alone,
    sample=_sample,
    group="wide",
    built_in=True,
)
def quantized_linear(
    input: Tensor, codes: Tensor, scales: Tensor, columns: Tensor, bias: Tensor | None, outputs: int
) -> Launch:
    """`linear` with a quantised weight, on an input rounded to 8 bits unless it is float64."""
    shape = input.shape
    check(
        shape and input.is_floating_point() and outputs >= 0,
        "quantized_linear: expected floating rows and outputs >= 0, got {} of shape {} and {}",
        input.dtype, shape, outputs,
    )  # fmt: skip
    found = codes.shape, scales.shape, columns.shape, (outputs,) if bias is None else bias.shape
    bits = 8 if codes.dtype is INT8 else 4
    wanted = *quantized_shapes(outputs, shape[-1], bits), (2, shape[-1]), (outputs,)
    check(
        found == wanted and codes.dtype in (INT8, UINT8) and scales.dtype is BFLOAT16,
        "quantized_linear: expected 8-bit codes, bfloat16 scales, columns and a bias of shapes {}, "
        "got {}, {} and {}",
        wanted, codes.dtype, scales.dtype, found,
    )  # fmt: skip
    return input.new_empty((*shape[:-1], outputs)), input, codes, scales, columns, bias, outputs


@quantized_linear.define
def _(
    input: Tensor, codes: Tensor, scales: Tensor, columns: Tensor, bias: Tensor | None, outputs: int
) -> Tensor:
    if input.dtype is dtypes["float64"]:
        weight = dequantize_weight(codes, scales, columns, outputs).double()
        return ops.linear(input, weight, None if bias is None else bias.double())
    inputs, group = input.shape[-1], INPUT_GROUPS[8 if codes.dtype is INT8 else 4]
    rows, columns, scales = input.float(), columns.float(), _by_output(scales, outputs)
    groups = ops.pad(rows * columns[0], (0, -inputs % group))
    groups = groups.unflatten(-1, (-(-inputs // group), group))
    bound = groups.abs().amax(-1, keepdim=True).clamp(min=2.0**-117)
    rounded = (groups * (ops.full_like(bound, 127) / bound)).round() * (bound / 127)
    own = _scaled_levels(_by_output(codes, outputs), scales, inputs)
    bias = None if bias is None else bias.float()
    result = ops.linear(rounded.flatten(-2)[..., :inputs], own, bias)
    return (result + (rows @ columns[1]).unsqueeze(-1) * scales[:, -1]).to(input.dtype)
