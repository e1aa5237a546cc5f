"""Whole models: inference beside ONNX Runtime, in float32 and int8, and training steps."""

import contextlib
import importlib
from itertools import product

import numpy as np
import pytest

import c10
from benchmarks.workloads.models import build

# The model, and the shape of each input. An input of two dimensions holds token ids.
INFERENCE = {
    "MiniLM, 1x16 tokens": ("minilm", (1, 16)),
    "MiniLM, 32x128 tokens": ("minilm", (32, 128)),
    "ResNet-18, batch 1": ("resnet18", (1, 3, 224, 224)),
    "ResNet-18, batch 16": ("resnet18", (16, 3, 224, 224)),
    "distilgpt2, a token": ("distilgpt2", (1, 1), (6, 2, 1, 12, 40, 64)),
    "a 64-wide policy": ("policy", (1, 1, 17)),
}
OTHER_MODELS = {
    "ResNet-50, an image": ("resnet50", (1, 3, 224, 224)),
    "MobileNetV2, an image": ("mobilenet_v2", (1, 3, 224, 224)),
    "ViT-B/16, an image": ("vit", (1, 3, 224, 224)),
    "Whisper-tiny's encoder, 30 s": ("whisper_encoder", (1, 80, 3000)),
    "T5-small's encoder, 21 tokens": ("t5_encoder", (1, 21)),
}
TRAINING = {"ResNet-18": ("resnet18", (8, 3, 224, 224)), "GPT of 10M": ("small_gpt", (8, 128))}


def arrays(shapes, seed):
    random = np.random.default_rng(seed)
    return [
        random.integers(0, 65, shape) if len(shape) == 2 else random.standard_normal(shape, "f")
        for shape in shapes
    ]


def in_onnx_runtime(onnxruntime, model, inputs, int8, folder, threads):
    torch, path = pytest.importorskip("torch"), str(folder / "model.onnx")
    torch.onnx.export(model, tuple(map(torch.from_numpy, inputs)), path, dynamo=False)
    if int8:  # Its convolutions are faster in float32.
        quantization = importlib.import_module("onnxruntime.quantization")
        quantization.quantize_dynamic(path, path, ["MatMul"], per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or c10.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    feed = {given.name: array for given, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


@pytest.mark.peers("onnxruntime", "torch")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("case", "precision"),
    [*product(INFERENCE, ["float32", "int8"]), *product(OTHER_MODELS, ["float32"])],
)
def test_inference(race, case, precision, library, seed, tmp_path, request):
    name, *shapes = (INFERENCE | OTHER_MODELS)[case]
    group = f"inference in {precision}" if case in INFERENCE else "inference of other models"
    inputs, int8 = arrays(shapes, seed), precision == "int8"
    tolerance = 0.2 if int8 else 1e-3
    if library.__name__ == "onnxruntime":
        model = build(pytest.importorskip("torch"), name, seed).eval()
        threads = request.config.getoption("threads")
        work = in_onnx_runtime(library, model, inputs, int8, tmp_path, threads)
        return race(group, case, work, tolerance=tolerance)
    model, tensors = build(library, name, seed).eval(), list(map(library.from_numpy, inputs))
    if int8:
        quantization = importlib.import_module(f"{library.__name__}.ao.quantization")
        model = quantization.quantize_dynamic(model, {library.nn.Linear}, library.qint8)
    with library.no_grad():
        function = c10.jit.trace(model, tuple(tensors)) if library is c10 else model
        race(group, case, lambda: function(*tensors), tolerance=tolerance)


@pytest.mark.peers("torch")
def test_changing_lengths(race, library, seed):
    """Each round starts a new trace, so its recordings and its packing count."""
    model, random = build(library, "minilm", seed).eval(), np.random.default_rng(seed)
    shapes = [(1, length) for length in random.integers(4, 48, 200)]
    sentences = list(map(library.from_numpy, arrays(shapes, seed)))

    def embed():
        function = c10.jit.trace(model) if library is c10 else model
        return library.cat([function(sentence) for sentence in sentences])

    with library.no_grad():
        race("changing shapes", "MiniLM, 200 sentences of 4 to 47 tokens", embed, tolerance=1e-3)


@pytest.mark.peers("torch")
@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize("case", TRAINING)
def test_training(race, case, autocast, library, seed):
    name, shape = TRAINING[case]
    model, batch = build(library, name, seed), library.from_numpy(arrays([shape], seed)[0])
    optimizer = library.optim.AdamW(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        with library.autocast("cpu") if autocast else contextlib.nullcontext():
            logits = model(batch).flatten(0, -2)
            loss = library.nn.functional.cross_entropy(logits, library.arange(len(logits)) % 65)
        loss.backward()
        optimizer.step()
        return loss.detach().float()

    label = f"{case}, {'under autocast' if autocast else 'float32'}"
    race("training large models", label, step, tolerance=0.05 if autocast else 1e-3)


@pytest.mark.peers("torch")
@pytest.mark.parametrize("rows", [1, 4, 16, 64, 256, 2048])
@pytest.mark.parametrize("statement", ["a @ b.T", "c @ b"])
def test_bfloat16_product(race, statement, rows, library, seed):
    shapes = (1, rows, 1152), (1, 3000, 1152), (1, rows, 3000)
    a, b, c = (library.from_numpy(x[0] / 8).bfloat16() for x in arrays(shapes, seed))
    case, namespace = f"{statement}, {rows} rows", {"a": a, "b": b, "c": c}
    race("bfloat16 products", case, statement, namespace, tolerance=2**-7)  # one rounding
