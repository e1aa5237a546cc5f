import gc
import weakref

import pytest

import c10
from c10.autograd import Function, GradcheckError, grad, gradcheck, gradgradcheck
from c10.autograd.function import once_differentiable


def leaf(*values):
    return c10.tensor(values, dtype=c10.float64, requires_grad=True)


def function(forward, backward, **more):
    methods = {"forward": forward, "backward": backward, **more}
    return type("Custom", (Function,), {k: staticmethod(f) for k, f in methods.items()}).apply


def test_saved_inputs_and_outputs_carry_second_derivatives():
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(inputs[0], None, output[0])
        ctx.mark_non_differentiable(output[2])

    def backward(ctx, of_exp, of_square, _):
        x, _, result = ctx.saved_tensors
        return of_exp * result + of_square * 2 * x * ctx.scale, None

    apply = function(
        lambda x, scale=3: (x.exp(), x * x * scale, x.floor()),
        backward,
        setup_context=setup_context,
    )
    x = leaf(0.3, 1.2)
    assert [out.requires_grad for out in apply(x)] == [True, True, False]
    assert gradcheck(lambda x: apply(x)[:2], x) and gradgradcheck(
        lambda x: apply(x, scale=2)[:2], x
    )


def test_variadic_arguments_and_autograd_inside_backward():
    def forward(ctx, run, *inputs):
        ctx.run = run
        ctx.save_for_backward(*inputs)
        return run(*inputs)

    def backward(ctx, of_result):
        assert ctx.needs_input_grad == (False, True, True)
        inputs = [x.detach().requires_grad_() for x in ctx.saved_tensors]
        with c10.enable_grad():
            return None, *grad(ctx.run(*inputs), inputs, of_result)

    recompute = function(forward, backward)
    assert gradcheck(lambda a, b: recompute(lambda a, b: (a * b).sin(), a, b), (leaf(1), leaf(2)))


def test_an_input_may_be_returned_or_written_to():
    x = leaf(1.0, 2.0)
    reversed_gradient = function(lambda ctx, x: x, lambda ctx, g: -g)(x)
    assert x.is_leaf and grad(reversed_gradient.sum(), x)[0].tolist() == [-1, -1]

    double = function(lambda ctx, x: (ctx.mark_dirty(x), x.mul_(2))[1], lambda ctx, g: g * 2)
    y = x * 1
    double(y[1:])
    assert y.tolist() == [1, 4] and grad(y.sum(), x)[0].tolist() == [1, 2]


def test_unused_outputs_give_zeros_or_none():
    seen = []
    for materialize in True, False:
        apply = function(
            lambda ctx, x, flag=materialize: (ctx.set_materialize_grads(flag), (x * 1, x * 2))[1],
            lambda ctx, first, second: seen.append(second) or first,
        )
        apply(leaf(1.0))[0].backward()
    assert seen[0].tolist() == [0] and seen[1] is None


@pytest.mark.parametrize(
    ("backward", "error"),
    [
        (lambda ctx, g: (), RuntimeError),
        (lambda ctx, g: (g, g), RuntimeError),
        (lambda ctx, g: (g[:1], None), RuntimeError),
        (lambda ctx, g: (1.0, None), TypeError),
    ],
)
def test_wrong_gradients_are_refused(backward, error):
    with pytest.raises(error, match="CustomBackward"):
        function(lambda ctx, x, n: x * n, backward)(leaf(1.0, 2.0), 3).sum().backward()


def test_gradcheck_notices_a_wrong_derivative():
    wrong = function(lambda ctx, x: x * 2, lambda ctx, g: g * 2.01)
    assert not gradcheck(wrong, leaf(1.0), raise_exception=False)
    with pytest.raises(GradcheckError):
        gradcheck(wrong, leaf(1.0))


def test_once_differentiable():
    x = leaf(1.0)
    y = function(lambda ctx, x: x * 2, once_differentiable(lambda ctx, g: g * 2))(x)
    (first,) = grad(y * y, x, create_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        first.backward()


def test_a_context_that_keeps_its_output_is_collected():
    outputs = []
    apply = function(lambda ctx, x: outputs.append(ctx) or x * 2, lambda ctx, g: g)
    y = apply(leaf(1.0)) + 1
    outputs.pop().later = y
    alive = weakref.ref(y)
    del y
    gc.collect()
    assert alive() is None
