"""Traced and compiled functions against eager ones on the CPU."""

import os
import random

import pytest

import c10
import c10.nn.functional as F
from c10 import nn
from c10.ir.planner import make_plan
from c10.jit.tracer import Tracer
from c10.testing import assert_close

PROGRAMS = 400 if os.environ.get("C10_TEST_DEVICE") == "cuda" else 24


def _view(x, choose):
    dim = choose(range(x.ndim))
    return choose(
        [
            lambda: x,
            lambda: x.transpose(0, dim),
            lambda: x.narrow(dim, x.shape[dim] // 2, (x.shape[dim] + 1) // 2),
            lambda: x.narrow(dim, 0, 1),
            lambda: x.reshape(-1, x.shape[-1]),
            lambda: x.reshape(x.shape[0], -1),
            lambda: x.unflatten(dim, (-1, 2)) if x.shape[dim] % 2 == 0 and x.ndim < 4 else x,
            lambda: x[..., ::-1],
        ]
    )()


def _program(seed, tensors):
    """Random ops on random views, some in place. Values stay near 1, and have no ties."""
    choose, values = random.Random(seed).choice, list(tensors)
    for _ in range(14):
        x = _view(choose(values[-3:] + values), choose)
        views = [_view(value, choose) for value in values for _ in range(3)]
        fitting = [v for v in views if v.ndim == x.ndim and all(
            size in (1, own) for size, own in zip(v.shape, x.shape, strict=True)
        )]  # fmt: skip
        y, dim = choose(fitting or [x]), choose(range(x.ndim))
        order = (c10.arange(x.shape[dim], device=x.device) * 5 + 1) % x.shape[dim]
        right = choose([v for v in views if v.ndim == 2 and len(v) == x.shape[-1]] or [None])
        step = choose(
            [
                lambda x, y, dim: x + y,
                lambda x, y, dim: x * y.sin(),
                lambda x, y, dim: x * 0.5 + 1,
                lambda x, y, dim: x.tanh(),
                lambda x, y, dim: x.clone(),
                lambda x, y, dim: x - x.mean(dim, True),
                lambda x, y, dim: x.mean(dim, True),
                lambda x, y, dim: x.amax(dim, True),
                lambda x, y, dim: x + y.mean(),
                lambda x, y, dim: x.softmax(dim),
                lambda x, y, dim: x.cumsum(dim) / x.shape[dim],
                lambda x, y, dim: c10.cat([x, x * 2], dim).tanh() if x.numel() < 9999 else -x,
                lambda x, y, dim: x.add_(y.cos()),
                lambda x, y, dim: x.copy_(y * 0.5),
                lambda x, y, dim: x.sub_(x.mean(dim, True)),
                lambda x, y, dim: x.narrow(dim, 0, 1).mul_(0.5) + x,
                lambda x, y, dim: x[(0,) * x.ndim].add_(1) * x.sin() / 4,
                lambda x, y, dim: x.narrow(dim, 0, 1).fill_(0.25) * x,
                lambda x, y, dim, order=order: x.index_select(dim, order),
                lambda x, y, dim, order=order: x.index_add_(dim, order, x.sin()),
                *[lambda x, y, dim, w=right: x.sin() if w is None else (x @ w / len(w)).cos()] * 3,
            ]
        )
        values.append(step(x, y, dim))
    return [value * 1 for value in values[-4:]]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_programs(device, seed):
    c10.manual_seed(seed)
    a, b, c = random.Random(seed).choice([(2, 3, 4), (6, 4, 6), (4, 66, 48), (1, 300, 10)])
    shapes = (a, b, c), (b, c), (c, b)
    moved = [c10.randn(shape, dtype=c10.float64).to(device) for shape in shapes]
    # The choices are made once, as a graph, since a trace does not replay what uses `random`.
    tracer = Tracer(moved)
    with tracer:
        outputs = _program(seed, moved)
    graph = tracer.finish(outputs)
    tracer.close()
    plan = make_plan(graph)
    for _ in range(3):
        inputs = [c10.randn(shape, dtype=c10.float64) for shape in shapes]
        moved = [tensor.to(device) for tensor in inputs]
        found = [tensor.cpu() for tensor in (*plan.run(moved), *moved)]
        assert_close(found, [*_program(seed, inputs), *inputs], rtol=1e-9, atol=1e-9)


def test_long_chains_and_many_results(device):
    def function(x):
        results = [x * (at + 2.5) for at in range(90)]
        for _ in range(700):
            x = x + results[0]
        return [x, *(result + x for result in results)]

    x = c10.arange(3.0, device=device)
    traced = c10.jit.trace(function, x)
    for _ in range(2):
        assert_close(traced(x), function(x))


def _mlp(device):
    model = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10))
    model, labels = model.to(device), c10.randint(10, (70,)).to(device)
    return model, lambda x: F.cross_entropy(model(x), labels)


