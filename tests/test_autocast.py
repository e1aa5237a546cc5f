from concurrent.futures import ThreadPoolExecutor

import pytest

import c10
from c10 import nn
from c10.backend import Backend
from c10.op import declared
from c10.testing.samples import leaves, sample

F = nn.functional
HALF = c10.bfloat16
CAST = [op for op in declared() if op.autocast]
ACCELERATOR = Backend("accelerated", parent="cpu")


def test_products_run_in_16_bits_and_losses_in_float32():
    layer, x = nn.Linear(3, 2), c10.randn(4, 3)
    with c10.autocast("cpu"):
        y = layer(x)
        loss = F.mse_loss(y, c10.zeros(4, 2))
        assert (x.double() @ x.double().T).dtype is c10.float64
        assert (x + x).dtype is c10.float32
    assert (y.dtype, loss.dtype, layer(x).dtype) == (HALF, c10.float32, c10.float32)
    assert y.equal(F.linear(x.to(HALF), layer.weight.to(HALF), layer.bias.to(HALF)))
    loss.backward()
    assert layer.weight.grad.dtype is c10.float32
    c10.testing.assert_close(layer.weight.grad, y.detach().float().T @ x / 4, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("device", ["cpu", ACCELERATOR.name])
@pytest.mark.parametrize("op", CAST, ids=lambda op: op.name)
def test_each_op_gives_what_it_would_on_cast_arguments(op, device):
    rules = [part.partition(" on ")[::2] for part in op.autocast.split(", ")]
    assert all(r in ("lower", "float32", "promote") and p in ("", "host", "gpu") for r, p in rules)
    here = "host" if device == "cpu" else "gpu"
    rule = next((rule for rule, place in rules if place in ("", here)), None)
    given = c10.float32 if rule in ("lower", None) else HALF
    wanted = c10.float32 if rule in ("float32", None) else HALF

    def cast(call, dtype):
        return call.map(lambda x: x.to(dtype) if c10.is_tensor(x) and x.is_floating_point() else x)

    call = cast(sample(op).to(c10, device), given)
    expected = cast(call, wanted).run(op)
    with c10.autocast(device):
        found = call.run(op)
    c10.testing.assert_close([*leaves(found)], [*leaves(expected)], rtol=0, atol=0, equal_nan=True)


def test_promotion_takes_the_widest_operand():
    x = c10.ones(3, device=ACCELERATOR.name)
    with c10.autocast(ACCELERATOR.name, c10.float16):
        assert x.dot(x.half()).dtype is c10.float32
        assert (c10.ones(2, 2) @ c10.ones(2, 2)).dtype is c10.float32  # on another device


def test_definitions_and_derivatives_are_never_cast():
    def run():
        a = c10.tensor([[1.001, 0.3], [0.2, 0.999]], requires_grad=True)
        y = c10.matrix_exp(a)
        return y, *c10.autograd.grad(y.sum(), a)

    expected = run()
    with c10.autocast("cpu"):
        c10.testing.assert_close(run(), expected, rtol=0, atol=0)


def test_out_and_in_place_forms_are_not_cast():
    a = c10.full((2, 2), 1.001)
    expected = a @ a
    with c10.autocast("cpu"):
        assert c10.mm(a, a, out=c10.empty(2, 2)).equal(expected)
        assert c10.zeros(2, 2).addmm_(a, a).equal(expected)


def test_settings_nest_unwind_and_belong_to_one_thread():
    a = c10.ones(2, 2)
    with pytest.raises(ZeroDivisionError), c10.autocast("cpu", c10.float16):
        with c10.autocast("cpu", enabled=False):
            assert (a @ a).dtype is c10.float32 and not c10.is_autocast_enabled("cpu")
            assert c10.autocast("cpu")(c10.mm)(a, a).dtype is c10.float16
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(c10.mm, a, a).result().dtype is c10.float32
        assert (a @ a).dtype is c10.get_autocast_dtype("cpu") is c10.float16
        raise ZeroDivisionError
    assert not c10.is_autocast_enabled("cpu") and c10.get_autocast_dtype("cpu") is HALF


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="device type"):
        c10.autocast("cuda:0")
    with pytest.raises(RuntimeError, match="bfloat16 or float16"), c10.autocast("cpu", c10.int8):
        pass
    assert not c10.is_autocast_enabled("cpu")


MODELS = {
    "cnn": lambda: nn.Sequential(
        nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GroupNorm(2, 8), nn.LayerNorm(6), nn.PReLU()
    ),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
    "lstm": lambda: nn.LSTM(8, 5, 2),
    "gru": lambda: nn.GRU(8, 5, bidirectional=True),
    "rnn": lambda: nn.RNN(8, 5),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_train_under_autocast(name):
    c10.manual_seed(0)
    model, x = MODELS[name](), c10.randn(3, 4, 8)
    expected = next(leaves(model(x)))
    with c10.autocast("cpu"):
        found = next(leaves(model(x)))
    assert not found.float().equal(expected)
    c10.testing.assert_close(found.float(), expected, atol=0.1, rtol=0.05)
    found.float().square().sum().backward()
    assert all(p.grad.dtype is c10.float32 and p.grad.isfinite().all() for p in model.parameters())


def test_vmap_and_forward_mode_see_the_casts():
    w, x = c10.randn(3, 3), c10.randn(5, 3)
    with c10.autocast("cpu"):
        assert c10.func.vmap(lambda row: row @ w)(x).equal(x @ w)
        assert c10.func.jvp(lambda x: x @ w, (x,), (x,))[1].equal(x @ w)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_trace_follows_the_settings_at_each_call(requires_grad):
    def function(a):
        with c10.autocast("cpu", enabled=False):
            exact = a @ a
        with c10.autocast("cpu", c10.float16):
            return a @ a, exact, a.exp() @ exact

    def outer(a):
        return a @ a, *function(a)

    a, traced = c10.randn(3, 3, requires_grad=requires_grad), c10.jit.trace(outer)
    for enabled in [False, True] * 3:
        with c10.autocast("cpu", enabled=enabled):
            c10.testing.assert_close(traced(a), outer(a), rtol=0, atol=0)
    assert traced.stats["hits"] >= 2


@pytest.mark.parametrize("cast_inputs", [None, c10.float32])
def test_a_functions_backward_gets_the_settings_of_its_forward(cast_inputs):
    seen = []

    class Square(c10.autograd.Function):
        @staticmethod
        @c10.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, a):
            seen.append((a.dtype, c10.is_autocast_enabled("cpu")))
            return a @ a

        @staticmethod
        @c10.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(c10.is_autocast_enabled("cpu"))
            return grad

    with c10.autocast("cpu"):
        y = Square.apply(c10.ones(2, 2, dtype=HALF, requires_grad=True))
    y.sum().backward()
    assert seen == [(cast_inputs or HALF, not cast_inputs), not cast_inputs]


def test_complex_numbers_are_made_in_float32():
    pairs = c10.ones(2, 2, dtype=HALF)
    with c10.autocast("cpu"):
        assert c10.view_as_complex(pairs).dtype is c10.polar(pairs, pairs).dtype is c10.complex64
