import copy
import gc
import signal
import threading
import weakref

import pytest

import c10
from c10.autograd import grad


def leaf(*values):
    return c10.tensor(values, dtype=c10.float64, requires_grad=True)


def test_gradients_add_up_over_paths_and_over_passes():
    x = leaf(2.0, 3.0)
    for passes in 1, 2:
        y = x * x
        (y + y * x).sum().backward()
        assert x.grad.tolist() == [16 * passes, 33 * passes]
    assert x.is_leaf and x.grad_fn is None and y.grad_fn.name() == "MulBackward0"
    with pytest.warns(UserWarning, match="not a leaf"):
        assert y.grad is None


def test_the_graph_can_be_walked():
    first, second = leaf(1.0, 2.0).unbind()
    product = (second * 3).grad_fn
    assert type(product).__name__ == "MulBackward0" and first.grad_fn is second.grad_fn
    assert product.next_functions == ((first.grad_fn, 1), (None, 0))


def test_gradients_never_share_memory():
    a, b, seed = leaf(1.0), leaf(1.0), c10.ones(1, dtype=c10.float64)
    for _ in range(2):
        (a + b).backward(seed)
    assert (a.grad.item(), b.grad.item(), seed.item()) == (2, 2, 1)
    c = c10.ones(2, 3, requires_grad=True)
    c.T.sum().backward()
    assert c.grad.is_contiguous()


def test_broadcasting_and_promotion_are_undone():
    row, number = c10.ones(1, 3, requires_grad=True), leaf(2.0).sum()
    found = grad((row * c10.ones(4, 2, 3, dtype=c10.float64) * number).sum(), (row, number))
    assert (found[0].dtype, found[0].tolist(), found[1].item()) == (c10.float32, [[16] * 3], 24)


def test_any_order():
    x = leaf(0.5)
    y = x.sin()
    for _ in range(6):
        (y,) = grad(y, x, create_graph=True)
    assert y.item() == pytest.approx(-x.sin().item()) and x.grad is None


def test_only_what_leads_to_the_inputs_runs():
    x, w = leaf(1.0), leaf(2.0)
    branch = w * 3
    branch.register_hook(lambda grad: pytest.fail("this branch is not needed"))
    (x * branch).backward(inputs=[x])
    assert x.grad.item() == 6 and w.grad is None
    with pytest.raises(RuntimeError, match="allow_unused"):
        grad(x * 2, w)
    assert grad(x * 2, (w, x), allow_unused=True)[0] is None


def test_a_graph_is_freed_as_the_pass_goes(live_bytes):
    x = c10.ones(1000, requires_grad=True)
    before, seen = live_bytes(), []
    first = x.exp()
    first.register_hook(lambda grad: seen.append(live_bytes() - before))
    loss = first.sin().sin().sin().sin().sum()
    loss.backward()
    assert seen[0] < 3 * x.nbytes
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x.exp(),
        lambda x: x.sort().values.softmax(0),
        lambda x: (y := x * 1).add_(y * y),
        lambda x: (buffer := c10.zeros(1000)).add_(x * buffer),
        lambda x: grad(x.tanh().sum(), x, create_graph=True),
    ],
)
def test_graphs_need_no_collector(build, live_bytes):
    before = live_bytes()
    gc.disable()
    try:
        build(c10.ones(1000, requires_grad=True))
        assert live_bytes() == before
    finally:
        gc.enable()


def test_a_cycle_through_a_hook_is_collected():
    def build():
        y = leaf(1.0) * 2
        y.register_hook(lambda grad: grad * z)
        z = (y + 1) * 3
        return weakref.ref(z)

    alive = build()
    gc.collect()
    assert alive() is None


def test_hooks_and_retained_gradients():
    x, calls = leaf(1.0), []
    y = x * 2
    y.retain_grad()
    handle = y.register_hook(lambda grad: grad * 10)
    x.register_post_accumulate_grad_hook(lambda tensor: calls.append(tensor.grad.item()))
    (y * 3).backward(retain_graph=True)
    handle.remove()
    (y * 3).backward()
    assert (y.grad.item(), calls) == (33, [60, 66])


