"""The multivariate normal distribution whose covariance is a diagonal plus a low rank."""

from __future__ import annotations

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape
from c10.distributions.multivariate_normal import MultivariateNormal
from c10.op.random import follows_pytorch


class LowRankMultivariateNormal(Distribution):
    """A Gaussian of covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Densities and samples take time linear in the length of a vector, by Woodbury's identity.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if not loc.dim() or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(
                "LowRankMultivariateNormal: expected shapes (..., n), (..., n, rank) and (..., n), "
                f"got {[tuple(tensor.shape) for tensor in (loc, cov_factor, cov_diag)]}"
            )
        shape = c10.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand((*shape, -1))
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # These are not broadcast, so that a covariance shared by the batch is factorised once.
        self._factor, self._diagonal = cov_factor, cov_diag
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        identity = c10.eye(cov_factor.shape[-1], dtype=scaled.dtype, device=scaled.device)
        self._capacitance_tril = c10.linalg.cholesky(identity + scaled @ cov_factor)
        # The precision is diag(1 / cov_diag) - correction.mT @ correction.
        self._correction = c10.linalg.solve_triangular(self._capacitance_tril, scaled, upper=False)

    def __covariance(self) -> Tensor:
        return self._factor @ self._factor.mT + self._diagonal.diag_embed()

    @property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        return c10.linalg.cholesky(self.__covariance())

    @property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand((*self._batch_shape, -1, -1))

    @property
    def covariance_matrix(self) -> Tensor:
        return self.__covariance().expand((*self._batch_shape, -1, -1))

    @property
    def precision_matrix(self) -> Tensor:
        return self.cov_diag.reciprocal().diag_embed() - self._correction.mT @ self._correction

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1) + self.cov_diag

    def _half_log_det(self) -> Tensor:
        inner = self._capacitance_tril.diagonal(0, -2, -1).log().sum(-1)
        return inner + self._diagonal.log().sum(-1) / 2

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        explained = (offsets.unsqueeze(-2) @ self._correction.mT).square().sum((-2, -1))
        return (offsets.square() / self._diagonal).sum(-1) - explained

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        own = self.loc.new_empty(self._extended_shape(sample_shape))
        shared = own.new_empty((*own.shape[:-1], 1, self._factor.shape[-1]))
        for noise in (shared, own) if follows_pytorch(None, own.device) else (own, shared):
            noise.normal_()
        return self.loc + (shared @ self._factor.mT).squeeze(-2) + own * self._diagonal.sqrt()

    log_prob, entropy = MultivariateNormal.log_prob, MultivariateNormal.entropy
