"""Gradients through writes in place and through views."""

import numpy as np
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
    assert gradcheck(function, x, check_forward_ad=True, check_batched_forward_grad=True)
    assert gradgradcheck(lambda x: [r.sin() for r in function(x)], x, check_fwd_over_rev=True)
    tangent = x.detach().flip(0)
    assert gradcheck(
        lambda x: c10.func.jvp(function, (x,), (tangent,))[1], x, check_forward_ad=True
    )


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
    assert gradcheck(view, x, check_forward_ad=True) and gradgradcheck(lambda x: view(x) ** 2, x)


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


def test_a_write_through_a_view_made_under_no_grad_is_recorded():
    def function(x):
        y = x * 2
        with c10.no_grad():
            head = y[:2]
        assert not (head.requires_grad or head[1:].requires_grad or (head * 2).requires_grad)
        head[1:].mul_(x[0])
        head[0] = 0
        return y

    x = c10.rand(3, dtype=c10.float64, requires_grad=True)
    assert gradcheck(function, x, check_forward_ad=True)
    with c10.no_grad():
        first = x[0]
    assert c10.add(x, x, alpha=first).requires_grad
    for write in first.zero_, lambda: c10.exp(c10.zeros_like(first), out=first):
        with pytest.raises(RuntimeError, match=r"view of a leaf|out="):
            write()


@pytest.mark.parametrize(
    "returned", [lambda x: (x, x), lambda x: (x[:], x.flip(0).flip(0)), lambda x: [x + 0] * 2]
)
@pytest.mark.parametrize("written", range(3))
def test_a_functions_outputs_share_no_memory_with_its_inputs_or_each_other(returned, written):
    class Twice(c10.autograd.Function):
        forward = staticmethod(lambda ctx, x: tuple(returned(x)))
        backward = staticmethod(lambda ctx, a, b: a + b)

    def function(x):
        tensors = (y := x * 1), *Twice.apply(y)
        tensors[written].sin_()
        return tensors

    assert gradcheck(function, c10.rand(3, dtype=c10.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("use", "values"),
    [
        (lambda x, array: x * array, [1.0, 2.0]),
        (lambda x, array: array * x, [1.0, 2.0]),
        (lambda x, array: c10.mul(x, array[::-1]), [2.0, 1.0]),
        (lambda x, array: x @ array, [1.0, 2.0]),
        (lambda x, array: x[array], [0, 1, 1]),
    ],
)
def test_an_array_operand_may_be_refilled_before_backward(use, values):
    x, array = c10.ones(2, dtype=c10.float64, requires_grad=True), np.array(values)
    loss = use(x, array).sum()
    array[:] = 0
    loss.backward()
    assert x.grad.tolist() == [1, 2]


def test_an_array_is_written_in_place_and_a_tensor_is_not():
    array = alias = np.zeros(2)
    alias += c10.ones(2)
    assert alias is array and array.tolist() == [1, 1]
    x = c10.ones(2, requires_grad=True)
    assert (array - x).requires_grad and (np.float32(2) ** x).requires_grad
    with pytest.raises(RuntimeError, match="detach"):
        alias += x
    with pytest.raises(TypeError, match="array to write to"):
        np.add(array, 1, out=x.detach())


class CountElements(c10.DispatchMode):
    count = 0

    def dispatch(self, op, args):
        result = op.apply(args)
        self.count += 0 if op.is_view else result.numel()
        return result


@pytest.mark.parametrize("start", [c10.zeros, lambda *shape: c10.zeros(shape[::-1]).t().clone()])
@pytest.mark.parametrize("transform", [c10.func.grad, c10.func.jacfwd])
def test_filling_rows_one_by_one_costs_linear_work(start, transform):
    def work(rows):
        def function(x):
            buffer = start(rows, 4)
            for i in range(rows):
                buffer[i] = (buffer[i - 1] + x).sin()
                buffer[i, :2] += x[:2]
            return buffer.sum()

        with CountElements() as counter:
            transform(function)(c10.ones(4))
        return counter.count

    assert work(200) < 11 * work(20)


@pytest.mark.parametrize(
    "write",
    [
        lambda buffer, at, row: buffer.__setitem__(at, row),
        lambda buffer, at, row: buffer.index_copy_(0, at, row),
        lambda buffer, at, row: buffer.index_add_(0, at, row),
    ],
)
def test_writes_by_index_tensors_copy_neither_the_tensor_nor_its_gradient(write):
    def function(x):
        buffer = c10.zeros_like(x)
        for at in c10.arange(len(x)).split(1):
            write(buffer, at, (buffer[at - 1] + x.index_select(0, at)).sin())
        return (buffer * buffer).sum()

    assert gradcheck(function, c10.rand(4, 2, dtype=c10.float64, requires_grad=True))
    x, sizes = c10.ones(100, 1000, requires_grad=True), []

    class Noting(c10.cpu.CPUAllocator):
        def allocate(self, nbytes):
            sizes.append(nbytes)
            return super().allocate(nbytes)

    with c10.cpu.CPUContext(Noting()):
        function(x).backward()
    assert 0 < sum(size >= x.nbytes for size in sizes) < 10


def test_a_view_made_under_no_grad_can_be_detached_in_place():
    x = c10.ones(2, requires_grad=True)
    with c10.no_grad():
        first = x[:1]
    assert not first.detach_().zero_().requires_grad and x.tolist() == [0, 1]
