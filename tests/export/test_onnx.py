"""`onnx.export` with fixed shapes."""

import copy
import io
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import c10
from c10 import nn
from c10.export import ExportError
from c10.export.capturing import tensors_in
from c10.nn import functional as F
from c10.testing import assert_close

ROOT = Path(__file__).parents[2]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout = nn.Linear(3, 2), nn.Dropout()

    def forward(self, x, *, shift=None, scale=1):
        y = self.dropout(self.layer(x)) * scale
        return {"y": y if shift is None else y + shift, "none": None, "same": (x, x)}


def test_names_keywords_and_modes(to_onnx):
    model, x, shift = Model(), c10.randn(4, 3), c10.randn(2)
    run = to_onnx(model, (x, {"shift": shift, "scale": 2}), input_names=["x"], output_names=["y"])
    graph = run.model.graph
    names = [end.name for end in (*graph.input, *graph.output)]
    assert names == ["x", "input_1", "y", "output_1", "output_2"] and model.dropout.training
    assert {"layer.weight", "layer.bias"} <= {weight.name for weight in graph.initializer}
    assert_close(run(x, shift), tensors_in(model.eval()(x, shift=shift, scale=2)))


@pytest.mark.parametrize("opset", [13, 17, 18, 20, 23])
def test_each_opset(opset, to_onnx):
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True).eval()

    def function(x):
        mask = c10.ones(3, 3, dtype=c10.bool).triu(1)
        return F.rms_norm(layer(x, mask), (4,)).amax(0), F.max_pool1d(x, 3, 2, 1, ceil_mode=True)

    run, x = to_onnx(function, c10.randn(2, 3, 4), opset_version=opset), c10.randn(2, 3, 4)
    assert run.model.opset_import[0].version == opset and ("Attention" in run.kinds) == (
        opset == 23
    )
    assert_close(run(x), list(function(x)), rtol=1e-4, atol=1e-4)


def test_a_query_whose_keys_are_all_masked_gets_zeros(to_onnx):
    def function(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    x, mask = c10.randn(2, 2, 3, 4), c10.tensor([[True, False, True], [False] * 3])[:, None, None]
    assert_close(to_onnx(function, (x, mask))(x, mask), [function(x, mask)])


def test_writes_through_views_reach_every_alias(to_onnx):
    def function(x):
        y = x * 2
        row, column = y[1], y.T[2]
        column.add_(1)
        y.view(-1)[::5] = 0
        y.diagonal().mul_(row[:3].clone())
        x.zero_()
        return row, column, y.as_strided((2, 2), (1, 2), 3), x

    x = c10.randn(3, 4)
    assert_close(to_onnx(function, x)(x), list(function(x.clone())))


def test_a_transpose_beside_a_vector(to_onnx):
    def products(a, v, w):
        return a.T @ v, w @ a.T, nn.functional.linear(w, a), nn.functional.linear(a.T, v), v @ v

    args = c10.randn(2, 3), c10.randn(2), c10.randn(3)
    assert_close(to_onnx(products, args)(*args), list(products(*args)))


def test_a_reciprocal_times_an_op_that_does_nothing(to_onnx):
    x, y = c10.rand(3) + 1, c10.randn(1)
    assert_close(to_onnx(lambda x, y: 1 / x * (y.sin() * 1), (x, y))(x, y), [y.sin() / x])


def test_solves_and_factorisations(to_onnx):
    def control(a, b):
        spread = a @ a.mT + c10.eye(3)
        solved = c10.linalg.solve(a, b), spread.inverse(), c10.linalg.cholesky(spread), a.det()
        return *solved, *c10.linalg.qr(b), a.matrix_exp()

    run = to_onnx(control, (c10.randn(2, 3, 3), c10.randn(2, 3, 2)))
    args = c10.randn(2, 3, 3) + 2 * c10.eye(3), c10.randn(2, 3, 2)
    assert_close(run(*args), list(control(*args)), rtol=1e-4, atol=1e-4)


def test_a_gradient_inside(to_onnx):
    model = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 1))

    def force(x):
        return c10.autograd.grad(model(x.requires_grad_()).sum(), x)[0]

    x = c10.randn(5, 3)
    run = to_onnx(force, c10.randn(2, 3), dynamic_axes={"input_0": [0]})
    assert_close(run(x), [force(x.clone())])


def test_draws_have_their_distributions(to_onnx):
    def function(mean):
        normal = c10.distributions.Normal(mean, 2.0).sample((4000,))
        others = c10.rand(4000) * 6, c10.randint(2, 5, (4000,)), c10.empty(4000).exponential_(1 / 3)
        return normal, *others, F.dropout(mean.expand(4000), 0.25), c10.randperm(7)

    found = to_onnx(function, c10.tensor(0.0))(c10.tensor(3.0))
    assert [part.float().mean().item() for part in found] == pytest.approx([3] * 6, abs=0.4)
    assert found[0].std().item() == pytest.approx(2, abs=0.3)
    assert set(found[2].tolist()) == {2, 3, 4} and sorted(found[5].tolist()) == list(range(7))


