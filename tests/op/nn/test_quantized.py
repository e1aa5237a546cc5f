import pytest

import c10
import c10.nn.functional as F
from c10.op.nn.quantized import dequantize_weight, quantize_weight, quantized_linear
from c10.testing import assert_close

pytestmark = pytest.mark.parametrize("bits", [8, 4])


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 1, 1), (3, 5, 7), (8, 16, 64), (13, 129, 200), (203, 70, 97), (1, 2100, 1100),
     (2, 200, 33), (5, 130, 2100), (0, 3, 4), (2, 0, 4), (2, 3, 0)],
)  # fmt: skip
def test_the_kernel_agrees_with_the_definition(bits, m, n, k):
    c10.manual_seed(0)
    weight = quantize_weight(c10.randn(n, k), bits)
    for x, bias in (c10.randn(m, k), c10.randn(n)), (c10.randn(k, m, 2).permute(2, 1, 0), None):
        wanted = quantized_linear.definition(x, *weight, bias, n)
        assert_close(quantized_linear(x, *weight, bias, n), wanted, atol=1e-4, rtol=1e-5)


def test_the_error_is_what_the_bits_allow(bits):
    c10.manual_seed(0)
    x, weight = c10.randn(400, 300), c10.randn(90, 300) * c10.logspace(-20, 20, 90)[:, None]
    found, wanted = quantized_linear(x, *quantize_weight(weight, bits), None, 90), x @ weight.T
    assert ((found - wanted).norm(dim=0) / wanted.norm(dim=0)).max() < {8: 0.02, 4: 0.12}[bits]


def test_sums_of_16_bits_do_not_overflow(bits):
    """Inputs that are parallel to rows of the weight come nearest to the limits."""
    c10.manual_seed(0)
    sparse = c10.rand(200, 128) < c10.linspace(0.02, 1.2, 200)[:, None]
    rows = sparse * c10.cat([c10.ones(200, 64), c10.randn(200, 64).sign()], 1)
    rows = c10.cat([rows, -rows])
    weight = quantize_weight(rows, bits)
    for x in rows / weight[2][0] ** 2, rows / weight[2][0]:
        found = quantized_linear(x, *weight, None, 400)
        assert_close(found, quantized_linear.definition(x, *weight, None, 400), atol=1e-3, rtol=0)
        assert_close(found, F.linear(x, dequantize_weight(*weight, 400)), atol=0.5, rtol=0.02)


def test_what_the_rows_share_costs_little_precision(bits):
    c10.manual_seed(0)
    weight = c10.randn(200, 96) + 10 * c10.randn(96)
    weight[5] = 0
    found = dequantize_weight(*quantize_weight(weight, bits), 200)
    assert (found - weight).std() < {8: 0.01, 4: 0.1}[bits] and not found[5].any()


def test_a_row_depends_on_no_other(bits):
    c10.manual_seed(0)
    x, weight = c10.randn(11, 70), quantize_weight(c10.randn(20, 70), bits)
    x[2, 3], x[4, 69], x[6], x[7] = c10.nan, c10.inf, 0, x[7] * 1e30
    found = quantized_linear(x, *weight, None, 20)
    alone = c10.stack([quantized_linear(row, *weight, None, 20) for row in x])
    assert_close(found, alone, atol=0, rtol=0, equal_nan=True)
    assert found.isnan().all(1).nonzero().flatten().tolist() == [2, 4] and not found[6].any()


@pytest.mark.parametrize("rows", [1, 17, 200])
def test_a_trace_has_the_bits_of_an_eager_call(bits, rows):
    weight, x = quantize_weight(c10.randn(300, 300), bits), c10.randn(rows, 300)

    def layer(x):
        return F.gelu(quantized_linear(x, *weight, None, 300)) + x

    traced = c10.jit.trace(layer, x)
    assert traced(-x).equal(layer(-x)) and traced.stats["hits"] == 1


def test_gradients_pass_straight_through_the_rounding(bits):
    x, bias = c10.randn(5, 40, requires_grad=True), c10.zeros(7, requires_grad=True)
    weight = quantize_weight(c10.randn(7, 40), bits)
    quantized_linear(x, *weight, bias, 7).sum().backward()
    assert_close(x.grad, dequantize_weight(*weight, 7).sum(0).expand(5, 40))
    assert bias.grad.tolist() == [5] * 7


def test_operands_that_disagree(bits):
    args = c10.ones(2, 40), *quantize_weight(c10.ones(7, 40), bits), None, 7
    x, codes, scales, columns = args[:4]
    for place, wrong in [
        (0, x[:, :30]), (0, x.long()), (0, x[0, 0]), (1, codes.float()), (2, scales.half()),
        (3, columns[:1]), (4, c10.ones(6)), (5, 65), (5, -1),
    ]:  # fmt: skip
        with pytest.raises(RuntimeError, match="quantized_linear: expected"):
            quantized_linear(*args[:place], wrong, *args[place + 1 :])
