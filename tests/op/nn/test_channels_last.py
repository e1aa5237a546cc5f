"""Images whose channels are last: the layouts of results, and their agreement with planes."""

import itertools

import pytest

import c10
import c10.nn.functional as F
from c10.op import ops

# The shapes of the image and the weight, stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((2, 3, 21, 18), (19, 3, 7, 5), 2, 3, 1, 1),  # too few channels for a vector
    ((2, 41, 19, 37), (53, 41, 3, 3), 2, 1, 1, 1),
    ((1, 16, 6, 700), (5, 16, 2, 3), (1, 2), (0, 4), (2, 3), 1),  # tiles within a row
    ((7, 74, 5, 6), (50, 37, 3, 2), 1, 1, 1, 2),  # bundles and groups
    ((1, 9, 2, 2), (3, 9, 2, 2), (3, 1), (9, 20), (7, 5), 1),  # mostly padding
    ((3, 330, 9, 13), (270, 330, 1, 1), 1, 0, 1, 1),  # one product, in blocks
    ((5, 40, 3, 3), (7, 40, 1, 1), 1, 0, 1, 1),
    ((2, 40, 2, 3), (24, 40, 1, 1), 1, 0, 1, 1),
    ((2, 32, 9, 9), (24, 16, 1, 1), 1, 0, 1, 2),
    ((2, 24, 9, 10), (40, 24, 1, 1), 2, 0, 1, 1),
    ((3, 3, 37, 45), (70, 3, 7, 7), 2, 3, 1, 1),  # runs of windows that cross images
    ((2, 70, 13, 12), (530, 70, 3, 2), (2, 1), (1, 0), (1, 3), 1),  # runs of outputs
    ((2, 3, 24, 40), (20, 3, 4, 4), 4, 0, 1, 1),  # planes that are read in place
    ((2, 40, 11, 12), (6, 20, 3, 2), 1, (1, 2), (1, 3), 2),  # a gradient found as a response
    ((2, 139, 17, 35), (139, 1, 3, 3), 1, 1, 1, 139),  # depthwise
    ((3, 21, 12, 11), (21, 1, 5, 4), (3, 2), (6, 0), (1, 2), 21),
    ((2, 9, 3, 2), (9, 1, 3, 3), 1, 2, 1, 9),  # a pixel that is shorter than a vector
    ((2, 3, 9, 40), (3, 1, 3, 3), 2, 1, 1, 3),
    ((2, 80, 13, 17), (80, 1, 3, 3), (2, 1), (1, 3), (2, 1), 80),  # taps that stay in registers
    ((1, 208, 5, 9), (208, 1, 3, 3), (1, 2), 1, 1, 208),
    ((2, 96, 11, 13), (96, 4, 3, 3), 1, 1, 1, 24),  # groups that share a vector
    ((1, 32, 9, 14), (32, 2, 2, 3), (2, 1), (0, 3), (1, 2), 16),
    ((2, 70, 21, 26), (66, 70, 3, 2), 1, (12, 30), (12, 29), 1),  # a product for each tap
    ((2, 32, 22, 27), (48, 32, 3, 3), 1, 1, 1, 1),  # Winograd's method
    ((3, 37, 19, 21), (53, 37, 3, 3), 1, (2, 0), 1, 1),
    ((2, 130, 9, 8), (200, 130, 3, 3), 1, 1, 1, 1),
]


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def is_last(tensor):
    return tensor.movedim(1, -1).is_contiguous()


def random(*shapes, dtype=c10.float32):
    generator = c10.Generator().manual_seed(0)
    return [c10.randn(shape, generator=generator).to(dtype) for shape in shapes]


