"""The ops that files name keep their parameters and their results, and no other op gets in."""

import gzip
import io
import json
from pathlib import Path

import pytest

import c10
from c10.export import ExportError, saving
from c10.export.graph_file import PREFIX
from c10.export.vocabulary import SAVED_OPS
from c10.op import declared, ops
from c10.op.roles import Decomposition, Empty, Grow, Memory
from c10.testing import assert_close
from c10.testing.samples import accepts, leaves, sample

FIXTURES = Path(__file__).parents[1] / "interop" / "fixtures"


def saved(function, *args):
    traced = c10.jit.trace(function)
    for _ in range(2):
        traced(*args)
    c10.jit.save(traced, file := io.BytesIO())
    return file.getvalue()


def ops_in(data):
    header = json.loads(data[PREFIX.size : PREFIX.size + PREFIX.unpack_from(data)[3]])
    return {node["op"] for recording in header["recordings"] for node in recording["nodes"]}


def caller(op):
    """A function that runs the op on copies of its sample, and gives what it made or wrote to."""
    call = sample(op, dtype=c10.float64 if accepts(op, c10.float64) else c10.float32)

    def function():
        fresh = call.map(lambda arg: arg.clone() if isinstance(arg, c10.Tensor) else arg)
        results = list(leaves([fresh.run(op), fresh.tensors() if op.mutates else []]))
        if isinstance(op.role, Empty | Grow | Memory):
            return [c10.zeros(result.shape) for result in results]
        if isinstance(op.role, Decomposition):  # Signs and orders are a matter of choice.
            return [result.abs().flatten().sort().values for result in results]
        return results

    return function


def write_fixture(path, names):
    """How a fixture is made, when ops join the list. Its function gives new and old results."""
    functions = {name: caller(getattr(ops, name)) for name in names}
    c10.manual_seed(0)
    before = {name: function() for name, function in functions.items()}
    data = saved(lambda: ({name: function() for name, function in functions.items()}, before))
    path.write_bytes(gzip.compress(data, mtime=0))


def test_each_op_gives_what_it_gave_when_it_was_listed():
    names = set()
    for path in FIXTURES.glob("*.ops.c10.gz"):
        names |= ops_in(data := gzip.decompress(path.read_bytes()))
        c10.manual_seed(0)
        now, before = c10.jit.load(io.BytesIO(data))()
        for name in before:
            assert_close(now[name], before[name], equal_nan=True, msg=name)
    assert names == SAVED_OPS.keys()


def test_an_op_gains_only_parameters_that_have_defaults():
    for name, parameters in SAVED_OPS.items():
        signature = getattr(ops, name).signature
        assert set(signature.names) == {*parameters, *signature.defaults}, name


def test_an_op_that_is_not_listed_has_a_definition():
    unlisted = [op for op in declared() if op.is_built_in and op.name not in SAVED_OPS]
    assert {op.name for op in unlisted if op.is_primitive} <= {"expose", "data_ptr"}


def without(monkeypatch, *names):
    kept = {name: SAVED_OPS[name] for name in SAVED_OPS if name not in names}
    monkeypatch.setattr(saving, "SAVED_OPS", kept)


def test_an_op_that_is_not_listed_is_saved_as_its_definition(monkeypatch):
    model = c10.nn.Sequential(c10.nn.Conv2d(2, 3, 2), c10.nn.BatchNorm2d(3).eval(), c10.nn.GELU())

    def function(x):
        y = c10.nn.functional.layer_norm(model(x.flip(-1).mT), (3,))
        return y.view(-1).clone().lerp_(y.flatten().flip(0), 0.25)

    names = "convolution", "batch_norm_inference", "gelu", "layer_norm", "lerp"
    x = c10.randn(2, 2, 4, 4)
    with c10.no_grad():
        assert ops_in(saved(function, x)) >= set(names)
    without(monkeypatch, *names)
    with c10.no_grad():
        data = saved(function, x)
    assert ops_in(data).isdisjoint(names)
    assert_close(c10.jit.load(io.BytesIO(data))(x), function(x).detach())
    loaded = c10.jit.load(io.BytesIO(saved(function, x.requires_grad_())))
    for _ in range(3):
        assert_close(*(c10.autograd.grad(f(x).sin().sum(), x) for f in (loaded, function)))


def test_a_parameter_that_is_not_listed_is_left_out_or_defined(monkeypatch):
    monkeypatch.setitem(SAVED_OPS, "softplus", ("input", "beta"))
    x, softplus = c10.linspace(-3, 3, 7), c10.nn.functional.softplus
    for threshold, is_named in (20.0, True), (1.0, False):
        data = saved(softplus, x, 2.0, threshold)
        assert ("softplus" in ops_in(data)) == is_named
        assert_close(c10.jit.load(io.BytesIO(data))(x, 2.0, threshold), softplus(x, 2.0, threshold))


def test_an_op_with_no_such_definition_is_named(monkeypatch):
    without(monkeypatch, "exp")
    with pytest.raises(ExportError, match="ops that a saved graph may hold, got exp"):
        saved(c10.exp, c10.ones(2))
