"""Hooks on nodes and on saved tensors, and gradient edges."""

import gc
import threading
import weakref

import pytest

import c10
from c10 import nn
from c10.autograd import Function, grad, graph


def leaf(*values):
    return c10.tensor(values, dtype=c10.float64, requires_grad=True)


def as_lists(log):
    def pack(tensor):
        log.append("pack")
        return tensor.tolist(), tensor.dtype

    def unpack(packed):
        log.append("unpack")
        return c10.tensor(packed[0], dtype=packed[1])

    return graph.saved_tensors_hooks(pack, unpack)


def test_packed_tensors_give_derivatives_of_any_order():
    def function(x):
        with as_lists([]):
            return (x.exp() / x).sort().values * x.sin()

    assert c10.autograd.gradgradcheck(function, leaf(1.0, 3.0, 2.0), check_fwd_over_rev=True)


def test_each_tensor_is_unpacked_once_in_each_pass():
    log, x = [], leaf(2.0)
    with as_lists(log):
        y = x / (x + 1)
    packs = len(log)
    y.backward(retain_graph=True)
    y.backward()
    assert packs and log == ["pack"] * packs + ["unpack"] * 2 * packs
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_a_pack_hook_gets_a_parameter_itself_and_only_its_threads_tensors():
    weight, seen = nn.Parameter(c10.ones(2)), []
    with graph.saved_tensors_hooks(lambda t: seen.append(t) or t, lambda t: t):
        weight.sin()
        worker = threading.Thread(target=weight.cos)
        worker.start()
        worker.join()
    assert len(seen) == 1 and seen[0] is weight


def test_bad_hooks_are_refused():
    x = leaf(1.0)
    with graph.saved_tensors_hooks(lambda t: t.mul_(2), None), pytest.raises(RuntimeError):
        (x * 1).sin()
    with graph.saved_tensors_hooks(lambda t: 1, lambda _: 1):
        y = x.sin()
    with pytest.raises(TypeError, match="unpack hook"):
        y.backward()
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="here"):
        graph.save_on_cpu().__enter__()


def test_saved_copies_allow_writes():
    x = leaf(3.0)
    with graph.allow_mutation_on_saved_tensors():
        y = x.clone()
        z = y.square()
        y.sin_()
    assert grad(z, x)[0].item() == 6


def test_a_cycle_through_a_packed_value_is_collected():
    class Box:
        pass

    box = Box()
    with graph.saved_tensors_hooks(lambda t, box=box: (t, box), lambda packed: packed[0]):
        box.result = leaf(1.0).exp()
    gone = weakref.ref(box)
    del box
    gc.collect()
    assert gone() is None


def test_a_node_shows_what_it_saved():
    x = leaf(2.0)
    y = (x * 3).sin()
    assert y.grad_fn._saved_self.item() == 6 and y.grad_fn(c10.ones(1)).item() == (x * 3).cos()
    y.grad_fn._raw_saved_self.register_hooks(lambda t: None, lambda _: c10.zeros(1))
    assert grad(y, x)[0].item() == 3
    assert (x * 1).grad_fn.next_functions[0][0].variable is x


def test_a_functions_node_shows_its_context_and_keeps_the_class_of_saved_tensors():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.factor = 2
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor * ctx.saved_tensors[0].extra

    x = nn.Parameter(c10.ones(1))
    x.extra = 5
    y = Scale.apply(x)
    y.grad_fn.factor += 1
    assert type(y.grad_fn.saved_tensors[0]) is nn.Parameter and grad(y, x)[0].item() == 15


def test_hooks_around_a_node():
    x, log = leaf(1.0, 2.0), []
    y = x * x.sum()
    y.register_hook(lambda g: log.append("tensor"))
    y.grad_fn.register_prehook(lambda gs: (gs[0] * 2,))
    y.grad_fn.register_hook(lambda ins, outs: log.append([g.tolist() for g in ins + outs]))
    y.grad_fn.register_hook(lambda ins, outs: (ins[0], None))
    y.grad_fn.register_hook(lambda ins, outs: 1 / 0).remove()
    accumulate = graph.get_gradient_edge(x).node
    accumulate.register_prehook(lambda gs: (gs[0] + 1,))
    accumulate.register_hook(lambda ins, outs: log.append(x.grad.tolist()))
    y.sum().backward()
    assert log == ["tensor", [[6, 6], 6, [2, 2]], [7, 7]]


