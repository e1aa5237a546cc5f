"""Forward mode: dual tensors, writes, custom Functions and nesting."""

import gc
import threading

import numpy as np
import pytest

import c10
from c10 import func
from c10.autograd import Function, GradcheckError, gradcheck, gradgradcheck
from c10.autograd import forward_ad as fw
from c10.autograd.function import once_differentiable
from c10.testing import assert_close

X = c10.tensor([0.5, -1.0, 2.0], dtype=c10.float64)
T = c10.tensor([1.0, 2.0, 3.0], dtype=c10.float64)


def slope(function, x=X, tangent=T):
    return func.jvp(function, (x,), (tangent,))[1]


def test_a_dual_is_a_view_whose_tangent_ends_with_its_level():
    with fw.dual_level():
        dual = fw.make_dual(X, T)
        primal, tangent = fw.unpack_dual(result := dual.sin())
        assert dual.data_ptr() == X.data_ptr() and not dual.requires_grad
        assert_close((primal, tangent), (X.sin(), X.cos() * T))
        for plain in X, primal, primal[1:], dual.detach(), dual.data, dual > 0:
            assert fw.unpack_dual(plain).tangent is None
    assert fw.unpack_dual(result).tangent is None
    with fw.dual_level():
        assert fw.unpack_dual(result * 2).tangent is None
    assert result.numpy().tolist() == X.sin().tolist()


def test_bad_duals_are_refused():
    with pytest.raises(RuntimeError, match="make_dual: expected a level"):
        fw.make_dual(X, T)
    with fw.dual_level() as level:
        dual = fw.make_dual(X, T, level=level)
        with pytest.raises(RuntimeError, match="shape"):
            fw.make_dual(X, T[1:])
        with pytest.raises(ValueError, match="floating primal"):
            fw.make_dual(X.long(), T)
        with pytest.raises(RuntimeError, match="no tangent at this level"):
            fw.make_dual(dual, T)
        with pytest.raises(RuntimeError, match="none of its own"):
            fw.make_dual(X, dual)
        with fw.dual_level(), pytest.raises(RuntimeError, match="innermost"):
            fw.exit_dual_level(level=level)


@pytest.mark.parametrize(
    "leak", [c10.Tensor.numpy, np.sin, lambda x: c10.add(X, X, alpha=x[0]), lambda x: x.resize_(9)]
)
def test_a_tangent_is_not_silently_dropped(leak):
    with pytest.raises((RuntimeError, TypeError)):
        slope(leak)


@pytest.mark.parametrize("mode", [c10.no_grad, c10.inference_mode])
def test_tangents_ignore_the_grad_mode(mode):
    def function(x):
        with mode():
            return x * x[0]

    expected = T * X[0] + X * T[0]
    assert_close(slope(function), expected)
    assert_close(func.linearize(function, X)[1](T), expected)
    with mode():
        assert_close(slope(lambda x: x.cumprod(0), X.clone()), func.jacrev(c10.cumprod)(X, 0) @ T)


def test_the_branch_not_taken_gives_no_nan():
    def sinc(x):
        return c10.where(x == 0, 1.0, x.sin() / x)

    x = c10.tensor([0.0, 4.0], dtype=c10.float64)
    expected = c10.stack([x[0], (x[1].cos() - sinc(x)[1]) / x[1]])
    assert_close(func.jacfwd(sinc)(x), expected.diag())
    assert_close(func.linearize(sinc, x)[1](c10.ones_like(x)), expected)


def test_a_plain_buffer_takes_a_tangent_by_a_write():
    def function(x):
        buffer = c10.zeros(2, 3, dtype=x.dtype).t()
        early, other = buffer[:, 1], c10.empty(3, dtype=x.dtype)
        buffer[1:, 1] = x[:2] * 2
        c10.mul(x, x, out=other)
        return early + other

    assert_close(slope(function), c10.tensor([0, 2, 4]) + 2 * X * T)


def test_a_write_changes_no_other_tensors_tangent():
    def function(x):
        shifted = x + 1  # which starts with the very same tangent
        shifted[0] = 0
        copy = shifted[1:] + 1
        shifted[1:].mul_(2)
        return c10.cat([x, shifted, copy])

    assert slope(function).tolist() == [1, 2, 3, 0, 4, 6, 2, 3]
    assert T.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "primal", [X.expand(2, 3), X.repeat(2, 2)[:, ::2], X.repeat(2, 1)[:, ::-1], X.repeat(3, 1)[1:]]
)
def test_a_primal_may_have_any_layout(primal):
    tangent = c10.arange(6.0, dtype=c10.float64).view(3, 2).t()
    assert_close(slope(lambda x: x.t()[1:, 1], primal, tangent), tangent.t()[1:, 1])


