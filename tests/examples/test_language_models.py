"""embed.py and generate.py, on tiny models with random weights."""

import importlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import c10

tokenizers = pytest.importorskip("tokenizers")
safetensors = pytest.importorskip("safetensors.numpy")

WORDS = ["[UNK]", "the", "cat", "dog", "sat", "ran", "on", "a", "mat", "far", "away"]
WIDTH, POSITIONS = 24, 16


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def save_model(folder, config, tables, layers):
    """`layers` gives each one's weight shape and bias length, or None for no bias."""
    random = np.random.default_rng(0)
    shapes = {f"{name}.weight": (rows, WIDTH) for name, rows in tables.items()}
    for name, (weight, bias) in layers.items():
        shapes |= {f"{name}.weight": weight} | ({f"{name}.bias": bias} if bias else {})
    weights = {
        name: random.normal(0, 0.5, shape).astype("float32") for name, shape in shapes.items()
    }
    safetensors.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


@pytest.fixture
def bert(tmp_path):
    square, norm = ((WIDTH, WIDTH), WIDTH), (WIDTH, WIDTH)
    layer = {f"attention.self.{part}": square for part in ("query", "key", "value")}
    layer |= {"attention.output.dense": square, "attention.output.LayerNorm": norm}
    layer |= {"intermediate.dense": ((40, WIDTH), 40), "output.dense": ((WIDTH, 40), WIDTH)}
    layer |= {"output.LayerNorm": norm}
    layers = {f"encoder.layer.{i}.{name}": layer[name] for name in layer for i in range(2)}
    rows = {"word": len(WORDS), "position": POSITIONS, "token_type": 2}
    tables = {f"embeddings.{kind}_embeddings": count for kind, count in rows.items()}
    config = {"model_type": "bert", "hidden_size": WIDTH, "max_position_embeddings": POSITIONS}
    config |= {"num_attention_heads": 3, "num_hidden_layers": 2, "layer_norm_eps": 1e-12}
    return save_model(tmp_path, config, tables, layers | {"embeddings.LayerNorm": norm})


@pytest.fixture
def gpt2(tmp_path):
    norm, square = (WIDTH, WIDTH), ((WIDTH, WIDTH), WIDTH)
    layer = {"ln_1": norm, "attn.c_attn": ((WIDTH, 3 * WIDTH), 3 * WIDTH), "attn.c_proj": square}
    layer |= {"ln_2": norm, "mlp.c_fc": ((WIDTH, 40), 40), "mlp.c_proj": ((40, WIDTH), WIDTH)}
    layers = {f"h.{i}.{name}": layer[name] for name in layer for i in range(2)}
    config = {"model_type": "gpt2", "n_embd": WIDTH, "n_positions": POSITIONS, "n_head": 3}
    config |= {"n_layer": 2, "layer_norm_epsilon": 1e-5, "bos_token_id": 0, "eos_token_id": -1}
    return save_model(
        tmp_path, config, {"wte": len(WORDS), "wpe": POSITIONS}, layers | {"ln_f": norm}
    )


