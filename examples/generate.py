"""Continue a prompt, token by token, with a GPT-2 model.

    python examples/generate.py "Once upon a time"

Needs the `examples` extra. The model uses only PyTorch's API, so it runs on either library.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from types import ModuleType

import pretrained

import c10
from c10 import Tensor
from c10.ao.nn import QuantizedLinear

MODEL = "distilbert/distilgpt2"
TOP_K = 40


class LanguageModel:
    """GPT-2, with a cache of keys and values so that each token passes through it once."""

    def __init__(self, name: str = MODEL, library: ModuleType = c10, int8: bool = False) -> None:
        model = pretrained.load(name, "gpt2", "transformer.", library)
        self.config, self.weights = model.config, model.weights
        self.library, self.functional = library, library.nn.functional
        self.tokenizer = model.tokenizer
        self.quantized = pretrained.quantize(self.weights, "h.", transposed=True) if int8 else {}
        if int8:  # The table of tokens is also the weight of the last layer.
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
        """The logits of what follows `tokens`, the first of which is at position `start`."""
        end = start + len(tokens)
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][start:end]
        for index in range(self.config["n_layer"]):
            x = self.layer(f"h.{index}", x, cache[index, ..., :end, :])
        return self.linear("head", self.layer_norm("ln_f", x[-1]))

    def choose(self, logits: Tensor, temperature: float) -> int:
        if temperature == 0:
            return int(logits.argmax())
        best, tokens = logits.topk(min(TOP_K, len(logits)))
        odds = ((best - best[0]).double() / temperature).softmax(0)
        return int(tokens[self.library.multinomial(odds, 1)])

    def generate(self, prompt: list[int], count: int, temperature: float = 0) -> Iterator[int]:
        """Up to `count` tokens, stopping at the end of the text or of the model's context."""
        context = self.config["n_positions"]
        # Of a long prompt keep the end, leaving room to write.
        tokens = prompt[-(context - min(count, context // 2)) :] or [self.config["bos_token_id"]]
        count = min(count, context - len(tokens))
        cache, start = self.new_cache(len(tokens) + count), 0
        for _ in range(count):
            token = self.choose(self.forward(tokens, start, cache), temperature)
            if token == self.config["eos_token_id"]:
                return
            yield token
            tokens, start = [token], start + len(tokens)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=60, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--int8", action="store_true", help="quantise the weights to 8 bits")
    options = parser.parse_args(arguments)
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("expected a positive --tokens and a --temperature of 0 or more")
    try:
        model = LanguageModel(options.model, int8=options.int8)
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