def test_a_window_beyond_the_dual_has_zero_tangents():
    assert slope(lambda x: x.as_strided((3,), (1,), 0), X[1:2], T[1:2]).tolist() == [0, 2, 0]


def test_nested_levels_keep_their_tangents_apart():
    one = c10.ones((), dtype=c10.float64)
    assert slope(lambda x: x * slope(lambda y: x + y, x, one), one * 3, one) == 1
    assert_close(slope(lambda x: slope(lambda y: y**3, x)), 6 * X * T * T)
    with fw.dual_level():
        assert_close(fw.unpack_dual(slope(c10.exp, fw.make_dual(X, T))).tangent, X.exp() * T * T)


def test_a_level_outside_a_vmap_takes_batched_tangents():
    def column(tangent):
        return fw.unpack_dual(fw.make_dual(X, tangent).flip(0).sin()).tangent

    with fw.dual_level():
        assert_close(func.vmap(column)(T.diag()), (X.cos() * T).diag().flip(1))


def test_both_modes_in_one_level():
    x = X.clone().requires_grad_()
    with fw.dual_level():
        loss = fw.make_dual(x, T).exp().sum()
        (of_tangent,) = c10.autograd.grad(fw.unpack_dual(loss).tangent, x, retain_graph=True)
        loss.backward()
        assert_close((of_tangent, fw.unpack_dual(x.grad).tangent), (X.exp() * T,) * 2)


def test_tangents_go_with_their_tensors(live_bytes):
    def function(x):
        for _ in range(50):
            x = x.sin()
        assert live_bytes() - before < 10 * x.nbytes
        return x

    before = live_bytes()
    gc.disable()
    try:
        slope(function, c10.ones(10_000), c10.ones(10_000))
    finally:
        gc.enable()


def test_each_thread_has_levels_of_its_own():
    inside, found = threading.Barrier(2), {}

    def work(scale):
        with fw.dual_level():
            inside.wait(10)
            found[scale] = fw.unpack_dual(fw.make_dual(X, T * scale) * 2).tangent
            inside.wait(10)

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(found, {1: 2 * T, 5: 10 * T})


def test_jvp_options():
    assert_close(func.jvp(lambda x: (x * 2, X), (X,), (T,), has_aux=True), (X * 2, T * 2, X))
    with pytest.raises(RuntimeError, match="strict"):
        func.jvp(lambda x: X, (X,), (T,), strict=True)
    with pytest.raises(RuntimeError, match="randomness"):
        func.jacfwd(lambda x: x * c10.rand(3))(X)
    noisy = func.jacfwd(lambda x: (x * (r := c10.rand(3)), r), has_aux=True, randomness="same")
    jacobian, noise = noisy(X)
    assert_close(jacobian, noise.double().diag())


class ScaledExp(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, scale, label):
        return x.exp() * scale, x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1], output[0])

    @staticmethod
    def backward(ctx, grad, _):
        scale, result = ctx.saved_tensors
        return grad * result, grad * result / scale, None


class ScaledExpWithJvp(ScaledExp):
    @staticmethod
    def setup_context(ctx, inputs, output):
        ScaledExp.setup_context(ctx, inputs, output)
        ctx.save_for_forward(output[0], inputs[1])

    @staticmethod
    def jvp(ctx, of_x, of_scale, of_label):
        assert of_label is None
        result, scale = ctx.saved_tensors
        return result * (of_x + of_scale / scale), None


@pytest.mark.parametrize("function", [ScaledExp, ScaledExpWithJvp])
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("between", [lambda f: f, lambda f: lambda x: func.vmap(f)(x.view(1, 3))])
def test_a_function_nests_with_or_without_a_jvp(function, outer, inner, between):
    def custom(x):
        return function.apply(x, x[0] + T[0], "label")[0] + function.apply(x, T, "label")[0]

    def plain(x):
        return x.exp() * (x[0] + T[0] + T)

    assert_close(outer(inner(between(custom)))(X), func.hessian(between(plain))(X))
    assert_close(outer(between(inner(custom)))(X), func.jacrev(between(inner(plain)))(X))


def through_numpy(tensor):
    return c10.from_numpy(tensor.detach().numpy().copy())


@pytest.mark.parametrize(
    "backward",
    [
        lambda ctx, grad: through_numpy(grad) * 2,
        lambda ctx, grad: through_numpy(grad) + grad,
        lambda ctx, grad: grad.data + grad,
        c10.no_grad(lambda ctx, grad: grad * 2),
        once_differentiable(lambda ctx, grad: grad * 2),
    ],
)
def test_a_backward_that_leaves_the_graph_is_no_forward_rule(backward):
    class Double(Function):
        forward = staticmethod(lambda ctx, x: x * 2)

    Double.backward = staticmethod(backward)
    with pytest.raises(RuntimeError, match="Double: forward mode expected a jvp"):
        slope(Double.apply)
    Double.jvp = staticmethod(lambda ctx, tangent: through_numpy(tangent) * 2)
    assert_close(slope(Double.apply), T * 2)
    with pytest.raises(RuntimeError, match="linearize: expected Double"):
        func.linearize(Double.apply, X)


