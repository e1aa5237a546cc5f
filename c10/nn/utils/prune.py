"""Pruning: before each call, `name` is set to the parameter `name_orig` times `name_mask`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import c10
from c10 import Tensor
from c10.nn.module import Module


class BasePruningMethod:
    """A forward pre-hook. A subclass defines `compute_mask` and `PRUNING_TYPE`.

    On a tensor that is pruned already, an "unstructured" method is shown the remaining elements, a
    "structured" one the remaining slices along its `dim`, and a "global" one all of the tensor.
    """

    PRUNING_TYPE: str
    _tensor_name: str

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define compute_mask")

    def _narrowed(self, t: Tensor, mask: Tensor) -> Tensor:
        remaining: Any = ...
        if self.PRUNING_TYPE == "unstructured":
            remaining = mask == 1
        elif self.PRUNING_TYPE == "structured":
            dim = self.dim % t.dim()  # type: ignore[attr-defined]
            remaining = (*[slice(None)] * dim, _slices(mask, dim).any(1))
        mask = mask.clone()
        mask[remaining] = self.compute_mask(t[remaining], mask[remaining]).to(mask.dtype)
        return mask

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune `module.name` by `cls(*args, **kwargs)`, on top of any earlier pruning."""
        method, current = cls(*args, **kwargs), getattr(module, name)
        method._tensor_name = name
        scores = current if importance_scores is None else importance_scores
        if scores.shape != current.shape:
            raise ValueError(f"prune: expected scores of shape {current.shape}, got {scores.shape}")
        if _hook_key(module, name) is None:
            mask = method.compute_mask(scores.detach(), c10.ones_like(current))
            module.register_parameter(f"{name}_orig", current)
            del module._parameters[name]
            module.register_forward_pre_hook(method)
        else:
            mask = method._narrowed(scores.detach(), getattr(module, f"{name}_mask"))
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        return method

    def prune(self, t: Tensor, default_mask: Any = None, importance_scores: Any = None) -> Tensor:
        """A pruned copy of a tensor."""
        mask = c10.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(t if importance_scores is None else importance_scores, mask)

    def remove(self, module: Module) -> None:
        """Make the pruning permanent: the parameter is back, with its zeros."""
        name, pruned = self._tensor_name, self.apply_mask(module).detach()
        original = getattr(module, f"{name}_orig")
        original.data = pruned
        for suffix in "_orig", "_mask":
            delattr(module, name + suffix)
        setattr(module, name, original)


def _slices(t: Tensor, dim: int) -> Tensor:
    if t.dim() < 2:
        raise ValueError(f"prune: expected 2 or more dimensions to prune slices, got {t.dim()}")
    return t.movedim(dim, 0).flatten(1)


class _ByScore(BasePruningMethod):
    """Prunes the lowest scores. `amount` is a count, or as a float a fraction."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def _scores(self, t: Tensor) -> Tensor:
        return -c10.rand_like(t)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        scores, amount = self._scores(t).flatten(), self.amount
        if not 0 <= amount <= (1 if isinstance(amount, float) else len(scores)):
            raise ValueError(
                f"prune: expected an amount from 0.0 to 1.0, or a count from 0 to {len(scores)}, "
                f"got {amount}"
            )
        count = round(amount * len(scores)) if isinstance(amount, float) else amount
        lowest = scores.topk(count, largest=False).indices
        if self.PRUNING_TYPE == "structured":
            return default_mask.index_fill(self.dim, lowest, 0)  # type: ignore[attr-defined]
        return default_mask.flatten().index_fill(0, lowest, 0).view(t.shape)


class RandomUnstructured(_ByScore):
    """Prunes elements at random."""


class L1Unstructured(_ByScore):
    """Prunes the elements of least magnitude."""

    def _scores(self, t: Tensor) -> Tensor:
        return t.abs()


class RandomStructured(_ByScore):
    """Prunes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = amount, dim

    def _scores(self, t: Tensor) -> Tensor:
        return c10.rand(len(_slices(t, self.dim)), device=t.device)


class LnStructured(_ByScore):
    """Prunes the slices along `dim` of least `n`-norm."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def _scores(self, t: Tensor) -> Tensor:
        return _slices(t, self.dim).norm(self.n, 1)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != t.shape:
            raise ValueError(f"prune: expected a mask of shape {t.shape}, got {self.mask.shape}")
        return default_mask * self.mask.to(default_mask.dtype)


def _as_function(method: type[BasePruningMethod]) -> Any:
    def prune(module: Module, name: str, *args: Any, **kwargs: Any) -> Module:
        method.apply(module, name, *args, **kwargs)
        return module

    prune.__doc__ = method.__doc__
    return prune


random_unstructured, l1_unstructured = map(_as_function, (RandomUnstructured, L1Unstructured))
random_structured, ln_structured = map(_as_function, (RandomStructured, LnStructured))
custom_from_mask = _as_function(CustomFromMask)


def identity(module: Module, name: str) -> Module:
    """Add a mask of ones."""
    return custom_from_mask(module, name, c10.ones_like(getattr(module, name)))


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: type[BasePruningMethod],
    importance_scores: Any = None, **kwargs: Any,
) -> None:  # fmt: skip
    """Prune several parameters as if they were one."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method} is not unstructured")
    tensors = {(module, name): getattr(module, name).detach() for module, name in parameters}
    scores = [(importance_scores or {}).get(place, t).flatten() for place, t in tensors.items()]
    masks = [getattr(m, f"{n}_mask", c10.ones_like(t)).flatten() for (m, n), t in tensors.items()]
    whole = pruning_method(**kwargs)._narrowed(c10.cat(scores), c10.cat(masks))
    for (place, t), mask in zip(tensors.items(), whole.split([*map(len, masks)]), strict=True):
        custom_from_mask(*place, mask.view(t.shape))


def _methods(module: Module) -> dict[int, BasePruningMethod]:
    hooks = {key: getattr(hook, "hook", hook) for key, hook in module._forward_pre_hooks.items()}
    return {key: hook for key, hook in hooks.items() if isinstance(hook, BasePruningMethod)}


def _hook_key(module: Module, name: str) -> int | None:
    return next((key for key, hook in _methods(module).items() if hook._tensor_name == name), None)


def remove(module: Module, name: str) -> Module:
    """Make the pruning of a parameter permanent."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"prune.remove: {name!r} of this {type(module).__name__} is not pruned")
    _methods(module)[key].remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    return any(map(_methods, module.modules()))
