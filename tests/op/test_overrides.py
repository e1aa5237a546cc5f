"""`__torch_function__`: subclasses, other objects and function modes."""

import copy
import pickle
import threading

import pytest

import c10
import c10.nn.functional as F
from c10 import Tensor, nn, overrides
from c10.utils._pytree import tree_map_only


class Tagged(Tensor):
    pass


class Finer(Tagged):
    pass


class Duck:
    """Answers every call with the call."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func, types, args, kwargs


class Doubled(Tensor):
    """Each sum is twice what it should be."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result * 2 if func is Tensor.sum else result


class Log(overrides.TorchFunctionMode):
    def __init__(self):
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append(func)
        return func(*args, **kwargs)


def tagged(*shape):
    return c10.rand(*shape).as_subclass(Tagged)


@pytest.mark.parametrize(
    "call",
    [
        "t + 1", "1 - t", "x @ t", "t.sum(dim=0)", "t[0]", "x[t > 0]", "x[0, (t > 0)[0]]", "t.T",
        "t.data", "next(iter(t))", "t.max(0).indices", "t.split(1)[1]", "c10.cat([x, t])",
        "c10.zeros_like(t)", "t.new_tensor([1])", "t.double()", "t.where(x > 0, x)", "x.add_(t)",
        "F.linear(x, x, bias=t[0])", "F.gumbel_softmax(t)", "nn.Linear(2, 2)(t)", "-t",
        "c10.einsum('ij,jk', x, t)", "c10.linalg.inv(t + 2 * c10.eye(2))", "copy.deepcopy(t)",
        "pickle.loads(pickle.dumps(t))", "copy.copy(t)", "nn.Parameter(t)",
    ],
)  # fmt: skip
def test_a_subclass_survives(call):
    names = {"t": tagged(2, 2), "x": c10.rand(2, 2), "copy": copy, "pickle": pickle, "F": F}
    assert type(eval(call, {"c10": c10, "nn": nn}, names)) is Tagged


def test_what_does_not_keep_a_subclass():
    t = tagged(2)
    assert type(c10.tensor(t)) is type(nn.Parameter(c10.ones(2)) + 1) is Tensor
    with overrides.DisableTorchFunctionSubclass():
        assert type(t + 1) is Tensor
    assert (len(t), t.shape, t.size(0), t.dim(), t.stride()) == (2, (2,), 2, 1, (1,))
    assert repr(t).startswith("Tagged([") and float(t[0]) == t.tolist()[0] and t[0] in t


def test_the_most_derived_class_wins_and_unrelated_ones_refuse():
    t = tagged(2)
    assert type(t + t.as_subclass(Finer)) is Finer
    with pytest.raises(TypeError, match="add: no implementation found"):
        t + t.as_subclass(Doubled)


def test_gradients_pass_through_a_subclass():
    x = c10.ones(2, requires_grad=True)
    (x.as_subclass(Doubled) * 3).sum().backward()
    assert x.grad.tolist() == [6, 6]
    leaf = nn.Parameter(tagged(2))
    (leaf * 2).sum().backward()
    assert isinstance(leaf, nn.Parameter) and type(leaf.grad) is Tensor
    assert c10.autograd.grad(leaf.sum(), leaf)[0].tolist() == [1, 1]


def test_as_subclass_shares_memory_and_nothing_else():
    x = c10.zeros(2)
    t = x.as_subclass(Tagged).add_(1).unsqueeze_(0).requires_grad_()
    assert type(t) is Tagged and x.tolist() == [1, 1] and not x.requires_grad
    with pytest.raises(TypeError, match="subclass of Tensor"):
        x.as_subclass(int)
    with pytest.raises(NotImplementedError, match="__torch_dispatch__"):
        x.as_subclass(type("Below", (Tensor,), {"__torch_dispatch__": classmethod(lambda: 0)}))


def test_a_handler_gets_the_public_function_and_the_call_as_it_was_made():
    x, duck = c10.ones(2), Duck()
    assert c10.cat([duck], nonsense=1) == (c10.cat, (Duck,), ([duck],), {"nonsense": 1})
    assert (x + duck)[0] is Tensor.add and (duck @ x)[0] is c10.matmul
    assert x.add_(duck)[0] is Tensor.add_ and c10.sin(x, out=duck)[0] is c10.sin
    assert x[0, duck][0] is Tensor.__getitem__ and x.where(duck, x)[0] is Tensor.where
    for func in F.linear, F.soft_margin_loss, F.conv2d, nn.init.uniform_, c10.autograd.grad:
        assert func(x, duck)[0] is func and pickle.loads(pickle.dumps(func)) is func


