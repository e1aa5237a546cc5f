"""Padding, with a number or with a tensor's own elements."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry, add_overflows
from c10.guts.tensor_impl cimport load_geometry
from c10.op.dispatch cimport FUNCTION
from c10.op.registry cimport allocate, backend_of
from c10.op.tensor.copy cimport check_fits

from c10.op.declare import NN, composite, ops, structured
from c10.op.transforms import LINEAR, PARTWISE, Partwise, leading


@structured(
    forms=FUNCTION,
    derivative=lambda grad, pad: constant_pad_nd(grad, [-width for width in pad]),
    tangent=lambda tangent, pad: constant_pad_nd(tangent, pad),
    batch=leading,
    sample=lambda make, n: (make(n, n), (1, 2, 0, 1)),
    group="nn",
    complex=Partwise("input", "value"),
)
def constant_pad_nd(input: Tensor, pad: Ints, value: Number = 0) -> Launch:
    """Add `value` before and after the last dimensions, last first. Negative widths crop."""
    cdef Geometry geometry
    cdef int64_t before, after, size
    cdef int i, d
    load_geometry(&geometry, input.impl)
    if len(pad) % 2 or len(pad) > 2 * geometry.dim:
        raise RuntimeError(f"pad: expected at most {geometry.dim} pairs of widths, got {pad}")
    check_fits(value, input.impl.dtype, "pad")
    widths = [(0, 0)] * geometry.dim
    for i in range(len(pad) // 2):
        d, before, after = geometry.dim - 1 - i, pad[2 * i], pad[2 * i + 1]
        size = geometry.sizes[d]
        if min(before, after) < -size or size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: expected to crop at most {size} elements, got {pad}")
        if add_overflows(size, before, &size) or add_overflows(size, after, &geometry.sizes[d]):
            raise RuntimeError(f"pad: expected sizes that fit 64 bits, got {pad}")
        widths[d] = max(before, 0), max(after, 0)
        if before < 0 or after < 0:
            size = geometry.sizes[d] - max(before, 0) - max(after, 0)
            input = input.narrow(d, max(-before, 0), size)
    out = allocate(backend_of(input.impl), input.impl.dtype, &geometry, "pad")
    return out, input, tuple(widths), value


@constant_pad_nd.define
def _constant_pad_nd(input, widths, value):
    out = input.new_full([size + sum(pair) for size, pair in zip(input.shape, widths)], value)
    inside = [slice(pair[0], pair[0] + size) for size, pair in zip(input.shape, widths)]
    out[tuple(inside)] = input
    return out


def _pad_sources(size: int, before: int, after: int, mode: str, device: Device) -> Tensor:
    """For each position of a padded line, the source position that it copies."""
    places = ops.arange(-before, size + after, device=device)
    if mode == "reflect":
        return size - 1 - (places.abs() - (size - 1)).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _fold_borders(grad: Tensor, input_shape: Ints, pad: Ints, mode: str) -> Tensor:
    for dim in range(grad.ndim - len(pad) // 2, grad.ndim):
        size, at = input_shape[dim], 2 * (grad.ndim - 1 - dim)
        sources = _pad_sources(size, pad[at], pad[at + 1], mode, grad.device)[None]
        weights = grad.new_ones(sources.shape, dtype=grad.dtype.to_real())
        grad = ops.resample(grad, dim, sources, weights, size, True)
    return grad


@structured(
    forms=0,
    derivative=_fold_borders,
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), (1, 2), "reflect"),
    group="nn",
    complex=PARTWISE,
)
def border_pad_nd(input: Tensor, pad: Ints, mode: str) -> Launch:
    """`pad` for the modes that copy the tensor's own elements, with widths of zero or more."""
    sizes = input.shape
    shape = [*sizes]
    if len(pad) % 2 or not 0 < len(pad) <= 2 * len(shape):
        raise RuntimeError(f"pad: expected 1 to {len(shape)} pairs of widths, got {pad}")
    for i, width in enumerate(pad):
        size = sizes[len(sizes) - 1 - i // 2]
        most = size - 1 if mode == "reflect" else size if mode == "circular" else width
        if not (size and 0 <= width <= most):
            raise RuntimeError(f"pad: expected {mode} widths that suit a size of {size}, got {pad}")
        shape[len(shape) - 1 - i // 2] += width
    return input.new_empty(shape), input, pad, mode


@border_pad_nd.define
def _(input: Tensor, pad: Ints, mode: str) -> Tensor:
    for i in range(len(pad) // 2):
        sources = _pad_sources(input.size(-1 - i), pad[2 * i], pad[2 * i + 1], mode, input.device)
        input = input.index_select(-1 - i, sources)
    return input


@composite(forms=NN, sample=lambda make, n: (make(n, n), (1, 2, 0, 1)), group="nn")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Number | None = None) -> Tensor:
    """Widen the last dimensions by pairs of widths, last first. Negative widths crop.

    The mode is "constant", "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return ops.constant_pad_nd(input, pad, 0 if value is None else value)
    if value or len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad: expected pairs of widths and no value for {mode}, got {pad}")
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: expected constant, reflect, replicate or circular, got {mode}"
        )
    if not pad or input.ndim - len(pad) // 2 not in (1, 2):
        raise NotImplementedError(
            f"pad: expected {mode} widths for all but the first 1 or 2 of {input.ndim} dimensions, "
            f"got {pad}"
        )
    if min(pad) >= 0:
        return border_pad_nd(input, pad, mode)
    added, cropped = [max(width, 0) for width in pad], [min(width, 0) for width in pad]
    if mode == "circular":  # crop first, so that cropped elements don't wrap around
        return border_pad_nd(ops.constant_pad_nd(input, cropped), added, mode)
    return ops.constant_pad_nd(border_pad_nd(input, added, mode), cropped)
