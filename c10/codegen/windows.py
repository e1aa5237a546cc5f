"""Convolutions and pooling as loop nests.

They read their windows straight from the image, with the padding as a condition on each load, so
they need no memory beside their results.
"""

from __future__ import annotations

from itertools import product
from math import gcd, inf
from typing import Any

from c10.codegen.nests import StageList, access, dense_strides, inside, operand
from c10.codegen.products import Ints, contract
from c10.codegen.terms import INT64, ZERO, Term, constant, index, load
from c10.guts.limits import iinfo
from c10.ir.node import Value


class _Axes:
    """The named axes of a loop nest, in order."""

    def __init__(self, sizes: dict[Any, int]) -> None:
        self.names, self.sizes = list(sizes), list(sizes.values())

    def strides(self, steps: dict[Any, int]) -> list[int]:
        return [steps.get(name, 0) for name in self.names]

    def element(self, value: Value, *indices: dict[Any, int]) -> Term:
        """`value` at an index for each dimension: a step for some axes, and a start under None."""
        strides, shift, limits = [0] * len(self.names), 0, []
        for steps, size, stride in zip(indices, value.shape, value.strides, strict=True):
            own = self.strides(steps)
            strides = [total + step * stride for total, step in zip(strides, own, strict=True)]
            shift += steps.get(None, 0) * stride
            limits.append((steps.get(None, 0), own, size))
        return load(access(value, strides, shift), ZERO, inside(self.sizes, limits))


def _each(name: str, sizes: Ints) -> dict[Any, int]:
    return {(name, dim): size for dim, size in enumerate(sizes)}


def _plainly(name: str, count: int) -> list[dict[Any, int]]:
    return [{(name, dim): 1} for dim in range(count)]


def _tapped(spacing: tuple[Ints, Ints, Ints]) -> list[dict[Any, int]]:
    return [
        {("window", dim): stride, ("tap", dim): dilation, None: -padding}
        for dim, (stride, padding, dilation) in enumerate(zip(*spacing, strict=True))
    ]


def _operands(
    axes: _Axes, image: Value, weight: Value, response: Value, spacing: tuple[Ints, Ints, Ints]
) -> tuple[Term, Term, Term]:
    """The elements of a convolution's three tensors that meet at each point of the nest."""
    dims, inputs = len(spacing[0]), weight.shape[1]
    outputs = {"group": axes.sizes[axes.names.index("output")], "output": 1}
    return (
        axes.element(image, {"sample": 1}, {"group": inputs, "input": 1}, *_tapped(spacing)),
        axes.element(weight, outputs, {"input": 1}, *_plainly("tap", dims)),
        axes.element(response, {"sample": 1}, outputs, *_plainly("window", dims)),
    )


def _add_bias(stages: StageList, out: Value, bias: Value | None) -> None:
    if bias is not None:
        strides = [0, bias.strides[0]] + [0] * (len(out.shape) - 2)
        terms = operand(out, out.shape), load(access(bias, strides))
        stages.assign(out, Term("add", out.dtype, terms))


def add_convolution(
    stages: StageList, out: Value, image: Value, weight: Value, bias: Value | None,
    windows: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> None:  # fmt: skip
    kept = {"sample": out.shape[0], "group": groups, "output": out.shape[1] // groups}
    summed = {"input": weight.shape[1], **_each("tap", weight.shape[2:])}
    axes = _Axes(kept | _each("window", windows) | summed)
    pixel, factor, result = _operands(axes, image, weight, out, (stride, padding, dilation))
    contract(stages, axes.sizes, len(summed), result, factor, pixel)
    _add_bias(stages, out, bias)


def add_convolution_backward_weight(
    stages: StageList, out: Value, image: Value, response: Value,
    kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> None:  # fmt: skip
    kept = {"group": groups, "output": out.shape[0] // groups, "input": out.shape[1]}
    summed = {"sample": image.shape[0], **_each("window", response.shape[2:])}
    axes = _Axes(kept | _each("tap", kernel) | summed)
    pixel, result, factor = _operands(axes, image, out, response, (stride, padding, dilation))
    contract(stages, axes.sizes, len(summed), result, factor, pixel)


def add_convolution_transpose(
    stages: StageList, out: Value, response: Value, weight: Value, bias: Value | None,
    plane: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> None:  # fmt: skip
    """Pixels whose positions are equal modulo the stride are reached by the same taps, which are
    evenly spaced. So each such set is a plain convolution of the response."""
    inputs, outputs = weight.shape[1], weight.shape[0] // groups
    for phases in product(*(range(min(pair)) for pair in zip(stride, plane, strict=True))):
        pixels, taps, counts, windows, lengths = [], [], [], [], []
        for dim, phase in enumerate(phases):
            step, gap, start = stride[dim], dilation[dim], phase + padding[dim]
            reaching = [
                tap for tap in range(weight.shape[2 + dim]) if (start - tap * gap) % step == 0
            ]
            first, spacing = reaching[0] if reaching else 0, step // gcd(step, gap)
            lengths.append(len(range(phase, plane[dim], step)))
            counts.append(len(reaching))
            pixels.append({("pixel", dim): step, None: phase})
            taps.append({("tap", dim): spacing, None: first})
            back, window = -spacing * gap // step, (start - first * gap) // step
            windows.append({("pixel", dim): 1, ("tap", dim): back, None: window})
        kept = {"sample": out.shape[0], "group": groups, "input": inputs}
        summed = {"output": outputs, **_each("tap", counts)}
        axes, channel = (
            _Axes(kept | _each("pixel", lengths) | summed),
            {"group": outputs, "output": 1},
        )
        result = axes.element(out, {"sample": 1}, {"group": inputs, "input": 1}, *pixels)
        factor = axes.element(weight, channel, {"input": 1}, *taps)
        signal = axes.element(response, {"sample": 1}, channel, *windows)
        contract(stages, axes.sizes, len(summed), result, factor, signal)
    _add_bias(stages, out, bias)


def add_max_pool(
    stages: StageList, out: tuple[Value, Value], input: Value,
    windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints,
) -> None:  # fmt: skip
    dims, kind = len(kernel), input.dtype
    lead = input.shape[:-dims]
    axes = _Axes(_each("plane", lead) | _each("window", windows) | _each("tap", kernel))
    planes, places = _plainly("plane", len(lead)), _tapped((stride, padding, dilation))
    value = axes.element(input, *planes, *places)
    flat = Value(input.buffer, INT64, input.shape[-dims:], dense_strides(input.shape[-dims:]))
    position = index(*axes.element(flat, *places).data[2:])
    if value.args:  # The padding loses to every element, the lowest included.
        lowest = -inf if kind.is_floating_point else iinfo(kind).min
        position = Term("where", INT64, (value.args[1], position, constant(1 << 62, INT64)))
        value = Term("where", kind, (value.args[1], value, constant(lowest, kind)))
    largest, place = (axes.element(v, *planes, *_plainly("window", dims)) for v in out)
    taps = (1 << len(axes.sizes)) - (1 << len(axes.sizes) - dims)
    stages.add("maximum", axes.sizes, largest, [value], taps)
    stages.add("argmax", axes.sizes, place, [value, position], taps)
