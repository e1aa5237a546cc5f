"""Rules for the ops that runtimes have quick kernels for: products, convolutions and the like."""

from __future__ import annotations

from math import prod
from typing import Any

from c10._tensor import Tensor
from c10.export.onnx.program import INT64, Unsupported, Wire
from c10.export.onnx.translation import Translator, rule, substitute
from c10.op.annotations import Ints
from c10.op.nn.resample import interpolate_forward, nearest


def _native(g: Translator, x: Any) -> Any:
    """float16 stays as it is, since GPUs are quicker in it."""
    return x if x is None or x.dtype.name == "float16" else g.wide(x)


def _product(g: Translator, left: Wire, right: Wire, transposes: bool = False) -> Wire:
    """Vectors become matrices, as ONNX Runtime is wrong if it fuses a Transpose beside one."""
    axes = [axis for axis, wire in ((-2, left), (-1, right)) if len(wire.shape) == 1]
    left = g.op("Unsqueeze", left, (0,)) if -2 in axes else left
    if -1 in axes:
        right = g.op("Unsqueeze", right, (1,))
    elif transposes:
        right = g.op("Transpose", right, perm=(1, 0))
    result = g.op("MatMul", left, right)
    return g.op("Squeeze", result, axes) if axes else result


@rule("matmul mm bmm mv dot")
def _matmul(g: Translator, left: Wire, right: Wire) -> Wire:
    if 0 in left.shape + right.shape:
        return g.filled(0, g.result)
    return _product(g, _native(g, left), _native(g, right))


@rule("linear")
def _linear(g: Translator, x: Wire, weight: Wire, bias: Wire | None) -> Wire:
    factors = x, weight, bias = [_native(g, part) for part in (x, weight, bias)]
    if 0 in x.shape + weight.shape:
        raise Unsupported
    if len(x.shape) == len(weight.shape) == 2 and x.dtype.is_floating_point:
        result = g.op("Gemm", x, weight, bias, transB=1)
    else:
        result = _product(g, x, weight, transposes=True)
        result = result if bias is None else g.op("Add", result, bias)
    if len(weight.shape) == 2 and (bias is None or bias.shape == weight.shape[:1]):
        result.factors = factors
    return result


@rule("addmm")
def _addmm(g: Translator, addend: Wire, left: Wire, right: Wire, beta: Any, alpha: Any) -> Wire:
    if (beta, alpha) != (1, 1) or 0 in left.shape + right.shape:
        raise Unsupported
    return g.op("Gemm", _native(g, left), _native(g, right), _native(g, addend))


# Windows


def _spans(kernel: Any, dilation: Ints) -> list[int]:
    return [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]


