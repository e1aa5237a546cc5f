"""Linear layers whose weights have 8 or 4 bits.

Note [Quantised weights]
Row i of a weight of shape (outputs, inputs) stands as

    level(codes[i]) * scales[i] * columns[0] + shares[i] * columns[1]

`columns[1]` is the direction that the rows have in common, and `columns[0]` evens out what is left
of each input. Without them, GPT-2's table of tokens would spend its bits on what its rows share.

The layout is one that every processor reads in place. The outputs are padded with zeros to a
multiple of 64 and cut into blocks of 16; the inputs are padded and cut into runs of 32, in words
of 4. The codes are uint8, (blocks, runs, bits, 16, 4).

- 8 bits: a code is its level plus 128. Each row has a scale.
- 4 bits: a byte has an even word in its low four bits and the next word in its high four. A code is
  an index into LEVELS. Each run of each row has a scale.
- The scales are bfloat16, (blocks, groups + 1, 16). The last of the groups holds the shares.

A product rounds its input to 8 bits too, with a scale for each group of each row, so an outlier
costs only its own group precision, and no row depends on another. State dicts hold these tensors,
so the layout and LEVELS can't change.

Note [Sums in 16 bits]
Without VNNI, x86 multiplies bytes in pairs and gives sums of 16 bits. Widening each sum takes a
second multiplication, which halves the speed. So the scales are chosen to let half of a run, its
even pairs or its odd pairs, be summed in 16 bits with no overflow:

- The norm of such a half is at most 180 for a weight's levels and 182 for an input's codes. By
  Cauchy-Schwarz their inner product is at most 32,760. Partial sums may wrap, which is harmless.
- The sum of a pair of an input's codes is at most 128 in size, so its product with two unsigned
  bytes does not saturate.

Every processor rounds in this way, so all compute the same integers.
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

UINT8, BFLOAT16 = dtypes["uint8"], dtypes["bfloat16"]
BLOCK, PANEL, RUN = 16, 64, 32
_INPUT_GROUPS = {8: 2 * RUN, 4: RUN}  # by the bits of the weight
# See Note [Sums in 16 bits]. Each rounding of 16 numbers adds at most 2 to their norm.
NORM_LIMIT = 178
# From Lloyd's algorithm on Student's t with 9 degrees of freedom, which trained weights resemble.
# None is beyond 45, so any 16 have a norm of at most 180.
LEVELS = (-45, -34, -26, -20, -15, -11, -7, -3, 0, 4, 8, 12, 17, 22, 29, 38)
# A 4-bit group's largest element is tried at each of these levels, and the best fit is kept.
_TRIALS = (-45, -41, -49, 38)
_SAMPLED_ROWS = 2048
_CHUNK_ELEMENTS = 1 << 18  # quantised at a time, so that the temporaries stay in the cache


def quantized_shapes(outputs: int, inputs: int, bits: int) -> tuple[tuple[int, ...], ...]:
    """The shapes of the codes and the scales."""
    blocks, runs = -(-outputs // PANEL) * (PANEL // BLOCK), -(-inputs // RUN)
    return (blocks, runs, bits, BLOCK, 4), (blocks, 2 if bits == 8 else runs + 1, BLOCK)


def _largest_norm(rows: Tensor) -> Tensor:
    """For each row, the largest norm of half a run."""
    halves = rows.square().unflatten(-1, (rows.shape[-1] // RUN, RUN // 4, 2, 2)).sum((-3, -1))
    return ops.pad(halves.flatten(-2), (0, 1)).amax(-1, keepdim=True).sqrt()


def _fit_bytes(rows: Tensor) -> tuple[Tensor, Tensor]:
    largest = ops.pad(rows.abs(), (0, 1)).amax(1, keepdim=True)
    excess = _largest_norm((rows / largest).nan_to_num_(0)) * (127 / NORM_LIMIT)
    # Rounded, a scale is still large enough.
    scales = (largest * excess.clamp_(min=1) * ((1 + 2**-7) / 127)).to(BFLOAT16)
    scales = scales.clamp(min=2.0**-126)  # A subnormal scale has too few bits for that.
    return (rows / scales).nan_to_num_(0).round_().clamp_(-127, 127).add_(128).to(UINT8), scales


def _fit_nibbles(rows: Tensor) -> tuple[Tensor, Tensor]:
    groups, levels = rows.reshape(-1, RUN), rows.new_tensor(LEVELS)
    halves = ops.arange(256, device=rows.device) - 127.5  # Levels meet at multiples of a half.
    nearest = ops.bucketize(halves, levels[1:] + levels[:-1])
    extreme = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    unit, fitted = (groups / extreme).nan_to_num_(0), levels[nearest]

    def places(scale: Tensor | float) -> Tensor:
        return (unit * (2 * scale)).add_(128).long()

    best = fit = chosen = unit.new_zeros(len(unit), 1)
    for trial in _TRIALS:
        found = fitted[places(trial)]
        overlap = (found * unit).sum(1, keepdim=True)
        factor = overlap / found.square_().sum(1, keepdim=True)  # by least squares
        is_better = overlap * factor > best
        best, fit = ops.where(is_better, overlap * factor, best), ops.where(is_better, factor, fit)
        chosen = ops.where(is_better, trial, chosen)
    codes = nearest.to(UINT8)[places(chosen)].view(len(rows), rows.shape[1] // 8, 2, 4)
    scales = (fit * extreme).to(BFLOAT16).view(len(rows), rows.shape[1] // RUN)
    return (codes[:, :, 0] | codes[:, :, 1] << 4).flatten(1), scales


def _of_unit_length(rows: Tensor) -> Tensor:
    return (rows / rows.norm(dim=-1, keepdim=True)).nan_to_num_(0)


def _fit_columns(weight: Tensor) -> Tensor:
    rows = _of_unit_length(weight[:: len(weight) // _SAMPLED_ROWS + 1].float())
    common = _of_unit_length(rows.sum(0))
    spread = _of_unit_length(rows - (rows @ common)[:, None] * common).square_().sum(0)
    deviation = (spread / spread.median() if len(spread) else spread).nan_to_num_(1).sqrt_()
    # In trained models small columns meet the largest inputs, so they are evened out in full. Large
    # ones go half way: the inputs are rounded too, and take on the rest.
    evening = deviation.minimum(deviation.sqrt()).clamp_(1 / 16, 16)
    return ops.stack([evening, common])


def quantize_weight(weight: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, scales and columns of a finite weight."""
    codes_shape, scales_shape = quantized_shapes(len(weight), weight.shape[1], bits)
    codes = weight.new_empty(codes_shape, dtype=UINT8)
    scales, columns = weight.new_empty(scales_shape, dtype=BFLOAT16), _fit_columns(weight)
    step = max(_CHUNK_ELEMENTS // max(weight.shape[1] * BLOCK, 1), 1)
    for first in range(0, len(codes), step):
        rows, count = weight[first * BLOCK :][: step * BLOCK], min(step, len(codes) - first)
        rows = ops.pad(rows.float(), (0, 0, 0, count * BLOCK - len(rows)))
        shares = (rows @ columns[1])[:, None].to(BFLOAT16)
        rows = ops.pad((rows - shares * columns[1]) / columns[0], (0, -rows.shape[1] % RUN))
        found, factors = _fit_bytes(rows) if bits == 8 else _fit_nibbles(rows)
        factors = ops.cat([factors, shares], 1)
        codes[first : first + step] = found.view(count, BLOCK, *codes.shape[1:3], 4).movedim(1, 3)
        scales[first : first + step] = factors.view(count, BLOCK, scales.shape[1]).transpose(1, 2)
    return codes, scales, columns


def _scaled_levels(codes: Tensor, scales: Tensor, inputs: int) -> Tensor:
    scales = scales[..., :-1].float()
    if codes.shape[-2] == 8:
        return ((codes.flatten(-3).float() - 128) * scales)[..., :inputs]
    levels = scales.new_tensor(LEVELS)[ops.stack([codes & 15, codes >> 4], -2).flatten(-3).long()]
    return (levels * scales.unsqueeze(-1)).flatten(-2)[..., :inputs]


def dequantize_rows(codes: Tensor, scales: Tensor, columns: Tensor) -> Tensor:
    """Rows of a weight, from their codes (..., runs, bits, 4) and scales (..., groups + 1)."""
    own = _scaled_levels(codes, scales, columns.shape[1])
    return own * columns[0] + scales[..., -1:] * columns[1]


def _by_output(blocks: Tensor, outputs: int) -> Tensor:
    """Codes or scales, with a row for each output."""
    return blocks.movedim(3 if blocks.dtype is UINT8 else 2, 1).flatten(0, 1)[:outputs]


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
    bits = 4 if codes.shape[2:3] == (4,) else 8
    wanted = *quantized_shapes(outputs, shape[-1], bits), (2, shape[-1]), (outputs,)
    check(
        found == wanted and codes.dtype is UINT8 and scales.dtype is BFLOAT16,
        "quantized_linear: expected uint8 codes, bfloat16 scales, columns and a bias of shapes {}, "
        "got {}, {} and {}",
        wanted, codes.dtype, scales.dtype, found,
    )  # fmt: skip
    return input.new_empty((*shape[:-1], outputs)), input, codes, scales, columns, bias, outputs


def _codes_of(groups: Tensor, bound: Tensor) -> Tensor:
    return (groups * (ops.full_like(bound, 127) / bound)).round()


@quantized_linear.define
def _(
    input: Tensor, codes: Tensor, scales: Tensor, columns: Tensor, bias: Tensor | None, outputs: int
) -> Tensor:
    if input.dtype is dtypes["float64"]:
        weight = dequantize_weight(codes, scales, columns, outputs).double()
        return ops.linear(input, weight, None if bias is None else bias.double())
    inputs, group = input.shape[-1], _INPUT_GROUPS[codes.shape[2]]
    rows, columns, scales = input.float(), columns.float(), _by_output(scales, outputs)
    groups = ops.pad(rows * columns[0], (0, -inputs % group))
    groups = groups.unflatten(-1, (-(-inputs // group), group))
    pairs = groups[..., ::2] + groups[..., 1::2]
    bound = ops.cat([groups, pairs], -1).abs().amax(-1, keepdim=True).clamp(min=2.0**-117)
    bound = bound * (_largest_norm(_codes_of(groups, bound)) / NORM_LIMIT).clamp(min=1)
    rounded = _codes_of(groups, bound) * (bound / 127)
    own = _scaled_levels(_by_output(codes, outputs), scales, inputs)
    bias = None if bias is None else bias.float()
    result = ops.linear(rounded.flatten(-2)[..., :inputs], own, bias)
    return (result + (rows @ columns[1]).unsqueeze(-1) * scales[:, -1]).to(input.dtype)
