"""Continue a prompt, token by token, with a GPT-2 or a Llama model.

    python examples/generate.py "Once upon a time"
    python examples/generate.py "Once upon a time" --model HuggingFaceTB/SmolLM2-135M-Instruct

Needs the `examples` extra. The models use only PyTorch's API, so they run on either library.
"""

import argparse
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import ModuleType

import pretrained

import c10
from c10 import Tensor
from c10.ao.nn import QuantizedLinear

MODEL = "distilbert/distilgpt2"
TOP_K = 40


class Decoder(ABC):
    """A model with a cache of keys and values, so that each token passes through it once."""

    context: int  # the most tokens that it can attend to

    def __init__(self, model: pretrained.Pretrained, library: ModuleType) -> None:
        self.config, self.weights, self.tokenizer = model.config, model.weights, model.tokenizer
        self.library, self.functional = library, library.nn.functional
        self.quantized: dict[str, QuantizedLinear] = {}

    @abstractmethod
    def new_cache(self, length: int) -> Tensor:
        """Room for the keys and values of `length` tokens."""

    @abstractmethod
    def forward(self, tokens: list[int], start: int, cache: Tensor) -> Tensor:
        """The logits of what follows `tokens`, the first of which is at position `start`."""

    def choose(self, logits: Tensor, temperature: float) -> int:
        if temperature == 0:
            return int(logits.argmax())
        best, tokens = logits.topk(min(TOP_K, len(logits)))
        odds = ((best - best[0]).double() / temperature).softmax(0)
        return int(tokens[self.library.multinomial(odds, 1)])

    def generate(self, prompt: list[int], count: int, temperature: float = 0) -> Iterator[int]:
        """Up to `count` tokens, stopping at the end of the text or of the model's context."""
        context = self.context
        # Of a long prompt keep the end, leaving room to write.
        tokens = prompt[-(context - min(count, context // 2)) :] or [self.config["bos_token_id"]]
        count = min(count, context - len(tokens))
        cache, start, ends = self.new_cache(len(tokens) + count), 0, self.config["eos_token_id"]
        for _ in range(count):
            token = self.choose(self.forward(tokens, start, cache), temperature)
            if token in (ends if isinstance(ends, list) else [ends]):
                return
            yield token
            tokens, start = [token], start + len(tokens)


class LanguageModel(Decoder):
    """GPT-2."""

    def __init__(
        self, name: str = MODEL, library: ModuleType = c10, int8: bool = False, int4: bool = False
    ) -> None:
        super().__init__(pretrained.load(name, "gpt2", "transformer.", library), library)
        self.context = self.config["n_positions"]
        if int8 or int4:
            dtype = c10.quint4x2 if int4 else c10.qint8
            self.quantized = pretrained.quantize(self.weights, "h.", True, dtype)
            # The table of tokens is also the weight of the last layer, which needs 8 bits.
            self.quantized["head"] = QuantizedLinear.from_weight(self.weights["wte.weight"])

    def linear(self, name: str, x: Tensor) -> Tensor:
        if self.quantized:
            return self.quantized[name](x)
        if name == "head":
            return self.functional.linear(x, self.weights["wte.weight"])
        # GPT-2 stores its weights as (inputs, outputs).
        return self.weights[f"{name}.bias"].addmm(x, self.weights[f"{name}.weight"])

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        eps = self.config["layer_norm_epsilon"]
        return self.functional.layer_norm(x, weight.shape, weight, bias, eps)

    def layer(self, name: str, x: Tensor, cache: Tensor) -> Tensor:
        """`x` is a whole prompt or one more token; `cache` ends with the room for it."""
        length = len(x)
        projected = self.linear(f"{name}.attn.c_attn", self.layer_norm(f"{name}.ln_1", x))
        by_head = projected.view(1, length, 3, self.config["n_head"], -1).permute(2, 0, 3, 1, 4)
        cache[..., -length:, :] = by_head[1:]
        mixed = self.functional.scaled_dot_product_attention(
            by_head[0], cache[0], cache[1], is_causal=length > 1
        )
        x = x + self.linear(f"{name}.attn.c_proj", mixed.transpose(1, 2).reshape(x.shape))
        hidden = self.linear(f"{name}.mlp.c_fc", self.layer_norm(f"{name}.ln_2", x))
        hidden = self.functional.gelu(hidden, approximate="tanh")
        return x + self.linear(f"{name}.mlp.c_proj", hidden)

    def new_cache(self, length: int) -> Tensor:
        layers, heads, width = (self.config[key] for key in ("n_layer", "n_head", "n_embd"))
        return self.library.empty(layers, 2, 1, heads, length, width // heads)

    def forward(self, tokens: list[int], start: int, cache: Tensor) -> Tensor:
        end = start + len(tokens)
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][start:end]
        for index in range(self.config["n_layer"]):
            x = self.layer(f"h.{index}", x, cache[index, ..., :end, :])
        return self.linear("head", self.layer_norm("ln_f", x[-1]))


class Llama(Decoder):
    """Llama, with plain rotary positions and no biases, as in SmolLM2."""

    def __init__(
        self, name: str, library: ModuleType = c10, int8: bool = False, int4: bool = False
    ) -> None:
        super().__init__(pretrained.load(name, "llama", "model.", library), library)
        config, weights = self.config, self.weights
        rope = config.get("rope_parameters") or config  # the former, from transformers 5
        is_scaled = config.get("rope_scaling") or rope.get("rope_type", "default") != "default"
        if is_scaled or any(key.endswith(".bias") for key in weights):
            raise ValueError("expected a Llama with no scaling of positions and no biases")
        self.context, self.heads = config["max_position_embeddings"], config["num_attention_heads"]
        self.shared_heads = config.get("num_key_value_heads", self.heads)
        self.depth = config.get("head_dim", config["hidden_size"] // self.heads)
        exponents = library.arange(0, self.depth, 2) / self.depth
        self.frequencies = rope.get("rope_theta", 10000.0) ** -exponents
        # Matrices that multiply the same input become one.
        for index in range(config["num_hidden_layers"]):
            for part, names in ("self_attn", "q k v"), ("mlp", "gate up"):
                keys = [f"layers.{index}.{part}.{name}_proj.weight" for name in names.split()]
                weights[f"layers.{index}.{part}.weight"] = library.cat([*map(weights.pop, keys)])
        self.table = weights.pop("embed_tokens.weight")
        weights.setdefault("lm_head.weight", self.table)
        if int8 or int4:
            dtype = c10.quint4x2 if int4 else c10.qint8
            self.quantized = pretrained.quantize(weights, "layers.", dtype=dtype)
            self.quantized |= pretrained.quantize(weights, "lm_head.")

    def linear(self, name: str, x: Tensor) -> Tensor:
        if self.quantized:
            return self.quantized[name](x)
        return self.functional.linear(x, self.weights[f"{name}.weight"])

    def rms_norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        return self.functional.rms_norm(x, weight.shape, weight, self.config["rms_norm_eps"])

    def layer(self, name: str, x: Tensor, cache: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        length, heads, shared = len(x), self.heads, self.shared_heads
        projected = self.linear(f"{name}.self_attn", self.rms_norm(f"{name}.input_layernorm", x))
        by_head = projected.view(length, -1, self.depth).transpose(0, 1)
        turned = by_head[: heads + shared]  # the queries and the keys
        halves = turned.unflatten(-1, (2, -1))
        self.library.addcmul(halves * cos, halves.flip(-2), sin, out=halves)
        cache[..., -length:, :] = by_head[heads:].unflatten(0, (2, shared))
        mixed = self.functional.scaled_dot_product_attention(
            by_head[:heads], cache[0], cache[1], is_causal=length > 1, enable_gqa=True
        )
        x = x + self.linear(f"{name}.self_attn.o_proj", mixed.transpose(0, 1).flatten(1))
        hidden = self.linear(f"{name}.mlp", self.rms_norm(f"{name}.post_attention_layernorm", x))
        gate, up = hidden.chunk(2, 1)
        return x + self.linear(f"{name}.mlp.down_proj", self.functional.silu(gate) * up)

    def new_cache(self, length: int) -> Tensor:
        layers = self.config["num_hidden_layers"]
        return self.library.empty(layers, 2, self.shared_heads, length, self.depth)

    def forward(self, tokens: list[int], start: int, cache: Tensor) -> Tensor:
        end = start + len(tokens)
        angles = self.library.arange(start, end)[:, None, None] * self.frequencies
        x, cos, sin = self.table[tokens], angles.cos(), self.library.cat([-angles, angles], 1).sin()
        for index, layer_cache in enumerate(cache[..., :end, :]):
            x = self.layer(f"layers.{index}", x, layer_cache, cos, sin)
        return self.linear("lm_head", self.rms_norm("norm", x[-1]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=60, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int)
    bits = parser.add_mutually_exclusive_group()
    bits.add_argument("--int8", action="store_true", help="quantise the weights to 8 bits")
    bits.add_argument("--int4", action="store_true", help="to 4 bits, but the last layer's to 8")
    options = parser.parse_args(arguments)
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("expected a positive --tokens and a --temperature of 0 or more")
    try:
        is_llama = pretrained.read_config(options.model).get("model_type") == "llama"
        kind = Llama if is_llama else LanguageModel
        model = kind(options.model, int8=options.int8, int4=options.int4)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    if options.seed is not None:
        c10.manual_seed(options.seed)

    prompt = model.tokenizer.encode(options.prompt).ids
    tokens, shown = list(prompt), len(model.tokenizer.decode(prompt))
    print(options.prompt, end="", flush=True)
    count, started = 0, time.perf_counter()
    for token in model.generate(prompt, options.tokens, options.temperature):
        tokens.append(token)
        # A character may span tokens. Until its last one comes, it decodes as U+FFFD.
        text = model.tokenizer.decode(tokens).rstrip("\ufffd")
        print(text[shown:], end="", flush=True)
        shown = max(shown, len(text))
        count += 1
    print()
    print(f"{count / (time.perf_counter() - started):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
