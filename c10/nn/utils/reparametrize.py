"""Weights that are computed from other parameters before each call of their module."""

from __future__ import annotations

from typing import Any, TypeVar

import c10
from c10 import Tensor
from c10.nn import functional as F
from c10.nn.module import Module
from c10.nn.parameter import Parameter

M = TypeVar("M", bound=Module)


class _Recompute:
    """A forward pre-hook that sets the attribute `name` to `compute(module)`."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, dim: int) -> None:
        self.name = name
        self.dim = dim

    def compute(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(module))

    def install(self, module: M) -> M:
        delattr(module, self.name)
        # Without history, so that the module can be deep-copied before its first call.
        setattr(module, self.name, self.compute(module).detach())
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def uninstall(cls, module: M, name: str) -> M:
        for key, entry in module._forward_pre_hooks.items():
            if isinstance(entry.hook, cls) and entry.hook.name == name:
                setattr(module, name, Parameter(entry.hook.compute(module)))
                for suffix in cls.suffixes:
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{cls.__name__}: {name!r} of this {type(module).__name__} has none")


class WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def norm(self, weight: Tensor) -> Tensor:
        if self.dim == -1:
            return weight.norm()
        others = [d for d in range(weight.dim()) if d != self.dim % weight.dim()]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def compute(self, module: Module) -> Tensor:
        length, direction = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return direction * (length / self.norm(direction))


class SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")
    iterations: int
    eps: float

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def compute(self, module: Module) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = self.matrix(weight)
        with c10.no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(F.normalize(u @ matrix, dim=0, eps=self.eps))
                u.copy_(F.normalize(matrix @ v, dim=0, eps=self.eps))
        # Copies, since a second call before backward writes u and v again.
        return weight / u.clone().dot(matrix @ v.clone())


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a length `name_g` and a direction `name_v`, for each slice along `dim`."""
    hook, weight = WeightNorm(name, -1 if dim is None else dim), module.get_parameter(name)
    module.register_parameter(name + "_g", Parameter(hook.norm(weight)))
    module.register_parameter(name + "_v", Parameter(weight))
    return hook.install(module)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, which power iteration tracks."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: expected an iteration or more, got {n_power_iterations}")
    hook = SpectralNorm(name, int(getattr(module, "transposed", False)) if dim is None else dim)
    hook.iterations, hook.eps = n_power_iterations, eps
    weight = module.get_parameter(name)
    module.register_parameter(name + "_orig", weight)
    for suffix, size in zip(("_u", "_v"), hook.matrix(weight).shape, strict=True):
        start = F.normalize(weight.new_empty(size).normal_(), dim=0, eps=eps)
        module.register_buffer(name + suffix, start)
    return hook.install(module)


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return WeightNorm.uninstall(module, name)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return SpectralNorm.uninstall(module, name)
