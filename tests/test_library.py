import pickle
import typing
from collections.abc import Sequence

import numpy as np
import pytest

import c10
from c10 import Tensor
from c10.library import custom_op
from c10.testing import assert_close


@custom_op(derivative=lambda grad, result, limit: grad * (1 - (result / limit) ** 2))
def soft_clip(input: Tensor, limit: float = 1.0) -> Tensor:
    """Squash into (-limit, limit)."""
    return c10.empty_like(input)


@soft_clip.register_kernel("cpu")
def _(out, input, limit):
    out.numpy()[...] = limit * np.tanh(input.numpy() / limit)


def leaf(*shape):
    c10.manual_seed(len(shape))
    return c10.randn(shape, dtype=c10.float64, requires_grad=True)


def test_it_has_the_forms_of_a_built_in_op():
    x = c10.tensor([0.5, -3.0])
    expected = 2 * (x / 2).tanh()
    assert_close(soft_clip(x, limit=2), expected)
    assert_close(soft_clip(x, 2, out=c10.empty(0)), expected)
    assert soft_clip.in_place(x, 2) is x
    assert_close(x, expected)
    assert soft_clip(c10.empty(4, 5, device="meta")).shape == (4, 5)
    assert pickle.loads(pickle.dumps(soft_clip)) is soft_clip
    assert soft_clip.__doc__.startswith("Squash")
    with pytest.raises(TypeError, match="soft_clip: expected 'limit' to be a number"):
        soft_clip(x, "two")


def test_gradients_of_two_orders():
    assert c10.autograd.gradcheck(lambda x: soft_clip(x, 2.0), (leaf(3, 2),))
    assert c10.autograd.gradgradcheck(lambda x: soft_clip(x, 2.0), (leaf(3, 2),))


def test_modes_see_it():
    with c10.profiler.profile() as recorded:
        soft_clip(c10.ones(2))
    assert [event.name for event in recorded.events] == ["ones", "soft_clip"]


def bare(a, b, scale=2):
    return c10.empty_like(a)


def annotated(a: c10.Tensor, b: typing.Optional[Tensor], scale: int = 2) -> Tensor:  # noqa: UP045
    return c10.empty_like(a)


def quoted(a: "c10.Tensor", b: "Tensor | None", /, *, scale: "float" = 2) -> "Tensor":
    return c10.empty_like(a)


@pytest.mark.parametrize("rule", [bare, annotated, quoted, lambda a, b, scale=2: a.clone()])
def test_any_signature(rule):
    op = custom_op(rule, derivative=lambda grad, a, b, scale: (grad * b * scale, grad * a * scale))
    op.register_kernel("cpu", lambda out, a, b, scale: a * b * scale)
    a, b = leaf(3), leaf(1, 3)[0].detach().requires_grad_()
    assert_close(op(a, b, scale=3), a * b * 3)
    assert c10.autograd.gradcheck(op, (a, b))


def listed(tensors: list[Tensor], weights: Sequence[int] = (1, 2)):
    return c10.empty_like(tensors[0])


def unannotated(tensors, weights=(1, 2)):
    return c10.empty_like(tensors[0])


@pytest.mark.parametrize("rule", [listed, unannotated])
def test_a_list_of_tensors(rule):
    op = custom_op(rule, derivative={"tensors": lambda grad, weights: [grad * w for w in weights]})
    op.register_kernel("cpu", lambda out, pair, w: pair[0] * w[0] + pair[1] * w[1])
    assert c10.autograd.gradcheck(lambda *pair: op(list(pair), [3, 4]), (leaf(2), leaf(2)))


def test_star_args_and_a_definition_that_gives_the_gradient():
    @custom_op
    def product(*factors, sign=1):
        return c10.empty_like(factors[0])

    @product.define
    def _(*factors, sign):
        return sign * factors[0] * factors[-1]

    assert product(c10.tensor(3.0), sign=-1).item() == -9
    assert c10.autograd.gradcheck(product, (leaf(2), leaf(2)))


def test_several_results():
    @custom_op(returns=("low", "high"), derivative=lambda grad: grad[0] + grad[1])
    def band(input):
        return [c10.empty_like(input), c10.empty_like(input)]

    band.register_kernel("cpu", lambda out, input: (input - 1, input + 1))
    x = leaf(2)
    assert_close(band(x).high, x + 1)
    assert c10.autograd.gradcheck(band, (x,))


def test_a_shape_that_depends_on_data_and_a_write():
    positives = custom_op(lambda input: input.new_empty(0), name="positives", dynamic=True)
    positives.register_kernel("cpu", lambda out, input: input[input > 0])
    assert positives(c10.tensor([1, -2, 3])).tolist() == [1, 3]

    bump = custom_op(lambda counter: None, name="bump", mutates=("counter",), method=True)
    bump.register_kernel("cpu", lambda out, counter: counter.add_(1))
    assert c10.zeros(2).bump().tolist() == [1, 1]


def test_a_gradient_is_never_dropped_silently():
    op = custom_op(bare)
    op.register_kernel("cpu", lambda out, a, b, scale: a * b)
    with pytest.raises(NotImplementedError, match="derivative"):
        op(leaf(2), c10.ones(2)).sum().backward()
    op.differentiate(lambda grad, b: grad * b)
    op(leaf(2), c10.ones(2)).sum().backward()
    with pytest.raises(RuntimeError, match="for each of"):
        op(leaf(2), leaf(2)).sum().backward()


def test_names():
    op = custom_op(bare, name="add")
    assert op.name.endswith("::add") and c10.op.ops.add is c10.add
    assert custom_op("mine::bare")(bare).name == "mine::bare"
    with pytest.raises(RuntimeError, match="Tensor lacks"):
        custom_op(bare, name="shape", method=True)


def test_mistakes_are_named():
    op = custom_op(bare)
    x = c10.ones(2)
    with pytest.raises(NotImplementedError, match="lambda out, a, b, scale"):
        op(x, x)
    with pytest.raises(TypeError, match=r"kernel\(out, a, b, scale\)"):
        op.register_kernel("cpu", lambda a, b, scale: a)
    op.register_kernel("cpu", lambda out, a, b, scale: a[:1])
    with pytest.raises(RuntimeError, match="shape"):
        op(x, x)
    with pytest.raises(TypeError, match="got an input"):
        custom_op(lambda input: input)(x)
    with pytest.raises(TypeError, match="kwargs"):
        custom_op(lambda **options: None)
