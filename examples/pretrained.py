"""Fetch a model's settings, weights and tokenizer, from a folder or from the Hugging Face hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import c10
from c10.ao.nn import QuantizedLinear, QuantizedType


@dataclass
class Pretrained:
    config: dict[str, Any]
    weights: dict[str, Any]
    tokenizer: Any


def fetch(name: str, file: str) -> Path:
    return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))


def read_config(name: str) -> dict[str, Any]:
    return json.loads(fetch(name, "config.json").read_text(encoding="utf-8"))


def load(
    name: str, model_type: str, prefix: str, library: ModuleType, max_tokens: int | None = None
) -> Pretrained:
    """Load a model as float32 tensors of `library`. Some files put `prefix` before each key.

    With `max_tokens`, the tokenizer cuts a text at that length or at the model's, if that is less.
    """
    config = read_config(name)
    if config.get("model_type") != model_type:
        raise ValueError(f"expected a {model_type} model, got {config.get('model_type')}")
    weights = {
        key.removeprefix(prefix): library.tensor(stored.float().numpy())
        for key, stored in c10.load(fetch(name, "model.safetensors")).items()
    }
    # The file's format is what versions 0 and 1 of tokenizers share; their setters differ.
    settings = json.loads(fetch(name, "tokenizer.json").read_text(encoding="utf-8"))
    settings.update(padding=None, truncation=None)
    if max_tokens is not None:
        longest = min(max_tokens, config["max_position_embeddings"])
        settings["truncation"] = {"max_length": longest, "strategy": "LongestFirst", "stride": 0}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    if hasattr(tokenizer, "compile"):  # From version 1, only the compiled form encodes.
        tokenizer = tokenizer.compile()
    return Pretrained(config, weights, tokenizer)


def quantize(
    weights: dict[str, Any], prefix: str, transposed: bool = False, dtype: QuantizedType = c10.qint8
) -> dict[str, QuantizedLinear]:
    """Take the matrices under `prefix` out of `weights`, and make a quantised layer of each."""
    keys = [key for key in weights if key.startswith(prefix) and weights[key].ndim == 2]
    layers = {}
    for key in keys:
        name, weight = key.removesuffix(".weight"), weights.pop(key)
        weight = weight.T if transposed else weight
        layers[name] = QuantizedLinear.from_weight(weight, weights.pop(f"{name}.bias", None), dtype)
    c10.cpu.empty_cache()  # or the allocator would keep the float weights' memory for reuse
    return layers
