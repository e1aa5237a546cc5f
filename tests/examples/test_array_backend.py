import numpy as np
import pytest

import c10
from c10.backend import find_backend, loaded_backends
from c10.op import declared
from c10.testing.__main__ import main
from c10.testing.backends import check_op
from c10.testing.samples import accepts

pytest.importorskip("scipy")


@pytest.fixture(scope="module")
def backend(install):
    install("array_backend")
    assert "numpy" not in loaded_backends()
    assert c10.ones(3, device="numpy").device.type == "numpy"  # through its entry point
    return find_backend("numpy")


@pytest.mark.parametrize("group", ["core", "nn"])
def test_the_primitives_serve_every_op(backend, group):
    verdicts = [check_op(op, "numpy") for op in declared() if op.group == group]
    assert [verdict for verdict in verdicts if verdict.status in ("missing", "wrong")] == []
    assert set(backend.fallback_counts) <= {"draw"}


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_complex_numbers_need_no_more_kernels(backend):
    ops = [op for op in declared() if op.group == "core" and accepts(op, c10.complex128)]
    verdicts = [check_op(op, "numpy", (c10.complex128,)) for op in ops]
    assert [verdict for verdict in verdicts if verdict.status in ("missing", "wrong")] == []


def test_a_model_follows_the_cpus_losses(backend):
    def losses(device):
        c10.manual_seed(0)
        layers = c10.nn.Conv2d(1, 3, 3), c10.nn.ReLU(), c10.nn.MaxPool2d(2), c10.nn.Flatten()
        model = c10.nn.Sequential(*layers, c10.nn.Dropout(0.1), c10.nn.Linear(27, 4)).to(device)
        images, labels = c10.randn(16, 1, 8, 8).to(device), c10.randint(4, (16,)).to(device)
        optimizer = c10.optim.Adam(model.parameters(), lr=0.02)
        for _ in range(10):
            optimizer.zero_grad()
            loss = c10.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert list(losses("numpy")) == pytest.approx(list(losses("cpu")), rel=1e-4)


def test_kernels_check_what_only_they_can(backend):
    x = c10.arange(3, device="numpy")
    with pytest.raises(IndexError):
        x[c10.tensor([0, 3])] = 7
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x % x
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize("position", [-1, 3])
def test_definitions_refuse_the_indices_that_the_cpu_does(backend, position):
    for device in ("cpu", "numpy"):
        x, index = c10.ones(3, 1, device=device), c10.tensor([position], device=device)
        for op, *args in (
            (x.gather, 0, index[None]),
            (x.scatter_add, 0, index[None], x),
            (x.index_select, 0, index),
            (x.index_add, 0, index, x[:1]),
            (x.index_copy, 0, index, x[:1]),
            (c10.nn.functional.embedding, index, x),
            (c10.nn.functional.cross_entropy, x.T, index),
        ):
            with pytest.raises((IndexError, RuntimeError)):
                op(*args)


def test_the_checker_tells_each_kind_of_op(backend, capsys):
    flawed = c10.backend.Backend("flawed", parent="numpy")
    flawed.register("exp", lambda out, input: out.copy_(input + 1))
    flawed.register("sin", lambda out, input: out.view(-1).copy_(input.cpu().sin().flatten()))
    hosted = c10.library.custom_op(lambda input: c10.empty_like(input), name="hosted")
    hosted.register_kernel("cpu", lambda out, input: input.flip(0))
    assert main(["flawed", "add", "sub", "rand", "exp", "sin", "hosted"]) == 1
    report = capsys.readouterr().out
    assert "native: 1\n  add\ncomposed: 1\n  sub\nfalling back: 1\n  rand (through draw)" in report
    assert "missing: 1\n  hosted: " in report
    assert "wrong: 2\n  exp: result" in report and "sin: result, int64, transposed" in report
    assert main(["flawed", "add", "hosted", "--cpu-fallback"]) == 0


def _first_1024(backend):
    def add(out, input, other):
        total = (backend.view(input) + backend.view(other)).copy()
        total.reshape(-1)[1024:] = 0
        backend.write(out, total)

    return add


def _add_in_32_bits(backend):
    def add(input, other):
        return (input + other).astype(np.int32) if input.dtype == np.int64 else input + other

    return lambda *args: backend.run(add, *args)


def _naive_sum(backend):
    def total(input, dim):
        for axis in dim:
            input = input.cumsum(axis, input.dtype).take([-1], axis) if input.shape[axis] else input
        return input

    return lambda *args: backend.run(total, *args)


def _amax_without_nan(backend):
    return lambda *args: backend.run(lambda x, dim: np.fmax.reduce(x, dim, keepdims=True), *args)


def _wrapping_index(backend):
    def index(input, indices):
        return input[tuple(at % size for at, size in zip(indices, input.shape, strict=False))]

    return lambda *args: backend.run(index, *args)


def _dividing_by_anything(backend):
    return lambda *args: backend.run(np.remainder, *args)


@pytest.mark.parametrize(
    ("op", "mutant", "found_by"),
    [
        ("add", _first_1024, "large"),
        ("add", _add_in_32_bits, "beyond 32 bits"),
        ("sum", _naive_sum, "a long sum"),
        ("amax", _amax_without_nan, "NaN and infinities"),
        ("index", _wrapping_index, "an index of 1000"),
        ("remainder", _dividing_by_anything, "a divisor of 0"),
    ],
)
def test_the_checker_catches_kernels_that_are_right_on_small_samples(backend, op, mutant, found_by):
    flawed = c10.backend.Backend(mutant.__name__.strip("_"), parent="numpy")
    flawed.register(op, mutant(backend))
    dtypes = c10.bool, c10.int64, c10.float32, c10.float64
    verdict = check_op(getattr(c10.op.ops, op), flawed.name, dtypes)
    assert verdict.status == "wrong" and verdict.detail.startswith(found_by)


def test_a_plan_offers_its_fused_groups_as_primitives(backend):
    def function(x, y):
        z = c10.nn.functional.gelu(x * 2 + y).tanh()
        z.mul_(3)
        return (z @ y).sigmoid() - 1

    x, y = c10.randn(4, 4), c10.randn(4, 4)
    traced = c10.jit.trace(function, (x.to("numpy"), y.to("numpy")))
    inputs = y.to("numpy"), x.T.contiguous().to("numpy")
    for _ in range(2):
        traced(*inputs)
    before = backend.counts()
    result = traced(*inputs)
    assert backend.counts() == before | {"launches": before["launches"] + 3}
    c10.testing.assert_close(result.cpu(), function(y, x.T))


def test_a_lowering_may_decline(backend):
    x = c10.randn(5, dtype=c10.bfloat16).to("numpy")
    traced = c10.jit.trace(lambda x: (x + 1) * x, x)
    assert traced(x).equal((x + 1) * x) and traced.stats["hits"] == 1
    assert [node.name for node in traced.graph_for(x).nodes] == ["add", "mul"]


def test_a_plan_calls_a_kernel_that_is_not_replaceable(backend):
    own = type(backend)("own")
    own.register("tanh", lambda out, input: out.fill_(7))
    x = c10.ones(3, device="own")
    traced = c10.jit.trace(lambda x: (x + 1).tanh() * 2, x)
    assert traced(x).tolist() == [14] * 3 and traced.stats["hits"] == 1