def test_functions_that_the_runtime_lacks_keep_their_digits(to_onnx):
    def function(x):
        return x.erf(), x.erfc(), x.atan2(x.roll(3)), x // 0.7, x % -0.7, F.gelu(x) + 1

    x = c10.cat([c10.linspace(-9, 9, 181, dtype=c10.float64), c10.tensor([1e-30, 20, math.nan])])
    assert_close(to_onnx(function, x)(x), list(function(x)), rtol=1e-11, atol=0, equal_nan=True)


def test_integer_powers_are_exact(to_onnx):
    x, y = c10.tensor([3, -7, -1, 2, 0]), c10.tensor([39, 31, -3, -1, 0])
    assert_close(to_onnx(c10.pow, (x, y))(x, y), [x**y])


def test_a_branch_on_a_weight_is_fixed_and_one_on_an_input_is_refused(to_onnx):
    flag = c10.ones(2)
    run = to_onnx(lambda x: x[flag > 0] * flag.sum().item(), c10.ones(2))
    assert run(c10.ones(2))[0].tolist() == [2, 2]
    with pytest.raises(ExportError, match="values, through is_nonzero"):
        to_onnx(lambda x: x if x.sum() > 0 else -x, c10.ones(2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"training": c10.onnx.TrainingMode.PRESERVE},
            ExportError,
            "writes to a tensor of its own",
        ),
        ({"dynamic_axes": {"x": [0]}}, ValueError, "got 'x'"),
        ({"dynamic_axes": {"input_0": [2]}}, ValueError, "2 axes"),
        ({"dynamic_axes": {"input_0": {0: "n", 1: "n"}}}, ValueError, "one size"),
        ({"dynamic_axes": {"input_0": 0}}, TypeError, "dynamic_axes like"),
        ({"dynamic_axes": {"output_0": [0]}}, ValueError, "would stay fixed"),
        ({"input_names": ["a", "b"]}, ValueError, "at most 1"),
        ({"input_names": "a"}, TypeError, "list of names"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "distinct"),
        ({"opset_version": 9}, ValueError, "13 to 23"),
    ],
)
def test_a_refusal_leaves_the_file_and_the_model(options, error, message, tmp_path, to_onnx):
    model, path = nn.BatchNorm1d(3), tmp_path / "model.onnx"
    path.write_text("old")
    with pytest.raises(error, match=message):
        c10.onnx.export(model, c10.randn(4, 3), path, **options)
    assert path.read_text() == "old" and not model.running_mean.any()


def test_without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in [name for name in sys.modules if name.startswith("c10.export.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"c10\[onnx\]"):
        c10.onnx.export(abs, c10.ones(1), io.BytesIO())


def test_the_docs_example_runs_under_as_torch(tmp_path, to_onnx):
    block = re.search(r"```py\n(.*?)```", (ROOT / "docs" / "deploy.md").read_text(), re.DOTALL)[1]
    check = "torch.onnx.export(lambda x: x + torch.jit.is_tracing() - 1, torch.ones(1), 'one.onnx')"
    script = f"import torch\nfrom torch import nn\n{block.replace('c10.', 'torch.')}{check}\n"
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "-m", "c10.as_torch", "script.py"]
    subprocess.run(command, check=True, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    run = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "one.onnx").run
    assert (
        run(None, {"input_0": c10.ones(1).numpy()})[0] == 1 and (tmp_path / "layer.onnx").exists()
    )


@pytest.mark.parametrize("mode", [c10.inference_mode, c10.enable_grad, lambda: c10.autocast("cpu")])
@pytest.mark.parametrize("wrap", ["plain", "traced", "compiled", "loaded"])
def test_any_callable_in_any_mode(wrap, mode, to_onnx):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Softmax(-1)), c10.randn(2, 3)
    wrapped = c10.compile(model, min_elements=0) if wrap == "compiled" else model
    if wrap in ("traced", "loaded"):
        wrapped = c10.jit.trace(model, x)
    if wrap == "loaded":
        wrapped = copy.deepcopy(c10.jit.load(io.BytesIO(saved_bytes(wrapped))))
    axes = {} if wrap == "loaded" else {"input_0": [0]}
    with mode():
        run = to_onnx(lambda x: wrapped(x).float(), x, dynamic_axes=axes)
        assert_close(run(x), [wrapped(x).float()], rtol=2e-2, atol=0)


def saved_bytes(traced):
    traced.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda x, mask: x.masked_scatter(mask, x[:2] * 2), [True, False], [False, True]),
        (lambda x, mask: (x + 1).masked_scatter_(mask, x[:0]), [False], [False]),
        (lambda x, n: c10.segment_reduce(x, "mean", lengths=n), [1, 3], [2, 2]),
        (lambda x, at: c10.segment_reduce(x, "max", offsets=at), [1, 2, 2, 4], [0, 1, 3, 3]),
    ],
)
def test_ops_whose_definitions_read_an_argument(function, first, second, to_onnx):
    x, first, second = c10.arange(8.0).view(4, 2), c10.tensor(first), c10.tensor(second)
    assert_close(to_onnx(lambda x: function(x, first), -x)(x), [function(x, first)])
    assert_close(to_onnx(function, (-x, first))(x, second), [function(x, second)])


def test_masked_scatter_at_any_size(to_onnx):
    def function(x):
        return x.masked_scatter(x > 0, -x)

    run, x = to_onnx(function, c10.randn(3, 2), dynamic_axes={"input_0": [0]}), c10.randn(7, 2)
    assert_close(run(x), [function(x)])
