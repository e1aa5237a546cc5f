"""Single convolutions of the kinds that well-known models use, in both layouts."""

import numpy as np
import pytest

pytestmark = pytest.mark.peers("torch")

# The shapes of the image and the weight, and any settings. The padding is half the kernel.
LAYERS = {
    "7x7 stem": ((4, 3, 224, 224), (64, 3, 7, 7), {"stride": 2}),
    "3x3": ((4, 128, 28, 28), (128, 128, 3, 3), {}),
    "3x3, stride 2": ((4, 128, 28, 28), (256, 128, 3, 3), {"stride": 2}),
    "3x3, dilation 4": ((2, 128, 33, 33), (128, 128, 3, 3), {"dilation": 4}),
    "3x3 in 32 groups": ((4, 256, 28, 28), (256, 8, 3, 3), {"groups": 32}),
    "3x3 to 3 channels": ((2, 64, 96, 96), (3, 64, 3, 3), {}),
    "5x5 on small images": ((64, 16, 12, 12), (32, 16, 5, 5), {}),
    "1x1": ((4, 256, 28, 28), (128, 256, 1, 1), {}),
    "1x1, widening": ((4, 24, 56, 56), (144, 24, 1, 1), {}),
    "1x1, stride 2": ((4, 256, 28, 28), (512, 256, 1, 1), {"stride": 2}),
    "depthwise 3x3": ((4, 144, 56, 56), (144, 1, 3, 3), {"groups": 144}),
    "depthwise 3x3, stride 2": ((4, 96, 56, 56), (96, 1, 3, 3), {"groups": 96, "stride": 2}),
    "depthwise 7x7": ((4, 384, 14, 14), (384, 1, 7, 7), {"groups": 384}),
    "1-d": ((1, 384, 1500), (384, 384, 3), {"stride": 2}),
    "1-d depthwise": ((4, 256, 500), (256, 1, 31), {"groups": 256}),
}
CASES = [
    (name, layout)
    for name, (image, *_) in LAYERS.items()
    for layout in ("contiguous_format", "channels_last")[: len(image) - 2]
]


@pytest.mark.parametrize("with_gradients", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("name, layout", CASES)
def test_layer(race, name, layout, with_gradients, library, seed):
    *shapes, settings = LAYERS[name]
    random, layout_of = np.random.default_rng(seed), getattr(library, layout)
    leaves = [
        library.from_numpy(random.standard_normal(shape, "f"))
        .to(memory_format=layout_of)
        .requires_grad_(with_gradients)
        for shape in shapes
    ]
    convolve = getattr(library, f"conv{len(shapes[0]) - 2}d")
    settings = {"padding": shapes[1][-1] // 2 * settings.get("dilation", 1), **settings}
    case = name + ", channels last" * (layout == "channels_last")
    if not with_gradients:
        return race("convolutions", case, lambda: convolve(*leaves, **settings))
    response = convolve(*leaves, **settings)
    outer = response.detach().clone()

    def gradients():
        return library.autograd.grad(response, leaves, outer, retain_graph=True)

    race("gradients of convolutions", case, gradients)