def test_a_function_that_writes_its_input():
    class Triple(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(3)

        jvp = staticmethod(lambda ctx, tangent: tangent.mul_(3))

    def function(x):
        y = x + 1
        Triple.apply(y[1:])
        return c10.cat([x, y])

    assert slope(function).tolist() == [1, 2, 3, 1, 6, 9]


def test_gradcheck_checks_the_modes_that_it_is_asked_to():
    class Wrong(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)
        jvp = staticmethod(lambda ctx, tangent: tangent * 3)

    x = X.clone().requires_grad_()
    assert gradcheck(Wrong.apply, x, check_batched_grad=True)
    with pytest.raises(GradcheckError, match="forward mode"):
        gradcheck(Wrong.apply, x, check_forward_ad=True)
    assert gradcheck(c10.sin, x, check_forward_ad=True, check_batched_forward_grad=True)
    assert gradgradcheck(c10.sin, x, check_fwd_over_rev=True)
    assert not gradgradcheck(
        lambda x: Wrong.apply(x) ** 2, x, check_fwd_over_rev=True, raise_exception=False
    )


def test_a_custom_op_takes_its_forward_rule_from_its_derivative():
    def declare(name, derivative):
        op = c10.library.custom_op(lambda x: c10.empty_like(x), name=name, derivative=derivative)
        op.register_kernel("cpu", lambda out, x: x.flip(0))
        return op

    assert_close(slope(declare("mirrored", lambda grad: grad.flip(0))), T.flip(0))
    with pytest.raises(RuntimeError, match="forward mode expected"):
        slope(declare("mirrored_in_numpy", lambda grad: through_numpy(grad).flip(0)))
    with pytest.raises(NotImplementedError, match="forward derivative"):
        slope(declare("mirrored_without_derivative", None))


def test_forward_mode_and_traces():
    def function(x):
        y = c10.zeros(2, 3, dtype=x.dtype)
        y[1] = x[1:].sum() * x.sin()
        return y.softmax(0)

    inside, outside = c10.jit.trace(lambda x, t: slope(function, x, t)), c10.jit.trace(function)
    for offset in range(4):
        x, t = X + offset, c10.cat([T, T + 1])[offset : offset + 3]
        expected = func.jacrev(function)(x) @ t
        outside(x)
        assert_close((inside(x, t), slope(outside, x, t)), (expected, expected))


@pytest.mark.parametrize(
    "backward",
    [
        lambda x, grad: through_numpy(grad * x.cos()),
        lambda x, grad: grad * c10.tensor(np.cos(x.data.numpy())),
    ],
)
def test_a_second_derivative_through_numpy_raises(backward):
    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        jvp = staticmethod(lambda ctx, tangent: tangent * ctx.saved_tensors[0].cos())

    Sine.backward = staticmethod(lambda ctx, grad: backward(*ctx.saved_tensors, grad))
    gradient = func.grad(lambda x: Sine.apply(x).sum())
    assert_close(gradient(X.clone().requires_grad_()), X.cos())
    for second in func.jacrev, func.jacfwd:
        with pytest.raises(RuntimeError, match="computes outside ops"):
            second(gradient)(X)
    logged = []
    Sine.backward = staticmethod(
        lambda ctx, grad: logged.append(grad.detach().numpy()) or grad * ctx.saved_tensors[0].cos()
    )
    assert_close(func.jacrev(gradient)(X), -X.sin().diag())


def test_a_returned_tangent_outlives_a_reused_direction():
    direction, found = T.clone(), []
    found.append(slope(lambda x: x + 1, X, direction))
    with fw.dual_level():
        dual = fw.make_dual(X, direction)
        assert fw.unpack_dual(dual).tangent is direction
        found.append(fw.unpack_dual(dual + 1).tangent)
    direction.zero_()
    assert_close(found, [T, T])


@pytest.mark.parametrize("include_self", [False, True])
def test_a_scattered_product_with_zeros_among_its_factors(include_self):
    index = c10.tensor([0, 0, 0, 1, 1])
    source = c10.tensor([0.0, 2, 3, 4, 5], dtype=c10.float64, requires_grad=True)

    def product(input, source):
        return input.scatter_reduce(0, index, source, "prod", include_self=include_self)

    assert gradcheck(product, (X.clone().requires_grad_(), source), check_forward_ad=True)
