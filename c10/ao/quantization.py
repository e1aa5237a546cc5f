"""Replace a trained model's layers by quantised ones."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from c10 import Tensor, nn
from c10.ao.nn import QuantizedEmbedding, QuantizedLinear, QuantizedType, qint8
from c10.cpu.memory import bypass_cache, empty_cache

# PyTorch's names for the values of a `qconfig_spec` that is a dict.
default_dynamic_qconfig = per_channel_dynamic_qconfig = float_qparams_weight_only_qconfig = qint8

Spec = Mapping[type | str, QuantizedType | None]
Choices = dict[int, tuple[Any, QuantizedType]]  # by the layer's id


def quantize_dynamic(
    model: nn.Module,
    qconfig_spec: Collection[type | str] | None = None,
    dtype: QuantizedType = qint8,
    *,
    inplace: bool = False,
) -> nn.Module:
    """The model in evaluation mode, with the chosen layers' weights in 8 or 4 bits.

    `qconfig_spec` holds classes and names of submodules, by default `{nn.Linear}`. A name takes all
    the linear layers beneath it. A table that is tied to a chosen layer goes with it. Tables, and
    the layers that predict their tokens, keep 8 bits even if `dtype` has 4.

    As a dict, `qconfig_spec` gives each its exact dtype, or None to leave it as it is.
    """
    spec = _as_spec({nn.Linear} if qconfig_spec is None else qconfig_spec, dtype, model)
    chosen = {id(layer): (layer, kind) for layer, kind in _choose(model, "", spec, None)}
    if not isinstance(qconfig_spec, Mapping):
        chosen = _with_tables(model, chosen)
    shared: dict[Any, nn.Module] = {}
    made = {key: _quantized(layer, kind, shared) for key, (layer, kind) in chosen.items()}
    empty_cache()  # of the temporaries
    if not made:
        warnings.warn("quantize_dynamic: the model has no such layer to quantise", stacklevel=2)
    if not inplace:
        return copy.deepcopy(model, dict(made)).eval()  # The float weights are never copied.
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            parent._modules[name] = made.get(id(child), child)
    return made.get(id(model), model).eval()


def _as_spec(given: Collection[type | str], dtype: QuantizedType, model: nn.Module) -> Spec:
    spec = given if isinstance(given, Mapping) else dict.fromkeys(given, dtype)
    names = {name for name, _ in model.named_modules(remove_duplicate=False)}
    for key, kind in spec.items():
        if not (isinstance(key, type) or key in names):
            raise ValueError(
                f"quantize_dynamic: expected a class or a submodule's name, got {key!r}"
            )
        if not isinstance(kind, QuantizedType | None):
            raise TypeError(f"quantize_dynamic: expected qint8 or quint4x2, got {kind!r}")
    return spec


def _is_transposed_linear(layer: nn.Module) -> bool:
    """transformers' Conv1D, of which GPT-2 is made, is a Linear with a transposed weight."""
    kind = type(layer)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _matrix(layer: Any) -> Tensor:
    return layer.weight.T if _is_transposed_linear(layer) else layer.weight


def _is_table(layer: nn.Module) -> bool:
    """Whether it is a plain Embedding. A weight that is not a parameter is computed by a hook."""
    return type(layer) is nn.Embedding and layer.max_norm is None and "weight" in layer._parameters


def _with_tables(model: nn.Module, chosen: Choices) -> Choices:
    """Add the tied tables, whose float weights would otherwise stay in memory; and give 8 bits to
    what has a table's shape, where 4 cost a language model the most."""
    weights = {id(layer.weight) for layer, _ in chosen.values()}
    tables: list[Any] = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
    shapes = {(table.num_embeddings, table.embedding_dim) for table in tables}
    tied = {id(t): (t, qint8) for t in tables if _is_table(t) and id(t.weight) in weights}
    return tied | {
        key: (layer, qint8 if _matrix(layer).shape in shapes else kind)
        for key, (layer, kind) in chosen.items()
    }


def _choose(
    module: nn.Module, name: str, spec: Spec, inherited: QuantizedType | None
) -> Iterator[tuple[nn.Module, QuantizedType]]:
    is_linear = type(module) is nn.Linear or _is_transposed_linear(module)
    own = spec.get(nn.Linear, inherited) if is_linear else None
    own = spec.get(name, spec.get(type(module), own))
    if _is_table(module) or (is_linear and "weight" in module._parameters):
        if own is not None:
            yield module, own
    elif own is not None and not module._modules:
        kind = type(module).__name__
        warnings.warn(f"quantize_dynamic: {kind} has no quantised form, so it stays", stacklevel=3)
    # Attention multiplies by the weight of its Linear, and never calls it.
    elif not isinstance(module, nn.MultiheadAttention):
        is_named = name in spec or type(module) in spec
        if own is not None or not is_named:
            for key, child in module.named_children():
                path = f"{name}.{key}" if name else key
                yield from _choose(child, path, spec, own if is_named else inherited)


def _quantized(layer: Any, dtype: QuantizedType, shared: dict[Any, Any]) -> nn.Module:
    """Layers with tied weights share their codes, through `shared`."""
    weight = _matrix(layer)
    made: Any
    if isinstance(layer, nn.Embedding):
        made = QuantizedEmbedding(len(weight), weight.shape[1], dtype, "meta")
        made._like = weight.detach().new_empty(0)
    else:
        made = QuantizedLinear(weight.shape[1], len(weight), False, dtype, "meta")
        made.addend = None if layer.bias is None else layer.bias.detach().clone()
    first = shared.setdefault((id(layer.weight), weight.stride(), dtype), made)
    if first is made:
        made.set_weight(weight)
        bypass_cache(weight)  # Otherwise the process would not shrink when the float model goes.
    made.codes, made.scales, made.columns = first.codes, first.scales, first.columns
    for name, hooks in vars(layer).items():
        if name.startswith("_forward_"):
            setattr(made, name, copy.copy(hooks))
    return made
