"""`torch.distributions.utils`, and the other names that PyTorch's distribution modules hold."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.distributions.discrete import ProbsOrLogits
from c10.distributions.discrete import clamp_probs as clamp_probs
from c10.distributions.discrete import logits_to_probs as logits_to_probs
from c10.distributions.discrete import probs_to_logits as probs_to_logits
from c10.distributions.distribution import broadcast_all as broadcast_all
from c10.distributions.distribution import lazy_property as lazy_property
from c10.distributions.distribution import sum_rightmost
from c10.distributions.location_scale import EULER
from c10.distributions.relaxed import ExpRelaxedCategorical as ExpRelaxedCategorical
from c10.distributions.relaxed import LogitRelaxedBernoulli as LogitRelaxedBernoulli

euler_constant = EULER
ProbsOrLogits._clamps_probs = True
top_level = SimpleNamespace()  # `torch.distributions` loads this file, and takes no name from it.


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return sum_rightmost(value, dim)


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return c10.randn(shape, dtype=dtype, device=device)


def _lower_triangle(side: int, diag: int, like: Tensor) -> Tensor:
    return like.new_ones((side, side), dtype=c10.bool).tril(diag)


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below a diagonal, row by row."""
    return mat[..., _lower_triangle(mat.shape[-1], diag, mat)]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, for a `diag` of 0 or less."""
    side = round(((8 * vec.shape[-1] + 1) ** 0.5 - 1) / 2) - diag
    inside = _lower_triangle(side, diag, vec)
    if diag > 0 or inside.sum() != vec.shape[-1]:
        raise ValueError(f"vec_to_tril_matrix: {vec.shape[-1]} elements are no triangle of {diag=}")
    matrix = vec.new_zeros((*vec.shape[:-1], side, side))
    matrix[..., inside] = vec
    return matrix
