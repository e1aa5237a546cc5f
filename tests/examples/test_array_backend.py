import pytest

import c10
from c10.backend import find_backend, loaded_backends
from c10.op import declared
from c10.testing.__main__ import main
from c10.testing.backends import check_op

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
