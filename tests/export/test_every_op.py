"""Each op of the groups core and nn, through a saved graph and through ONNX, against eager."""

import io
import re
from pathlib import Path

import pytest

import c10
from c10.export import ExportError
from c10.op.roles import Empty, Grow, Memory
from c10.op.table import declared
from c10.testing import assert_close
from c10.testing.samples import accepts, leaves, sample

OPS = [op for op in declared() if op.is_built_in and op.group in ("core", "nn")]
PAGE = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()


def listed(heading):
    table = re.search(rf"### {heading}\n\n((?:\|.*\n)+)", PAGE)[1]
    return set(re.findall(r"`(\w+)`", table))


def function_and_inputs(op, dtype):
    call = sample(op, dtype=dtype)

    def function(*tensors):
        supply = iter(tensors)
        return call.map(lambda arg: next(supply) if isinstance(arg, c10.Tensor) else arg).run(op)

    return function, lambda seed=0: tuple(sample(op, dtype=dtype, seed=seed).tensors())


def results(op, value):
    found = [c10.as_tensor(leaf) for leaf in leaves(value, (c10.Tensor, int, float))]
    is_unspecified = isinstance(op.role, (Empty, Grow, Memory))
    return [c10.zeros_like(tensor) if is_unspecified else tensor for tensor in found]


def test_saved_graphs():
    refused = set()
    for op in OPS:
        function, inputs = function_and_inputs(op, c10.float32 if accepts(op) else c10.int64)
        traced = c10.jit.trace(function)
        for seed in (1, 0, 0):
            traced(*inputs(seed))
        try:
            c10.jit.save(traced, file := io.BytesIO())
        except ExportError:
            refused.add(op.name)
            continue
        loaded = c10.jit.load(io.BytesIO(file.getvalue()))
        for _ in range(3):  # op by op, then recorded, then by a plan
            found = []
            for run in (loaded, function):
                c10.manual_seed(0)
                found.append(results(op, run(*inputs())))
            assert_close(*found, equal_nan=True, msg=op.name)
    assert refused == listed("Ops that saved graphs refuse")


@pytest.mark.parametrize("dtype", [c10.float32, c10.int64], ids=str)
def test_onnx(dtype, to_onnx):
    refused, documented = set(), listed("Ops that ONNX refuses")
    for op in [op for op in OPS if accepts(op, dtype)]:
        function, inputs = function_and_inputs(op, dtype)
        if op.name == "bfloat16":  # NumPy has no such dtype to give ONNX Runtime's result in.
            function = lambda x: x.bfloat16().float()  # noqa: E731
        try:
            run = to_onnx(function, inputs(1))
        except ExportError:
            refused.add(op.name)
            continue
        got, want = results(op, run(*inputs())), results(op, function(*inputs()))
        if op.random:
            got, want = ([c10.zeros_like(tensor) for tensor in side] for side in (got, want))
        assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True, msg=op.name)
    assert refused == {op.name for op in OPS if op.name in documented and accepts(op, dtype)}
    assert documented <= {op.name for op in OPS}
