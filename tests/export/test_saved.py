"""`jit.save` and `jit.load`."""

import collections
import copy
import io
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import c10
from c10 import nn
from c10.export import ExportError
from c10.testing import assert_close

Pair = collections.namedtuple("Pair", "first second")


def reloaded(traced, **options):
    file = io.BytesIO()
    c10.jit.save(traced, file)
    file.seek(0)
    return c10.jit.load(file, **options)


def policy():
    c10.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2))


def test_a_container_that_outlives_the_call_can_be_returned():
    totals = {"sum": c10.zeros(2)}

    def function(x):
        totals["sum"].add_(x)
        return totals

    c10.jit.save(c10.jit.trace(function, c10.ones(2)), file := io.BytesIO())
    loaded = c10.jit.load(io.BytesIO(file.getvalue()))
    for _ in range(3):
        assert_close(loaded(c10.ones(2)), function(c10.ones(2)))


def test_another_process_runs_it_without_the_tracer(tmp_path):
    model, x = policy(), c10.ones(3, 4)
    c10.jit.trace(model, x).save(tmp_path / "policy.c10")
    program = (
        "import sys, c10; print(c10.jit.load(sys.argv[1])(c10.ones(3, 4)).tolist()); "
        "assert not {'c10.nn', 'c10.jit.tracer', 'pickle', 'numpy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, tmp_path / "policy.c10"]
    run = subprocess.run(command, capture_output=True, cwd=Path(c10.__file__).parents[1])
    assert run.stdout.decode().strip() == str(model(x).tolist()) and not run.returncode, run.stderr


def test_gradients_of_every_order_reach_arguments_and_parameters():
    model = policy()
    loaded = reloaded(c10.jit.trace(model, c10.randn(3, 4)))
    assert [name for name, _ in loaded.named_parameters()] == list(model.state_dict())
    for _ in range(4):  # op by op, then recorded, then by plans
        x = c10.randn(3, 4, requires_grad=True)
        found = []
        for function in (model, loaded):
            (slope,) = c10.autograd.grad(function(x).square().sum(), x, create_graph=True)
            found.append(c10.autograd.grad(slope.square().sum(), [x, *function.parameters()]))
        assert_close(*found)


def test_it_can_be_trained_and_saved_again():
    loaded, x = reloaded(c10.jit.trace(policy(), c10.randn(3, 4))), c10.randn(3, 4)
    optimizer, before = c10.optim.SGD(loaded.parameters(), 0.05), loaded(x).square().sum()
    for _ in range(5):
        optimizer.zero_grad()
        loaded(x).square().sum().backward()
        optimizer.step()
    assert loaded(x).square().sum() < before
    assert_close(reloaded(loaded)(x), loaded(x))


@pytest.mark.parametrize("clears", ["first", "last", "in place", "never"])
def test_a_training_step_goes_on_from_where_it_was(clears):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = c10.optim.Adam(model.parameters(), 0.01)

    def step(x):
        if clears in ("first", "in place"):
            optimizer.zero_grad(set_to_none=clears == "first")
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        if clears == "last":
            optimizer.zero_grad()
        return loss.item()

    traced, batches = c10.jit.trace(step), c10.randn(10, 6, 4)
    for x in batches[:5]:
        traced(x)
    loaded = reloaded(traced)
    for x in batches[5:]:
        c10.manual_seed(1)
        want = step(x)
        c10.manual_seed(1)
        assert loaded(x) == pytest.approx(want, rel=1e-3)
        loaded = reloaded(loaded) if x[0, 0] > 1 else loaded


def test_guards_choose_a_recording_and_a_failure_changes_nothing():
    total = c10.zeros(())

    def branch(x):
        total.add_(1)
        noise = c10.rand(())
        return (x * total + noise if x.sum() > 0 else -x + noise), x[x > 5]

    traced = c10.jit.trace(branch, c10.ones(2))
    only_positive = reloaded(traced)
    traced(-c10.ones(2))
    both = reloaded(traced)
    for sign in [1, -1, -1, 1, 1, -1, 1]:
        c10.manual_seed(0)
        want = branch(c10.ones(2) * sign)
        c10.manual_seed(0)
        assert_close(both(c10.ones(2) * sign), want)
    for x, expected in [(-c10.ones(2), "True"), (c10.full((2,), 6.0), r"\(0,\)")] * 3:
        with pytest.raises(c10.jit.GuardFailed, match=f"expected {expected}"):
            only_positive(x)
    assert list(only_positive.state_dict().values()) == [1]


def test_a_call_that_fits_no_recording_says_what_would():
    traced = c10.jit.trace(lambda x, n=1: x * n, c10.ones(2, 3))
    traced(c10.ones(4, dtype=c10.int64), n=2)
    loaded = reloaded(traced)
    assert loaded(c10.arange(4), n=2).tolist() == [0, 2, 4, 6]
    for args, kwargs in [
        ((c10.ones(3, 3),), {}),
        ((c10.arange(4),), {"n": 3}),
        ((), {}),
        ([1], {}),
    ]:
        with pytest.raises(RuntimeError, match=r"(?=.*float32\[2, 3\])(?=.*int64\[4\].*n=2).*got"):
            loaded(*args, **kwargs)


def test_structures_and_constants_come_back():
    def function(given, *, scale):
        x, y = given["x"], given["more"][0]
        picked = x[..., None, ::2] + c10.tensor([math.inf, -0.0])
        return {
            "pair": Pair(picked, [y * scale, None]),
            3: x.max(0),
            "kind": x.dtype,
            "n": math.nan,
        }

    given = {"x": c10.randn(2, 4), "more": [c10.ones(1)]}
    loaded = reloaded(c10.jit.trace(function, (given,), example_kwarg_inputs={"scale": 2.5}))
    got, want = loaded(dict(reversed(given.items())), scale=2.5), function(given, scale=2.5)
    assert math.isnan(got["n"]) and list(got) == list(want)
    assert got.pop("kind") is c10.float32 and got["pair"].second[1] is None
    assert_close(got["pair"].first, want["pair"].first)
    assert_close(got[3].indices, want[3].indices)


def test_floats_that_changed_stay_inputs():
    def scaled(x, rate):
        return x * math.sqrt(rate) + rate if rate > 0.1 else x

    traced = c10.jit.trace(scaled)
    for rate in (0.2, 0.3, 0.4):
        traced(c10.ones(2), rate)
    loaded = reloaded(traced)
    for rate in (0.7, 0.25, 0.9):
        assert_close(loaded(c10.ones(2), rate), scaled(c10.ones(2), rate))
    with pytest.raises(RuntimeError, match=r"gt\(0.05, 0.1\) to be True"):
        loaded(c10.ones(2), 0.05)


def test_a_scheduled_rate_is_saved_as_it_is_now():
    weight, settings = c10.ones(2), {"rate": 0.5}
    traced = c10.jit.trace(lambda x: weight.sub_(x * settings["rate"]).clone())
    for settings["rate"] in (0.5, 0.4, 0.3):
        traced(c10.zeros(2))
    settings["rate"] = 0.25
    assert reloaded(traced)(c10.ones(2)).tolist() == [0.75, 0.75]


def test_only_recordings_of_the_present_state_are_saved():
    model = nn.Dropout(0.5)
    traced = c10.jit.trace(model, c10.ones(50))
    with pytest.raises(RuntimeError, match="after eval"):
        reloaded(traced).eval()
    model.eval()
    with pytest.raises(ExportError, match="'training' has changed"):
        reloaded(traced)
    traced(c10.ones(50))
    assert reloaded(traced).eval()(c10.ones(50)).sum() == 50
    traced = c10.jit.trace(model := policy(), c10.ones(4))
    model.double()
    with pytest.raises(ExportError, match="has changed"):
        reloaded(traced)


def test_other_strides_and_aliases():
    loaded = reloaded(c10.jit.trace(lambda x: x.reshape(-1) * 2, c10.ones(2, 3)))
    for x in [c10.randn(3, 2).T, c10.randn(2, 6)[:, ::2], c10.randn(3).expand(2, 3)] * 2:
        assert_close(loaded(x), x.reshape(-1) * 2)
    loaded = reloaded(c10.jit.trace(lambda x: x.reshape(-1).add_(1), c10.ones(2, 3)))
    with pytest.raises(RuntimeError, match="strides"):
        loaded(c10.ones(3, 2).T)
    x = c10.ones(2)
    loaded = reloaded(c10.jit.trace(lambda a, b: a - b, (x, x)))
    assert loaded(x, x).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="its tensor 0 again"):
        loaded(x, x + 1)


