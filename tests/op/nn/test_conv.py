import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.op import ops

# The shapes of the image and the weight, stride, padding, dilation and groups.
SMALL = [
    ((2, 2, 5, 4), (3, 2, 3, 2), (1, 1), (1, 1), (1, 1), 1),
    ((1, 4, 6, 5), (4, 2, 2, 2), (2, 3), (0, 2), (2, 1), 2),
    ((2, 3, 3, 3), (2, 3, 1, 1), (1, 1), (0, 0), (1, 1), 1),
]
CASES = [
    *SMALL,
    ((9, 3, 28, 28), (16, 3, 3, 3), (1, 1), (1, 1), (1, 1), 1),
    ((2, 6, 19, 41), (6, 1, 3, 5), (2, 2), (1, 2), (1, 1), 6),
    ((2, 3, 130, 75), (3, 1, 3, 3), (1, 1), (1, 1), (1, 1), 3),  # depthwise, in several tiles
    ((3, 2, 7, 7), (2, 1, 7, 7), (1, 1), (3, 3), (1, 1), 2),
    ((2, 2, 5, 18), (2, 1, 2, 3), (1, 1), (4, 21), (3, 2), 2),
    ((1, 2, 1, 40001), (2, 1, 1, 4), (1, 2), (0, 3), (1, 1), 2),
    ((2, 2, 9, 35), (2, 1, 1, 1), (1, 1), (0, 0), (1, 1), 2),
    ((3, 21, 7, 9), (21, 1, 3, 3), (1, 1), (1, 1), (1, 1), 21),  # a channel in each lane
    ((2, 16, 12, 11), (16, 1, 5, 4), (3, 2), (6, 0), (1, 2), 16),
    ((2, 3, 30, 41), (5, 3, 8, 7), (4, 3), (0, 0), (1, 1), 1),  # patches by transposition
    ((5, 3, 23, 37), (4, 3, 5, 11), (4, 4), (6, 13), (2, 1), 1),
    ((1, 2, 1, 9001), (3, 2, 1, 10), (1, 5), (0, 0), (1, 2), 1),
    ((7, 74, 5, 6), (150, 37, 3, 3), (1, 1), (1, 1), (1, 1), 2),  # bundles, in blocks of channels
    ((3, 70, 5, 6), (75, 70, 3, 3), (1, 1), (1, 1), (1, 1), 1),  # in shares of the outputs
    ((1, 40, 33, 30), (70, 40, 3, 3), (1, 1), (0, 1), (1, 2), 1),  # several tiles
    ((3, 130, 1, 700), (2, 130, 1, 3), (1, 2), (0, 1), (1, 1), 1),  # tiles within a row
    ((2, 300, 20, 20), (132, 150, 1, 1), (1, 1), (0, 0), (1, 1), 2),
    ((1, 1, 2, 2), (1, 1, 2, 2), (3, 1), (9, 20), (7, 5), 1),  # mostly padding
    ((0, 2, 4, 4), (2, 2, 3, 3), (1, 1), (0, 0), (1, 1), 1),
]


@pytest.fixture(autouse=True)
def _direct_method():
    """These tests count on exact sums of integers."""
    c10.set_winograd_enabled(False)
    yield
    c10.set_winograd_enabled(True)


