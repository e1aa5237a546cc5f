"""ONNX Runtime on the exports of c10 and of PyTorch, and a saved graph in a new process."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.workloads.models import build

pytestmark = [pytest.mark.peers("torch"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("minilm", (1, 16)),
        ("minilm", (8, 128)),
        ("resnet18", (1, 3, 224, 224)),
        ("resnet18", (8, 3, 224, 224)),
    ],
)
def test_onnx(race, library, name, shape, seed, tmp_path, request):
    runtime, random = pytest.importorskip("onnxruntime"), np.random.default_rng(seed)
    x = random.integers(0, 999, shape) if name == "minilm" else random.standard_normal(shape, "f")
    axes, path = {"x": [0, 1] if name == "minilm" else [0]}, str(tmp_path / "model.onnx")
    model, example = build(library, name, seed).eval(), (library.from_numpy(x),)
    library.onnx.export(model, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = request.config.getoption("threads") or 0
    session = runtime.InferenceSession(path, options)
    race("exported", f"{name} of {shape} in ONNX Runtime", lambda: session.run(None, {"x": x}))


def test_first_result(race, library, seed, tmp_path):
    path, name = str(tmp_path / "policy"), library.__name__
    library.jit.trace(build(library, "policy", seed), library.zeros(17)).save(path)
    program = f"import {name}; {name}.jit.load({path!r})({name}.zeros(17)).tolist()"
    command = [sys.executable, "-W", "ignore", "-c", program]
    case = "a new process to a saved policy's first result"
    race("exported", case, lambda: subprocess.run(command, check=True), tolerance=None)
