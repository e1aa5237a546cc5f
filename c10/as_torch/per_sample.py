"""`call_for_per_sample_grads`, which Opacus's "ew" mode uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import c10
from c10 import Tensor
from c10.guts.tree import map_tree
from c10.nn import Module


def _keep(param: Any, is_mean: bool, grad: Tensor) -> None:
    param.grad_sample = grad * len(grad) if is_mean else grad


def call_for_per_sample_grads(
    module: Module, *, batch_size: int | None = None, loss_reduction: str = "sum",
    batch_first: bool = True,
) -> Callable[..., Any]:  # fmt: skip
    """Calls the module so that a backward pass sets each parameter's `grad_sample`, not `grad`.

    Every tensor among the arguments and results has the batch first, or else second.
    """
    if loss_reduction not in ("sum", "mean"):
        raise RuntimeError(f"expected a loss_reduction of 'sum' or 'mean', got {loss_reduction!r}")
    trained = {name: param for name, param in module.named_parameters() if param.requires_grad}
    if any(getattr(param, "grad_sample", None) is not None for param in trained.values()):
        raise RuntimeError("call_for_per_sample_grads: expected grad_sample to have been cleared")
    dim = 0 if batch_first else 1

    def one_sample(params: Any, given: Any) -> Any:
        given = map_tree(lambda a: a.unsqueeze(dim) if isinstance(a, Tensor) else a, given)
        results = c10.func.functional_call(module, params, *given)
        return map_tree(lambda result: result.squeeze(dim), results)

    def call(*args: Any, **kwargs: Any) -> Any:
        sizes: set[int] = set()

        def batch_dim(value: Any) -> int | None:
            return sizes.add(value.shape[dim]) or dim if isinstance(value, Tensor) else None  # type: ignore[func-returns-value]

        dims = map_tree(batch_dim, (args, kwargs))
        if len(sizes | {batch_size} - {None}) != 1 or not sizes:
            raise RuntimeError(f"call_for_per_sample_grads: expected one batch size, got {sizes}")
        copies = {}
        for name, param in trained.items():
            copies[name] = param.detach().expand(*sizes, *param.shape).requires_grad_()
            copies[name] = copies[name].view_as(copies[name])
            copies[name].register_hook(partial(_keep, param, loss_reduction == "mean"))
        return c10.vmap(one_sample, (0, dims), dim, "different")(copies, (args, kwargs))

    return call
