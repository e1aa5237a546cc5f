"""Discrete Fourier transforms.

Three internal ops do the work, on real tensors in which a last dimension of size 2 holds a complex
number. Only `fft_c2c` is a primitive. The functions of `c10.fft` crop, pad and scale for them.
"""

from __future__ import annotations

from math import prod

from c10.guts.dtype import dtypes, get_default_dtype
from c10.op.annotations import Device, Ints, Launch, Tensor, dtype
from c10.op.declare import CONSTANT, FACTORY, OUT, composite, declarer, ops
from c10.op.shapes import wrap_dims
from c10.op.structured import Structured
from c10.op.transforms import LINEAR, leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REALS = (dtypes["float32"], dtypes["float64"])
_transform = declarer(Structured, forms=0, group="wide", tangent=LINEAR, batch=leading)


def _shape_of(input: Tensor, op: str, pairs: bool) -> tuple[int, ...]:
    shape = input.shape
    if input.dtype not in _REALS or len(shape) <= pairs or (pairs and shape[-1] != 2):
        wanted = "(..., n, 2)" if pairs else "(..., n)"
        raise RuntimeError(
            f"{op}: expected {wanted} of float32 or float64, got {tuple(shape)} of {input.dtype}"
        )
    return shape


def _batched_c2c(level: Any, op: Any, args: tuple) -> Tensor:
    dims = [dim + 1 for dim in wrap_dims(args[1], args[0].ndim, "fft_c2c")]
    return level.batched(op(level.physical(args[0]), dims, *args[2:]))


@_transform(
    derivative=lambda grad, dims, inverse, scale: fft_c2c(grad, dims, not inverse, scale),
    batch=_batched_c2c,
    sample=lambda make, n: (make(n, n, 2), (0, 1), False, 0.5),
)
def fft_c2c(input: Tensor, dims: Ints, inverse: bool, scale: float) -> Launch:
    """`scale` times the sums of `input[j] * exp(-2 pi i j k / n)` along each of `dims`.

    The exponent is positive if `inverse`.
    """
    shape = _shape_of(input, "fft_c2c", True)
    dims = wrap_dims(dims, len(shape), "fft_c2c")
    if not dims or len(shape) - 1 in dims:
        raise RuntimeError(f"fft_c2c: expected some dimensions before the pairs', got {dims}")
    return input.new_empty(shape), input, dims, inverse, scale


