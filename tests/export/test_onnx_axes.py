"""A dynamic axis is right for every size, or refused."""

import builtins
import math
import sys
from functools import partial

import numpy as np
import pytest

import c10
from c10 import nn
from c10.distributions import Normal
from c10.export import ExportError
from c10.export.capturing import tensors_in
from c10.nn import functional as F
from c10.testing import assert_close

BOTH = {"input_0": {0: "batch", 1: "length"}}
SIZES = [(1, 1), (1, 6), (5, 1), (2, 9), (3, 6), (11, 77), (6, 6), (2, 300)]
TABLE = c10.linspace(-1, 1, 512 * 4).view(512, 4)


def written_to(x):
    y = x.new_zeros(x.shape[0], x.shape[1] + 1, 4)
    y[:, 1:] = x
    y[:, -1, ::2] *= 3
    return y


def causal(x):
    assert len(x) < 5_000_000
    n = x.size(1)
    mask = c10.ones(n, n, dtype=c10.bool).tril() if n > 1 else None
    return F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], mask)


RIGHT = {
    "view": lambda x: x.view(x.size(0), -1).view(len(x) * x.shape[1], 2, 2),
    "transposed": lambda x: x.transpose(0, 1).reshape(x.shape[1], x.shape[0], 2, 2).flatten(1),
    "mean by hand": lambda x: x.sum(0) / x.shape[0] + x.sum() / x.numel() + x.var(2).mean(),
    "scales": lambda x: x / math.sqrt(x.shape[1]) + x * (1 / (len(x) + 1)) - x.shape[1] ** 0.5,
    "positions": lambda x: x + TABLE[: x.shape[1]] + c10.arange(x.shape[1])[:, None] / 100,
    "halves": lambda x: (
        x[:, : (x.shape[1] + 1) // 2],
        x[:, x.shape[1] - 1],
        x[:, -3:],
        x[:, :100],
    ),
    "padded to 8": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 8)).unflatten(1, (-1, 8)).sum(2),
    "sizes as data": lambda x: (c10.tensor(x.shape[:2]) * 2, x.shape[1] - 1, x.expand(2, *x.shape)),
    "broadcast": lambda x: x[:, :, None] * x[:, None] + x.new_ones(len(x), 1, 1, 1),
    "sorted": lambda x: (x.sort(1)[0], x.flip(1).cumsum(1), x.argmax(1), x.repeat(2, 1, 1)),
    "same check": lambda x: x * 2 if x.shape[2] == 4 and x.shape[1] <= x.numel() else x,
    "eye": lambda x: x @ x.mT + c10.eye(x.shape[1]),
    "fixed mask": lambda x: x.permute(2, 0, 1)[TABLE[0] > -0.999].sum(0).view(-1),
    "written to": written_to,
    "causal": causal,
    "fixed size": lambda x: x * np.sqrt(x.shape[2]) + sum(range(int(x.size(-1)))),
    "an int": lambda x: x.view(len(x), -1) if isinstance(x.shape[0], int) else None,
    "message": lambda x: print(f"a shape of {x.shape}") or x,
    "no such size": lambda x: x.view(x.shape[:1] + (-1,))[: min(len(x), sys.maxsize)],  # noqa: RUF005
    "overflow check": lambda x: x.flatten(1) if x.numel() < 2**31 else 1 / 0,
    "distribution": lambda x: Normal(x, 2.0).expand((2, *x.shape)).log_prob(x + 1),
}


@pytest.mark.parametrize("name", RIGHT)
def test_it_is_right_at_every_size(name, to_onnx):
    example = c10.randn(*((1, 6) if name in ("view", "broadcast") else (4, 4)), 4)
    run = to_onnx(RIGHT[name], (example,), dynamic_axes=BOTH)
    for sizes in SIZES:
        x = c10.randn(*sizes, 4)
        want = RIGHT[name](x)
        want = [c10.as_tensor(part) for part in (want if type(want) is tuple else [want])]
        assert_close(run(x), want, rtol=1e-4, atol=1e-4)


def with_hook(x):
    with c10.enable_grad():
        x = x.detach().requires_grad_()
        (y := x * x).register_hook(lambda grad: grad * 2 if len(grad) == 77 else grad)
        return c10.autograd.grad(y.sum(), x)