def assert_near(found, wanted, tolerance=2e-5):
    assert (found - wanted).abs().max() <= tolerance * wanted.square().mean().sqrt()


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_and_its_gradients(case, dtype):
    image, weight, bias = random(*case[:2], case[1][:1], dtype=dtype)
    leaves = [tensor.requires_grad_() for tensor in (image, weight)]
    planes = F.conv2d(*leaves, bias, *case[2:])
    (outer,) = random(planes.shape, dtype=dtype)
    wanted = c10.autograd.grad(planes, leaves, outer)
    for changes in list(itertools.product([c10.clone, last], repeat=3))[1:]:
        given = [change(t) for change, t in zip(changes, (image, weight, outer), strict=True)]
        response = F.conv2d(*given[:2], bias, *case[2:])
        assert c10.equal(response, planes)
        found = c10.autograd.grad(response, given[:2], given[2])
        for pair in zip(found, wanted, strict=True):
            assert_near(*pair)
        if changes[0] is changes[2] is last:
            assert all(map(is_last, (response, *found)))


@pytest.mark.parametrize("poison", [0, c10.inf])
def test_skipping_the_padding_changes_no_result(poison):
    image, weight, bias, outer = random((2, 70, 21, 26), (66, 70, 3, 3), (66,), (2, 66, 21, 26))
    weight[3, 4, 0, 0] = outer[1, 2, 0, 0] = poison
    found = []
    for padding, width in (14, 0), (0, 14):
        leaves = [tensor.detach().requires_grad_() for tensor in (image, weight)]
        response = F.conv2d(F.pad(leaves[0], [width] * 4), leaves[1], bias, 1, padding, 14)
        with c10.autocast("cpu"):  # which must not reach the products inside the kernel
            found.append([response, *c10.autograd.grad(response, leaves, outer)])
    c10.testing.assert_close(*found, rtol=1e-4, atol=1e-3, equal_nan=True)


PAIRED = [
    ((3, 5, 37, 45), (70, 5, 7, 7), 2, 3, 1, 1),  # an odd depth
    ((2, 75, 19, 37), (34, 75, 3, 3), 2, 1, 1, 1),  # blocks of channels
    ((7, 74, 5, 6), (68, 37, 3, 2), 1, (1, 0), 1, 2),  # bundles of an odd number of windows
    ((2, 33, 21, 31), (130, 33, 1, 1), 1, 0, 1, 1),
    ((1, 16, 3, 2501), (32, 16, 2, 3), 1, (0, 4), (2, 3), 1),
]


@pytest.mark.parametrize("case", PAIRED)
def test_bfloat16_is_summed_in_float32(case):
    tensors, found = random(*case[:2], case[1][:1], dtype=c10.bfloat16), []
    for change in c10.Tensor.double, c10.clone, last:
        leaves = [change(tensor).requires_grad_() for tensor in tensors[:2]]
        response = F.conv2d(*leaves, tensors[2].to(leaves[0].dtype), *case[2:])
        outer = change(*random(response.shape, dtype=c10.bfloat16))
        found.append([response, *c10.autograd.grad(response, leaves, outer)])
    assert c10.equal(found[1][0], found[2][0])
    for exact, *results in zip(*found, strict=True):
        for result in results:
            c10.testing.assert_close(result.double(), exact, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("case", CONVOLUTIONS[1::2])
def test_a_transposed_convolution_adds_its_bias(case):
    image, weight, bias = random(*case[:2], case[0][1:2])
    response = F.conv2d(image, weight, None, *case[2:])
    settings = bias, *case[2:4], 0, case[5], case[4]
    found = F.conv_transpose2d(last(response), weight, *settings)
    assert is_last(found)
    assert_near(found, F.conv_transpose2d(response, weight, *settings))


LAYERS = {
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "dilated max_pool": lambda x: F.max_pool2d(x, 2, 1, 1, 2),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, (1, 2), 1, count_include_pad=False),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, (3, 4)),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, (5, 2)),
    "batch_norm": lambda x: F.batch_norm(x, *random(x.shape[1:2]), x.new_ones(x.shape[1]) / 3),
    "relu": F.relu,
}


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.bfloat16])
@pytest.mark.parametrize("channels", [3, 21, 32])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_the_layout_and_the_bits(name, channels, dtype):
    (image,) = random((2, channels, 11, 30), dtype=dtype)
    image[1, 2, 3, 4] = c10.nan if "max" in name else 0
    results = []
    for change in c10.clone, last:
        given = change(image).requires_grad_()
        result = LAYERS[name](given) if dtype.itemsize == 4 or name != "batch_norm" else given * 2
        outer = change(c10.arange(result.numel()).view(result.shape).remainder(7).to(dtype))
        results.append([result, *c10.autograd.grad(result, given, outer)])
    assert all(map(is_last, results[1]))
    c10.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(3, 5, 6, 7), (4, 70, 19, 23), (2, 16, 3, 4, 5)])
