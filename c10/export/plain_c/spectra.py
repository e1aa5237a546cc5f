"""Eigenvalues, singular values and Fourier transforms, in ops that plain C has."""

from __future__ import annotations

from math import isqrt, pi
from typing import Any

from c10._tensor import Tensor
from c10.codegen.terms import FLOAT64
from c10.export.factorizations import eye_beside, qr
from c10.ir.node import Node
from c10.op import ops
from c10.op.linalg.batches import identity
from c10.op.registry import backend_of_tensor, host_device

MAX_DIRECT = 32  # A transform of up to this many points is one product.
MAX_DIRECT_PRIME = 128


def _scaled(a: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices with a largest element of 1, and what each was divided by."""
    scale = a.abs().amax((-2, -1), True)
    scale = ops.where(scale == 0, 1, scale)
    a = a / scale
    ops.assert_within(a.abs().amax((-2, -1)), 0.0, 2.0)  # fails unless all are finite
    return a, scale[..., 0]


def _rotated(a: Tensor) -> tuple[Tensor, Tensor]:
    """`turns @ a`, whose rows are orthogonal, and the orthogonal matrix `turns`."""
    (rows, length), inliner = a.shape[-2:], backend_of_tensor(a).inliner
    both = ops.cat((a, eye_beside(a, rows)), -1).contiguous()
    out = both.new_empty(both.shape)
    target, source = (inliner.value(t.view(-1, rows, length + rows)) for t in (out, both))
    inliner.calls.append(Node("rotate", args=(target, source, length), written=[target]))
    return out[..., :length], out[..., length:]


def _in_order(rows: Tensor, order: Tensor) -> Tensor:
    return rows.gather(-2, order.unsqueeze(-1).expand(rows.shape))


def _eigh(out: Any, a: Tensor) -> tuple[Tensor, Tensor]:
    """A shift makes the matrix positive-definite, so its singular vectors are its eigenvectors."""
    a, scale = _scaled(a.tril() + a.tril(-1).mT)
    bound = a.abs().sum(-1, True).amax(-2, True)
    turns = _rotated(a / (bound + 1) + identity(a))[1]
    values, order = (turns @ a * turns).sum(-1).sort(-1)
    return values * scale, _in_order(turns, order).mT


def _svd(out: tuple[Tensor, ...], a: Tensor) -> tuple[Tensor, ...]:
    """QR makes unit vectors of the rotated rows, even of those that are 0, and adds any others."""
    if a.shape[-2] > a.shape[-1]:
        v, values, uh = _svd((out[2].mT, out[1], out[0].mT), a.mT)
        return uh.mT, values, v.mT
    a, scale = _scaled(a)
    rows, turns = _rotated(a)
    values, order = ops.linalg_vector_norm(rows, dim=-1).sort(-1, descending=True)
    q, r = qr(_in_order(rows, order).mT, out[2].shape[-2])
    signs = ops.where(r.diagonal(0, -2, -1) < 0, -1, 1).unsqueeze(-2)
    return _in_order(turns, order).mT * signs, values * scale, q.mT


def _unit(turns: Tensor, n: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of exp(-2 pi i turns / n), computed now, as constants."""
    angles = (turns % n).to(FLOAT64) * (-2 * pi / n)
    return angles.cos().to(like), angles.sin().to(like)


def _times(a: Any, b: Any, product: Any = ops.mul) -> tuple[Tensor, Tensor]:
    return product(a[0], b[0]) - product(a[1], b[1]), product(a[0], b[1]) + product(a[1], b[0])


def _count(n: int) -> Tensor:
    return ops.arange(n, device=host_device())


def _transformed(x: Any) -> Any:
    """The forward transform along the last dimension, of a real part and an imaginary one."""
    *batch, n = x[0].shape
    first = max(factor for factor in range(1, isqrt(n) + 1) if not n % factor)
    if n <= (MAX_DIRECT if first > 1 else MAX_DIRECT_PRIME):
        return _times(x, _unit(_count(n).outer(_count(n)), n, x[0]), ops.matmul)
    if first == 1:
        return _by_convolution(x, n)
    # Cooley-Tukey: transform the columns of a matrix of the points, turn them, and do the rows.
    x = _transformed([part.reshape(*batch, first, n // first).mT for part in x])
    x = _times(x, _unit(_count(n // first).outer(_count(first)), n, x[0]))
    return [part.mT.reshape(*batch, n) for part in _transformed([part.mT for part in x])]


def _by_convolution(x: Any, n: int) -> Any:
    """Bluestein's algorithm, for a prime length."""
    size = 1 << (2 * n - 2).bit_length()
    chirp = _unit(_count(n).square(), 2 * n, x[0])
    distances = ops.minimum(_count(size), size - _count(size))
    weights = _transformed(_unit(-distances.square(), 2 * n, _count(0).to(FLOAT64)))
    x = _transformed([ops.constant_pad_nd(part, (0, size - n)) for part in _times(x, chirp)])
    x = _transformed(_times(x, [(part / size).to(x[0]) for part in weights])[::-1])[::-1]
    return _times([part[..., :n] for part in x], chirp)


def _fft(out: Tensor, input: Tensor, dims: Any, inverse: bool, scale: float) -> tuple[Tensor]:
    """Exchanging the two parts, before and after, gives the inverse."""
    x: Any = input.unbind(-1)[:: -1 if inverse else 1]
    for dim in dims:
        x = [p.transpose(dim, -1) for p in _transformed([p.transpose(dim, -1) for p in x])]
    return (ops.stack(x[:: -1 if inverse else 1], -1) * scale,)


# Each gets a kernel's arguments, none of them empty, and returns what belongs in the first.
KERNELS: dict[Any, Any] = {
    ops.linalg_qr: lambda out, a: qr(a, out[1].shape[-2]),
    ops.linalg_eigh: _eigh,
    ops.linalg_svd: _svd,
    ops.fft_c2c: _fft,
}
