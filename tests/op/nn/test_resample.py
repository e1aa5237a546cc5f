"""Padding from inside and resizing, against NumPy and PyTorch."""

import numpy as np
import pytest

import c10
from c10.nn import functional as F

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def values(shape, dtype="float32"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("mode", NUMPY_MODES)
@pytest.mark.parametrize(
    ("shape", "pad"),
    [((2, 5), (4, 0)), ((9, 7, 40, 37), (2, 3, 0, 5)), ((2, 3, 4, 70), (1, 1, 3, 2, 0, 2))],
)
def test_padding_and_its_gradient(shape, pad, mode):
    widths = [(0, 0)] * (len(shape) - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][
        ::-1
    ]
    for dtype in "uint8", "float16", "float32", "int64":
        a = values(shape, dtype)
        for laid_out in a, np.asfortranarray(a):
            padded = F.pad(c10.from_numpy(laid_out), pad, mode)
            np.testing.assert_array_equal(padded.numpy(), np.pad(a, widths, NUMPY_MODES[mode]))
    x = c10.zeros(shape, requires_grad=True)
    sources = np.pad(np.arange(x.numel()).reshape(shape), widths, NUMPY_MODES[mode])
    grad = values(sources.shape)
    F.pad(x, pad, mode).backward(c10.from_numpy(grad))
    np.testing.assert_array_equal(x.grad.flatten(), np.bincount(sources.flat, grad.flat))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(50,), (3, 20), (70, 9, 45), (600, 33)])
def test_resampling_is_a_sparse_matrix(shape, dtype):
    rng = np.random.default_rng(0)
    for dim, size in enumerate(shape):
        sources, weights = rng.integers(-2, size + 2, (3, 17)), rng.integers(-3, 4, (3, 17))
        matrix = np.zeros((17, size), dtype)
        np.add.at(matrix, (np.arange(17), sources.clip(0, size - 1)), weights)
        taps = c10.tensor(sources), c10.tensor(weights.astype(dtype))
        a = values(shape, dtype)
        for spreads, factor in (False, matrix), (True, matrix.T):
            result = c10.op.ops.resample(c10.tensor(a), dim, *taps, size, spreads)
            a = np.moveaxis(np.tensordot(factor, a, (1, dim)), 0, dim)
            np.testing.assert_array_equal(result.numpy(), a)


def test_interpolation_by_hand():
    x = c10.tensor([[[0.0, 4.0]]])
    assert F.interpolate(x, 3).tolist() == [[[0, 0, 4]]]
    assert F.interpolate(x, scale_factor=2, mode="linear").tolist() == [[[0, 1, 3, 4]]]
    assert F.interpolate(x, 3, mode="linear", align_corners=True).tolist() == [[[0, 2, 4]]]
    assert F.interpolate(x, 1, mode="area").item() == 2


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")),
        *({"mode": mode, "align_corners": True} for mode in ("bilinear", "bicubic")),
        *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
    ],
    ids=str,
)
def test_interpolation_against_pytorch(options):
    torch = pytest.importorskip("torch")
    image = values((2, 3, 13, 22))
    for size in [
        {"size": (31, 7)},
        {"size": (1, 22)},
        {"scale_factor": (0.37, 1.6)},
        {"scale_factor": (1.05, 2)},
        {"scale_factor": (1.05, 1.01)},
    ]:
        expected = torch.nn.functional.interpolate(torch.from_numpy(image), **size, **options)
        actual = F.interpolate(c10.from_numpy(image), **size, **options)
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-3)


def test_infinities_and_signs_survive():
    line = c10.tensor([[[1.0, c10.inf, 3, 4]]])
    assert F.interpolate(line, 2, mode="area").tolist() == [[[c10.inf, 3.5]]]
    assert F.pad(line, (1, 0), value=-0.0)[0, 0, 0].signbit()


def test_a_line_too_long_for_float32_positions():
    line = c10.ones(1).expand(1, 1, 1, 2**24 + 4)
    assert F.interpolate(line, (1, 2), mode="bicubic", align_corners=True).tolist() == [[[[1, 1]]]]