def test_a_frozen_leaf_keeps_its_gradient():
    x = leaf(1.0)
    (x * 2).backward()
    x.requires_grad_(False)
    assert x.grad.item() == 2 and not (x * 2).requires_grad
    (x.requires_grad_() * 2).backward()
    assert x.grad.item() == 4


def test_a_million_nodes_on_a_small_stack(on_a_small_stack):
    def chain():
        y = x = leaf(1.0)
        for _ in range(1_000_000):
            y = y + 1.0
        return grad(y, x)[0].item()

    assert on_a_small_stack(chain) == 1


def test_a_pass_inside_a_pass_may_share_its_nodes():
    x = leaf(1.0)
    shared = x * 2
    middle = shared * 3
    inner = []
    middle.register_hook(lambda _: inner.extend(grad(shared, x, retain_graph=True)))
    (middle + shared * 5).backward(retain_graph=True)
    assert (x.grad.item(), inner[0].item()) == (16, 2)


def test_an_interrupt_stops_a_pass_and_leaves_autograd_usable():
    x = leaf(1.0)
    y = x * 2 * 3
    y.register_hook(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        y.backward()
    assert x.grad is None and c10.is_grad_enabled() and grad(x * 2, x)[0].item() == 2


def test_grad_modes_are_scoped_and_per_thread():
    x, seen = leaf(1.0), []

    @c10.no_grad()
    def generate():
        yield (x * 2).requires_grad

    with c10.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen += [(x * 2).requires_grad, c10.enable_grad()(x.exp)().requires_grad]
    for inside in generate():
        seen += [inside, (x * 2).requires_grad]
    with c10.set_grad_enabled(False):
        seen.append(x[0].requires_grad)
    assert seen == [True, False, True, False, True, False] and c10.is_grad_enabled()


def test_inference_tensors_stay_out_of_graphs():
    x = leaf(1.0)
    with c10.inference_mode():
        y = x * 2
    assert y.is_inference() and not y.requires_grad
    with pytest.raises(RuntimeError, match="inference"):
        x * y
    assert grad(x * y.clone(), x)[0].item() == 2


def test_anomaly_mode_names_the_op_and_its_line():
    with c10.autograd.detect_anomaly():
        y = leaf(0.0).sqrt() * 0  # the culprit
        with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward0.*test_engine.*the culprit"):
            y.backward()
    assert not c10.is_anomaly_enabled()


def test_passes_in_several_threads_lose_no_gradient():
    weight = c10.zeros(400_000, requires_grad=True)

    def train():
        for _ in range(20):
            (weight * 1).sum().backward()

    threads = [threading.Thread(target=train) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert weight.grad.min() == weight.grad.max() == 80


def test_a_retained_gradient_is_filled_by_any_pass_and_outlives_a_write():
    x = c10.ones(2, requires_grad=True)
    y = x * 2
    y.retain_grad()
    found = c10.autograd.grad(y.sum(), {"x": x}, retain_graph=True)
    assert found["x"].tolist() == [2, 2] and x.grad is None
    y.add_(1).sum().backward()
    assert y.grad.tolist() == [2, 2]


def test_a_view_older_than_its_base_as_a_leaf_can_be_a_leaf_too():
    base = c10.ones(2, 2)
    row = base[0]
    base.requires_grad_()
    row.requires_grad_().sum().backward()
    assert row.grad.tolist() == [1, 1] and base.grad is None


def test_a_leaf_made_from_data_does_not_notice_writes_through_data():
    x = c10.ones(2).data.requires_grad_()
    y = x * x
    x.data.mul_(2)
    y.sum().backward()
    assert x.grad.tolist() == [4, 4]


def test_grad_modes_can_be_copied():
    with copy.deepcopy(c10.no_grad()):
        assert not c10.is_grad_enabled()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("other", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_a_dense_leafs_grad_has_its_strides(order, other):
    x = c10.ones(2, 2, 2).permute(order).requires_grad_()
    factor = c10.arange(8.0).view(2, 2, 2).permute(other)
    (x * factor).sum().backward()
    assert x.grad.stride() == x.stride() and x.grad.tolist() == factor.tolist()
