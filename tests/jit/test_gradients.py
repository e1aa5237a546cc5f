"""No gradient, backward and double backward, optimised and not; and passes inside a trace."""

import copy

import pytest

import c10
import c10.nn.functional as F
from c10 import nn
from c10.autograd import grad
from c10.jit import trace
from c10.testing import assert_close


class Cube(c10.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return x**3 * scale

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x * x * ctx.scale * 7, None  # wrong on purpose, so that its use shows


def shared(a, b):
    middle = (a * b).sigmoid()
    return middle * a, middle.exp(), middle


def written(a, b):
    result = a * 2
    result[0] *= b[1]
    return result, result[1:].t(), result.detach()


def inner_gradient(a, b):
    with c10.enable_grad():
        a = a if a.requires_grad else a.detach().requires_grad_()
        (slope,) = grad((a * b).tanh().sum(), a, create_graph=True)
    return (slope * b,)


CASES = {
    "unused input": lambda a, b: (a.tanh() * a,),
    "unused output": lambda a, b: (a.tanh() * b, (b * 0).log(), a > b),
    "swapped": lambda a, b: (b, a),
    "returned twice": lambda a, b: (y := (a * b).sin(), y),
    "shared intermediates": shared,
    "views and writes": written,
    "written without grad": lambda a, b: (c10.no_grad(a.add_)(1).sin() * b,),
    "detached": lambda a, b: (a.detach() * b * a,),
    "random": lambda a, b: (F.dropout(a * b) * a,),
    "several results": lambda a, b: (a * b).sort(0)[:1] + (a * a).unbind(),
    "function": lambda a, b: (Cube.apply(a.sin() * b, 2).tanh() * a,),
    "branch": lambda a, b: ((a * b).exp() if a.sum() > -99 else a,),
    "normalised": lambda a, b: (F.layer_norm(a @ b.t(), a.shape[:1]).softmax(-1),),
    "inner gradient": inner_gradient,
}


def derivatives(function, shape, order):
    c10.manual_seed(len(shape) + shape[0])
    inputs = [c10.randn(shape, dtype=c10.float64, requires_grad=True) for _ in range(2)]
    with c10.set_grad_enabled(order > 0):
        found = [function(*inputs)]
    for step in range(order):
        loss = sum((t * t).sum() for t in found[-1][:1] if t is not None)
        if isinstance(loss, c10.Tensor):
            found.append(grad(loss, inputs, allow_unused=True, create_graph=step + 1 < order))
    return found


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_eager(case, order, optimize):
    traced = trace(CASES[case], optimize=optimize)
    for shape in [(3, 4)] * 3 + [(5, 2)] * 2:
        assert_close(derivatives(traced, shape, order), derivatives(CASES[case], shape, order))
    assert traced.stats["hits"] == 3, str(traced.stats)


def test_a_plan_is_one_node():
    a, b = c10.ones(2, requires_grad=True), c10.ones(2, requires_grad=True)
    node = trace(lambda a, b: shared(a, b)[:2], (a, b))(a, b)[0].grad_fn
    assert node.name() == "PlanBackward"
    assert [edge.name() for edge, _ in node.next_functions] == ["AccumulateGrad"] * 2


def test_plans_surround_a_function():
    a = c10.ones(2, requires_grad=True)
    traced = trace(CASES["function"], (a, a * 2))
    traced(a, a * 2)
    node = traced(a, a * 2)[0].grad_fn
    (inner,) = [edge for edge, _ in node.next_functions if edge.name() == "CubeBackward"]
    assert node.name() == inner.next_functions[0][0].name() == "PlanBackward"


def test_saved_tensors_are_checked_and_freed():
    a, b, unsaved = c10.ones(1000, requires_grad=True), c10.ones(1000), c10.ones(1000)
    traced = trace(lambda a, b, c: ((a * b).exp().exp() + c).sum(), (a, b, unsaved))
    traced(a, b, unsaved).backward()
    before = c10.cpu.memory_stats()["live_bytes"]
    loss = traced(a, b, unsaved)
    unsaved.add_(1)
    loss.backward()
    assert c10.cpu.memory_stats()["live_bytes"] - before == loss.nbytes
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    loss = traced(a, b, unsaved)
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_hooks():
    def function(a):
        middle = a * 2
        middle.register_hook(lambda grad: grad * 5)
        return middle.sum()

    a = c10.ones(1, requires_grad=True)
    assert grad(trace(function, a)(a), a)[0] == 10


def test_a_jacobian_replays():
    def dynamics(state):
        return c10.stack([state[1], -state[0].sin() * state[1]])

    def by_rows(state):
        state.requires_grad_()
        return c10.stack([grad(row, state, retain_graph=True)[0] for row in dynamics(state)])

    for function in (
        by_rows,
        c10.func.jacrev(dynamics),
        c10.func.hessian(lambda s: (s * s).sum().exp()),
    ):
        traced = trace(function, c10.rand(2))
        given = [c10.rand(2)] * 2
        given[1] = given[0].clone()
        assert_close(traced(given[0]), function(given[1]))
        assert given[0].requires_grad == given[1].requires_grad
        assert traced.stats["hits"] == 1, str(traced.stats)


def test_per_sample_gradients_replay():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

    def loss(params, x):
        return Cube.apply(c10.func.functional_call(model, params, (x,)), 1).sum()

    function = c10.func.vmap(c10.func.grad(loss), in_dims=(None, 0))
    traced = trace(function)
    for _ in range(3):
        params = {name: c10.rand_like(value) for name, value in model.named_parameters()}
        x = c10.rand(5, 3)
        assert_close(traced(params, x), function(params, x))
    assert traced.stats["hits"] == 2, str(traced.stats)


def test_a_pass_that_leaves_the_function():
    traced = trace(lambda t: t.sum().backward())
    for _ in range(3):
        leaf = c10.ones(1, requires_grad=True)
        traced(leaf + leaf)
        assert leaf.grad == 2
    for hooked in (False, False, True):
        leaf = c10.ones(1, requires_grad=True)
        if hooked:
            leaf.register_hook(lambda grad: grad * 3)
        traced(leaf)
        assert leaf.grad == (3 if hooked else 1)


@pytest.mark.parametrize("zeroing", ["before", "after", "in place", "never", "outside"])
@pytest.mark.parametrize("optimiser", ["SGD", "Adam"])
def test_a_training_step_replays(optimiser, zeroing):
    def train(model, wrap):
        c10.manual_seed(1)
        method = getattr(c10.optim, optimiser)(model.parameters(), lr=0.01)

        def step(x, y):
            if zeroing in ("before", "in place"):
                method.zero_grad(set_to_none=zeroing == "before")
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            method.step()
            if zeroing == "after":
                method.zero_grad()
            return loss

        step, losses = wrap(step), []
        for number in range(12):
            if zeroing == "outside":
                method.zero_grad()
            if number == 6:
                method.param_groups[0]["lr"] = 0.05
            losses.append(step(c10.randn(8, 4), c10.randint(3, (8,))))
        assert all(loss.requires_grad for loss in losses)
        return step, (losses, model.state_dict(), [p.grad for p in model.parameters()])

    c10.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.ReLU(True), nn.Dropout(), nn.Linear(6, 3)
    )
    traced, found = train(copy.deepcopy(model), trace)
    assert_close(found, train(model, lambda step: step)[1])
    assert traced.stats["hits"] >= 9, str(traced.stats)