@rule("convolution")
def _convolution(
    g: Translator, x: Wire, weight: Wire, bias: Wire | None,
    windows: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Wire:  # fmt: skip
    ends, spans = [], _spans(weight.shape[2:], dilation)
    for size, count, step, before, span in zip(
        x.shape[2:], windows, stride, padding, spans, strict=True
    ):
        least = (count - 1) * step + span - size - before
        ends.append(before if least <= before < least + step else max(least, 0))
        if ends[-1] >= least + step or 0 in x.shape + weight.shape:
            raise Unsupported
    operands = [_native(g, part) for part in (x, weight, bias)]
    return g.op(
        "Conv", *operands, kernel_shape=weight.shape[2:], strides=stride, pads=[*padding, *ends],
        dilations=dilation, group=groups,
    )  # fmt: skip


@rule("convolution_transpose")
def _convolution_transpose(
    g: Translator, x: Wire, weight: Wire, bias: Wire | None,
    sizes: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Wire:  # fmt: skip
    axes = zip(sizes, x.shape[2:], stride, padding, _spans(weight.shape[2:], dilation), strict=True)
    extra = [size + 2 * pad - (count - 1) * step - span for size, count, step, pad, span in axes]
    if 0 in x.shape + weight.shape or not all(
        0 <= n < s for n, s in zip(extra, stride, strict=True)
    ):
        raise Unsupported
    operands = [_native(g, part) for part in (x, weight, bias)]
    return g.op(
        "ConvTranspose", *operands, kernel_shape=weight.shape[2:], strides=stride, pads=padding * 2,
        output_padding=extra, dilations=dilation, group=groups,
    )  # fmt: skip


def _pool(g: Translator, kind: str, x: Wire, window: Any, spans: Any, to: Any, **more: Any) -> Wire:
    windows, kernel, stride, padding = window
    if 0 in kernel:  # It is adaptive, with windows of several sizes.
        raise Unsupported
    floors, ceilings = [], []
    for size, step, pad, span in zip(x.shape[-len(spans) :], stride, padding, spans, strict=True):
        floors.append((size + 2 * pad - span) // step + 1)
        ceilings.append(-((span - size - 2 * pad) // step) + 1)
        if g.opset >= 22:  # From then on, no window starts in the padding at the end.
            ceilings[-1] -= (ceilings[-1] - 1) * step >= size + pad
    modes = [mode for mode, counts in enumerate([floors, ceilings]) if tuple(counts) == windows]
    lacking = len(spans) + 2 - len(x.shape)
    if not (modes and x.dtype.is_floating_point and lacking >= 0 and prod(x.shape)):
        raise Unsupported
    x = g.op("Unsqueeze", _native(g, x), range(lacking)) if lacking else _native(g, x)
    more.update(ceil_mode=modes[0] if len(modes) == 1 else None, pads=padding * 2)
    result = g.op(kind, x, kernel_shape=kernel, strides=stride, to=[x.dtype, *to], **more)[-1]
    return g.op("Squeeze", result, range(lacking)) if lacking else result


@rule("max_pool max_pool_with_indices")
def _max_pool(g: Translator, x: Wire, *window: Ints) -> list[Wire]:
    """Two ops, of which one is usually dropped: MaxPool is much quicker without indices."""
    spans = _spans(window[1], window[4])
    values, indices = (
        _pool(g, "MaxPool", x, window[:4], spans, to, dilations=window[4]) for to in ([], [INT64])
    )
    return [values, g.op("Mod", indices, prod(x.shape[-len(spans) :]))][: len(g.node.outputs)]


@rule("avg_pool")
def _avg_pool(g: Translator, x: Wire, *settings: Any) -> Wire:
    *window, counts_padding, divisor = settings
    if divisor:
        raise Unsupported
    return _pool(g, "AveragePool", x, window, window[1], [], count_include_pad=int(counts_padding))


@rule("interpolate_forward")
def _resize(g: Translator, x: Wire, size: Ints, mode: str, corners: bool, is_whole: bool) -> Wire:
    """Runtimes round a nearest position in their own way, unless the factors are whole."""
    if x.dtype.itemsize > 4 or 0 in x.shape or (mode.startswith("nearest") and not is_whole):
        raise Unsupported
    if mode.startswith("nearest"):
        how, places = {"mode": "nearest", "nearest_mode": "floor"}, "asymmetric"
    else:
        how = {"mode": "cubic" if mode == "bicubic" else "linear"}
        places = "align_corners" if corners else "half_pixel"
    sizes = g.result.shape
    return g.op("Resize", g.wide(x), sizes=sizes, coordinate_transformation_mode=places, **how)


@substitute("interpolate_forward")
def _resized(x: Tensor, size: Ints, mode: str, corners: bool, is_whole: bool) -> Tensor:
    """The definition skips the dimensions that keep their size, which dynamic ones may not."""
    if not mode.startswith("nearest"):
        return interpolate_forward.definition(x, size, mode, corners)
    for dim, count in enumerate(size, 2):
        x = nearest(x, dim, count, x.shape[dim] / count, mode == "nearest-exact")
    return x


# Normalisation


def _or_else(g: Translator, given: Wire | None, number: int, x: Wire, shape: Any) -> Wire:
    return g.cast(given, x.dtype) if given else g.expand(g.constant(number, x.dtype), shape)


@rule("layer_norm")
def _layer_norm(g: Translator, x: Wire, shape: Ints, weight: Any, bias: Any, *rest: Any) -> Wire:
    x = _native(g, x)
    if x.dtype.itemsize > 4 or 0 in x.shape:  # Its statistics would be in float32.
        raise Unsupported
    weight, bias = _or_else(g, weight, 1, x, shape), bias and g.cast(bias, x.dtype)
    return g.op("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=float(rest[0]))


@rule("rms_norm")
def _rms_norm(g: Translator, x: Wire, shape: Ints, weight: Any, eps: float | None) -> Wire:
    x = _native(g, x)
    if x.dtype.itemsize > 4 or 0 in x.shape:
        raise Unsupported
    weight, eps = _or_else(g, weight, 1, x, shape), 2.0**-23 if eps is None else float(eps)
    return g.op("RMSNormalization", x, weight, axis=-len(shape), epsilon=eps)


@rule("batch_norm_inference")
def _batch_norm(
    g: Translator, x: Wire, mean: Wire, variance: Wire, weight: Any, bias: Any, eps: float
) -> Wire:
    x, given = _native(g, x), zip((weight, bias, mean, variance), (1, 0, 0, 1), strict=True)
    if 0 in x.shape:
        raise Unsupported
    operands = [_or_else(g, wire, number, x, mean.shape) for wire, number in given]
    return g.op("BatchNormalization", x, *operands, epsilon=float(eps))


@rule("channel_norm")
def _channel_norm(g: Translator, x: Wire, weight: Any, bias: Any, groups: int, eps: float) -> Any:
    """ONNX Runtime has a kernel for InstanceNormalization, and none for GroupNormalization."""
    x, shape = _native(g, x), x.shape
    if not groups or 0 in shape:
        raise Unsupported
    plain = [_or_else(g, None, number, x, (groups,)) for number in (1, 0)]
    grouped = g.reshape(x, (shape[0], groups, prod(shape[1:]) // groups))
    result = g.reshape(g.op("InstanceNormalization", grouped, *plain, epsilon=float(eps)), shape)
    for kind, given in (("Mul", weight), ("Add", bias)):
        if given is not None:
            by_channel = g.reshape(g.cast(given, x.dtype), (shape[1],) + (1,) * (len(shape) - 2))
            result = g.op(kind, result, by_channel)
    return result, None, None


@rule("fused_attention")
def _attention(g: Translator, *arguments: Any) -> Wire:
    *operands, mask, causal, scale = arguments
    batch, (length, keys) = g.result.shape[:-2], (x.shape[-2] for x in operands[:2])
    if any(0 in x.shape for x in operands) or scale <= 0:
        raise Unsupported

    def by_head(x: Wire, leading: Any, last: Any) -> Wire:
        x = g.expand(_native(g, x), (*leading, *last))
        return x if len(batch) == 2 else g.reshape(x, (prod(leading), 1, *last))

    operands = [by_head(x, batch, x.shape[-2:]) for x in operands]
    if mask is not None:
        leading = (1, 1, 1, 1, *mask.shape)[-4:-2] if len(batch) == 2 else batch
        mask = by_head(g.cast(mask, operands[0].dtype), leading, (length, keys))
    result = g.op("Attention", *operands, mask, is_causal=int(causal), scale=float(scale))
    return result if len(batch) == 2 else g.reshape(result, g.result.shape)


# Recurrence


def _recurrence(
    g: Translator, kind: str, order: Ints, mapped: Wire, weight: Wire, bias: Any, *state: Wire,
    **more: Any,
) -> list[Wire]:  # fmt: skip
    """ONNX's op includes the `linear` that made `mapped`, and has its gates in another order."""
    if mapped.factors is None or 0 in mapped.shape:
        raise Unsupported
    (x, first_weight, first_bias), size = mapped.factors, weight.shape[1]

    def reordered(gates: Wire | None) -> Wire:
        gates = _or_else(g, gates, 0, x, (len(order) * size,))
        parts = g.op("Split", gates, (size,) * len(order), to=[x.dtype] * len(order))
        return g.op("Unsqueeze", g.op("Concat", *[parts[at] for at in order], axis=0), (0,))

    biases = g.op("Concat", reordered(first_bias), reordered(bias), axis=1)
    operands = x, reordered(first_weight), reordered(weight), biases, None
    starts = [g.op("Unsqueeze", g.cast(part, x.dtype), (0,)) for part in state]
    results = g.op(
        kind, *operands, *starts, hidden_size=size, to=[x.dtype] * (1 + len(state)), **more
    )
    return [g.op("Squeeze", results[0], (1,)), results[-1]]


@rule("gru_layer")
def _gru(g: Translator, *operands: Any) -> Wire:
    return _recurrence(g, "GRU", (1, 0, 2), *operands, linear_before_reset=1)[0]


@rule("rnn_layer")
def _rnn(g: Translator, mapped: Wire, weight: Wire, hidden: Wire, relu: bool) -> Wire:
    activations = ["Relu" if relu else "Tanh"]
    return _recurrence(g, "RNN", (0,), mapped, weight, None, hidden, activations=activations)[0]


@rule("lstm_layer")
def _lstm(g: Translator, mapped: Wire, weight: Wire, hidden: Wire, cell: Wire) -> Any:
    hiddens, last_cell = _recurrence(g, "LSTM", (0, 3, 1, 2), mapped, weight, None, hidden, cell)
    # ONNX gives only the last cell, which can stand for all of them where only `[-1]` is taken.
    last_cell.shape, readers = (1, *cell.shape), g.frame.readers.get(g.node.outputs[1], [])
    is_enough = all(node and node.name == "slice" and node.args[1] == -1 for node in readers)
    return hiddens, last_cell if is_enough else None, None
