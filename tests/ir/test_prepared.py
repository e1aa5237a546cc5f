"""Plans keep packed weights and apply epilogues, and still give eager code's bits."""

import ctypes
import gc
from functools import partial

import numpy as np
import pytest

import c10
from c10 import nn
from c10.nn import functional as F

CALLS = 6  # enough for a plan to pack again after a write


@pytest.fixture(autouse=True)
def _without_gradients():
    c10.manual_seed(0)
    with c10.no_grad():
        yield


def live_bytes():
    gc.collect()
    return c10.cpu.memory_stats()["live_bytes"]


def check(traced, function, *inputs):
    hits = traced.stats["hits"]
    for _ in range(CALLS):
        assert c10.equal(traced(*inputs), function(*inputs))
    assert traced.stats["hits"] >= hits + CALLS - 1


def steps(function, *inputs):
    traced = c10.jit.trace(function, inputs)
    check(traced, function, *inputs)
    nodes = traced.graph_for(*inputs).nodes
    return [" ".join(part.name for part in node.parts or [node]) for node in nodes]


def through_pointer(layer):
    ctypes.c_float.from_address(layer.weight.data_ptr()).value += 1


def by_optimizer(kind, layer):
    layer.weight.grad = c10.ones_like(layer.weight)
    kind([layer.weight], lr=0.1).step()
    layer.weight.grad = None


WRITES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "view": lambda layer: layer.weight[3].add_(1),
    "item": lambda layer: layer.weight.__setitem__((0, 0), layer.weight[0, 0].item() + 1),
    "out": lambda layer: c10.neg(layer.weight, out=layer.weight),
    "data": lambda layer: layer.weight.data.add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", c10.randn(64, 64)),
    **{
        name: partial(by_optimizer, getattr(c10.optim, name))
        for name in ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"]
    },
    "state": lambda layer: layer.load_state_dict(nn.Linear(64, 64).state_dict()),
    "random": lambda layer: nn.init.normal_(layer.weight),
    "numpy": lambda layer: layer.weight.detach().numpy().__iadd__(1),
    "buffer": lambda layer: np.asarray(memoryview(layer.weight.detach())).__iadd__(1),
    "dlpack": lambda layer: c10.from_dlpack(layer.weight.detach().__dlpack__()).add_(1),
    "traced": lambda layer: [f() for f in [c10.jit.trace(lambda: layer.weight.add_(1))] * 3],
    "pointer": through_pointer,
    "storage": lambda layer: layer.weight.untyped_storage().copy_(
        c10.randn(64, 64).untyped_storage()
    ),
    "storage slice": lambda layer: layer.weight.untyped_storage()[:64].copy_(
        c10.randn(16).untyped_storage()
    ),
    "other dtype": lambda layer: layer.weight.detach().view(c10.int32).add_(1 << 20),
    "set_": lambda layer: layer.weight.set_(c10.randn(64, 64)),
    "index": lambda layer: layer.weight.index_add_(0, c10.tensor([1]), c10.ones(1, 64)),
    "mask": lambda layer: layer.weight.masked_fill_(c10.rand(64, 64) < 0.1, 0),
    "product": lambda layer: layer.weight.addmm_(c10.randn(64, 2), c10.randn(2, 64)),
    "compiled": lambda layer: c10.compile(lambda w: w.mul_(2), min_elements=1)(layer.weight),
    "inference": lambda layer: c10.inference_mode()(layer.weight.mul_)(2),
    "embedding": lambda layer: F.embedding(
        c10.tensor([0]), layer.weight, max_norm=layer.weight[0].norm().item() / 2
    ),
    "vmap": lambda layer: c10.vmap(lambda row: row.mul_(2))(layer.weight),
}


@pytest.mark.parametrize("route", WRITES)
def test_a_write_by_any_route_is_seen(route):
    layer, x = nn.Linear(64, 64), c10.randn(64, 64)
    traced = c10.jit.trace(layer, (x,))
    for _ in range(3):
        check(traced, layer, x)
        before = layer(x)
        WRITES[route](layer)
        assert not c10.equal(layer(x), before)
    check(traced, layer, x)


@pytest.mark.parametrize("owner", ["tensor", "array", "pointer"])
def test_memory_that_others_can_write_to_is_read_afresh(owner):
    weight, x = c10.randn(64, 64), c10.randn(64, 64)
    if owner == "pointer":
        array = np.ctypeslib.as_array((ctypes.c_float * 4096).from_address(weight.data_ptr()))
    elif owner == "tensor":
        array = weight.numpy()
    else:
        weight = c10.from_numpy(array := weight.numpy().copy())
    traced = c10.jit.trace(lambda x: F.linear(x, weight), (x,))
    for _ in range(2):
        check(traced, lambda x: F.linear(x, weight), x)
        array += 1


def test_all_plans_share_one_packed_copy_and_free_it():
    start = live_bytes()
    layer, inputs = nn.Linear(256, 64, bias=False), [c10.randn(n, 256) for n in (64, 70, 80)]
    before, traced = live_bytes(), c10.jit.trace(layer)
    for x in inputs:
        check(traced, layer, x)
    assert live_bytes() - before == layer.weight.nbytes
    del traced, layer, inputs, x
    assert live_bytes() == start