def test_an_operator_falls_back_on_the_object_whose_handler_declines():
    class Shy:
        __torch_function__ = classmethod(lambda *_: NotImplemented)

        def __radd__(self, other):
            return "radd"

    assert c10.ones(1) + Shy() == "radd"


def test_a_mode_sees_each_public_call_once():
    x = c10.ones(2, requires_grad=True)
    with Log() as outer, Log() as inner:
        y = F.gumbel_softmax(c10.zeros(2) + x)
        y[x.shape[0] - 1].backward()
        x.grad = None
        with overrides.DisableTorchFunction():
            x.sin()
        worker = threading.Thread(target=x.cos)
        worker.start()
        worker.join()
    assert outer.calls == inner.calls == [
        c10.zeros, Tensor.add, F.gumbel_softmax, Tensor.shape.__get__, Tensor.__getitem__,
        Tensor.backward, Tensor.grad.__set__,
    ]  # fmt: skip
    assert [overrides.resolve_name(func) for func in inner.calls[1:4]] == [
        "c10.add", "c10.nn.functional.gumbel_softmax", "c10.Tensor.shape.__get__",
    ]  # fmt: skip


def test_a_mode_that_raises_is_left_in_order():
    with pytest.raises(NotImplementedError), overrides.TorchFunctionMode():
        c10.ones(1)
    assert not overrides.has_torch_function([c10.ones(1), nn.Parameter()])


def test_a_function_of_ones_own_can_be_overridable():
    @overrides.wrap_torch_function(lambda x, scale: (x,))
    def scaled(x, scale):
        return x * scale

    assert scaled(Duck(), 2)[0] is scaled and type(scaled(tagged(1), 2)) is Tagged


@pytest.mark.parametrize("wrap", [c10.jit.trace, lambda f: c10.compile(f, min_elements=0)])
def test_graphs_give_what_eager_code_gives(wrap):
    x = c10.ones(3)
    held = x.as_subclass(Doubled)
    total = wrap(lambda x: (x * 1).sum())
    captured = wrap(lambda x: (x * held).sum().as_subclass(Tensor))
    made_inside = wrap(lambda x: x.as_subclass(Doubled).sum().as_subclass(Tensor))
    for _ in range(3):
        assert [total(x).item(), total(held).item()] == [3, 6] and type(total(held)) is Doubled
        assert captured(x).item() == made_inside(x).item() == 6
        with Log() as log:
            total(x)
        assert log.calls == [Tensor.mul, Tensor.sum]


def test_a_trace_replays_the_handler_of_an_object_that_is_no_tensor():
    class Diagonal:
        def __init__(self, entries):
            self.entries = entries

        @classmethod
        def __torch_function__(cls, func, types, args, kwargs):
            return args[0] * args[1].entries

    traced = c10.jit.trace(lambda x, entries: x @ Diagonal(entries))
    for value in (1.0, 2.0, 3.0):
        assert traced(c10.ones(2), c10.full((2,), value)).tolist() == [value] * 2
    assert traced.stats["hits"] == 2


def test_transforms_keep_their_derivatives_from_handlers():
    class Unwrapping(Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args, kwargs):
            args = tree_map_only(cls, lambda t: t.as_subclass(Tensor), args)
            return tree_map_only(Tensor, lambda t: t.as_subclass(cls), func(*args, **kwargs))

    slope = c10.func.grad(lambda x: x.sin().sum())
    assert slope(c10.zeros(2).as_subclass(Unwrapping)).tolist() == [1, 1]
    with Log() as log:
        slope(c10.zeros(2))
    assert c10.sin in log.calls and c10.cos not in log.calls


def test_redispatch_shows_a_mode_the_calls_inside_a_function():
    names = []

    class Nested(overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            names.append(func.__name__)
            with self:
                return overrides.redispatch_function(func, types, args, kwargs)

    @overrides.wrap_torch_function(lambda x: (x,))
    def own(x):
        return x.exp(), x.shape

    x = c10.zeros(1, 2)
    with Nested():
        result, shape = own(x)
    assert names == ["own", "exp", "__get__"] and (result.tolist(), shape) == ([[1, 1]], (1, 2))