def integers(shape, dtype="float64"):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def patches(image, kernel, stride, padding, dilation):
    """(batch, channels, rows, columns, *kernel)."""
    padded = np.pad(image, [(0, 0), (0, 0), *[(amount, amount) for amount in padding]])
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    windows = sliding_window_view(padded, spans, (2, 3))
    return windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolved(image, weight, stride, padding, dilation, groups):
    windows = patches(image, weight.shape[2:], stride, padding, dilation)
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.hstack([np.einsum("nchwij,ocij->nohw", x, w, optimize=True) for x, w in parts])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64"])
@pytest.mark.parametrize("case", CASES)
def test_convolution(case, dtype):
    image, weight, bias = integers(case[0]), integers(case[1]), integers(case[1][:1])
    expected = convolved(image, weight, *case[2:]) + bias[:, None, None]
    tensors = [c10.from_numpy(np.asfortranarray(x, dtype)) for x in (image, weight, bias)]
    result = c10.conv2d(*tensors, *case[2:])
    np.testing.assert_array_equal(result.numpy(), expected.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_definitions_and_are_adjoints(case, dtype):
    image, weight = (c10.from_numpy(integers(shape, dtype)) for shape in case[:2])
    forward = c10.conv2d(image, weight, None, *case[2:])
    response = c10.from_numpy(integers(tuple(forward.shape), dtype))
    bias = c10.from_numpy(integers(case[0][1:2], dtype))
    total = np.vdot(forward.double().numpy(), response.numpy())
    for op, given, partner in [
        (ops.convolution, (image, weight, None, tuple(forward.shape[2:])), response),
        (ops.convolution_transpose, (response, weight, None, case[0][2:]), image),
        (ops.convolution_transpose, (response, weight, bias, case[0][2:]), None),
        (ops.convolution_backward_weight, (image, response, case[1][2:]), weight),
    ]:
        result = op(*given, *case[2:]).double().numpy()
        np.testing.assert_array_equal(result, op.apply_definition((*given, *case[2:])).numpy())
        assert partner is None or np.vdot(result, partner.numpy()) == total


def test_sequences_unbatched_inputs_and_named_padding():
    x, weight = c10.arange(5.0)[None], c10.tensor([[[1.0, 10.0]]])
    assert c10.conv1d(x, weight, padding="valid").tolist() == [[10, 21, 32, 43]]
    assert c10.conv1d(x, weight, padding="same").tolist() == [[10, 21, 32, 43, 4]]
    assert c10.conv1d(x, weight, padding="same", dilation=2).tolist() == [[10, 20, 31, 42, 3]]
    spread = c10.conv_transpose1d(x[:, 1:3], weight, stride=3, output_padding=1)
    assert spread.tolist() == [[1, 10, 0, 2, 20, 0]]


@pytest.mark.parametrize("case", CASES)
def test_same_bits_on_any_thread_count(case):
    random = np.random.default_rng(0)
    inputs = [c10.tensor(random.random(s, "float32"), requires_grad=True) for s in case[:2]]
    results = set()
    for threads in (1, 2, 9):
        c10.set_num_threads(threads)
        response = c10.conv2d(*inputs, None, *case[2:])
        found = response.detach(), *c10.autograd.grad(response, inputs, response.detach())
        results.add(b"".join(tensor.numpy().tobytes() for tensor in found))
    assert len(results) == 1


@pytest.mark.parametrize("case", SMALL)
def test_derivatives(case):
    stride, padding, dilation, groups = case[2:]

    def there_and_back(image, weight, bias):
        response = c10.conv2d(image, weight, bias, *case[2:])
        return c10.conv_transpose2d(response, weight, None, stride, padding, 0, groups, dilation)

    inputs = [c10.tensor(integers(s), requires_grad=True) for s in (*case[:2], case[1][:1])]
    assert gradcheck(there_and_back, inputs) and gradgradcheck(there_and_back, inputs)


def test_unfold_and_fold():
    image, settings = integers((2, 3, 6, 7)), ((2, 3), (2, 1), (1, 0), (1, 2))
    expected = patches(image, settings[0], *settings[:0:-1]).transpose(0, 1, 4, 5, 2, 3)
    columns = ops.im2col(c10.tensor(image), *settings)
    np.testing.assert_array_equal(columns.numpy(), expected.reshape(2, 18, -1))
    folded = ops.col2im(columns, (6, 7), *settings)
    assert np.vdot(folded.numpy(), image) == np.vdot(expected, expected)
    assert gradcheck(lambda x: ops.im2col(x, *settings), c10.tensor(image[0], requires_grad=True))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: c10.conv2d(x[0, 0], w),
        lambda x, w: c10.conv2d(x, w[0]),
        lambda x, w: c10.conv2d(x[:, :1], w),
        lambda x, w: c10.conv2d(x, w.double()),
        lambda x, w: c10.conv2d(x, w, c10.ones(3)),
        lambda x, w: c10.conv2d(x, w, stride=0),
        lambda x, w: c10.conv2d(x, w, stride=(1, 1, 1)),
        lambda x, w: c10.conv2d(x, w, padding=-1),
        lambda x, w: c10.conv2d(x, w, padding=2**62),
        lambda x, w: c10.conv2d(x, w, padding="full"),
        lambda x, w: c10.conv2d(x, w, padding="same", stride=2),
        lambda x, w: c10.conv2d(x, w, dilation=3),
        lambda x, w: c10.conv2d(x, w, groups=0),
        lambda x, w: c10.conv_transpose2d(x, w, output_padding=1),
        lambda x, w: c10.conv_transpose2d(x, w, padding=5),
        lambda x, w: ops.col2im(x[0], (5, 5), 2),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(RuntimeError, match=r"^\w+: expected"):
        call(c10.ones(1, 2, 5, 5), c10.ones(2, 2, 3, 3))
