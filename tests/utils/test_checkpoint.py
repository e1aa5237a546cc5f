"""Checkpoints give the same gradients, in less memory."""

import gc

import pytest

import c10
import c10.nn.functional as F
from c10 import nn
from c10.testing import assert_close
from c10.utils.checkpoint import (
    CheckpointError,
    checkpoint,
    checkpoint_sequential,
    create_selective_checkpoint_contexts,
)

both_forms = pytest.mark.parametrize("reentrant", [False, True])


def plainly(function, *args, use_reentrant, **kwargs):
    return function(*args, **kwargs)


@both_forms
def test_draws_and_autocast_are_replayed(reentrant):
    def gradients(call):
        c10.manual_seed(0)
        block = nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.ReLU(True), nn.Linear(6, 6))
        x = c10.randn(4, 6, requires_grad=True)
        with c10.autocast("cpu"):
            y = call(block, call(block, x, use_reentrant=reentrant), use_reentrant=reentrant)
        F.dropout(y).float().square().sum().backward()
        return x.grad, [p.grad for p in block.parameters()], c10.rand(2)

    assert_close(gradients(checkpoint), gradients(plainly))


@both_forms
def test_memory_is_saved_and_freed_without_the_collector(reentrant):
    x = c10.randn(100_000, requires_grad=True)

    def held():
        return c10.cpu.memory_stats()["live_bytes"]

    gc.collect()
    gc.disable()
    try:
        before = held()
        y = checkpoint_sequential([c10.sin] * 24, 6, x, use_reentrant=reentrant).sum()
        assert 5 <= (held() - before) / x.nbytes < 10  # 4 inputs and the last segment, of 24
        y.backward()
        assert (held() - before) / x.nbytes < 2
    finally:
        gc.enable()
    expected = x
    for _ in range(24):
        expected = expected.sin()
    assert_close(x.grad, c10.autograd.grad(expected.sum(), x)[0])


def test_nested_checkpoints_differentiate_twice():
    def inner(x, *, scale):
        return {"y": (x.exp() * scale).sin()}

    def outer(x):
        y = checkpoint(inner, x * x, scale=x, use_reentrant=False)["y"]
        return y * c10.autograd.grad(y.sum(), x, create_graph=True)[0]

    x = c10.tensor([0.3, 0.7], dtype=c10.float64, requires_grad=True)
    assert c10.autograd.gradgradcheck(lambda x: checkpoint(outer, x, use_reentrant=False), x)


def test_the_second_run_stops_once_it_has_enough():
    for early_stop, ends in [(True, 1), (False, 2)]:
        log, x = [], c10.ones(1, requires_grad=True)
        function = lambda x, log=log: (x.sin().exp(), log.append(0))[0]  # noqa: E731
        checkpoint(function, x, use_reentrant=False, early_stop=early_stop).backward()
        assert len(log) == ends


@both_forms
def test_a_subclass_overrides_the_second_run_too(reentrant):
    class Cosine(c10.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(
                c10.cos if func is c10.sin else func, types, args, kwargs
            )

    x = c10.ones(1, requires_grad=True)
    checkpoint(
        lambda t: t.sin().square(), x.as_subclass(Cosine), use_reentrant=reentrant
    ).backward()
    assert_close(x.grad, -(2 * x).sin().detach())


def test_what_would_give_a_wrong_gradient_raises():
    x, sizes = c10.ones(4, requires_grad=True), iter([2, 3])
    with pytest.raises(CheckpointError, match="second run"):
        checkpoint(lambda x: x[: next(sizes)].sin(), x, use_reentrant=False).sum().backward()
    with pytest.raises(RuntimeError, match="inplace"):
        checkpoint(lambda x: x.exp().add_(1).sin(), x, use_reentrant=False).sum().backward()
    y = checkpoint(c10.sin, given := x * 1, use_reentrant=False)
    given.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        c10.autograd.grad(checkpoint(c10.sin, x, use_reentrant=True).sum(), x)


@both_forms
@pytest.mark.parametrize("wrap", [c10.jit.trace, lambda f: c10.compile(f, min_elements=0)])
def test_in_graphs(wrap, reentrant):
    function = wrap(lambda x: checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=reentrant))
    for _ in range(3):
        x = c10.ones(20, requires_grad=True)
        y = function(x)
        y.sum().backward()
        assert_close(x.grad, 2 * y.detach())


def test_only_a_tensor_that_is_read_must_be_unchanged():
    x = c10.tensor([1.0, 3, 2], requires_grad=True)
    checkpoint(lambda x: x.topk(2).values.mul_(2).square(), x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [0, 24, 16]
    with pytest.raises(CheckpointError, match="inplace"):
        checkpoint(lambda x: x.exp().mul_(2).square(), x, use_reentrant=False).sum().backward()


def selectively(policy, function, *args):
    def contexts():
        return create_selective_checkpoint_contexts(policy)

    return checkpoint(function, *args, use_reentrant=False, context_fn=contexts)


def test_a_selective_checkpoint_does_not_compute_a_kept_result_again():
    names = []

    class Listing(c10.DispatchMode):
        def dispatch(self, op, args):
            names.append(op.name)
            return op.apply(args)

    x = c10.randn(3, requires_grad=True)
    with Listing():
        selectively([c10.tanh], lambda t: t.exp().tanh().square(), x).sum().backward()
    assert (names.count("tanh"), names.count("exp")) == (1, 2)
    assert_close(x.grad, c10.autograd.grad(x.exp().tanh().square().sum(), x)[0])


@pytest.mark.parametrize("keeps", [True, False])
def test_selective_checkpoints_survive_draws_writes_and_further_passes(keeps):
    @c10.library.custom_op("tests::noise", mutates_args=())
    def noise(x: c10.Tensor) -> c10.Tensor:
        return c10.rand_like(x)

    def block(t):
        t = F.dropout(t.sin().mul_(2) * noise(t.detach())) * c10.rand(4, 4)
        return F.layer_norm(t @ t.contiguous(), (4,)).topk(2).values.exp() * c10.var_mean(t)[0]

    def gradients(call):
        c10.manual_seed(0)
        x = c10.randn(4, 4, requires_grad=True)
        loss = call(x).sum()
        return [c10.autograd.grad(loss, x, retain_graph=True) for _ in range(2)]

    assert_close(gradients(lambda x: selectively(lambda *_: keeps, block, x)), gradients(block))


def test_debug_lists_the_ops_of_runs_that_disagree():
    steps = iter([lambda t: t.sin().exp(), lambda t: t.cos()])
    x = c10.ones(2, requires_grad=True)
    y = checkpoint(lambda t: next(steps)(t), x, use_reentrant=False, debug=True)
    with pytest.raises(CheckpointError) as caught:
        y.sum().backward()
    assert [note.partition(": ")[2] for note in caught.value.__notes__] == ["sin, exp", "cos"]
