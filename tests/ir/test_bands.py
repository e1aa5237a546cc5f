"""Plans run quantised layers and layer norms on one band of rows after another."""

import pytest

import c10
import c10.nn.functional as F
from c10.ao.nn import QuantizedLinear


@pytest.fixture(autouse=True)
def seeded_and_without_grad():
    c10.manual_seed(0)
    with c10.no_grad():
        yield


def layer(inputs, outputs, dtype=c10.qint8):
    weight = c10.randn(outputs, inputs) / inputs**0.5
    return QuantizedLinear.from_weight(weight, c10.randn(outputs), dtype)


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def check(function, example, *others):
    traced = c10.jit.trace(function, (example,))
    for x in example, *others:
        c10.testing.assert_close(traced(x), function(x), rtol=0, atol=0, equal_nan=True)
    return traced


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("shape", [(), (3,), (1, 16), (3, 11), (301,)])
def test_a_block_has_the_bits_of_eager_code(shape, threads):
    c10.set_num_threads(threads)
    up, down, head = layer(136, 300), layer(300, 136, c10.quint4x2), layer(136, 7)
    weight, bias = c10.randn(2, 136)

    def block(x):
        y = x + down(F.gelu(up(F.layer_norm(x, (136,), weight, bias))))
        z = y + down(up(F.rms_norm(y, (136,), weight, 1e-6)).relu_()) * bias
        return y, head(norm(z))

    x = c10.randn(*shape, 136)
    lost = x.clone()
    lost.view(-1)[-1] = c10.nan
    check(block, x, x * 1e25, lost, x + 1)  # The loop of a layer norm declines the middle two.


def test_inner_results_take_no_memory():
    c10.set_num_threads(2)
    up, down, x = layer(64, 1024), layer(1024, 64), c10.randn(2000, 64)
    traced = check(lambda x: down(F.gelu(up(norm(x)))), x)
    c10.cpu.reset_peak_memory_stats()
    traced(x)
    stats = c10.cpu.memory_stats()
    assert stats["peak_bytes"] - stats["live_bytes"] < 2 * x.nbytes


@pytest.mark.parametrize(
    "use",
    [
        lambda f, y, x: f(x) + y[-1],
        lambda f, y, x: f(x) * y.view(-1)[:256, None],
        lambda f, y, x: f(y.T),
        lambda f, y, x: f(y[128:]),
        lambda f, y, x: f(x[:128]) + y[128:],
        lambda f, y, x: norm(y.view(512, 128)),
        lambda f, y, x: F.layer_norm(x, (256,), y[-1]),
        lambda f, y, x: (f(y), y.mul_(2)),
        lambda f, y, x: f(y.add_(x)).add_(y),
        lambda f, y, x: norm(y.double()),
    ],
)
def test_other_uses_of_a_result(use):
    f = layer(256, 256)
    check(lambda x: use(f, f(x), x), c10.randn(256, 256), c10.randn(256, 256))


def test_many_layers_and_a_changed_weight():
    model, x = c10.nn.Sequential(*[layer(8, 8) for _ in range(70)]), c10.randn(2, 8)
    traced = check(model, x)
    model[-1].addend.add_(1)
    assert c10.equal(traced(x), model(x))