def test_weights_that_keep_changing_are_not_packed():
    layer, x = nn.Linear(256, 64), c10.randn(64, 256)
    before, traced = live_bytes(), c10.jit.trace(layer, (x,))
    for _ in range(CALLS):
        layer.weight.add_(1)
        assert c10.equal(traced(x), layer(x))
    assert live_bytes() == before


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
@pytest.mark.parametrize("seed", range(40))
def test_products_of_any_size_keep_their_bits(seed, dtype):
    random = np.random.default_rng(seed)
    m, n, k = (int(2 ** random.uniform(0, top)) for top in (8, 9, 11.5))
    weight = c10.randn(n, k, dtype=dtype) if seed % 2 else c10.randn(k, n, dtype=dtype).t()
    bias, x = c10.randn(n, dtype=dtype), c10.randn(m, k, dtype=dtype)

    def function(x, residual):
        return F.gelu(F.linear(x, weight, bias)) * 0.5 + residual

    assert steps(function, x, c10.randn(m, n, dtype=dtype)) == ["linear gelu mul add"]


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
@pytest.mark.parametrize("rows", [7, 9, 16, 23, 50, 130])
@pytest.mark.parametrize(("outputs", "inputs"), [(330, 200), (140, 1100)])
def test_large_layers_go_panel_by_panel(rows, outputs, inputs, dtype):
    layer, x = nn.Linear(inputs, outputs, dtype=dtype), c10.randn(rows, inputs, dtype=dtype)
    expected = x.double().numpy() @ layer.weight.double().detach().numpy().T
    error = 30 * c10.finfo(dtype).eps
    np.testing.assert_allclose(layer(x) - layer.bias, expected, rtol=0, atol=error)
    assert steps(lambda x: layer(x).relu(), x) == ["linear relu"]


def test_operands_broadcast():
    weight, x = c10.randn(48, 20), c10.randn(3, 30, 20)
    for shape in [(48,), (30, 1), (3, 1, 1), (30, 48), (3, 30, 1), ()]:
        other = c10.randn(shape)
        assert steps(lambda x, y: y - F.linear(x, weight).relu_(), x, other) == ["linear relu_ sub"]
    for other in c10.randn(3, 1, 48), c10.randn(48, 30).t(), c10.randn(48).double():
        assert steps(lambda x, y: F.linear(x, weight) + y, x, other) == ["linear", "add"]


def test_a_result_that_others_need_is_kept():
    weight, x = c10.randn(32, 32), c10.randn(8, 32)
    assert steps(lambda x: (y := x @ weight).relu() @ y.t(), x) == ["matmul", "relu", "matmul"]
    assert steps(lambda x: (y := x @ weight).sigmoid() * y, x) == ["matmul", "sigmoid mul"]
    assert steps(lambda x: (x @ weight)[1:].exp(), x) == ["matmul", "exp"]


def test_a_product_does_not_move_past_a_write_to_its_input():
    weight = c10.randn(32, 32)

    def function(x):
        y = (x := x.clone()) @ weight
        x.index_fill_(0, c10.tensor([1]), 2)
        return y + x

    assert "matmul" in steps(function, c10.randn(8, 32))


@pytest.mark.parametrize("shape", [(20, 24), (1, 24), (3, 40, 24)])
def test_batch_norm_is_a_stage(shape):
    channels = 40
    norm, layer = nn.BatchNorm1d(channels).eval(), nn.Linear(24, channels)
    for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        tensor.uniform_(0.5, 2)
    model, x = nn.Sequential(layer, norm, nn.ReLU()), c10.randn(shape)
    assert steps(model, x) == ["prepared", "linear batch_norm_inference relu"]
    traced = c10.jit.trace(model, (x,))
    for _ in range(2):
        check(traced, model, x)
        norm.running_var.add_(1)
    check(traced, model, x)
    F.batch_norm(c10.randn(5, channels), norm.running_mean, norm.running_var, training=True)
    check(traced, model, x)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_weight_is_packed_while_nothing_else_reaches_it(tmp_path, shared):
    (path := tmp_path / "weights").write_bytes(c10.randn(2, 64, 64).numpy().tobytes())
    whole = c10.UntypedStorage.from_file(path, shared, 32768)
    weight, twin, _neighbour = (
        c10.empty(0).set_(whole[start : start + 16384]).view(64, 64) for start in (0, 0, 16384)
    )
    del whole

    def function(x):
        return F.linear(x, weight)

    x, traced = c10.randn(64, 64), c10.jit.trace(function)
    before = live_bytes()
    for _ in range(2):
        twin.add_(1)
        check(traced, function, x)
    del twin
    check(traced, function, x)
    assert live_bytes() - before == (0 if shared else weight.nbytes)
    c10.empty(0).set_(weight.untyped_storage()[:64]).add_(1)
    check(traced, function, x)


@pytest.mark.parametrize("name", ["weight.pt", "weight.safetensors"])
def test_a_packed_weight_agrees_with_its_file_being_overwritten(tmp_path, name):
    c10.save({"weight": c10.randn(64, 64)}, path := tmp_path / name)
    weight, x = c10.load(path, mmap=True)["weight"], c10.randn(64, 64)

    def function(x):
        return F.linear(x, weight)

    before, traced = live_bytes(), c10.jit.trace(function)
    check(traced, function, x)
    assert live_bytes() - before == weight.nbytes
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    check(traced, function, x)
