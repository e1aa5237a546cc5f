"""Norms, distances and normalisation of data that is very large, very small or far from zero."""

import numpy as np
import pytest

import c10
import c10.nn.functional as F

DATA = np.random.default_rng(0).integers(-64, 65, (30, 6)) / 16
SCALES = [
    ("float32", 2.0**100), ("float32", 2.0**-100), ("float64", 2.0**900), ("float64", 2.0**-900)
]  # fmt: skip
# Each function, and the power of the data's scale that its result has.
HOMOGENEOUS = {
    "norm": (lambda x: x.norm(), 1),
    "row norms": (lambda x: x.norm(dim=1), 1),
    "column norms": (lambda x: x.flip(0)[1:].norm(dim=0), 1),
    "7-norm": (lambda x: x.norm(7, 1), 1),
    "negative norm": (lambda x: (x.abs() + x.abs().max()).norm(-3, 1), 1),
    "matrix_norm": (c10.linalg.matrix_norm, 1),
    "std": (lambda x: x.std(0), 1),
    "std_mean": (lambda x: sum(c10.std_mean(x, 1)), 1),
    "cdist": (lambda x: c10.cdist(x, x[:4] / 3), 1),
    "cdist of few": (lambda x: c10.cdist(x[:3], x[3:9]), 1),
    "pairwise_distance": (lambda x: F.pairwise_distance(x, x.flip(0), eps=0), 1),
    "corrcoef": (lambda x: x.T.corrcoef(), 0),
    "normalize": (lambda x: F.normalize(x, eps=0), 0),
    "cosine": (lambda x: F.cosine_similarity(x, x.flip(0), eps=0), 0),
    "layer_norm": (lambda x: F.layer_norm(x, (6,), eps=0), 0),
    "rms_norm": (lambda x: F.rms_norm(x, (6,), eps=0), 0),
    "group_norm": (lambda x: F.group_norm(x.view(3, 10, 6), 2, eps=0), 0),
    "columns of batch_norm": (
        lambda x: c10.op.ops.channel_norm(x.view(15, 12), None, None, 0, 0.0)[0], 0
    ),
}  # fmt: skip
# These ignore a constant that is added to all the data.
SHIFTLESS = {
    "var": lambda x: x.var(0),
    "std": lambda x: x.std(),
    "cov": lambda x: x.T.cov(),
    "cdist": lambda x: c10.cdist(x, x[:4]),
    "layer_norm": lambda x: F.layer_norm(x, (6,)),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
}


class ByDefinitions(c10.DispatchMode):
    def dispatch(self, op, args):
        if "norm" in op.name or op.name.startswith(("std", "var_")):
            with self:
                return op.apply_definition(args)
        return op.apply(args)


def value_and_gradient(function, data, dtype, way="eager"):
    x = c10.tensor(data.astype(dtype), requires_grad=True)
    if way == "trace":
        function = c10.jit.trace(function)
        for _ in range(3):
            function(c10.tensor(DATA.astype(dtype), requires_grad=True))
    with ByDefinitions() if way == "definitions" else c10.enable_grad():
        y = function(x)
        y.backward(c10.arange(y.numel(), dtype=y.dtype).cos().view(y.shape))
    return y.detach().double().numpy(), x.grad.double().numpy()


@pytest.mark.parametrize("way", ["eager", "definitions", "trace"])
@pytest.mark.parametrize(("dtype", "scale"), SCALES)
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_results_scale_with_the_data(name, dtype, scale, way):
    function, power = HOMOGENEOUS[name]
    expected = value_and_gradient(function, DATA, "float64")
    value, gradient = value_and_gradient(function, DATA * scale, dtype, way)
    np.testing.assert_allclose(value / scale**power, expected[0], 1e-5, 1e-5)
    np.testing.assert_allclose(gradient * scale ** (1 - power), expected[1], 1e-4, 1e-5)


@pytest.mark.parametrize("way", ["eager", "definitions"])
@pytest.mark.parametrize("name", SHIFTLESS)
def test_an_offset_changes_nothing(name, way):
    expected = value_and_gradient(SHIFTLESS[name], DATA, "float64")
    found = value_and_gradient(SHIFTLESS[name], DATA + 2.0**19, "float32", way)
    np.testing.assert_allclose(found[0], expected[0], 1e-4, 1e-5)
    np.testing.assert_allclose(found[1], expected[1], 1e-4, 1e-5)


def test_a_constant_or_tiny_row_is_governed_by_eps():
    x = c10.tensor([[1e30, 1e30], [1e-30, -1e-30], [1e30, -1e30]])
    expected = c10.tensor([[0, 0], [1e-28, -1e-28], [1, -1]])
    c10.testing.assert_close(F.layer_norm(x, (2,), eps=1e-4), expected, rtol=1e-5, atol=0)


