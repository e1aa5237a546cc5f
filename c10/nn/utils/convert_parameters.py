"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import c10
from c10 import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return c10.cat([param.reshape(-1) for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a view of its stretch of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a Tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    sizes = [param.numel() for param in parameters]
    pieces = vec.detach()[: sum(sizes)].split(sizes)
    for param, piece in zip(parameters, pieces, strict=True):
        param.data = piece.view_as(param)
