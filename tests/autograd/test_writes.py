"""Gradients through writes in place and through views."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c10
from c10.autograd import gradcheck, gradgradcheck

VIEWS = [
    lambda t: t[0],
    lambda t: t[:, 1],
    lambda t: t.T[2],
    lambda t: t.diagonal(),
    lambda t: t[::-1, 0],
    lambda t: t.unbind(1)[0],
    lambda t: t.view(9)[1::3],
]
WRITES = [
    lambda a, b: a.add_(b, alpha=0.5),
    lambda a, b: a.mul_(b.clone()),
    lambda a, b: a.copy_(b),
    lambda a, b: a.zero_(),
    lambda a, b: a.sin_(),
    lambda a, b: a.square_(),
    lambda a, b: a.fill_(b[0]),
    lambda a, b: a.index_put_((c10.tensor([2, 0]),), b[:2]),
]
steps = st.tuples(*map(st.sampled_from, (WRITES, VIEWS, VIEWS)), st.booleans())


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(steps, min_size=1, max_size=4), st.booleans())
def test_programs_of_writes_match_finite_differences(program, starts_constant):
    def function(x):
        base = c10.ones_like(x) if starts_constant else x * 1
        early = base[1:]
        for write, target, source, from_input in program:
            write(target(base), source(x if from_input else base))
        return base + x, early * 2

    c10.manual_seed(0)
    x = c10.rand(3, 3, dtype=c10.float64, requires_grad=True)
    assert gradcheck(function, x)
    assert gradgradcheck(lambda x: [result.sin() for result in function(x)], x)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.as_strided((2, 3), (1, 1), 1),
        lambda t: t[1].expand(2, 3).as_strided((2,), (1,)),
        lambda t: t.unfold(1, 2, 1),
        lambda t: (t * 1).t_().unsqueeze_(1),
        lambda t: t[0] * t[:, 1] + t[0, 2] + t.sum(0),
    ],
)
def test_views_that_overlap_or_repeat(view):
    x = c10.rand(3, 3, dtype=c10.float64, requires_grad=True)
    assert gradcheck(view, x) and gradgradcheck(lambda x: view(x) ** 2, x)


def test_a_leaf_is_refused_before_it_is_written():
    x = c10.ones(2, 2, requires_grad=True)
    for write in x.zero_, x[0].exp_, x.t_, lambda: x.__setitem__(0, 5), lambda: x.resize_(9):
        with pytest.raises(RuntimeError):
            write()
    with pytest.raises(RuntimeError, match="out="):
        c10.exp(x, out=c10.empty(2, 2))
    assert x.tolist() == [[1, 1], [1, 1]]
    with c10.no_grad():
        x[0] += 1
    assert x.is_leaf and x.tolist() == [[2, 2], [1, 1]]


@pytest.mark.parametrize("change", [lambda t: t.add_(1), lambda t: t.detach()[0].zero_()])
def test_a_changed_saved_tensor_raises(change):
    x = c10.ones(2, requires_grad=True)
    result, operand = x.exp(), c10.ones(2)
    for saved, loss in (result, result.sum()), (operand, (x * operand).sum()):
        change(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_data_bypasses_the_check_and_can_be_replaced():
    x = c10.ones(2, requires_grad=True)
    loss = (x * x).sum()
    x.data.mul_(3)
    loss.backward()
    assert x.grad.tolist() == [6, 6]
    x.data, x.grad = c10.ones(3, dtype=c10.float64), None
    x.sum().backward()
    assert (x.grad.shape, x.grad.dtype) == ((3,), c10.float64)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: c10.max_pool2d(x[None], 2),
        lambda x: x.max(0).values,
        lambda x: x.sort().values,
        lambda x: x.topk(1).values,
        lambda x: x.cummax(0).values,
        lambda x: x**0.5,
        lambda x: x**-0.5,
        lambda x: x**-1,
        c10.erfinv,
    ],
)
def test_a_result_that_pytorch_does_not_save_may_be_written_to(op):
    x = c10.tensor([[0.2, 0.7], [0.5, 0.4]], dtype=c10.float64, requires_grad=True)
    assert c10.autograd.gradcheck(lambda x: op(x).mul_(2), x)
    assert c10.autograd.gradgradcheck(lambda x: op(x).mul_(2), x)


def test_one_of_several_results_that_a_derivative_reads_may_not_be_written_to():
    values, indices = c10.ones(2, 2, requires_grad=True).max(0)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified"):
        values.sum().backward()