def _edge_weights(like: Tensor, n: int, inner: float, edges: float) -> Tensor:
    """Factors for pairs. The frequencies 0 and n / 2 of a real signal have no imaginary part."""
    weights = ops.full((like.size(-2), 2), inner, dtype=like.dtype, device=like.device)
    for edge in (0,) if n % 2 else (0, n // 2):
        weights[edge, 0], weights[edge, 1] = edges, 0
    return weights


def _r2c_gradient(
    grad: Tensor, input_shape: Ints, inverse: bool, scale: float, edges: float, onesided: bool
) -> Tensor:
    n = input_shape[-1]
    if onesided:  # `fft_c2r` counts each frequency twice, except those at the edges.
        return fft_c2r(grad, n, not inverse, scale / 2, edges * 2)
    grad = grad if edges == 1 else grad * _edge_weights(grad, n, 1, edges)
    return fft_c2c(grad, (-2,), not inverse, scale)[..., 0]


@_transform(derivative=_r2c_gradient, sample=lambda make, n: (make(n, n + n % 2), False, 0.5, 2.0))
def fft_r2c(
    input: Tensor, inverse: bool, scale: float, edges: float = 1.0, onesided: bool = True
) -> Launch:
    """`fft_c2c` of real rows, without the negative frequencies if `onesided`.

    The frequencies 0 and n / 2 are multiplied by `edges`, which derivatives need.
    """
    *batch, n = _shape_of(input, "fft_r2c", False)
    if not n:
        raise RuntimeError("fft_r2c: expected rows of at least 1 point, got 0")
    out = input.new_empty((*batch, n // 2 + 1 if onesided else n, 2))
    return out, input, inverse, scale, edges, onesided


@fft_r2c.define
def _(input: Tensor, inverse: bool, scale: float, edges: float, onesided: bool) -> Tensor:
    n = input.size(-1)
    whole = fft_c2c(ops.stack((input, ops.zeros_like(input)), -1), (-2,), inverse, scale)
    kept = whole.narrow(-2, 0, n // 2 + 1) if onesided else whole
    return kept * _edge_weights(kept, n, 1, edges)


@_transform(
    derivative=lambda grad, inverse, scale, edges: fft_r2c(grad, not inverse, scale * 2, edges / 2),
    sample=lambda make, n: (make(n, n // 2 + 1, 2), n // 2 * 2, True, 0.5, 2.0),
)
def fft_c2r(input: Tensor, n: int, inverse: bool, scale: float, edges: float = 1.0) -> Launch:
    """`fft_c2c` of conjugate-symmetric rows of length `n`, given their first `n // 2 + 1` numbers.

    Those at 0 and n / 2 are taken as real, and multiplied by `edges`.
    """
    *batch, given, _ = _shape_of(input, "fft_c2r", True)
    if n < 1 or given != n // 2 + 1:
        raise RuntimeError(f"fft_c2r: expected n > 0 and n // 2 + 1 numbers, got {n} and {given}")
    return input.new_empty((*batch, n)), input, n, inverse, scale, edges


@fft_c2r.define
def _(input: Tensor, n: int, inverse: bool, scale: float, edges: float) -> Tensor:
    weights = _edge_weights(input, n, 2, edges)
    doubled = input.masked_fill(weights == 0, 0) * weights
    whole = ops.constant_pad_nd(doubled, (0, 0, 0, n - input.size(-2)))
    return fft_c2c(whole, (-2,), inverse, scale)[..., 0].contiguous()


def _resized(input: Tensor, dim: int, size: int) -> Tensor:
    missing = size - input.size(dim)
    if missing <= 0:
        return input.narrow(dim, 0, size) if missing else input
    return ops.constant_pad_nd(input, (0, 0) * (input.ndim - 1 - dim) + (0, missing))


def _fourier(
    op: str, input: Tensor, sizes: Ints | None, dims: Ints, norm: str | None, inverse: bool,
    real_side: str,
) -> Tensor:  # fmt: skip
    """`real_side` says which is real: "input", "result" or "". The other is half a spectrum."""
    shape, is_complex = input.shape, input.is_complex()
    if dims and not shape:
        raise IndexError(f"{op}: expected a tensor with dimension {dims[0]}, got a 0-d one")
    dims = wrap_dims(dims, len(shape), op)
    if is_complex and real_side == "input":
        raise RuntimeError(f"{op}: expected a real tensor, got {input.dtype}")
    if real_side and not dims:
        raise RuntimeError(f"{op}: expected at least one dimension to transform, got none")
    if is_complex:
        x = ops.view_as_real(input)
    else:
        x = input if input.is_floating_point() else input.to(get_default_dtype())
    if x.dtype not in _REALS:
        raise RuntimeError(f"{op}: expected single or double precision, got {x.dtype}")

    lengths = [shape[dim] for dim in dims]
    if real_side == "result":
        lengths[-1] = 2 * lengths[-1] - 2
    if sizes is not None:
        lengths = [own if size == -1 else size for size, own in zip(sizes, lengths, strict=True)]
    if dims and min(lengths) < 1:
        raise RuntimeError(f"{op}: expected at least 1 point in each dimension, got {lengths}")
    if sizes is not None:
        for dim, n in zip(dims, lengths, strict=True):
            x = _resized(x, dim, n // 2 + 1 if real_side == "result" and dim == dims[-1] else n)
    if norm is None or norm == "backward" or norm == "forward":
        scale = 1 / prod(lengths) if inverse != (norm == "forward") else 1.0
    elif norm == "ortho":
        scale = prod(lengths) ** -0.5
    else:
        raise RuntimeError(f"{op}: expected a norm of forward, backward or ortho, got {norm!r}")

    if not is_complex and (real_side == "result" or not dims):
        x, is_complex = ops.view_as_real(x.to(x.dtype.to_complex())), True
    if is_complex and not real_side:
        return ops.view_as_complex(fft_c2c(x, dims, inverse, scale) if dims else x.clone())
    others, dim, last = dims[:-1], dims[-1], len(shape) - 1
    if is_complex and others:
        x = fft_c2c(x, others, inverse, 1.0)
    x = x if dim == last else x.transpose(dim, last)
    if is_complex:
        x = fft_c2r(x, lengths[-1], inverse, scale, 1.0)
    else:
        x = fft_r2c(x, inverse, scale, 1.0, real_side == "input")
    x = x if dim == last else x.transpose(dim, last)
    if is_complex:
        return x
    return ops.view_as_complex(fft_c2c(x, others, inverse, 1.0) if others else x)


def _declare(stem: str, inverse: bool, real_side: str, summary: str) -> None:
    """Declare a transform along one dimension, along two, and along any number."""
    label = f"fft.{stem}"

    def along_one(
        input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None
    ) -> Tensor:
        if n == -1:
            raise RuntimeError(f"{label}: expected at least 1 point, got -1")
        return _fourier(label, input, None if n is None else (n,), (dim,), norm, inverse, real_side)

    def along_several(op: str, input: Tensor, s: Any, dim: Any, norm: str | None) -> Tensor:
        if dim is None:
            dim = tuple(range(-min(input.ndim, input.ndim if s is None else len(s)), 0))
        if s is not None and len(s) != len(dim):
            raise RuntimeError(f"{op}: expected a size for each of the dimensions {dim}, got {s}")
        return _fourier(op, input, s, dim, norm, inverse, real_side)

    def along_two(
        input: Tensor, s: Ints | None = None, dim: Ints | None = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return along_several(f"{label}2", input, s, dim, norm)

    def along_any(
        input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
    ) -> Tensor:
        return along_several(f"{label}n", input, s, dim, norm)

    for suffix, body, where in (
        ("", along_one, "`dim`, cropped or padded to `n` points"),
        ("2", along_two, "two dimensions, cropped or padded to the sizes `s`"),
        ("n", along_any, "`dim`, or else the last `len(s)` dimensions, or all"),
    ):
        composite(
            body, name=f"fft_{stem}{suffix}", doc=f"{summary}, along {where}.", forms=OUT,
            group="wide", autocast="float32", any_dtype=True,
        )  # fmt: skip


_declare("fft", False, "", "The discrete Fourier transform")
_declare("ifft", True, "", "The inverse of the discrete Fourier transform")
_declare("rfft", False, "input", "The transform of a real signal, without negative frequencies")
_declare("irfft", True, "result", "The real signal that has this half of a spectrum")
_declare("hfft", False, "result", "The real spectrum of half of a conjugate-symmetric signal")
_declare("ihfft", True, "input", "Half of the signal that has this real spectrum")


def _shifted(input: Tensor, dim: Ints | None, sign: int) -> Tensor:
    dims = tuple(range(input.ndim)) if dim is None else dim
    return input.roll([sign * (input.size(d) // 2) for d in dims], dims)


@composite(forms=0, group="wide")
def fft_fftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Move frequency 0 to the middle of `dim`, by default of every dimension."""
    return _shifted(input, dim, 1)


@composite(forms=0, group="wide")
def fft_ifftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


def _frequencies(op: str, n: int, d: float, kind: dtype | None, device: Any, both: bool) -> Tensor:
    kind = kind or get_default_dtype()
    if n < 0 or not (kind.is_floating_point or kind.is_complex):
        raise RuntimeError(f"{op}: expected n >= 0 and a floating dtype, got {n} and {kind}")
    wide = kind if kind.itemsize >= 4 else _REALS[0]
    exact = wide if n <= 2**24 and wide in _REALS else dtypes["int64"]
    counts = ops.arange(n if both else n // 2 + 1, dtype=exact, device=device)
    if both:
        counts[(n + 1) // 2 :].sub_(n)
    return counts.to(wide).div_(n * d).to(kind)


_factory = declarer(
    composite, forms=OUT | FACTORY, group="wide", derivative=CONSTANT,
    sample=lambda make, n: (n * n, 0.5),
)  # fmt: skip


@_factory
def fft_fftfreq(
    n: int, d: float = 1.0, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """The frequencies of `fft` for `n` samples that are `d` apart."""
    return _frequencies("fft.fftfreq", n, d, dtype, device, True)


@_factory
def fft_rfftfreq(
    n: int, d: float = 1.0, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    return _frequencies("fft.rfftfreq", n, d, dtype, device, False)