@pytest.fixture
def llama(tmp_path):
    layer = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qo"}
    layer |= {f"self_attn.{name}_proj": (WIDTH // 2, WIDTH) for name in "kv"}
    layer |= {"mlp.gate_proj": (40, WIDTH), "mlp.up_proj": (40, WIDTH)}
    layer |= {"mlp.down_proj": (WIDTH, 40)}
    layer |= {"input_layernorm": WIDTH, "post_attention_layernorm": WIDTH}
    layers = {f"model.layers.{i}.{name}": (layer[name], None) for name in layer for i in range(2)}
    config = {"model_type": "llama", "hidden_size": WIDTH, "max_position_embeddings": POSITIONS}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config |= {"rms_norm_eps": 1e-5, "bos_token_id": 0, "eos_token_id": [-1]}
    layers["model.norm"] = WIDTH, None
    return save_model(tmp_path, config, {"model.embed_tokens": len(WORDS)}, layers)


@pytest.fixture(params=[("gpt2", "LanguageModel"), ("llama", "Llama")], ids=lambda pair: pair[0])
def decoder(request, example):
    """Makes the model, given its other arguments. The model's folder is `decoder.args[0]`."""
    folder, name = request.param
    return partial(getattr(example("generate"), name), request.getfixturevalue(folder))


TEXTS = ["the cat sat on a mat", "dog", "a dog ran far away " * 9, "unheard of"] * 9


def test_embeddings_match_pytorch(example, bert):
    torch = pytest.importorskip("torch")
    ours, theirs = (example("embed").Embedder(bert, lib).embed(TEXTS) for lib in (c10, torch))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


def test_an_embedding_does_not_depend_on_its_batch(example, bert):
    embedder = example("embed").Embedder(bert)
    alone = np.vstack([embedder.embed([text]).numpy() for text in TEXTS[:4]])
    np.testing.assert_allclose(embedder.embed(TEXTS).numpy(), np.tile(alone, (9, 1)), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=1e-5)


def test_ranking_an_untidy_file(example, bert, tmp_path, capsys):
    file = tmp_path / "lines.txt"
    file.write_bytes(b"\xef\xbb\xbfdog ran\r\n\n  \n\xc3\xa9\n" + b"far " * 5000 + b"\nthe cat sat")
    example("embed").main(["the cat sat", str(file), "--model", bert])
    rows = [line.split(maxsplit=2) for line in capsys.readouterr().out.splitlines()]
    assert rows[0] == ["1.000", "6", "the cat sat"]
    assert sorted(row[1] for row in rows) == ["1", "4", "5", "6"]


def test_a_file_is_decoded_or_refused(example, bert, tmp_path):
    file, embed = tmp_path / "lines.txt", example("embed")
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252":
        file.write_bytes("the café\r\nnaïve\rend".encode(encoding))
        given = encoding if encoding == "cp1252" else None
        assert embed.read_lines(file, given) == {1: "the café", 2: "naïve", 3: "end"}
    with pytest.raises(SystemExit, match="--encoding"):
        embed.main(["cat", str(file), "--model", bert])


def test_unusable_files_are_explained(example, bert, tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n")
    for name, message in [("blank.txt", "no text"), ("missing.txt", "No such file")]:
        with pytest.raises(SystemExit, match=message):
            example("embed").main(["cat", str(tmp_path / name), "--model", bert])


def test_cached_logits_match_a_whole_pass(decoder):
    model, tokens = decoder(), [1, 2, 4, 6, 7, 8]
    cache = model.new_cache(6)
    whole = model.forward(tokens, 0, model.new_cache(6))
    model.forward(tokens[:4], 0, cache)
    model.forward(tokens[4:5], 4, cache)
    np.testing.assert_allclose(
        model.forward(tokens[5:], 5, cache).numpy(), whole.numpy(), atol=1e-4
    )


def test_logits_match_pytorch(decoder):
    torch = pytest.importorskip("torch")
    models = [decoder(library) for library in (c10, torch)]
    ours, theirs = (model.forward([1, 2, 4], 0, model.new_cache(3)).numpy() for model in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("prompt", "count"), [("", 15), ("the cat", 14), ("dog " * 40, 8)])
def test_generation_stops_at_the_end_of_the_context(example, gpt2, capsys, prompt, count):
    model = example("generate").LanguageModel(gpt2)
    assert len(list(model.generate(model.tokenizer.encode(prompt).ids, 100, 0.8))) == count
    example("generate").main([prompt, "--model", gpt2, "--seed", "0"])
    printed = capsys.readouterr().out
    assert printed.startswith(prompt) and printed.removeprefix(prompt).strip()


def test_int8_embeddings(example, bert):
    exact, rounded = (example("embed").Embedder(bert, int8=on).embed(TEXTS) for on in (False, True))
    assert not exact.equal(rounded) and (exact * rounded).sum(1).min() > 0.99


@pytest.mark.parametrize(("flag", "cosine"), [("int8", 0.99), ("int4", 0.9)])
def test_quantised_logits(example, decoder, flag, cosine, capsys):
    models = decoder(), decoder(**{flag: True})
    exact, rounded = (model.forward([1, 2, 4], 0, model.new_cache(3)) for model in models)
    assert not exact.equal(rounded) and c10.cosine_similarity(exact, rounded, 0) > cosine
    example("generate").main(["the cat", "--model", decoder.args[0], f"--{flag}"])
    assert capsys.readouterr().out.startswith("the cat")
