"""PyTorch's older weight and spectral norms, which set the weight before each call."""

from __future__ import annotations

from typing import Any

from c10 import Tensor
from c10.nn.module import Module
from c10.nn.parameter import Parameter
from c10.nn.utils import parametrizations
from c10.nn.utils.parametrizations import PowerIteration
from c10.nn.utils.parametrize import M


class _Recompute:
    """A forward pre-hook that sets the attribute `name` to `compute(module)`."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, method: Any) -> None:
        self.name, self.method = name, method

    def compute(self, module: Module, is_call: bool = False) -> Tensor:
        raise NotImplementedError

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(module, True))

    def install(self, module: M, first: Tensor) -> M:
        delattr(module, self.name)
        # Without history, so that the module can be deep-copied before its first call.
        setattr(module, self.name, first.detach())
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def uninstall(cls, module: M, name: str) -> M:
        for key, entry in module._forward_pre_hooks.items():
            if isinstance(entry, cls) and entry.name == name:
                setattr(module, name, Parameter(entry.compute(module)))
                for suffix in cls.suffixes:
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                for table in module._state_dict_hooks, module._load_state_dict_pre_hooks:
                    for place, hook in list(table.items()):
                        if getattr(getattr(hook, "hook", hook), "fn", None) is entry:
                            del table[place]
                return module
        raise ValueError(
            f"{cls.__name__}: expected a parameter that it was applied to, "
            f"got {name!r} of a {type(module).__name__}"
        )


class WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def compute(self, module: Module, is_call: bool = False) -> Tensor:
        return self.method(*self.parts(module))

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "dim": self.method.dim}  # as PyTorch's class pickles

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.name = state["name"]
        self.method = state.get("method") or parametrizations.WeightNorm(state["dim"])


class SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def compute(self, module: Module, is_call: bool = False) -> Tensor:
        weight, u, v = self.parts(module)
        # The matrix is transposed because PyTorch's older form updates v before u.
        matrix = self.method.matrix(weight).T
        return weight / self.method.largest(matrix, v, u, is_call and module.training)

    def __getstate__(self) -> dict[str, Any]:
        dim, eps, count = self.method.dim, self.method.eps, self.method.iterations
        return {"name": self.name, "dim": dim, "eps": eps, "n_power_iterations": count}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.name = state["name"]
        self.method = state.get("method") or PowerIteration(
            Module(), state["n_power_iterations"], state["eps"], state["dim"]
        )


class SpectralNormStateDictHook:
    """Notes the version of the format, as PyTorch does."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, metadata: Any) -> None:
        metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = 1


class SpectralNormLoadStateDictPreHook(SpectralNormStateDictHook):
    """Before PyTorch 1.0, a state dict had the divided weight in place of the vector `v`."""

    def __call__(self, state_dict: Any, prefix: str, *_: Any) -> None:  # type: ignore[override]
        key = prefix + self.fn.name
        if f"{key}_v" in state_dict or {key, f"{key}_orig", f"{key}_u"} - state_dict.keys():
            return
        original, u = state_dict[f"{key}_orig"], state_dict[f"{key}_u"]
        divisor = original.norm() / state_dict.pop(key).norm()
        matrix = self.fn.method.matrix(original)
        v = matrix.pinverse() @ u
        state_dict[f"{key}_v"] = v * (divisor / (u @ matrix @ v))


WeightNormHook, SpectralNormHook = WeightNorm, SpectralNorm  # as version 0.1 pickled them


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a length `name_g` and a direction `name_v`, for each slice along `dim`."""
    if name + "_v" in module._parameters:
        raise RuntimeError(f"weight_norm: expected a plain parameter, got {name!r} a second time")
    hook = WeightNorm(name, parametrizations.WeightNorm(dim))
    parts = hook.method.right_inverse(module.get_parameter(name))
    for suffix, part in zip(hook.suffixes, parts, strict=True):
        module.register_parameter(name + suffix, Parameter(part))
    return hook.install(module, hook.compute(module))


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, which power iteration tracks."""
    hook = SpectralNorm(name, PowerIteration(module, n_power_iterations, eps, dim))
    weight = module.get_parameter(name)
    module.register_parameter(name + "_orig", weight)
    for suffix, start in zip(("_u", "_v"), hook.method.start(weight), strict=True):
        module.register_buffer(name + suffix, start)
    module._register_state_dict_hook(SpectralNormStateDictHook(hook))
    module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
    return hook.install(module, weight)  # as in PyTorch, it is not divided until the first call


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return WeightNorm.uninstall(module, name)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return SpectralNorm.uninstall(module, name)
