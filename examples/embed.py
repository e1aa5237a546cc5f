"""Rank the lines of a text file by how close they are in meaning to a query.

    python examples/embed.py "a query" FILE

Needs the `examples` extra. The model uses only PyTorch's API, so it runs on either library.
"""

import argparse
import io
import json
import sys
from pathlib import Path
from types import ModuleType

import pretrained
from tqdm import tqdm

import c10
from c10 import Tensor

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # the length that the model is meant for; the rest of a line is ignored
BATCH_SIZE = 32


class Embedder:
    """A BERT encoder whose outputs are averaged over a sentence and scaled to unit length."""

    def __init__(self, name: str = MODEL, library: ModuleType = c10, int8: bool = False) -> None:
        model = pretrained.load(name, "bert", "bert.", library, MAX_TOKENS)
        self.config, self.weights = model.config, model.weights
        self.library, self.functional = library, library.nn.functional
        self.tokenizer = model.tokenizer
        self.quantized = pretrained.quantize(self.weights, "encoder.") if int8 else {}

    def linear(self, name: str, x: Tensor) -> Tensor:
        if self.quantized:
            return self.quantized[name](x)
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.functional.linear(x, weight, bias)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        eps = self.config["layer_norm_eps"]
        return self.functional.layer_norm(x, weight.shape, weight, bias, eps)

    def attend(self, name: str, x: Tensor, mask: Tensor) -> Tensor:
        by_head = (*x.shape[:2], self.config["num_attention_heads"], -1)
        query, key, value = (
            self.linear(f"{name}.{part}", x).view(by_head).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = self.functional.scaled_dot_product_attention(query, key, value, mask)
        return mixed.transpose(1, 2).reshape(x.shape)

    def layer(self, name: str, x: Tensor, mask: Tensor) -> Tensor:
        attended = self.attend(f"{name}.attention.self", x, mask)
        x = x + self.linear(f"{name}.attention.output.dense", attended)
        x = self.layer_norm(f"{name}.attention.output.LayerNorm", x)
        hidden = self.functional.gelu(self.linear(f"{name}.intermediate.dense", x))
        x = x + self.linear(f"{name}.output.dense", hidden)
        return self.layer_norm(f"{name}.output.LayerNorm", x)

    def forward(self, sentences: list[list[int]]) -> Tensor:
        """One unit vector for each list of token ids."""
        length = max(map(len, sentences))
        ids = self.library.tensor([tokens + [-1] * (length - len(tokens)) for tokens in sentences])
        present = ids >= 0
        x = self.functional.embedding(
            ids * present, self.weights["embeddings.word_embeddings.weight"]
        )
        x = x + self.weights["embeddings.position_embeddings.weight"][:length]
        x = x + self.weights["embeddings.token_type_embeddings.weight"][0]
        x = self.layer_norm("embeddings.LayerNorm", x)
        mask = present[:, None, None, :]
        for index in range(self.config["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{index}", x, mask)
        total = (x * present[:, :, None]).sum(1)
        return total / total.square().sum(1, keepdim=True).sqrt()

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]

    def embed(self, texts: list[str]) -> Tensor:
        """One unit vector for each text."""
        sentences = self.tokenize(texts)
        vectors = self.library.empty(len(texts), self.config["hidden_size"])
        # Batching sentences of like length wastes little work on padding.
        order = sorted(range(len(texts)), key=lambda index: len(sentences[index]))
        with tqdm(total=len(texts), unit="line", delay=1, leave=False) as progress:
            for start in range(0, len(texts), BATCH_SIZE):
                batch = order[start : start + BATCH_SIZE]
                vectors[batch] = self.forward([sentences[index] for index in batch])
                progress.update(len(batch))
        return vectors


def read_lines(path: Path, encoding: str | None) -> dict[int, str]:
    """The lines that have text, by number. By default the file is in UTF-8, UTF-16 or UTF-32."""
    data = path.read_bytes()
    text = data.decode(encoding or json.detect_encoding(data))
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters: it is not text, or it needs --encoding")
    lines = io.StringIO(text, newline=None)
    return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("query")
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--top", type=int, default=10, help="lines to show; 0 for all")
    parser.add_argument("--encoding", help="the file's, such as cp1252, if it is not Unicode")
    parser.add_argument("--int8", action="store_true", help="quantise the weights to 8 bits")
    options = parser.parse_args(arguments)
    if options.top < 0:
        parser.error(f"--top: expected 0 or more, got {options.top}")
    try:
        lines = read_lines(options.file, options.encoding)
        if not lines:
            sys.exit(f"{options.file} has no text to rank")
        embedder = Embedder(options.model, int8=options.int8)
    except UnicodeDecodeError as error:
        sys.exit(f"{options.file}: {error}. Give its encoding, as in --encoding cp1252")
    except (OSError, LookupError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a character
    scores = embedder.embed(list(lines.values())) @ embedder.embed([options.query])[0]
    ranked = sorted(zip(scores.tolist(), lines, strict=True), key=lambda pair: -pair[0])
    for score, number in ranked[: options.top or None]:
        text = lines[number]
        print(f"{score:6.3f} {number:6}  {text if len(text) <= 200 else text[:197] + '...'}")


if __name__ == "__main__":
    main()
