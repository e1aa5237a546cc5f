"""Decoding SmolLM2-135M at 8 and 4 bits, beside llama.cpp. The model is fetched from the hub.

The peer needs `llama-bench` and `llama-quantize` on the PATH, and the `gguf` package.
conda-forge's llama.cpp is built without AVX, so a build for the machine itself is a stronger peer.
"""

import importlib
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

import c10

MODEL, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 64
FORMATS = {8: "Q8_0", 4: "Q4_0"}  # For this model, Q4_0 too leaves the last layer in 8 bits.


@cache
def convert(gguf, pretrained, folder):
    """The model as a file that is good only for timing: it has no tokenizer, and its queries and
    keys are not put in the order of llama.cpp's rotary positions."""
    model, path = pretrained.load(MODEL, "llama", "", c10), folder / "float32.gguf"
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in model.weights.items():
        writer.add_tensor(names.get_name(key, [".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def in_llama_cpp(source, bits, threads):
    """Its best time, with and without flash attention."""
    path = source.with_stem(FORMATS[bits])
    subprocess.run(["llama-quantize", source, path, FORMATS[bits]], check=True, capture_output=True)
    options = f"-p 0 -n {TOKENS} -t {threads} -ngl 0 -fa 0,1 -r 5 -o json".split()
    run = subprocess.run(["llama-bench", "-m", path, *options], check=True, capture_output=True)
    return min(min(result["samples_ns"]) for result in json.loads(run.stdout)) / 1e9


@pytest.mark.peers("gguf")
@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
@pytest.mark.parametrize("bits", FORMATS)
def test_decoding(race, record, bits, library, monkeypatch, tmp_path_factory, request):
    """Like llama-bench, it starts from an empty cache and feeds given tokens, with no sampling."""
    group, case = "decoding", f"SmolLM2-135M, {TOKENS} tokens at {bits} bits"
    if library is not c10 and not (shutil.which("llama-bench") and shutil.which("llama-quantize")):
        pytest.skip("llama.cpp is not on the PATH")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    try:
        example = importlib.import_module("generate")
        if library is c10:
            model = example.Llama(MODEL, int8=bits == 8, int4=bits == 4)
        else:
            source = convert(library, example.pretrained, tmp_path_factory.getbasetemp())
    except (ImportError, OSError) as error:
        pytest.skip(f"the model is not available: {error}")
    if library is not c10:
        threads = request.config.getoption("threads") or c10.get_num_threads()
        return record(group, case, "llama.cpp", in_llama_cpp(source, bits, threads))

    def decode():
        room = model.new_cache(TOKENS)
        for position in range(TOKENS):
            model.forward([position * 701], position, room)

    race(group, case, decode, tolerance=None)
