"""Transforms of whole vectors and matrices, and those that act on parts of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import c10
from c10 import Size, Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Shape, sum_rightmost
from c10.distributions.transforms import TanhTransform, Transform, _Bijection
from c10.nn import functional as F


def _swapped(owner: Transform, shape: Shape, old: Shape, new: Shape) -> Size:
    """`shape`, with its last sizes `old` replaced by `new`."""
    split = len(shape) - len(old)
    if split < 0 or tuple(shape[split:]) != tuple(old):
        raise ValueError(
            f"{type(owner).__name__}: expected a shape ending in {tuple(old)}, got {tuple(shape)}"
        )
    return Size((*shape[:split], *new))


def _sums_before(values: Tensor) -> Tensor:
    """For each place along the last dimension and one past it, the sum of the earlier values."""
    return F.pad(values.cumsum(-1), (1, 0))


def _sums_from(values: Tensor) -> Tensor:
    """What is left of a stick at each piece. 1 minus the earlier pieces would lose digits."""
    return values.flip(-1).cumsum(-1).flip(-1)


class ReshapeTransform(_Bijection):
    """Reshapes the last dimensions."""

    _settings = ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(
                f"ReshapeTransform: expected as many elements, got {in_shape} and {out_shape}"
            )
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_swapped(self, x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Shape) -> Shape:
        return _swapped(self, shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _swapped(self, shape, self.out_shape, self.in_shape)


class SoftmaxTransform(_Bijection):
    """y = softmax(x). It is not one to one, so it suits optimisation but not densities."""

    bijective, domain, codomain = False, constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(_Bijection):
    """From n numbers to n + 1 probabilities. Each takes a share of what the earlier ones left."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def __offsets(self, x: Tensor) -> Tensor:
        """The shift that makes zeros give equal probabilities."""
        return c10.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def __log_pieces(self, x: Tensor) -> Tensor:
        logits = x - self.__offsets(x)
        return F.pad(F.logsigmoid(logits), (0, 1)) + _sums_before(F.logsigmoid(-logits))

    def _call(self, x: Tensor) -> Tensor:
        return self.__log_pieces(x).softmax(-1).clamp(min=c10.finfo(x.dtype).tiny)

    def _inverse(self, y: Tensor) -> Tensor:
        logits = y[..., :-1].log() - _sums_from(y[..., 1:]).log()
        return logits + self.__offsets(logits)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.__log_pieces(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Bijection):
    """The lower triangle of x, with the exponential of its diagonal."""

    bijective = False
    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril().diagonal_scatter(x.diagonal(0, -2, -1).exp(), 0, -2, -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril().diagonal_scatter(y.diagonal(0, -2, -1).log(), 0, -2, -1)


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """L L^T, where L is LowerCholeskyTransform's result."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(c10.linalg.cholesky(y))


class CorrCholeskyTransform(_Bijection):
    """From n (n - 1) / 2 numbers to the Cholesky factor of an n by n correlation matrix.

    Along a row, tanh(x) is each element's share of the length that the earlier ones left.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky

    def __rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """x below the diagonal of a matrix, and the logarithm of the length left at each place."""
        shape = self.forward_shape(x.shape)
        rows, columns = c10.tril_indices(shape[-1], shape[-1], -1, device=x.device)
        flat = x.new_zeros((*shape[:-2], shape[-1] ** 2))
        lower = flat.index_copy(-1, rows * shape[-1] + columns, x).view(shape)
        log_shrink = TanhTransform().log_abs_det_jacobian(lower, lower).tril(-1) / 2
        return lower, _sums_before(log_shrink)[..., :-1]

    def _call(self, x: Tensor) -> Tensor:
        lower, log_length = self.__rows(x)
        shares = lower.tanh() + c10.eye(lower.shape[-1], dtype=x.dtype, device=x.device)
        return shares * log_length.exp().clamp(min=c10.finfo(x.dtype).tiny)

    def _inverse(self, y: Tensor) -> Tensor:
        rows, columns = c10.tril_indices(y.shape[-1], y.shape[-1], -1, device=y.device)
        return (
            y[..., rows, columns] * _sums_from(y.square())[..., rows, columns + 1].rsqrt()
        ).asinh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        lengths = self.__rows(x)[1].tril(-1).sum((-2, -1))
        return lengths + TanhTransform().log_abs_det_jacobian(x, x).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        side = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
        return _swapped(self, shape, [math.comb(side, 2)], (side, side))

    def inverse_shape(self, shape: Shape) -> Shape:
        return _swapped(self, shape, [shape[-1]] * 2, [math.comb(shape[-1], 2)])


class _Partwise(_Bijection):
    """One transform for each part of a tensor. A subclass splits and joins."""

    _split: Callable[[Tensor], Sequence[Tensor]]
    _join: Callable[..., Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(part.bijective for part in self.transforms)

    @property
    def sign(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def __paired(self, *tensors: Tensor) -> Any:
        return zip(self.transforms, *map(self._split, tensors), strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return self._join([each(part) for each, part in self.__paired(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([each._inv_call(part) for each, part in self.__paired(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        most = max(each.event_dim for each in self.transforms)
        terms = [
            sum_rightmost(each.log_abs_det_jacobian(*parts), most - each.event_dim)
            for each, *parts in self.__paired(x, y)
        ]
        dim = self.dim % x.dim()
        return self._join(terms, dim) if dim < x.dim() - most else c10.stack(terms).sum(0)


class CatTransform(_Partwise):
    """One transform for each stretch of `dim`. The stretches are 1 long by default."""

    _settings, _join = ("transforms", "dim", "lengths"), staticmethod(c10.cat)

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        self.domain = constraints.cat([t.domain for t in self.transforms], dim, lengths)
        self.codomain = constraints.cat([t.codomain for t in self.transforms], dim, lengths)

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.split(self.lengths, self.dim)


class StackTransform(_Partwise):
    """One transform for each slice along `dim`."""

    _settings, _join = ("transforms", "dim"), staticmethod(c10.stack)

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([t.domain for t in self.transforms], dim)
        self.codomain = constraints.stack([t.codomain for t in self.transforms], dim)

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.unbind(self.dim)