def test_a_function_of_where_its_argument_lies():
    def function(x):
        return x.as_strided_((2,), (2,), 1) * 1

    loaded = reloaded(c10.jit.trace(function, c10.zeros(6)[2:]))
    for _ in range(3):
        assert loaded(c10.arange(6.0)[2:]).tolist() == [1, 3]
    with pytest.raises(RuntimeError, match="at offset 2"):
        loaded(c10.zeros(4))


def test_shared_memory_stays_shared_and_the_rest_of_a_storage_is_left_out(tmp_path):
    whole = c10.arange(100_000.0)
    left, right = whole[50:54], whole[52:56]
    traced = c10.jit.trace(lambda x: (left.add_(x), right * 1)[1], c10.zeros(4))
    traced.save(tmp_path / "f")
    assert (tmp_path / "f").stat().st_size < 2000
    loaded = c10.jit.load(tmp_path / "f")
    assert [loaded(c10.ones(4)).tolist() for _ in range(4)][-1] == [56, 57, 54, 55]


def test_a_generator_is_saved_with_its_place():
    generator = c10.Generator().manual_seed(3)
    traced = c10.jit.trace(lambda x: x + c10.randn(3, generator=generator), c10.zeros(3))
    loaded = reloaded(traced)
    for _ in range(4):
        assert_close(loaded(c10.zeros(3)), traced(c10.zeros(3)))


