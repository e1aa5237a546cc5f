"""`functorch`, and the parts of PyTorch's vmap that packages call or replace."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.internals import WeakIdKeyDictionary
from c10.autograd.batching.level import Randomness, level_of, open_level, transforms_are_active
from c10.autograd.batching.rules import run_op

_open: list[Any] = []  # The number of a level is its place here, from 1.
# In PyTorch a batched tensor is valid in any later vmap of the same depth, and tensordict caches
# them. These are the ones that are still alive, each with its number and its whole batch.
_handed_out = WeakIdKeyDictionary()


def _add_batch_dim(tensor: Tensor, batch_dim: int, level: int) -> Tensor:
    whole = tensor.movedim(batch_dim, 0) if batch_dim else tensor
    _handed_out[batched := _open[level - 1].batched(whole)] = level, whole
    return batched


def _remove_batch_dim(tensor: Tensor, level: int, batch_size: int, out_dim: int) -> Tensor:
    return _open[level - 1].physical(tensor).movedim(0, out_dim)


def _maybe_remove_batch_dim(
    name: str, output: Any, level: int, batch_size: int, out_dim: int | None
) -> Any:
    if out_dim is None and not _open[level - 1].has(output):
        return output
    if out_dim is None or not isinstance(output, Tensor):
        raise ValueError(f"vmap({name}): can't map a {type(output).__name__} to {out_dim=}")
    return _remove_batch_dim(output, level, batch_size, out_dim)


def _get_name(func: Any) -> str:
    return getattr(func, "__name__", type(func).__name__)


def vmap(
    func: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """`c10.vmap`, unless a package has replaced its three steps, to map over its own types."""
    usual = c10.func.vmap(func, in_dims, out_dims, randomness, chunk_size=chunk_size)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        steps: Any = sys.modules.get("torch._functorch.vmap")
        if chunk_size or not isinstance(getattr(steps, "_unwrap_batched", None), type(vmap)):
            return usual(*args, **kwargs)
        size, dims, leaves, outline = steps._process_batched_inputs(in_dims, args, func)
        devices = (leaf.device for leaf, dim in zip(leaves, dims, strict=True) if dim is not None)
        device = next(filter(None, devices), None) or c10.get_default_device()
        _open.append(level := open_level(size, device, randomness, run_op))
        try:
            for batched, (number, whole) in _handed_out.items():
                if number == len(_open) and len(whole) == size:
                    batched.swap(level.batched(whole))
            given = steps._create_batched_inputs(dims, leaves, len(_open), outline)
            with Randomness(level):
                results = func(*given, **kwargs)
            return steps._unwrap_batched(results, out_dims, len(_open), size, func)
        finally:
            _open.pop().close()

    return mapped


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """Returns `func`. Only a graph of its ops would differ, and c10's traces keep writes anyway."""
    return func


def replace_all_batch_norm_modules_(root: Any) -> Any:
    """Drop the running statistics, which a transform could not update."""
    for module in root.modules():
        if isinstance(module, c10.nn.normalization.BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root


def is_batchedtensor(tensor: Tensor) -> bool:
    return level_of(tensor) is not None


def get_unwrapped(tensor: Tensor) -> Tensor:
    return level_of(tensor).physical(tensor)


is_functorch_wrapped_tensor = is_batchedtensor
top_level = SimpleNamespace(vmap=vmap)
public = SimpleNamespace(
    vmap=vmap,
    functionalize=functionalize,
    replace_all_batch_norm_modules_=replace_all_batch_norm_modules_,
)
older = SimpleNamespace(vmap=vmap, _vmap=vmap)
extension = SimpleNamespace(_are_functorch_transforms_active=transforms_are_active)


def make_functional_with_buffers(model: Any, disable_autograd_tracking: bool = False) -> Any:
    """A function of `(params, buffers, *args)`, and copies of those two."""
    model = copy.deepcopy(model)
    if disable_autograd_tracking:
        model.requires_grad_(False)
    params, buffers = dict(model.named_parameters()), dict(model.named_buffers())

    def call(new_params: Any, new_buffers: Any, /, *args: Any, **kwargs: Any) -> Any:
        values = dict(zip([*params, *buffers], [*new_params, *new_buffers], strict=True))
        return c10.func.functional_call(model, values, args, kwargs)

    return call, tuple(params.values()), tuple(buffers.values())


def combine_state_for_ensemble(models: Any) -> Any:
    """A function as from `make_functional_with_buffers`, and the models' tensors, stacked."""
    calls, params, buffers = zip(*map(make_functional_with_buffers, models), strict=True)
    stacks = (tuple(map(c10.stack, zip(*each, strict=True))) for each in (params, buffers))
    return calls[0], *(tuple(stack.detach() for stack in each) for each in stacks)


def make_functional(model: Any, disable_autograd_tracking: bool = False) -> Any:
    call, params, buffers = make_functional_with_buffers(model, disable_autograd_tracking)
    if buffers:
        raise RuntimeError("make_functional: expected no buffers; use make_functional_with_buffers")
    return lambda params, /, *args, **kwargs: call(params, (), *args, **kwargs), params
