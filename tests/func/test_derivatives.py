import pytest

import c10
from c10 import func, nn
from c10.autograd import functional
from c10.testing import assert_close

A = c10.tensor([[1.0, 2.0, 0.5], [0.0, -1.0, 3.0]], dtype=c10.float64)
X = c10.tensor([0.3, -0.2, 0.7], dtype=c10.float64)
JACOBIAN = (A @ X).cos()[:, None] * A
HESSIAN = -A.T @ ((A @ X).sin()[:, None] * A)


def field(x):
    return (A @ x).sin()


def potential(x):
    return field(x).sum()


def test_first_and_second_derivatives():
    assert_close(func.grad(potential)(X), JACOBIAN.sum(0))
    assert_close(func.jacrev(field)(X), JACOBIAN)
    assert_close(func.jacrev(field, chunk_size=1)(X), JACOBIAN)
    assert_close(func.hessian(potential)(X), HESSIAN)
    assert_close(func.vjp(field, X)[1](X[:2]), (X[:2] @ JACOBIAN,))
    assert_close(func.jvp(field, (X,), (X,)), (field(X), JACOBIAN @ X))
    assert_close(func.vmap(func.hessian(potential))(c10.stack([X, X])), HESSIAN.expand(2, 3, 3))


def test_results_require_grad_only_if_something_outside_does():
    value, aux = func.grad_and_value(lambda x: (potential(x), x * 2), has_aux=True)(X)[1]
    results = [value, aux, func.hessian(potential)(X), *func.jvp(field, (X,), (X,))]
    assert not any(result.requires_grad for result in results)
    scale = c10.tensor(2.0, dtype=c10.float64, requires_grad=True)
    func.jacrev(lambda x: field(x) * scale)(X).sum().backward()
    assert_close(scale.grad, JACOBIAN.sum())
    with c10.no_grad():
        assert_close(func.grad(lambda x: potential(x) * scale)(X), 2 * JACOBIAN.sum(0))


def test_nested_transforms_keep_their_variables_apart():
    def outer(x):
        return x * func.grad(lambda y: x + y)(x)

    assert func.grad(outer)(c10.tensor(3.0)).item() == 1


def test_structures_and_argnums():
    jacobians = func.jacrev(lambda d, y: (d["x"] * y, y.sum()), (0, 1))({"x": X}, X * 2)
    zeros, ones = c10.zeros_like(X), c10.ones_like(X)
    assert_close(jacobians, (({"x": (X * 2).diag()}, X.diag()), ({"x": zeros}, ones)))
    with pytest.raises(RuntimeError, match="0-d"):
        func.grad(field)(X)


def test_per_sample_gradients_of_a_module():
    c10.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 2))
    inputs, labels = c10.randn(5, 3), c10.tensor([0, 1, 1, 0, 1])
    parameters = {name: p.detach() for name, p in model.named_parameters()}

    def loss(parameters, x, label):
        logits = func.functional_call(model, parameters, x[None])
        return nn.functional.cross_entropy(logits, label[None])

    found = func.vmap(func.grad(loss), (None, 0, 0))(parameters, inputs, labels)
    for i in range(5):
        model.zero_grad()
        nn.functional.cross_entropy(model(inputs[i : i + 1]), labels[i : i + 1]).backward()
        assert_close(
            {n: g[i] for n, g in found.items()}, {n: p.grad for n, p in model.named_parameters()}
        )


def test_an_ensemble_is_one_call():
    models = [nn.Linear(3, 2) for _ in range(4)]
    state = func.stack_module_state(models)
    found = func.vmap(lambda p, b: func.functional_call(models[0], (p, b), X.float()))(*state)
    assert_close(found, c10.stack([model(X.float()) for model in models]))
    assert isinstance(models[0].weight, nn.Parameter)


def test_the_older_interface():
    assert_close(functional.jacobian(field, X), JACOBIAN)
    assert_close(functional.hessian(potential, (X,)), ((HESSIAN,),))
    assert_close(functional.hvp(potential, X, X), (potential(X), HESSIAN @ X))
    assert_close(functional.jvp(field, X, X)[1], JACOBIAN @ X)
    x = X.clone().requires_grad_()
    assert not functional.jacobian(field, x).requires_grad
    assert functional.jacobian(field, x, create_graph=True).requires_grad
    with pytest.raises(RuntimeError, match="strict"):
        functional.jacobian(lambda a, b: a, (X, X), strict=True)
    rows = c10.eye(2, dtype=c10.float64)
    assert_close(c10.autograd.grad(field(x), x, rows, is_grads_batched=True), (JACOBIAN,))


def test_a_batched_gradient_meets_saved_tensors_in_a_definition():
    assert_close(
        func.hessian(c10.prod)(X),
        (X.prod() / X.outer(X)).tril(-1) + (X.prod() / X.outer(X)).triu(1),
    )