def test_default_dtypes_are_those_of_the_trace():
    c10.set_default_dtype(c10.float64)
    try:
        made = reloaded(c10.jit.trace(lambda x: x + c10.ones(2), c10.ones(2, dtype=c10.float32)))
        divided = reloaded(c10.jit.trace(lambda n: n / 3, c10.arange(2)))
    finally:
        c10.set_default_dtype(c10.float32)
    assert made(c10.ones(2)).dtype is c10.float64
    with pytest.raises(RuntimeError, match="default dtype"):
        divided(c10.arange(2))


class Reversal(c10.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


def test_a_gradient_that_the_ops_would_get_wrong_is_refused():
    needy = c10.ones(2, requires_grad=True)
    with pytest.raises(ExportError, match="backward of Reversal"):
        reloaded(c10.jit.trace(lambda x: Reversal.apply(x), needy))
    with c10.no_grad():
        without = reloaded(c10.jit.trace(policy(), c10.ones(4)))
    for loaded, size in [(without, 4), (reloaded(c10.jit.trace(Reversal.apply, c10.ones(2))), 2)]:
        assert not loaded(c10.ones(size)).requires_grad
        with pytest.raises(RuntimeError, match="no need of a gradient"):
            loaded(c10.ones(size, requires_grad=True))


@pytest.mark.parametrize(
    ("traced", "error", "message"),
    [
        (lambda: policy(), TypeError, "what jit.trace returns"),
        (lambda: c10.jit.trace(abs), ExportError, "has not been called"),
        (lambda: c10.jit.trace(lambda x: x + os.getpid(), c10.ones(1)), ExportError, "getpid"),
        (lambda: c10.jit.trace(lambda m: m.weight * 2, nn.Linear(1, 1)), ExportError, "Linear"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(traced, error, message, tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(error, match=message):
        c10.jit.save(traced(), tmp_path / "f")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(contents, file):
        file.write(b"half")
        raise OSError("no space")

    (tmp_path / "f").write_text("old")
    monkeypatch.setattr("c10.export.graph_file.write", full)
    with pytest.raises(OSError, match="no space"):
        c10.jit.trace(abs, c10.ones(1)).save(tmp_path / "f")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("map_location", ["meta", c10.device("meta"), {"cpu": "meta"}])
def test_map_location_moves_tensors_and_factories(map_location):
    model = policy()
    traced = c10.jit.trace(lambda x: model(x) + c10.ones(2) + c10.tensor([1, 2]), c10.ones(4))
    loaded = reloaded(traced, map_location=map_location)
    assert loaded(c10.ones(4, device="meta")).is_meta
    assert all(tensor.is_meta for tensor in loaded.parameters())
    assert reloaded(traced).to("cpu").to("meta")(c10.ones(4, device="meta")).is_meta


def test_copies_are_independent():
    count = c10.zeros(())
    loaded = reloaded(c10.jit.trace(lambda: count.add_(1).clone(), ()))
    twin = copy.deepcopy(loaded)
    assert [loaded(), loaded(), twin()] == [2, 3, 2]