def test_batch_norm_in_training(shape):
    image, outer, weight, bias = random(shape, shape, shape[1:2], shape[1:2])
    results = []
    for change in c10.clone, last:
        leaves = [t.detach().requires_grad_() for t in (change(image + 100), weight, bias)]
        running = c10.zeros(shape[1]), c10.ones(shape[1])
        result = F.batch_norm(leaves[0], *running, *leaves[1:], training=True)
        results.append([result, *c10.autograd.grad(result, leaves, change(outer)), *running])
    assert all(map(is_last, results[1][:2]))
    for pair in zip(*results, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [c10.bfloat16, c10.float16])
def test_batch_norm_of_16_bit_planes_is_rounded_once(dtype, training):
    image, outer = random((3, 37, 19, 23), (3, 37, 19, 23), dtype=dtype)
    results = []
    for wide in dtype, c10.float32:
        leaves = [t.detach().requires_grad_() for t in (image.to(wide), *random((37,), (37,)))]
        running = c10.linspace(-1, 1, 37), c10.linspace(1, 2, 37)
        result = F.batch_norm(leaves[0], *running, *leaves[1:], training=training)
        grads = c10.autograd.grad(result, leaves, outer.to(wide)) if training else (result,)
        results.append([result.to(dtype), grads[0].to(dtype), *grads[1:], *running])
    c10.testing.assert_close(*results, rtol=0, atol=0)


def test_the_indices_of_maxima_count_pixels():
    (volume,) = random((2, 19, 4, 10, 8))
    for image, pool, unpool in [
        (volume[:, :, 0], F.max_pool2d, F.max_unpool2d),
        (volume, F.max_pool3d, F.max_unpool3d),
    ]:
        wanted, found = (pool(x, 2, return_indices=True) for x in (image, last(image)))
        assert all(map(c10.equal, found, wanted)) and all(map(is_last, found))
        assert c10.equal(unpool(*found, 2), unpool(*wanted, 2))
        spread = (ops.max_pool_backward(*pair, image.shape[2:]) for pair in (found, wanted))
        assert c10.equal(*spread)


def calls(library, x):
    functional, dims, channels = library.nn.functional, x.ndim - 2, x.shape[1]
    weight = library.ones(channels, channels, *[2] * dims)
    for w in [weight, last(weight)][:dims]:
        yield getattr(functional, f"conv{dims}d")(x, w)
        yield getattr(functional, f"conv_transpose{dims}d")(x, w)
    if dims > 1:
        yield functional.batch_norm(x, None, None, training=True)
        yield functional.batch_norm(x, *library.ones(2, channels))
        yield functional.group_norm(x, 2)
        yield functional.instance_norm(x)
        yield getattr(functional, f"max_pool{dims}d")(x, 2)
    if dims == 2:
        yield functional.avg_pool2d(x, 2)
        yield functional.adaptive_max_pool2d(x, 2)
        yield functional.conv2d(x[0], weight)


@pytest.mark.parametrize("shape", [(2, 4, 9), (2, 4, 6, 9), (1, 4, 6, 9), (2, 4, 5, 6, 9)])
def test_results_have_pytorchs_layouts(shape):
    torch = pytest.importorskip("torch")
    for change in lambda x: x, last, lambda x: last(x)[..., ::2], lambda x: x.mT:
        ours, theirs = (
            [is_last(result) for result in calls(library, change(library.ones(shape)))]
            for library in (c10, torch)
        )
        assert ours == theirs
