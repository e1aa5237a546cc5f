import math

import pytest

import c10
import c10.nn.functional as F
from c10.testing import assert_close

ROW = c10.tensor([[[[1.0, 2.0, 4.0, 8.0]]]])


def along_row(pixels, **options):
    x = c10.tensor(pixels) / 1.5 - 1
    grid = c10.stack([x, c10.zeros_like(x)], -1)[None, None]
    return F.grid_sample(ROW, grid, align_corners=True, **options).flatten().tolist()


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [(mode, (2, 3, 4, 5)) for mode in ("bilinear", "nearest", "bicubic")]
    + [("bilinear", (2, 1, 3, 4, 5)), ("nearest", (2, 1, 1, 4, 5))],
)
def test_the_identity_and_a_mirror(mode, shape, align):
    x, dims = c10.randn(shape, dtype=c10.float64), len(shape) - 2
    theta = c10.eye(dims, dims + 1, dtype=c10.float64).repeat(2, 1, 1)
    theta[1, 0, 0] = -1
    found = F.grid_sample(x, F.affine_grid(theta, shape, align), mode, "zeros", align)
    assert_close(found, c10.stack([x[0], x[1].flip(-1)]))


def test_each_padding():
    pixels = [-1.5, -0.5, 1.25, 3.5]
    assert along_row(pixels) == pytest.approx([0, 0.5, 2.5, 4])
    assert along_row(pixels, padding_mode="border") == pytest.approx([1, 1, 2.5, 8])
    assert along_row(pixels, padding_mode="reflection") == pytest.approx([3, 1.5, 2.5, 6])
    assert along_row([1.5], mode="bicubic") == pytest.approx([0.59375 * 6 - 0.09375 * 9])


def test_points_and_pixels_that_are_not_finite():
    assert along_row([math.inf, -1e30]) == [0, 0]
    assert along_row([math.inf], padding_mode="border") == [8]
    assert math.isnan(along_row([math.nan])[0])
    assert along_row([math.nan], mode="nearest") == [0]
    for padding in "border", "reflection":
        assert along_row([math.nan], padding_mode=padding) == [1]
    image = c10.full((1, 1, 2, 2), math.nan)
    assert F.grid_sample(image, c10.full((1, 1, 1, 2), 9.0)).item() == 0


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"grid_sample: .* got 'linear'"):
        F.grid_sample(ROW, c10.zeros(1, 1, 1, 2), "linear")
    with pytest.raises(RuntimeError, match=r"grid_sample: .* \(2, 1, 1, 2\)"):
        F.grid_sample(ROW, c10.zeros(2, 1, 1, 2))
    with pytest.raises(ValueError, match="affine_grid"):
        F.affine_grid(c10.zeros(1, 2, 2), (1, 1, 2, 2))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "dims"), [("bilinear", 2), ("bilinear", 3), ("nearest", 3), ("bicubic", 2)]
)
def test_the_kernels_agree_with_the_definitions(mode, dims, padding):
    c10.manual_seed(0)
    x = c10.randn(2, 3, *(5, 1, 4)[-dims:], dtype=c10.float64)
    grid = c10.randn(2, *(2, 9, 11)[-dims:], dims, dtype=c10.float64) * 2
    grid.view(-1)[:40:8] = c10.tensor([math.nan, math.inf, -math.inf, -1, 1])
    forward, backward = c10.op.ops.grid_sample_forward, c10.op.ops.grid_sample_backward
    for align in False, True:
        args = x, grid, mode, padding, align
        assert_close(forward(*args), forward.apply_definition(args), equal_nan=True)
        args = c10.randn_like(forward(*args)), x, grid.nan_to_num(0, 9, -9), *args[2:]
        assert_close(backward(*args), backward.apply_definition(args))
