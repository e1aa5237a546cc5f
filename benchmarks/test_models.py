"""The example models, the same code on c10 and on PyTorch. They are fetched from the hub."""

import importlib
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.peers("torch")

VOCABULARY = """the a of river bank city train was is near after before quiet old small market
winter people music opened crossed found slowly under bridge morning letter garden"""


@pytest.fixture
def load(library, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")

    def model(example, name):
        try:
            return getattr(importlib.import_module(example), name)(library=library)
        except (ImportError, OSError) as error:
            pytest.skip(f"the model is not available: {error}")

    return model


def sentences(seed, count):
    random, words = np.random.default_rng(seed), VOCABULARY.split()
    return [" ".join(random.choice(words, random.integers(6, 14))) for _ in range(count)]


@pytest.mark.parametrize("count", [1, 32])
def test_embedding(race, load, count, seed):
    model = load("embed", "Embedder")
    tokens = model.tokenize(sentences(seed, count))
    race("models", f"embed {count} sentences", lambda: model.forward(tokens))


def test_generation(race, load, seed):
    model = load("generate", "LanguageModel")
    prompt = model.tokenizer.encode(sentences(seed, 1)[0]).ids
    race("models", "generate 12 tokens", lambda: list(model.generate(prompt, 12)))
