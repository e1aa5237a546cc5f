"""The multivariate normal distribution."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, lazy_property


def _precision_to_scale_tril(P: Tensor) -> Tensor:
    # The precision is L^-T L^-1, which is a Cholesky factorisation in reverse order.
    inverse = c10.linalg.cholesky(P.flip(-2, -1)).flip(-2, -1).mT
    identity = c10.eye(P.shape[-1], dtype=P.dtype, device=P.device)
    return c10.linalg.solve_triangular(inverse, identity, upper=False)


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    return (bvec.unsqueeze(-2) @ bmat.mT).squeeze(-2)


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Tensor:
    """The squared length of each vector, measured by a covariance with the factor `bL`."""
    if bL.dim() == 2:
        whitened = c10.linalg.solve_triangular(bL, bx.reshape(-1, len(bL)).T, upper=False)
        return whitened.square().sum(0).reshape(bx.shape[:-1])
    return c10.linalg.solve_triangular(bL, bx.unsqueeze(-1), upper=False).square().sum((-2, -1))


class MultivariateNormal(Distribution):
    """A Gaussian over vectors, given by one of covariance, precision and Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [m for m in (covariance_matrix, precision_matrix, scale_tril) if m is not None]
        if len(given) != 1 or loc.dim() < 1 or given[0].dim() < 2:
            raise ValueError(
                "MultivariateNormal: expected a vector loc and exactly one matrix, got shapes "
                f"{[tuple(tensor.shape) for tensor in (loc, *given)]}"
            )
        (matrix,) = given
        batch_shape = c10.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch_shape, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        kind = "covariance_matrix" if precision_matrix is None else "precision_matrix"
        kind = kind if scale_tril is None else "scale_tril"
        if self._validate_args:
            self._check_constraint("the matrix", matrix, MultivariateNormal.arg_constraints[kind])
        vars(self)[kind] = self.__batched(matrix)
        if covariance_matrix is not None:
            matrix = c10.linalg.cholesky(matrix)
        elif precision_matrix is not None:
            matrix = _precision_to_scale_tril(matrix)
        # Not broadcast, so that a factor shared by the batch is solved against once.
        self._unbroadcasted_scale_tril = matrix

    def __batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self._batch_shape, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self.__batched(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return self.__batched(factor @ factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = c10.linalg.inv(self._unbroadcasted_scale_tril)
        return self.__batched(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand_as(self.loc)

    def _half_log_det(self) -> Tensor:
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        """The squared length of each vector, measured by the covariance."""
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, offsets)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        constant = self._event_shape[0] * math.log(2 * math.pi)
        return (self._mahalanobis(value - self.loc) + constant) * -0.5 - self._half_log_det()

    def entropy(self) -> Tensor:
        constant = self._event_shape[0] * (1 + math.log(2 * math.pi)) / 2
        return (self._half_log_det() + constant).expand(self._batch_shape)
