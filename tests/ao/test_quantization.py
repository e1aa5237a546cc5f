import copy
import pickle

import pytest

import c10
from c10 import nn
from c10.ao.nn import QuantizedEmbedding, QuantizedLinear
from c10.ao.quantization import quantize_dynamic
from c10.testing import assert_close

each_dtype = pytest.mark.parametrize("dtype", [c10.qint8, c10.quint4x2])


@pytest.fixture
def model():
    c10.manual_seed(0)
    return nn.Sequential(nn.Linear(96, 128), nn.GELU(), nn.Sequential(nn.Linear(128, 10, False)))


def kinds(model):
    return [type(layer) for layer in model.modules() if hasattr(layer, "in_features")]


@each_dtype
def test_a_copy_is_quantised(model, dtype):
    made, x = quantize_dynamic(model, {nn.Linear}, dtype), c10.randn(50, 96)
    assert kinds(model) == [nn.Linear] * 2 and kinds(made) == [QuantizedLinear] * 2
    assert model.training and not made.training
    assert (made(x) - model(x)).norm() < (0.02 if dtype is c10.qint8 else 0.15) * model(x).norm()
    stored = made[0].codes.nbytes + made[0].scales.nbytes
    assert stored * 8 <= model[0].weight.numel() * (dtype.value + 0.5) + 128 * 16


@pytest.mark.parametrize(
    ("spec", "quantised"),
    [(None, "11"), ({"2"}, "01"), ({"0"}, "10"), ({nn.Linear: c10.qint8, "2": None}, "10")],
)
def test_choosing_layers(model, spec, quantised):
    assert quantize_dynamic(model, spec, inplace=True) is model
    assert kinds(model) == [QuantizedLinear if mark == "1" else nn.Linear for mark in quantised]


@each_dtype
def test_saving_tracing_and_casting(model, dtype, tmp_path):
    made, x = quantize_dynamic(model, dtype=dtype), c10.randn(3, 96)
    c10.save(made.state_dict(), tmp_path / "model.pt")
    nn.init.zeros_(model[0].weight)
    loaded = quantize_dynamic(model, dtype=dtype)
    loaded.load_state_dict(c10.load(tmp_path / "model.pt"))
    traced = c10.jit.trace(made, x)
    for other in loaded, pickle.loads(pickle.dumps(made)), traced, c10.vmap(made):
        assert_close(other(x), made(x))
    assert traced.stats["hits"] == 1
    assert_close(copy.deepcopy(made).double()(x.double()).float(), made(x), atol=1e-2, rtol=0)


@each_dtype
def test_tied_weights_stay_tied(dtype):
    model = nn.Sequential(nn.Embedding(70, 40), nn.Linear(40, 70))
    model[1].weight = model[0].weight
    table, head = quantize_dynamic(model, {nn.Embedding: dtype, nn.Linear: dtype})
    assert type(table) is QuantizedEmbedding and table.codes is head.codes
    indices = c10.tensor([[69, 0], [17, 17]])
    assert_close(table(indices), head.weight()[indices])
    assert table.half()(indices).dtype == c10.float16
    for index in -1, 70:
        with pytest.raises(IndexError):
            table(c10.tensor([index]))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_language_models_table_and_head_keep_8_bits(is_tied):
    model = nn.Sequential(nn.Embedding(70, 40), nn.Linear(40, 40), nn.Linear(40, 70))
    if is_tied:
        model[2].weight = model[0].weight
    table, middle, head = quantize_dynamic(model, {nn.Linear}, c10.quint4x2)
    assert (middle.dtype, head.dtype) == (c10.quint4x2, c10.qint8)
    assert table.codes is head.codes if is_tied else type(table) is nn.Embedding
    table, _, head = quantize_dynamic(model, {nn.Linear: c10.quint4x2})
    assert type(table) is nn.Embedding and head.dtype is c10.quint4x2


def test_a_transformer_layer_and_hooks():
    layer, x, calls = nn.TransformerEncoderLayer(32, 4, 64).eval(), c10.randn(5, 2, 32), []
    layer.linear1.register_forward_hook(lambda *args: calls.append(1))
    made = quantize_dynamic(layer)
    assert_close(made(x), layer(x), atol=0.03, rtol=0)
    assert type(made.linear1) is QuantizedLinear and calls == [1, 1]


def test_what_cannot_be_quantised(model):
    with pytest.warns(UserWarning, match="LSTM has no quantised form"):
        quantize_dynamic(nn.ModuleList([nn.LSTM(4, 4), model]), {nn.LSTM, nn.Linear})
    with pytest.raises(TypeError, match="expected qint8"):
        quantize_dynamic(model, dtype=c10.float16)
    with pytest.raises(ValueError, match="submodule's name"):
        quantize_dynamic(model, {"head"})
    for dtype in c10.qint8, c10.quint4x2:
        model[2][0].weight.data[3, 40] = c10.nan
        with pytest.raises(RuntimeError, match="finite"):
            quantize_dynamic(model, dtype=dtype, inplace=True)
        assert kinds(model) == [nn.Linear] * 2


def test_the_float_weights_go_back_to_the_system():
    model = nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 256))
    small = quantize_dynamic(model)
    assert model(c10.ones(1024)).shape == small(c10.ones(1024)).shape
    live = c10.cpu.memory_stats()["live_bytes"]
    del model
    stats = c10.cpu.memory_stats()
    assert live - stats["live_bytes"] >= 5 << 20 and stats["cached_bytes"] < 1 << 20


def test_a_move_that_changes_nothing_keeps_the_scales():
    layer = c10.ao.nn.QuantizedLinear.from_weight(c10.ones(2, 2))
    scales = layer.scales
    assert layer.to("cpu").half().scales is scales
