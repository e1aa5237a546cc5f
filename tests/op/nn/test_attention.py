import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.op import ops

attention = ops.scaled_dot_product_attention
TOLERANCE = {"float64": 1e-12, "float32": 2e-5, "float16": 5e-3}


def normal(*shape, dtype="float64"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def operands(queries, keys, dtype="float64"):
    """Heads split off by a transpose, and a key that the batch shares."""
    query = normal(2, queries, 3, 20, dtype=dtype).swapaxes(1, 2)
    return query, normal(3, keys, 20, dtype=dtype), normal(2, 3, keys, 7, dtype=dtype)


def attended(query, key, value, allowed=True, bias=0):
    scores = query.astype(float) @ key.swapaxes(-1, -2) / np.sqrt(query.shape[-1]) + bias
    weights = np.exp(scores) * allowed
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (5, 5), (110, 70), (50, 130), (3, 0)])
def test_values(queries, keys, dtype):
    arrays = operands(queries, keys, dtype)
    allowed, bias = normal(2, 1, queries, keys) > 0, normal(keys, dtype=dtype)
    allowed[0, 0, 0] = False
    for options, expected in [
        ({}, attended(*arrays)),
        ({"is_causal": True}, attended(*arrays, np.tri(queries, keys))),
        ({"attn_mask": c10.tensor(allowed)}, attended(*arrays, allowed)),
        ({"attn_mask": c10.tensor(bias)}, attended(*arrays, bias=bias)),
    ]:
        result = attention(*map(c10.from_numpy, arrays), **options).numpy()
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(110, 70), (50, 130), (0, 3), (3, 0)])
def test_kernels_match_definitions(queries, keys, causal):
    mask = np.where(normal(queries, keys) > -0.5, 0.25, -np.inf)
    mask[:1] = -np.inf
    arguments = (*map(c10.from_numpy, (*operands(queries, keys), mask)), causal, 0.3)
    grad = c10.from_numpy(normal(2, 3, queries, 7))
    for op, given in [
        (ops.fused_attention, arguments),
        (ops.fused_attention_backward, (grad, *arguments)),
    ]:
        for got, expected in zip(op(*given), op.apply_definition(given), strict=True):
            np.testing.assert_allclose(got.numpy(), expected.numpy(), atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("queries", "keys"), [(197, 197), (400, 70), (290, 1100)])
def test_blocks_that_share_packed_keys(queries, keys, dtype):
    shapes = (7, queries, 20), (7, keys, 20), (keys, 70)
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    bias = normal(keys, queries, dtype=dtype).T
    for settings, reference in [
        ({"attn_mask": c10.from_numpy(bias)}, {"bias": bias}),
        ({"is_causal": True}, {"allowed": np.tri(queries, keys, dtype=bool)}),
    ]:
        found = attention(*map(c10.from_numpy, arrays), **settings)
        np.testing.assert_allclose(found, attended(*arrays, **reference), atol=TOLERANCE[dtype])


@pytest.mark.parametrize("rows", [1, 3])
def test_query_heads_share_key_heads(rows):
    query, key = normal(6, rows, 5), normal(2, 7, 5)
    q, k, repeated = c10.tensor(query), c10.tensor(key), c10.tensor(key.repeat(3, 0))
    result = attention(q, k, k, enable_gqa=True)
    np.testing.assert_allclose(result.numpy(), attended(query, *[key.repeat(3, 0)] * 2))
    masks = [{"attn_mask": c10.tensor(normal(*shape))} for shape in [(7,), (6, 1, 7)]]
    for given in *masks, {"is_causal": True}:
        found = attention(q, k, k, enable_gqa=True, **given)
        np.testing.assert_allclose(found.numpy(), attention(q, repeated, repeated, **given).numpy())


def test_dropout_drops_weights_and_keeps_their_mean():
    c10.manual_seed(0)
    weights = attention(c10.zeros(500, 1), c10.zeros(8, 1), c10.eye(8), dropout_p=0.5).numpy()
    assert set(weights.ravel()) == {0, 0.25} and abs(weights.mean() - 0.125) < 0.01


@pytest.mark.parametrize("causal", [False, True])
def test_derivatives(causal):
    shapes = (2, 3, 2), (4, 2), (2, 4, 3), (3, 4)
    inputs = [c10.tensor(normal(*shape), requires_grad=True) for shape in shapes]

    def function(*tensors):
        return attention(*tensors, is_causal=causal)

    assert gradcheck(function, inputs) and gradgradcheck(function, inputs)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: attention(x[0, 0], x, x),
        lambda x: attention(x, x.mT, x),
        lambda x: attention(x, x, x.double()),
        lambda x: attention(x, x, x, x),
        lambda x: attention(x, x, x, c10.ones(3, 3).long()),
        lambda x: attention(x[:1], x, x, enable_gqa=True),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(RuntimeError, match=r"^\w+: expected"):
        call(c10.ones(2, 3, 4))
