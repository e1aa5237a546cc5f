"""Distributions over covariance and correlation matrices."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.gamma import log_gamma_samples
from c10.distributions.location_scale import Value
from c10.distributions.multivariate_normal import MultivariateNormal


def _falling(start: Tensor, count: int) -> Tensor:
    """start, start - 1/2, start - 1 and so on, along a new last dimension."""
    return start.unsqueeze(-1) - c10.arange(count, dtype=start.dtype, device=start.device) / 2


def _bartlett_factor(half_df: Tensor, shape: Shape) -> Tensor:
    """The Cholesky factor of a Wishart sample whose scale is the identity."""
    log_gammas = log_gamma_samples(_falling(half_df, shape[-1]), shape[:-1])
    diagonal = ((log_gammas + math.log(2)) / 2).exp().to(half_df.dtype)
    diagonal = diagonal.clamp(min=c10.finfo(half_df.dtype).tiny ** 0.5)
    return half_df.new_empty(shape).normal_().tril(-1) + diagonal.diag_embed()


class Wishart(Distribution):
    """The sum of x x^T over `df` samples x of a MultivariateNormal of mean zero."""

    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Value,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        choices = covariance_matrix, precision_matrix, scale_tril
        given = [matrix for matrix in choices if matrix is not None]
        if len(given) != 1 or given[0].dim() < 2:
            shapes = [tuple(matrix.shape) for matrix in given]
            raise ValueError(f"Wishart: expected exactly one matrix, got shapes {shapes}")
        self.df, _ = broadcast_all(df, given[0][..., 0, 0])
        side = given[0].shape[-1]
        zeros = given[0].new_zeros((*self.df.shape, side))
        self._normal = MultivariateNormal(zeros, *choices, validate_args)
        self.arg_constraints = {"df": constraints.greater_than(side - 1)}
        super().__init__(self.df.shape, (side, side), validate_args)

    @property
    def scale_tril(self) -> Tensor:
        return self._normal.scale_tril

    @property
    def covariance_matrix(self) -> Tensor:
        return self._normal.covariance_matrix

    @property
    def precision_matrix(self) -> Tensor:
        return self._normal.precision_matrix

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self._event_shape[0] - 1
        return excess.where(excess > 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        each = self._normal.variance
        products = self.covariance_matrix.square() + each.unsqueeze(-1) * each.unsqueeze(-2)
        return self.df[..., None, None] * products

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Tensor:
        """The diagonal is raised by a rounding error, so no sample is singular or redrawn."""
        standard = _bartlett_factor(self.df / 2, self._extended_shape(sample_shape))
        factor = self._normal._unbroadcasted_scale_tril @ standard
        product = factor @ factor.mT
        margin = 2 * product.shape[-1] * c10.finfo(product.dtype).eps
        return (product + product.mT) / 2 + (margin * product.diagonal(0, -2, -1)).diag_embed()

    def __log_normaliser(self) -> Tensor:
        side = self._event_shape[0]
        scale = side * math.log(2) / 2 + self._normal._half_log_det()
        return self.df * scale + (self.df / 2).mvlgamma(side)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        volume = (self.df - self._event_shape[0] - 1) * c10.linalg.slogdet(value).logabsdet
        spread = (self.precision_matrix * value).sum((-2, -1))
        return (volume - spread) / 2 - self.__log_normaliser()

    def entropy(self) -> Tensor:
        side = self._event_shape[0]
        mean_log_det = _falling(self.df / 2, side).digamma().sum(-1) + side * math.log(2)
        mean_log_det = mean_log_det + 2 * self._normal._half_log_det()
        return self.__log_normaliser() + (self.df * side - (self.df - side - 1) * mean_log_det) / 2


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix R of density det(R) ** (concentration - 1).

    Lewandowski, Kurowicka and Joe, 2009.
    """

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: expected a dim of 2 or more, got {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    @property
    def __half_df(self) -> Tensor:
        """R is the correlation matrix of a Wishart sample with twice these degrees of freedom."""
        return self.concentration + (self.dim - 1) / 2

    @c10.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        factor = _bartlett_factor(self.__half_df, self._extended_shape(sample_shape))
        return factor / factor.norm(dim=-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        powers = 2 * _falling(self.__half_df, self.dim)[..., 1:] - 2
        found = c10.xlogy(powers, value.diagonal(0, -2, -1)[..., 1:]).sum(-1)
        return found + self.dim * self.__half_df.lgamma() - self.__half_df.mvlgamma(self.dim)
