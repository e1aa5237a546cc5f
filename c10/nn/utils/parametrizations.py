"""Common ways to compute a weight, for `parametrize`."""

from __future__ import annotations

import functools

import c10
from c10 import Tensor
from c10.nn import functional as F
from c10.nn.module import Module
from c10.nn.utils.parametrize import M, is_parametrized, register_parametrization


class WeightNorm(Module):
    """A length times a direction, for each slice along `dim`, or with -1 for the whole."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def _norm(self, weight: Tensor) -> Tensor:
        if self.dim == -1:
            return weight.norm()
        others = [d for d in range(weight.dim()) if d != self.dim % weight.dim()]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / self._norm(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._norm(weight), weight


class PowerIteration:
    """Tracks the singular vectors `u` and `v` that belong to a weight's largest singular value."""

    def __init__(self, module: Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise ValueError(f"spectral_norm: expected an iteration or more, got {iterations}")
        self.iterations, self.eps = iterations, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    def largest(self, matrix: Tensor, u: Tensor, v: Tensor, training: bool) -> Tensor:
        """The singular value, after moving `u` and then `v` if `training`."""
        with c10.no_grad():
            for _ in range(self.iterations if training else 0):
                u.copy_(self.unit(matrix @ v))
                v.copy_(self.unit(u @ matrix.conj()))
        # Copies, since a second call before backward writes u and v again.
        return u.clone().vdot(matrix @ v.clone())


class SpectralNorm(Module):
    """The weight over its largest singular value."""

    def __init__(self, weight: Tensor, method: PowerIteration) -> None:
        super().__init__()
        self.method = method
        if weight.dim() > 1:
            for name, vector in zip(("_u", "_v"), method.start(weight), strict=True):
                self.register_buffer(name, vector)
            for _ in range(15):
                self(weight)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return self.method.unit(weight)
        matrix = self.method.matrix(weight)
        return weight / self.method.largest(matrix, self._u, self._v, self.training)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def _nearest_frame(matrix: Tensor) -> Tensor:
    """Gram-Schmidt on the columns, which leaves orthonormal ones as they are."""
    q, r = c10.linalg.qr(matrix)
    return c10.where(r.diagonal(0, -2, -1).real.unsqueeze(-2) < 0, -q, q)


class Orthogonal(Module):
    """Orthonormal columns, or rows if those are fewer, from a matrix's lower triangle.

    With `trivialize`, the map gives a rotation of the buffer `base`, which assignment sets.
    """

    def __init__(self, weight: Tensor, orthogonal_map: str, trivialize: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map, self.trivialize = weight.shape, orthogonal_map, trivialize
        self.is_registered = False
        self.register_buffer("base", None)

    def __tall(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, weight: Tensor) -> Tensor:
        x = self.__tall(weight)
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":
            tau = 2 / (1 + x.tril(-1).square().sum(-2))
            signs = x.detach().diagonal(0, -2, -1).unsqueeze(-2)
            q = c10.linalg.householder_product(x, tau)
            q = c10.where(signs < 0, -q, q)  # Only the sign counts, so weight decay does no harm.
        else:
            lower = F.pad(x.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map == "matrix_exp":
                q = skew.matrix_exp()[..., :columns]
            else:
                twice = 2 * c10.eye(rows, dtype=x.dtype, device=x.device)
                q = c10.linalg.solve(twice - skew, twice + skew)[..., :columns]
        return self.__tall(q if self.base is None else self.base @ q)

    def right_inverse(self, weight: Tensor) -> Tensor:
        if weight.shape != self.shape:
            raise ValueError(
                f"orthogonal: expected shape {tuple(self.shape)}, got {tuple(weight.shape)}"
            )
        x = self.__tall(weight)
        rows, columns = x.shape[-2:]
        if self.trivialize:
            others = x.new_empty((*x.shape[:-1], rows - columns)).normal_()
            self.base = _nearest_frame(c10.cat([x, others], -1))
            return self.__tall(c10.zeros_like(x) - c10.eye(rows, columns).to(x)).contiguous()
        if self.orthogonal_map != "householder":
            if self.is_registered:
                raise NotImplementedError(
                    f"orthogonal: expected use_trivialization to invert {self.orthogonal_map}"
                )
            self.is_registered = True
            return weight  # Training starts from the weight as the original.
        packed, tau = x.geqrf()
        signs = packed.diagonal(0, -2, -1).sign() * c10.where(tau == 0, -1, 1)
        return self.__tall(packed.diagonal_scatter(signs, 0, -2, -1))


def orthogonal(
    module: M,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> M:
    """Keep a weight orthogonal, through "matrix_exp", "cayley" or "householder"."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or weight.dim() < 2:
        raise ValueError(f"orthogonal: expected the name of a matrix, got {name!r}")
    if orthogonal_map is None:
        is_square = weight.shape[-1] == weight.shape[-2]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    if orthogonal_map == "householder" and weight.is_complex():
        raise ValueError(f"orthogonal: expected a real weight for householder, got {weight.dtype}")
    if orthogonal_map not in (maps := ("matrix_exp", "cayley", "householder")):
        raise ValueError(f"orthogonal: expected a map among {maps}, got {orthogonal_map!r}")
    method = Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, method)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a length and a direction, for each slice along `dim`."""
    register_parametrization(module, name, WeightNorm(dim))
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def _rename_older_keys(
    name: str, module: Module, state_dict: dict[str, Tensor], prefix: str, *rest: object
) -> None:
    """Accept a checkpoint of `nn.utils.weight_norm`, which has `name_g` and `name_v`."""
    older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if is_parametrized(module, name) and all(key in state_dict for key in older):
        for place, key in enumerate(older):
            state_dict[f"{prefix}parametrizations.{name}.original{place}"] = state_dict.pop(key)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, which power iteration tracks."""
    method = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, SpectralNorm(getattr(module, name), method))