def test_hooks_around_a_node_with_several_results():
    x = leaf(1.0, 2.0)
    first, second = x.unbind()
    first.grad_fn.register_prehook(lambda gs: (gs[0], gs[1] * 4) if gs[0] is None else ())
    assert second.output_nr == 1 and grad(second, x, retain_graph=True)[0].tolist() == [0, 4]
    with pytest.raises(RuntimeError, match="tuple of 2"):
        first.backward()


def test_edges_stand_for_tensors():
    x = leaf(1.0, 2.0)
    middle = (x * 2).unbind()[1]
    inner, outer = graph.get_gradient_edge(middle), graph.get_gradient_edge(middle * 3)
    assert grad(outer, inner, retain_graph=True)[0].item() == 3
    assert grad([outer], [x, inner], c10.tensor(2.0))[0].tolist() == [0, 12]


def test_multi_grad_hooks_and_callbacks():
    a, b, unused, log = leaf(1.0), leaf(2.0), leaf(3.0), []
    graph.register_multi_grad_hook(
        [a, b, unused], lambda gs: log.append([g and g.item() for g in gs])
    )
    with graph.register_multi_grad_hook(
        [a, b], lambda _: graph.queue_callback(log.clear), mode="any"
    ):
        (a * b).backward()
    assert log == []
    (a * b).backward()
    grad(a * b, a)
    assert log == [[2, 1, None], [2, None, None]]


def test_increment_version_spoils_a_saved_tensor():
    y = leaf(1.0).exp()
    graph.increment_version(y)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_a_trace_does_not_go_around_the_hooks():
    traced, x, log = c10.jit.trace(lambda x: x.sin()), leaf(1.0), []
    traced(x), traced(x)
    with as_lists(log):
        traced(x).backward()
    assert log == ["pack", "unpack"]


def test_a_leafs_hook_runs_as_soon_as_its_gradient_is_whole():
    first, shared, last = (c10.tensor(value, requires_grad=True) for value in (2.0, 3.0, 5.0))
    events = []
    hidden = first * 1 * shared
    hidden.register_hook(lambda _: events.append("hidden"))
    for name, leaf in {"first": first, "shared": shared, "last": last}.items():
        leaf.register_post_accumulate_grad_hook(lambda t, n=name: events.append((n, t.grad.item())))
    (hidden * shared * last).backward()
    assert events == [("last", 18), "hidden", ("shared", 60), ("first", 45)]


def test_hooked_leaves_get_their_whole_gradient_once_around_a_nested_pass():
    a, b = (c10.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    seen, product = [], a * b
    a.register_hook(lambda found: seen.append(found.item()))
    b.register_hook(lambda found: seen.append(found.item()))
    inner = a + b
    product.register_hook(lambda _: inner.backward())
    assert [found.item() for found in grad(product * a * b, (a, b))] == [36, 24]
    assert sorted(seen) == [1, 1, 24, 36]


def test_the_grad_of_a_non_leaf_warns_unless_it_is_retained(recwarn):
    y = c10.ones(2, requires_grad=True) * 2
    with pytest.warns(UserWarning, match="not a leaf"):
        assert y.grad is None
    traced = c10.jit.trace(lambda t: t.sum().backward(retain_graph=True))
    for _ in range(3):
        traced(y)
    y.retain_grad()
    assert y.grad is None and not [w for w in recwarn if "not a leaf" in str(w.message)]


def test_anomaly_mode_shows_where_a_spoiled_tensor_was_saved():
    with c10.autograd.detect_anomaly():
        hidden = c10.ones(2, requires_grad=True) + 1
        loss = hidden.sin().sum()
        hidden += 1
        with pytest.raises(RuntimeError, match="inplace") as caught:
            loss.backward()
    assert "hidden.sin()" in caught.value.__notes__[0]


def test_a_function_with_both_backward_and_vjp_is_refused():
    class Both(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)
        vjp = staticmethod(lambda ctx, grad: grad * 3)

    with pytest.raises(RuntimeError, match="got both"):
        Both.apply(c10.ones(1, requires_grad=True)).backward()
