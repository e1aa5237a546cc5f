"""3x3 convolutions that are large enough for Winograd's method, against the direct one."""

import pytest

import c10
import c10.nn.functional as F

# The batch, channels, outputs, height, width and padding.
CASES = [
    (1, 64, 64, 56, 56, 1),
    (3, 37, 53, 19, 33, 1),
    (2, 130, 200, 9, 8, 1),  # The tiles are mapped whole, and the filters in blocks.
    (9, 96, 160, 14, 13, 0),
    (2, 33, 48, 30, 61, (2, 0)),
    (40, 48, 40, 25, 26, 2),  # Tasks sum the weight's gradient apart.
    (1, 270, 150, 7, 7, 1),  # So few tiles that the mapped filters stay in registers.
    (1, 200, 130, 8, 11, 1),
    (5, 70, 290, 25, 26, 1),  # The weight's gradient takes several rounds.
    (7, 20, 270, 25, 26, 1),  # The outputs are found in groups.
]


def results(image, weight, bias, padding):
    leaves = [tensor.detach().requires_grad_() for tensor in (image, weight, bias)]
    response = F.conv2d(*leaves, padding=padding)
    outer = c10.randn(response.shape, generator=c10.Generator().manual_seed(1)).to(image.dtype)
    return response.detach(), *c10.autograd.grad(response, leaves[:2], outer)


def operands(batch, channels, outputs, height, width):
    c10.manual_seed(0)
    shapes = (batch, channels, height, width), (outputs, channels, 3, 3), (outputs,)
    return [c10.randn(shape) for shape in shapes]


@pytest.mark.parametrize("case", CASES)
def test_the_error_is_within_the_stated_bound(case):
    tensors = operands(*case[:5])
    exact = results(*(tensor.double() for tensor in tensors), case[5])
    for found, wanted in zip(results(*tensors, case[5]), exact, strict=True):
        assert (found - wanted).abs().max() < 2e-5 * wanted.square().mean().sqrt()
        assert (found - wanted).norm() < 1.2e-6 * wanted.norm()


@pytest.mark.parametrize("layout", [c10.contiguous_format, c10.channels_last])
@pytest.mark.parametrize("case", CASES[1:9])
def test_bfloat16_is_float32_rounded_once(case, layout):
    image, weight, bias = (tensor.bfloat16() for tensor in operands(*case[:5]))
    image, weight = image.to(memory_format=layout), weight.to(memory_format=layout)
    found = []
    for dtype in c10.bfloat16, c10.float32:
        leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (image, weight)]
        response = F.conv2d(*leaves, bias.to(dtype), padding=case[5])
        gradients = c10.autograd.grad(response, leaves, response.detach().bfloat16().to(dtype))
        found.append([tensor.bfloat16() for tensor in (response, *gradients)])
    assert all(map(c10.equal, *found))


def test_a_transposed_convolution_adds_its_bias():
    image, weight, bias = operands(2, 48, 48, 20, 21)
    found = F.conv_transpose2d(image, weight, bias)
    wanted = F.conv_transpose2d(image.double(), weight.double(), bias.double())
    assert (found - wanted).abs().max() < 2e-5 * wanted.std()


@pytest.mark.parametrize("dtype", [c10.float32, c10.bfloat16])
@pytest.mark.parametrize("value", [c10.inf, c10.nan])
def test_a_value_that_is_not_finite_stays_under_its_filter(value, dtype):
    image, weight, bias = (tensor.to(dtype) for tensor in operands(2, 48, 48, 20, 21))
    image[1, 5, 9, 10] = value
    response, _, weight_grad = results(image, weight, bias, 1)
    assert (~response.isfinite()).sum() == 9 * 48
    assert not response[1, :, 8:11, 9:12].isfinite().any()
    assert (~weight_grad.isfinite()).sum() == 9 * 48


@pytest.mark.parametrize("case", [*CASES[:3], (4, 32, 32, 30, 30, 1), CASES[5]])
def test_the_bits_are_the_same_on_any_number_of_threads(case):
    tensors, before, found = operands(*case[:5]), c10.get_num_threads(), []
    try:
        for threads in 1, 3:
            c10.set_num_threads(threads)
            found.append(results(*tensors, case[5]))
    finally:
        c10.set_num_threads(before)
    assert all(map(c10.equal, *found))


def test_switched_off_it_leaves_sums_of_integers_exact():
    image, weight, _ = (tensor.round() for tensor in operands(2, 48, 48, 20, 21))
    exact = F.conv2d(image.double(), weight.double()).float()
    assert c10.is_winograd_enabled() and not c10.equal(F.conv2d(image, weight), exact)
    c10.set_winograd_enabled(False)
    try:
        assert c10.equal(F.conv2d(image, weight), exact)
    finally:
        c10.set_winograd_enabled(True)


@pytest.mark.parametrize("layout", [c10.contiguous_format, c10.channels_last])
def test_an_overflow_among_the_points_does_not_reach_the_result(layout):
    image, weight, _ = operands(2, 48, 48, 20, 21)
    image[0, 7, 5:7, 9:11] = 3e38
    found = F.conv2d(image.to(memory_format=layout), weight / 100)
    assert found.isfinite().all()
