"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from c10._tensor import Tensor
from c10.nn import Module
from c10.op.table import ops

Tensors = Mapping[str, Tensor]


def _places(module: Module) -> dict[str, tuple[dict[str, Any], str]]:
    """For each parameter and buffer, under every name that it has, its table and its key there."""
    return {
        f"{prefix}.{key}" if prefix else key: (table, key)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for key in table
    }


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Tensors | Sequence[Tensors],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with some of its parameters and buffers replaced, for this call alone."""
    given = parameter_and_buffer_dicts
    parts = [given] if isinstance(given, Mapping) else given
    values = {name: value for part in parts for name, value in part.items()}
    if len(values) != sum(map(len, parts)):
        raise ValueError("functional_call: expected each name in one dict, got one in several")
    places = _places(module)
    originals = {name: table[key] for name, (table, key) in places.items()}
    if tie_weights:
        by_original: dict[int, Tensor] = {}
        for name, value in values.items():
            original = originals.get(name)
            if original is not None and by_original.setdefault(id(original), value) is not value:
                raise ValueError(f"functional_call: expected one value for the tied {name!r}")
        values |= {n: by_original[id(t)] for n, t in originals.items() if id(t) in by_original}
    present = {name for name, original in originals.items() if original is not None}
    if strict and present != values.keys():
        raise RuntimeError(
            "functional_call: expected every name and no other, "
            f"got {sorted(values.keys() - present)} "
            f"too many and {sorted(present - values.keys())} too few"
        )
    if others := values.keys() - places.keys():  # Plain attributes may hold tensors too.
        owners = dict(module.named_modules(remove_duplicate=False))
        for name in others:
            prefix, _, key = name.rpartition(".")
            if prefix in owners and isinstance((table := vars(owners[prefix])).get(key), Tensor):
                places[name], originals[name] = (table, key), table[key]
    replaced = [name for name in values if name in places]
    try:
        for name in replaced:
            table, key = places[name]
            table[key] = values[name]
        args = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*args, **kwargs or {})
    finally:
        for name in replaced:
            table, key = places[name]
            table[key] = originals[name]


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, each stacked for vmap."""
    if not models or len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected modules of one class, in one mode")

    def stacked(each: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        if len({tuple(t.requires_grad for t in state.values()) for state in each}) != 1:
            raise RuntimeError("stack_module_state: expected the same requires_grad in each module")
        return {
            name: ops.stack([state[name].detach() for state in each]).requires_grad_(
                t.requires_grad
            )
            for name, t in each[0].items()
        }

    return (
        stacked([dict(model.named_parameters()) for model in models]),
        stacked([dict(model.named_buffers()) for model in models]),
    )
