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


def test_a_graph_made_in_forward_can_be_saved_for_backward():
    def forward(ctx, x):
        with c10.enable_grad():
            inner = x.detach().requires_grad_()
            ctx.save_for_backward(inner, cube := inner**3)
        return cube.detach()

    x = leaf(1, 2)
    apply = function(forward, lambda ctx, g: grad(ctx.saved_tensors[1], ctx.saved_tensors[0], g))
    assert grad(apply(x).sum(), x)[0].tolist() == [3, 12]


def test_a_saved_output_comes_back_as_the_same_variable():
    def forward(ctx, x):
        ctx.save_for_backward(result := x.exp())
        return result

    apply, x = function(forward, lambda ctx, g: g * ctx.saved_tensors[0]), leaf(0, 0)
    result = apply(x)
    (slope,) = grad(result.sum(), x, create_graph=True)
    assert grad(slope.sum(), result)[0].tolist() == [1, 1]

    # The node of an output that nobody kept is made anew.
    values, vectors = c10.linalg.eigh(x.diag() + c10.tensor([[1, 1], [1, 3]]))
    del vectors
    (slope,) = grad(values[0], x, create_graph=True)
    assert grad(slope[0], x)[0].tolist() == pytest.approx([-(2**-3.5), 2**-3.5])


def test_a_function_in_numpy_has_a_jacobian():
    apply = function(
        lambda ctx, x: c10.from_numpy(x.numpy() * 2), lambda ctx, g: c10.from_numpy(g.numpy() * 2)
    )
    assert c10.autograd.functional.jacobian(apply, leaf(1, 2)).tolist() == [[2, 0], [0, 2]]


def test_a_dirty_tensor_counts_as_changed_however_it_was_written():
    def forward(ctx, x):
        x.numpy()[:] = 0
        ctx.mark_dirty(x)
        return x

    y = leaf(1, 2) * 1
    sine = y.sin()
    function(forward, lambda ctx, g: g * 0)(y)
    with pytest.raises(RuntimeError, match="modified"):
        sine.sum().backward()


def test_named_and_integer_outputs_with_backward_spelled_vjp():
    class Largest(Function):
        @staticmethod
        def forward(ctx, x):
            return x.max(0)

        @staticmethod
        def vjp(ctx, of_value, of_index):
            return (of_value + of_index).expand(2)

    x = leaf(1, 2)
    assert grad(Largest.apply(x)[0], x)[0].tolist() == [1, 1]


def test_a_gradient_that_reaches_users_can_be_written_to():
    def clipped(g):
        g[0] = 0
        return g

    x = leaf(1, 2)
    y = function(lambda ctx, x: x * 1, lambda ctx, g: clipped(g))(x)
    assert grad(y.mean(), x)[0].tolist() == [0, 0.5]
    assert clipped(grad(x.mean(), x)[0]).tolist() == [0, 0.5]
    x.register_hook(clipped)
    assert grad(x.mean(), x)[0].tolist() == [0, 0.5]


def test_gradcheck_wants_two_backward_passes_to_agree():
    class Noisy(c10.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * (2 + 1e-9 * c10.rand_like(grad)))

    x = c10.ones(2, dtype=c10.float64, requires_grad=True)
    assert not c10.autograd.gradcheck(Noisy.apply, x, raise_exception=False)
    assert c10.autograd.gradcheck(Noisy.apply, x, nondet_tol=1e-8)


def test_a_keyword_only_argument_is_not_dropped():
    class Scale(c10.autograd.Function):
        forward = staticmethod(lambda x, *, by=1: x * by)
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    with pytest.raises(NotImplementedError, match="keyword-only"):
        Scale.apply(c10.ones(1), by=2)


@pytest.mark.parametrize("requires_grad", [True, False])
def test_outputs_and_saved_tensors_keep_their_attributes(requires_grad):
    class Rounding(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            rounded = x.round()
            rounded.exact = x
            return rounded, x

        @staticmethod
        def backward(ctx, grad, _):
            return grad * ctx.saved_tensors[0].factor

    x = c10.tensor(1.25, requires_grad=requires_grad)
    x.factor = 3
    rounded, _ = Rounding.apply(x)
    assert rounded.exact is x
    assert not requires_grad or grad(rounded, x)[0] == 3
