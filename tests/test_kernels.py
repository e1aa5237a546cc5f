"""What every family of ops promises its kernels."""

import itertools
from contextlib import contextmanager

import pytest
from c10.op.binding import map_tensors
from c10.op.structured import Structured

import c10
from c10.backend import Backend, find_backend
from c10.op import declared, ops
from c10.testing.samples import sample

CPU = find_backend("cpu")
NAMES = (f"heir{number}" for number in itertools.count())
DISPATCHED = [op for op in declared() if op.is_built_in and not (op.transparent or op.dynamic)]
STRUCTURED = [op for op in declared() if isinstance(op, Structured) and op.is_built_in]


@contextmanager
def registered(op, kernel):
    """`kernel` stands in for the CPU's own during the block."""
    op.is_replaceable(CPU.type_id)  # which loads the kernel that is to be put back
    before = dict(op.kernels)
    CPU.register(op, kernel)
    try:
        yield
    finally:
        op.kernels.clear()
        op.kernels.update(before)
        op.forget_kernels()


class Declining:
    def __init__(self):
        self.calls = []

    def __call__(self, *args, **keywords):
        self.calls.append(len(args))
        return NotImplemented


@pytest.mark.parametrize(
    "name", ["sigmoid", "clamp", "mean", "var_mean", "softmax", "mm", "index_add", "linalg_cross"]
)
def test_the_definition_runs_when_a_kernel_declines(name):
    op, kernel = getattr(ops, name), Declining()
    call = sample(op, dtype=c10.float64)
    expected = call.run(op)
    with registered(op, kernel):
        c10.testing.assert_close(call.run(op), expected)
    assert len(kernel.calls) == 1


@pytest.mark.parametrize("name", ["sigmoid", "cumprod", "addmm", "index_add"])
def test_a_declined_call_still_writes_in_place_and_to_out(name):
    op, kernel = getattr(ops, name), Declining()
    call = sample(op, dtype=c10.float64)
    expected = call.run(op)
    with registered(op, kernel):
        out = c10.empty_like(expected)
        assert call.run(op, out=out) is out
        assert call.run(op.in_place) is call.args[0]
    c10.testing.assert_close((out, call.args[0]), (expected, expected))
    assert len(kernel.calls) == 2


def test_a_declined_call_has_the_ops_gradient():
    x = c10.tensor([0.0, 1.0], requires_grad=True)
    with registered(ops.sigmoid, Declining()):
        y = x.sigmoid()
        y.sum().backward()
    c10.testing.assert_close(x.grad, y.detach() * (1 - y.detach()))


def test_the_kernel_of_a_custom_op_may_decline():
    @c10.library.custom_op
    def doubled_or_declined(input: c10.Tensor):
        return c10.empty_like(input)

    doubled_or_declined.define(lambda input: input * 2)
    doubled_or_declined.register_kernel("cpu", lambda out, input: NotImplemented)
    assert doubled_or_declined(c10.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("name", ["exp", "sum", "bmm"])
def test_a_primitive_whose_kernel_declines_raises(name):
    op = getattr(ops, name)
    call = sample(op)
    with registered(op, Declining()), pytest.raises(NotImplementedError, match=f"^{name}: "):
        call.run(op)


@pytest.mark.parametrize("op", STRUCTURED, ids=lambda op: op.name)
def test_a_kernel_is_given_the_parameters_that_its_op_states(op):
    call, kernel = sample(op), Declining()
    with registered(op, kernel):
        try:
            call.run(op)
        except NotImplementedError:
            assert op.is_primitive
    assert set(kernel.calls) == {len(op.kernel_parameters)}


def test_every_op_refuses_a_kernel_of_the_wrong_parameters():
    backend = Backend(next(NAMES), parent="cpu")
    for op in declared():
        if op.kernel_parameters and op.is_built_in and not op.is_view:
            with pytest.raises(TypeError, match=rf"expected a kernel\(.*\) for '{op.name}'"):
                backend.register(op, lambda: 0)


def test_only_a_replaceable_kernel_may_be_bypassed():
    parent = Backend(next(NAMES), parent="cpu")
    child = Backend(next(NAMES), parent=parent)
    assert ops.tan.is_replaceable(c10.empty(1, device="meta").type_id)
    parent.register("softsign", lambda out, input: None, replaceable=True)
    assert ops.softsign.is_replaceable(child.type_id)
    parent.register("softsign", lambda out, input: None)
    assert not ops.softsign.is_replaceable(child.type_id)
    assert not ops.softsign.in_place.is_replaceable(parent.type_id)


def test_map_tensors_reaches_into_sequences_and_keeps_their_kind():
    x = c10.ones(2)
    assert map_tensors((x, [x, None], (1, x), "x"), len) == (2, [2, None], (1, 2), "x")


REPLAYED = {
    "mm": lambda x: c10.mm(x, x),
    "matmul": lambda x: x @ x,
    "linear": lambda x: c10.nn.functional.linear(x, x),
    "addmm": lambda x: c10.addmm(x, x, x),
    "cat": lambda x: c10.cat([x, x]),
    "clone": lambda x: x.clone(),
    "full_like": lambda x: c10.full_like(x, 2) * x,
    "sub": lambda x: x - 0,
    "neg": lambda x: -x.neg(),
    "mean": lambda x: x.mean(0),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_calls_a_registered_kernel(name):
    def function(x):
        return REPLAYED[name](x).exp()

    x, kernel = c10.randn(4, 4), Declining()
    expected = function(x)
    with registered(getattr(ops, name), kernel):
        traced = c10.jit.trace(function)
        traced(x), traced(x)
        kernel.calls.clear()
        c10.testing.assert_close(traced(x), expected)
    assert kernel.calls and traced.stats["hits"]


@pytest.mark.parametrize(
    "shapes", [((3, 4, 5), (3, 5, 2)), ((2, 1, 4, 5), (3, 5, 1)), ((5,), (3, 5, 2))]
)
def test_a_replayed_batch_of_products_has_the_bits_of_an_eager_one(shapes):
    def function(a, b):
        return (a * 2) @ b.mT.contiguous().mT

    a, b = map(c10.randn, shapes)
    traced = c10.jit.trace(function)
    assert all(traced(a, b).equal(function(a, b)) for _ in range(3)) and traced.stats["hits"]


def runs(op, call):
    try:
        call.to(c10).run(op)
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return True


@pytest.mark.parametrize("op", DISPATCHED, ids=lambda op: op.name)
def test_an_op_that_data_can_make_raise_says_so(op):
    for dtype in c10.float64, c10.int64:
        try:
            valid = sample(op, dtype=dtype)
        except RuntimeError:  # some samples are factorisations
            assert dtype is c10.int64
            continue
        positions = range(len(valid.tensors())) if runs(op, valid) else ()
        for position, value in itertools.product(positions, (0, -7, 1000, float("nan"))):
            call = valid.to(c10)
            call.tensors()[position].copy_(c10.tensor(value))
            assert runs(op, call) or op.may_raise(call.args), (dtype, position, value)


@pytest.mark.parametrize("how", ["trace", "lazy"])
def test_a_kernel_registered_after_planning_is_called(how):
    def function(x):
        return c10.mm(x, x).exp()

    run = c10.jit.trace(function) if how == "trace" else lambda x: function(x.to("lazy")).cpu()
    x, kernel = c10.randn(4, 4), Declining()
    for _ in range(3):
        run(x)
    with registered(ops.mm, kernel):
        c10.testing.assert_close(run(x), function(x))
    assert len(kernel.calls) == 2