FACTORS = {77: 2}
WRONG = {
    "threshold": lambda x: x * 2 if x.shape[1] > 700 else x,
    "far threshold": lambda x: x * 2 if len(x) > 50_000_000 else x,
    "one size": lambda x: x + 1 if x.size(1) == 77 else x,
    "one count": lambda x: x + 1 if x.numel() == 3 * 4 * 41 else x,
    "window": lambda x: x + 1 if 200 < len(x) < 204 else x,
    "set": lambda x: x + 1 if x.shape[1] in {23, 29} else x,
    "whole shape": lambda x: x + 1 if x.shape[1:] == (45, 4) else x,
    "multiple": lambda x: x + 1 if x.shape[1] % 37 == 0 else x,
    "other number": lambda x: x * (3 if x.shape[1] == 50 else 2),
    "size 1": lambda x: x.relu() if len(x) == 1 else x,
    "square": lambda x: -x if len(x) == x.shape[1] + 20 else x,
    "pair": lambda x: -x if len(x) == 19 and x.shape[1] == 13 else x,
    "long and alone": lambda x: -x if len(x) == 1 and x.shape[1] > 900 else x,
    "square of a size": lambda x: -x if x.shape[1] ** 2 == 321**2 else x,
    "squeezed": lambda x: x.squeeze(),
    "loop": lambda x: sum(x[:, at] for at in range(x.shape[1])),
    "chunks": lambda x: c10.cat([part - part.mean() for part in x.split(2048, 1)], 1),
    "logarithm": lambda x: x * math.log(len(x)),
    "capped": lambda x: x / min(x.shape[1], 5000),
    "list": lambda x: x * c10.tensor([float(at) for at in range(x.shape[1])])[:, None],
    "fixed": lambda x: x.view(3, 6, 4),
    "int": lambda x: x + 1 if int(x.shape[1]) == 77 else x,
    "float": lambda x: x * (1 + (float(len(x)) == 77)),
    "float on the left": lambda x: x + 1 if 38.5 == 0.5 * x.shape[1] else x,  # noqa: SIM300
    "quotient": lambda x: x + 1 if x.shape[1] / 7 == 11 else x,
    "root": lambda x: x + 1 if math.sqrt(x.shape[1]) == 11 else x,
    "range": lambda x: x + 1 if 76 in range(len(x))[-1:] else x,
    "key": lambda x: x * FACTORS.get(len(x), 1),
    "numpy": lambda x: x + 1 if np.prod(x.shape) == 3 * 4 * 41 else x,
    "text": lambda x: x + 1 if f"{len(x)}" == "77" else x,
    "stride": lambda x: x + 1 if x.stride(0) == 4 * 41 else x,
    "bytes": lambda x: x + 1 if x.nbytes == 3 * 16 * 41 else x,
    "offset": lambda x: x + 1 if x[-1].storage_offset() == 8 * 41 else x,
    "own length": lambda x: x + 1 if x.__len__() == 77 else x,
    "Size": lambda x: x + 1 if c10.Size([len(x), 2]).numel() == 154 else x,
    "broadcast": lambda x: x + 1 if c10.broadcast_shapes(x.shape, (1,))[1] == 77 else x,
    "distribution": lambda x: x + 1 if Normal(x, 1.0).batch_shape[1] == 77 else x,
    "same size": lambda x: x + 1 if x[0].is_same_size(TABLE[:77]) else x,
    "in a tensor": lambda x: x + 1 if c10.tensor(len(x)) == 77 else x,
    "counted": lambda x: x + 1 if x.new_ones(len(x)).sum().item() == 77 else x,
    "above 2**31": lambda x: x * 2 if x.numel() > 2**31 else x,
    "above 2**40": lambda x: x * 2 if x.shape[1] >= 2**40 else x,
    "beyond a mask": lambda x: x @ x.mT + c10.eye(x.shape[1]) * (1 if x.shape[1] < 3000 else 2),
    "remainder": lambda x: x + 1 if x.shape[1] % 1000 == 777 else x,
    "two remainders": lambda x: x + 1 if len(x) % 37 == 5 and len(x) % 41 == 7 else x,
    "bits": lambda x: x + 1 if len(x) & 1 << 25 else x,
    "distance": lambda x: x + 1 if abs(len(x) - 500) < 2 else x,
    "parabola": lambda x: x + 1 if (len(x) - 500) * (len(x) - 502) < 0 else x,
    "both": lambda x: x + 1 if (len(x) == 19) & (x.shape[1] == 13) else x,
    "large chunks": lambda x: c10.cat([part - part.mean() for part in x.split(3_000_000)]),
    "large bound": lambda x: x / x[:3_000_000].shape[0] + x.sum() / len(x[:5_000_000]),
    "among multiples": lambda x: x.view(-1, 3, 4) * (2 if x.shape[1] > 100_001 else 1),
    "hook": with_hook,
    "kernel": lambda x: F.avg_pool1d(x.mT, x.shape[1]),
}


@pytest.mark.parametrize("name", WRONG)
def test_what_would_be_frozen_is_refused(name, to_onnx):
    before = builtins.len, math.sqrt, c10.Size.__new__
    with pytest.raises(ExportError, match=r"all sizes of \['batch', 'length'\]"):
        to_onnx(WRONG[name], (c10.ones(3, 6, 4),), dynamic_axes=BOTH)
    assert (builtins.len, math.sqrt, c10.Size.__new__) == before


