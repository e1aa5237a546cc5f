"""Exported C at -O3 -march=native, against c10's traced call and against ONNX Runtime.

The C is called through ctypes, whose cost of about 0.15 us counts in its time.
"""

import ctypes
import io
import os
import subprocess
from functools import partial

import numpy as np
import pytest

import c10
from benchmarks.workloads import graphs

pytestmark = pytest.mark.peers()


def workload(name, batch):
    normal = graphs.maker(c10)
    if name == "policy":
        return partial(graphs.mlp, c10, graphs.layers(normal, 17, 64, 64, 6)), normal(batch, 17)
    params, cost, _ = graphs.rollout(c10, normal)
    params = [param.requires_grad_() for param in params]

    def with_gradient(state):
        total = cost(params, state)
        return total.detach(), *c10.autograd.grad(total, params)

    return with_gradient, normal(batch, 7)


def in_c(function, x, folder):
    source, shared = c10.export.to_c(function, x, folder)[1], folder / "model.so"
    flags = ["-std=c99", "-O3", "-march=native", "-shared", "-fPIC", "-lm"]
    subprocess.run([*os.environ.get("CC", "cc").split(), source, *flags, "-o", shared], check=True)
    library, result = ctypes.PyDLL(shared), function(x)
    outputs = [c10.empty_like(t) for t in (result if isinstance(result, tuple) else [result])]
    outputs = [output.contiguous() for output in outputs]
    state = c10.empty(library.model_state_bytes(), dtype=c10.uint8)  # Blocks are aligned to 64.
    pointers = [
        ctypes.byref(ctypes.c_char.from_address(t.data_ptr())) for t in (state, x, *outputs)
    ]
    library.model_init(pointers[0])
    return "call() or outputs", {"call": partial(library.model, *pointers), **locals()}


def traced(function, x, folder):
    function = c10.jit.trace(function, x)
    return "function(x)", locals()


def in_onnx_runtime(function, x, folder):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    c10.onnx.export(function, (x,), file := io.BytesIO(), input_names=["x"])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    run, feeds = runtime.InferenceSession(file.getvalue(), options).run, {"x": np.asarray(x)}
    return "run(None, feeds)", locals()


@pytest.mark.parametrize("way", ["c", "peer"])
@pytest.mark.parametrize("peer", [traced, in_onnx_runtime], ids=["traced", "onnxruntime"])
@pytest.mark.parametrize(
    ("name", "batch"), [("policy", 1), ("policy", 32), ("rollout", 1), ("rollout", 16)]
)
def test_plain_c(race, library, name, batch, peer, way, tmp_path):
    rival = "traced" if peer is traced else "onnxruntime"
    statement, namespace = (in_c if way == "c" else peer)(*workload(name, batch), tmp_path)
    contestant = "c10" if way == "c" else rival
    race(f"plain C, {rival}", f"{name}, {batch}", statement, namespace, contestant=contestant)