def _pinn(device):
    model = nn.Sequential(nn.Linear(40, 16), nn.Tanh(), nn.Linear(16, 1)).to(device)

    def loss(x):
        x = x.detach().requires_grad_()
        (slope,) = c10.autograd.grad(model(x).sum(), x, create_graph=True)
        return (slope - 1).square().mean()

    return model, loss


@pytest.mark.parametrize("make", [_mlp, _pinn])
def test_training_steps_under_a_schedule(device, backend, counted, make):
    def train(device, stage):
        c10.manual_seed(0)
        model, loss = make(device)
        optimizer = c10.optim.AdamW(model.parameters())
        schedule = c10.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=30)

        def step(x):
            optimizer.zero_grad()
            value = loss(x)
            value.backward()
            optimizer.step()
            return value.detach()

        step, losses, batches = stage(step), [], c10.randn(12, 70, 40).to(device)
        for x in batches:
            loaded = len(backend.runtime.loaded)
            counts = counted(lambda x=x: losses.append(step(x)))
            schedule.step()
        assert counts["uploads"] == counts["downloads"] == len(backend.runtime.loaded) - loaded == 0
        return c10.stack(losses).cpu(), counts["launches"]

    expected, _ = train("cpu", lambda step: step)
    eager, eager_launches = train(device, lambda step: step)
    traced, traced_launches = train(device, c10.jit.trace)
    assert_close([eager, traced], [expected, expected], rtol=1e-3, atol=1e-4)
    assert traced_launches < 0.7 * eager_launches


@pytest.mark.parametrize("kind", ["SGD", "Adam", "RMSprop", "Adadelta"])
@pytest.mark.parametrize("dtype", [c10.float32, c10.bfloat16])
def test_an_optimisers_update_is_one_launch(device, counted, kind, dtype):
    results = []
    for place in "cpu", device:
        weight = c10.linspace(-1, 1, 70000, dtype=dtype).to(place).requires_grad_()
        optimizer = getattr(c10.optim, kind)([weight], lr=0.1, weight_decay=0.01)
        for _ in range(3):
            weight.grad = weight.detach() + 2
            launches = counted(optimizer.step)["launches"]
        results.append(weight.detach().cpu())
    assert launches == 1
    assert_close(*results, **({"atol": 1e-2, "rtol": 1e-2} if dtype is c10.bfloat16 else {}))


def test_products_of_the_blas_follow_their_operands_to_new_addresses(device):
    c10.manual_seed(0)
    weight, batches = c10.randn(640, 660).to(device), c10.randn(3, 700, 640).to(device)
    traced = c10.jit.trace(lambda x: (x @ weight).tanh() * 2, batches[0])
    kept = [(at, traced(batches[at])) for at in (0, 0, 0, 1, 2, 1, 1, 0)]
    for at, result in kept:
        assert_close(result, (batches[at] @ weight).tanh() * 2, rtol=1e-3, atol=1e-3)


def test_guards_and_other_devices_split_a_plan(device):
    def function(x, y):
        z = (x + 1).cpu() * y
        return (z.to(device) * 2 if x.sum() > 0 else -x) + y[0]

    traced, y = c10.jit.trace(function), c10.arange(1.0, 4)
    for sign in 1, 1, 1, -1, -1, -1, 1:
        x = c10.full((3,), 2.0 * sign, device=device)
        assert traced(x, y).equal(function(x, y))
    assert traced.stats["hits"]


def test_compile_fuses(device, counted):
    def function(x):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()

    x, compiled = c10.randn(300, 200).to(device), c10.compile(function)
    assert_close(compiled(x), function(x))
    assert counted(lambda: compiled(x))["launches"] == 1