def test_a_tall_jacobian_is_found_by_columns():
    def curves(a, b):
        return {"y": (c10.arange(40.0).view(4, 5, 2).double() @ a[:2]).sin() * b, "b": b.sum()}

    args = X, c10.full((1, 1), 2.0, dtype=c10.float64)
    expected = func.jacrev(curves, (0, 1))(*args)
    assert_close(func.jacfwd(curves, (0, 1))(*args), expected)
    assert not func.jacfwd(curves)(*args)["y"].requires_grad
    for outer in func.jacrev, lambda f: lambda x, b: func.vmap(f, (0, None))(x.expand(2, 3), b):
        assert_close(outer(func.jacfwd(curves))(*args), outer(func.jacrev(curves))(*args))
    # By rows, this would need a basis of 10**12 elements.
    times = c10.linspace(0, 1, 10**6)
    assert_close(func.jacfwd(lambda rate: times * rate)(c10.tensor(2.0)), times)


def test_a_linearisation_serves_many_tangents():
    value, push_forward = func.linearize(field, X)
    assert_close(
        (value, push_forward(X), push_forward(-X)), (field(X), JACOBIAN @ X, -JACOBIAN @ X)
    )


def test_forward_transforms_give_other_outputs_a_zero_derivative():
    def mixed(x):
        return x.argmax(), x * x, x > 0

    wanted = c10.tensor(0), 2 * X * X, c10.zeros_like(X > 0)
    assert_close(func.jvp(mixed, (X,), (X,)), (mixed(X), wanted))
    assert_close(func.linearize(mixed, X)[1](X), wanted)
    assert [bool(block.any()) for block in func.jacfwd(mixed)(X)] == [False, True, False]
    assert not func.jvp(c10.argmax, (X,), (X,))[1]
    with pytest.raises(RuntimeError, match="vjp: expected floating"):
        func.vjp(mixed, X)
    with pytest.raises(RuntimeError, match="linearize: expected tangents"):
        func.linearize(mixed, X)[1](X[1:])


@pytest.mark.parametrize(
    "inner",
    [
        lambda f: func.grad(f)(X),
        lambda f: func.jvp(f, (X,), (X,))[1],
        lambda f: func.hessian(f)(X),
        lambda f: func.vmap(func.grad(f))(X[None]),
    ],
)
def test_a_derivative_in_the_loss_leaves_no_graph_on_its_gradient(inner):
    def loss(weight):
        return inner(lambda x: (x * weight).sin().sum()).square().sum()

    found, weight = func.grad(loss)(X), X.clone().requires_grad_()
    assert not found.requires_grad
    assert_close(found, c10.autograd.grad(loss(weight), weight)[0])
    assert func.grad(loss)(weight).requires_grad


@pytest.mark.parametrize("name", ["GELU", "SiLU", "ELU", "Softplus", "Mish", "LogSigmoid", "GLU"])
def test_jacobians_of_a_network_whose_weights_require_grad(name):
    c10.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), getattr(nn, name)(), nn.Softmax(0)).double()
    expected = func.jacrev(net, chunk_size=1)(X)
    assert_close((func.jacrev(net)(X), func.jacfwd(net)(X)), (expected, expected))
    second = func.jacrev(func.jacrev(net, chunk_size=1), chunk_size=1)(X)
    assert_close((func.hessian(net)(X), func.jacfwd(func.jacfwd(net))(X)), (second, second))


def test_transforms_differentiate_under_inference_mode():
    with c10.inference_mode():
        a, x = A.clone(), X.clone()
        assert_close(func.grad(lambda x: (a @ x).sin().sum())(x), JACOBIAN.sum(0))
        assert_close(func.vmap(func.hessian(potential))(x[None]), HESSIAN[None])
        assert_close(func.linearize(field, x)[1](x), JACOBIAN @ X)
    with pytest.raises(RuntimeError, match="inference tensor"):
        a @ X.clone().requires_grad_()


def test_a_pull_back_follows_the_grad_mode_of_its_call():
    x = X.clone().requires_grad_()
    with c10.no_grad():
        output, pull_back = func.vjp(potential, x)
        assert not (output.requires_grad or pull_back(X[0])[0].requires_grad)
    assert not pull_back(X[0], create_graph=False)[0].requires_grad
    assert_close(c10.autograd.grad(pull_back(X[0])[0] @ X, x)[0], X[0] * HESSIAN @ X)


def test_linearize_runs_the_function_once():
    noises = []

    def noisy(x):
        noises.append(c10.rand_like(x))
        return x * noises[-1]

    push_forward = func.linearize(noisy, X)[1]
    assert_close(func.vmap(push_forward)(c10.eye(3)), noises[0].diag())
    assert len(noises) == 1


def test_dicts_of_tangents_and_cotangents_match_by_key():
    one, zero = c10.ones(()), c10.zeros(())
    _, pull_back = c10.func.vjp(lambda x: {"a": x * 2, "b": x * 3}, one)
    assert pull_back({"b": one, "a": zero})[0] == 3
    primals, tangents = {"a": one, "b": one}, {"b": one, "a": zero}
    assert c10.func.jvp(lambda d: d["a"] * 2 + d["b"] * 3, (primals,), (tangents,))[1] == 3
    for wrong in one, [one, one], {"a": one, "c": one}:
        with pytest.raises(RuntimeError, match="vjp: expected a structure"):
            pull_back(wrong)


def test_what_needs_real_numbers_refuses_complex_ones():
    x = c10.ones((), requires_grad=True)
    for transform in c10.func.jacrev, c10.func.jacfwd, c10.func.grad:
        with pytest.raises(RuntimeError, match="real"):
            transform(lambda x: x * 1j)(x)
    with pytest.raises(RuntimeError, match="real outputs"):
        (x * 1j).backward()