def test_a_hand_written_update_replays():
    def train(wrap):
        weight, bias = c10.ones(3, requires_grad=True), c10.zeros(1, requires_grad=True)

        def step(x):
            nonlocal bias
            loss = (x @ weight + bias).square().mean()
            slopes = grad(loss, (weight, bias))
            weight.data -= 0.1 * slopes[0]
            with c10.no_grad():
                bias -= 0.1 * slopes[1]
            return loss

        step = wrap(step)
        return step, [step(c10.eye(3) * number) for number in range(4)] + [weight, bias]

    traced, found = train(trace)
    assert_close(found, train(lambda step: step)[1])
    assert traced.stats["hits"] == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 5, 2),
        lambda: nn.TransformerEncoderLayer(4, 2, 8),
        lambda: nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2), nn.MaxPool1d(2)),
    ],
)
def test_modules_train_alike(make):
    def train(model):
        c10.manual_seed(0)
        for _ in range(3):
            output = model(c10.randn(2, 3, 4))
            (output[0] if isinstance(output, tuple) else output).sin().sum().backward()
        return model.state_dict(), [p.grad for p in model.parameters()]

    model = make()
    traced = trace(copy.deepcopy(model))
    assert_close(train(traced), train(model))
    assert traced.stats["hits"] == 2, str(traced.stats)