def test_a_size_that_escapes_is_located_and_can_be_allowed(to_onnx):
    def function(x):
        return x.view(int(len(x)), -1) / np.sqrt(x.shape[1])  # noqa: RUF046

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(ExportError, match=rf"test_onnx_axes.py:{line} .* strict=False"):
        to_onnx(function, (c10.ones(3, 6, 4),), dynamic_axes=BOTH)
    run = to_onnx(function, (c10.ones(3, 6, 4),), dynamic_axes=BOTH, strict=False)
    assert_close(run(x := c10.randn(5, 9, 4)), [function(x)])


def test_axes_that_must_be_equal_need_not_share_a_name(to_onnx):
    def function(x, y):
        return (x * y).view(y.shape[1], -1) / x.shape[0]

    examples = c10.ones(2, 2), c10.ones(2, 2)
    run = to_onnx(function, examples, dynamic_axes={"input_0": [0, 1], "input_1": [0, 1]})
    x, y = c10.randn(2, 3, 5)
    assert_close(run(x, y), [function(x, y)])


def test_sizes_that_only_some_inputs_allow(to_onnx):
    def function(x, y):
        side = math.isqrt(len(y))
        return x.view(len(x) // 49, 49) * (len(x) // 49), y.view(side, side) * side

    examples = c10.ones(98), c10.ones(9)
    run = to_onnx(function, examples, dynamic_axes={"input_0": [0], "input_1": [0]})
    for count in range(1, 30):
        given = c10.randn(49 * count), c10.randn(count * count)
        assert_close(run(*given), list(function(*given)))


def test_two_lengths(to_onnx):
    def function(past, new):
        keys = c10.cat([past, new])
        return keys[:, None] * c10.arange(len(past), len(past) + len(new)) / len(keys)

    axes = {"input_0": {0: "past"}, "input_1": {0: "new"}, "output_0": {0: "all"}}
    run = to_onnx(function, (c10.ones(3), c10.ones(3)), dynamic_axes=axes)
    dims = run.model.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param for dim in dims] == ["all", "new"]
    for past, new in [(1, 1), (9, 1), (2, 13)]:
        given = c10.randn(past), c10.randn(new)
        assert_close(run(*given), [function(*given)])


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", c10.arange(16.0))

    def forward(self, x):
        if len(x) > len(self.table):
            self.table = c10.arange(float(len(x)))
        self.last = x + self.table[: len(x)]
        return self.last


def test_a_table_that_grows_is_refused_and_the_model_is_left_as_it_was(to_onnx):
    model = Growing()
    with pytest.raises(ExportError, match="all sizes"):
        to_onnx(model, c10.ones(3), dynamic_axes={"input_0": [0]})
    assert len(model.table) == 16 and model.last.tolist() == [1, 2, 3]


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ConvTranspose2d(4, 4, 2, 2), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2),
        nn.Conv2d(4, 4, 2, padding="same"), nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2),
    )  # fmt: skip


def encoder():
    return nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)


@pytest.mark.parametrize(
    ("make", "axes", "shapes", "whole"),
    [
        (
            convolutional,
            [0, 2, 3],
            [(1, 3, 17, 17), (3, 3, 20, 31), (2, 3, 8, 9)],
            "Conv BatchNormalization MaxPool ConvTranspose InstanceNormalization Resize Gemm",
        ),
        (encoder, [0, 1], [(2, 5, 4), (1, 1, 4), (3, 40, 4)], "Attention LayerNormalization Gelu"),
        (
            lambda: nn.LSTM(4, 3, 2, bidirectional=True),
            [0, 1],
            [(5, 2, 4), (1, 1, 4), (9, 3, 4)],
            "LSTM",
        ),
        (lambda: nn.GRU(4, 3, batch_first=True), [0, 1], [(5, 2, 4), (1, 1, 4), (9, 3, 4)], "GRU"),
        (lambda: nn.RNN(4, 3, 2), [0, 1], [(5, 2, 4), (1, 1, 4), (9, 3, 4)], "RNN"),
        *[
            (partial(nn.Upsample, (6, 5), **how), [2, 3], [(2, 2, 6, 5), (2, 2, 1, 26)], whole)
            for how, whole in [
                ({"mode": "nearest"}, "Gather"),
                ({"mode": "bicubic"}, "Resize"),
                ({"mode": "bilinear", "align_corners": True}, "Resize"),
            ]
        ],
    ],
)
def test_layers_stay_whole(make, axes, shapes, whole, to_onnx):
    model = make()
    run = to_onnx(model, c10.randn(shapes[0]), dynamic_axes={"input_0": axes})
    assert set(whole.split()) <= set(run.kinds) and model.training
    for x in map(c10.randn, shapes):
        assert_close(run(x), tensors_in(model.eval()(x)), rtol=1e-4, atol=1e-4)
