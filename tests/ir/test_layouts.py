"""Plans put the channels last between convolutions, and still give eager code's bits."""

import pytest

import c10
from c10 import nn
from c10.nn import functional as F


@pytest.fixture(autouse=True)
def _without_gradients():
    c10.manual_seed(0)
    with c10.no_grad():
        yield


def layouts(function, *inputs):
    """For each convolution in the plan, whether its image has the channels last."""
    traced = c10.jit.trace(function, inputs)
    for _ in range(4):
        found, wanted = traced(*inputs), function(*inputs)
        c10.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert traced.stats["hits"] >= 3
    parts = [part for node in traced.graph_for(*inputs).nodes for part in node.parts or [node]]
    return [part.args[0].strides[1] == 1 for part in parts if part.name == "convolution"]


def block(inputs, outputs, size, stride=1, groups=1):
    norm = nn.BatchNorm2d(outputs).eval()
    for values in norm.running_mean, norm.running_var, norm.weight, norm.bias:
        values.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups), norm)


@pytest.mark.parametrize("poison", [0, c10.inf])
@pytest.mark.parametrize("width", [32, 43, 136])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_network_keeps_its_channels_last(batch, width, poison):
    stem, first, second = block(3, width, 5), block(width, width, 3), block(width, width, 3)
    rest = nn.Sequential(
        block(width, 90, 1), nn.ReLU6(True), block(90, 90, 3, 2, 90), nn.SiLU(),
        block(90, 50, 3, 2), nn.AvgPool2d(2, 1), block(50, 20, 1),
    )  # fmt: skip

    def network(x):
        x = F.max_pool2d(stem(x).relu_(), 3, 2, 1)
        x = (second(first(x).relu()) + x).relu_()
        return rest(x * x.mean((2, 3), keepdim=True).nan_to_num().sigmoid())

    image = c10.randn(batch, 3, 41, 46)
    image[0, 1, 2, 3] = poison
    assert layouts(network, image) == [False] + [True] * 6


CHAINS = {
    "a clamp": lambda y, other, norm: F.relu6(y),
    "a residual": lambda y, other, norm: other + y,
    "all three": lambda y, other, norm: (norm(y) + other).clamp(-1, 2),
    "more after them": lambda y, other, norm: F.silu(norm(y).relu()) * other,
    "another order": lambda y, other, norm: norm(y.relu()) + other,
}


@pytest.mark.parametrize(
    "width, size, groups",
    [(42, 1, 1), (42, 3, 1), (42, 2, 2), (42, 5, 42), (48, 3, 48), (64, 3, 16)],
)
@pytest.mark.parametrize("name", CHAINS)
def test_what_a_tile_applies_to_its_sums(name, width, size, groups):
    convolve, norm = block(width, width, size, 1, groups)
    image = c10.randn(2, width, 19, 22).to(memory_format=c10.channels_last)
    other = c10.randn_like(convolve(image))
    other[1, 2, 3, 4] = c10.nan
    assert layouts(lambda x, y: CHAINS[name](convolve(x), y, norm), image, other) == [True]


@pytest.mark.parametrize("side", [7, 14])
def test_winograds_method_on_kept_filters_and_few_tiles(side):
    convolve, norm = block(200, 150, 3)
    image = c10.randn(1, 200, side, side).to(memory_format=c10.channels_last)
    other, chain = c10.randn_like(convolve(image)), CHAINS["more after them"]
    assert layouts(lambda x, y: chain(convolve(x), y, norm), image, other) == [True]


USES = {
    "read through a view": (lambda y: y[:, 3:, ::2] * 2, True),
    "read in memory order": (lambda y: y.as_strided((50,), (7,), 3) + 1, True),
    "summed": (lambda y: y.sum((0, 2)), True),
    "returned": (lambda y: y, False),
    "returned as a view": (lambda y: y.flatten(1), False),
    "written through a view": (lambda y: y[:, 2].zero_().sum(), False),
}


@pytest.mark.parametrize("name", USES)
def test_other_uses_of_an_image(name):
    first, second, (use, moves) = block(4, 16, 3), block(16, 8, 3), USES[name]

    def network(x):
        y = first(x).relu()
        return use(y), second(y)

    assert layouts(network, c10.randn(2, 4, 9, 10)) == [False, moves]


def test_an_image_that_is_added_to_an_argument_stays():
    first, second = block(16, 16, 3), block(16, 8, 3)
    assert layouts(lambda x: second(first(x) + x), c10.randn(2, 16, 9, 10)) == [False, False]


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
@pytest.mark.parametrize(("length", "width"), [(5, 7), (70, 130)])
def test_a_transposed_residual_stream_gets_dense_rows(length, width, norm):
    weight = c10.randn(width, width) / width

    def function(x):
        x = x.mT
        for _ in range(4):
            x = x + norm(x, (width,)) @ weight
        return x

    x = c10.randn(2, width, length)
    assert layouts(function, x) == []
    nodes = c10.jit.trace(function).graph_for(x).nodes
    rows = [node.inputs[0].strides[-1] for node in nodes if node.name.endswith("_norm")]
    assert rows == [length, 1, 1, 1]