def test_cosines_stay_within_one_and_equal_points_coincide():
    x = c10.tensor(np.random.default_rng(0).standard_normal((200, 37)).astype("float32"))
    assert F.cosine_similarity(x, x).max() == 1 and F.cosine_similarity(x, -x).min() == -1
    assert not c10.cdist(x, x).diagonal().any()


def test_half_vectors_normalise_whatever_their_length():
    x = c10.tensor([[6e4, 6e4, 6e4, 6e4], [0, 0, 0, 0]], dtype=c10.float16)
    assert F.normalize(x).tolist() == [[0.5] * 4, [0] * 4]
    assert F.cosine_similarity(x, x).tolist() == [1, 0]


def by_scaled_squares(data, axis, centred):
    """The norm or the population's deviation, with each line scaled by a power of two."""
    exponent = np.frexp(abs(data).max(axis, keepdims=True).astype("float64"))[1]
    scaled = np.ldexp(data.astype("float64"), -exponent)
    found = scaled.std(axis) if centred else np.sqrt((scaled**2).sum(axis))
    return np.ldexp(found, exponent.squeeze(axis))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("axis", [0, 1, (0, 1)])
@pytest.mark.parametrize("shape", [(7, 5), (700, 3), (300, 300), (3, 70_000)])
@pytest.mark.parametrize(("dtype", "reach"), [("float32", 110), ("float64", 1010)])
def test_lines_and_blocks_of_different_scales(dtype, reach, shape, axis, traced):
    def spreads(x):
        return (x * 1).norm(dim=axis), (x + x - x).std(axis, correction=0)

    random = np.random.default_rng(0)
    function = c10.jit.trace(spreads) if traced else spreads
    for scales in [1.0], [0, 1], [0, 2.0**-reach], [0, 1, 2.0**reach, 2.0**-reach], [0]:
        for along in (shape[0], 1), (1, shape[1]):
            chosen = np.sort(random.choice(scales, max(along))).reshape(along)
            data = (random.standard_normal(shape) * chosen).astype(dtype)
            for centred, found in enumerate(function(c10.tensor(data))):
                expected = by_scaled_squares(data, axis, centred)
                np.testing.assert_allclose(found, expected, 1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("length", [4, 100_000])
def test_infinities_and_the_largest_doubles(length):
    x = c10.tensor([1.7e308, -1.7e308], dtype=c10.float64).repeat(length // 2)
    assert x.std(correction=0).item() == pytest.approx(1.7e308)
    assert x.norm() == x.var() == np.inf
    x[0] = np.inf
    assert x.norm() == np.inf and x.std().isnan()
    x[-1] = np.nan
    assert x.norm().isnan()


@pytest.mark.parametrize("scale", [1, 2.0**100, 2.0**-100])
@pytest.mark.parametrize(("batch", "count", "length"), [((), 300, 2), ((2,), 150, 40), ((), 30, 9)])
def test_distances_within_tight_clusters(batch, count, length, scale):
    random = np.random.default_rng(0)
    centres = 100 * random.standard_normal((3, length))
    first, second = (
        (scale * (centres[random.integers(3, size=size)] + random.random((*size, length)) / 100))
        .astype("float32").astype("float64")
        for size in ((*batch, count), (count + 1,))
    )  # fmt: skip
    differences = first[..., None, :] - second
    expected = np.linalg.norm(differences, axis=-1)
    x = c10.tensor(first, dtype=c10.float32, requires_grad=True)
    found = c10.cdist(x, c10.tensor(second, dtype=c10.float32))
    found.sum().backward()
    np.testing.assert_allclose(found.detach(), expected, 1e-5)
    directions = differences / np.where(expected, expected, 1)[..., None]
    np.testing.assert_allclose(x.grad, directions.sum(-2), 1e-4, 1e-4)


@pytest.mark.parametrize("way", ["lazy", "compile", "trace"])
@pytest.mark.parametrize("length", [3, 50])
def test_distances_in_graphs(length, way):
    def distances(x):
        return c10.cdist(x * 2, x.T[:, :100].T + 1)

    x = c10.tensor(np.random.default_rng(0).standard_normal((2000, length), "float32"))
    staged = {
        "lazy": lambda x: distances(x.to("lazy")).cpu(),
        "compile": c10.compile(distances),
        "trace": c10.jit.trace(distances),
    }[way]
    for shift in range(4):
        c10.testing.assert_close(staged(x + shift), distances(x + shift))
