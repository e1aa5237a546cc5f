"""A base class that derives entropy and divergence from a log-normaliser."""

from __future__ import annotations

from collections.abc import Sequence

import c10
from c10 import Tensor
from c10.distributions.distribution import Distribution, sum_rightmost


class ExponentialFamily(Distribution):
    """Densities exp(natural parameters . statistics(x) - log-normaliser + carrier measure(x)).

    A subclass defines `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise NotImplementedError(f"{type(self).__name__} does not define _natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise NotImplementedError(f"{type(self).__name__} does not define _mean_carrier_measure")

    def _tangent_plane(self, point: Sequence[Tensor | float]) -> Tensor:
        """The log-normaliser at `point`, extrapolated linearly from this distribution's own."""
        own = self._natural_params
        height, pull_back = c10.func.vjp(self._log_normalizer, *own)
        for start, end, slope in zip(own, point, pull_back(c10.ones_like(height)), strict=True):
            event_dims = start.dim() - len(self._batch_shape)
            height = height + sum_rightmost((end - start) * slope, event_dims)
        return height

    def entropy(self) -> Tensor:
        return self._tangent_plane([0] * len(self._natural_params)) - self._mean_carrier_measure
