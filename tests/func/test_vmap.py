import numpy as np
import pytest

import c10
from c10.func import grad, vmap
from c10.testing import assert_close
from c10.testing.samples import leaves, sample

UNBATCHABLE = {
    # Their results are uninitialised, or have shapes or Python values that depend on the data.
    *("empty_like", "new_empty", "allclose", "equal", "data_ptr", "bincount", "masked_select"),
    *("argwhere", "unique", "unique_consecutive", "masked_scatter"),
    *("where_indices", "nonzero_numpy", "resize_as_", "histc", "new_empty_strided"),
}
# They take a matrix together with its factors or determinant, so none of those can vary alone.
WITH_OWN_FACTORS = {"solve_with_lu", "cofactors"}
BATCHABLE = [
    op
    for op in c10.op.declared()
    if not (op.dynamic or op.random or op.mutates or op.name in UNBATCHABLE)
]


def looped(function, *batches):
    results = [list(leaves(function(*example))) for example in zip(*batches, strict=True)]
    return [c10.stack(column) for column in zip(*results, strict=True)]


@pytest.mark.parametrize("op", BATCHABLE, ids=lambda op: op.name)
def test_every_op_agrees_with_a_loop(op):
    calls = [sample(op, dtype=c10.float64, seed=seed) for seed in range(3)]
    try:
        calls[0].run(op)
    except (RuntimeError, TypeError):
        calls = [sample(op, dtype=c10.int64, seed=seed) for seed in range(3)]
    if not calls[0].tensors() or not list(leaves(calls[0].run(op))):
        pytest.skip("it takes or returns no tensor")
    batches = [
        c10.stack(column) for column in zip(*(call.tensors() for call in calls), strict=True)
    ]

    def function(*tensors):
        supply = iter(tensors)
        call = calls[0].map(lambda value: next(supply) if isinstance(value, c10.Tensor) else value)
        return list(leaves(call.run(op)))

    assert_close(vmap(function)(*batches), looped(function, *batches), equal_nan=True)
    if len(batches) == 1 or op.name.endswith("_") or op.name in WITH_OWN_FACTORS:
        return
    for chosen in range(len(batches)):
        # The other tensors are shared by all examples.
        before, after = calls[0].tensors()[:chosen], calls[0].tensors()[chosen + 1 :]

        def of_one(tensor, before=before, after=after):
            return function(*before, tensor, *after)

        assert_close(vmap(of_one)(batches[chosen]), looped(of_one, batches[chosen]), equal_nan=True)


def random(*shape, seed=0):
    return c10.tensor(np.random.default_rng(seed).normal(size=shape))


def written_through_views(x):
    y = x * 2
    y[1:, 0] += x[:-1, 1].sin()
    y.t()[2].mul_(x[0, 0])
    return y


@pytest.mark.parametrize(
    "function",
    [
        written_through_views,
        lambda x: x[:, c10.tensor([2, 0])] * x.sum(),
        lambda x: x[x[0].argmax()],
        lambda x: x.unsqueeze(0).expand(2, -1, -1)[:, [0, 1], :][..., None][[0], :, [1]],
        lambda x: x.index_put((c10.tensor([0, 0]),), x[1], True),
        lambda x: x.masked_fill(x > 0, 1.0).clone().t_(),
        lambda x: x.as_strided((2, 2), (1, 1)),
        lambda x: x[0, 0].float() * c10.ones(2, dtype=c10.float64),
        lambda x: c10.ones(2, 3, dtype=c10.float64) @ x[0],
        lambda x: x.flatten().max() + x[0, 0].sum() + x[0, 0].softmax(0),
    ],
)
def test_programs_and_their_gradients_on_both_sides(function):
    x = random(4, 3, 3)
    assert_close([vmap(function)(x)], looped(function, x))

    def loss(example):
        return function(example).square().sum()

    (expected,) = looped(grad(loss), x)
    assert_close(vmap(grad(loss))(x), expected)
    assert_close(grad(lambda batch: vmap(loss)(batch).sum())(x), expected)


def test_dimensions_structures_nesting_and_chunks():
    a, b = random(3, 5), random(4, 3, seed=1)
    assert_close(vmap(vmap(c10.dot, (None, 1)), (0, None))(b, a), b @ a)
    result = vmap(lambda d, s: {"y": d["x"] * s}, ({"x": 1}, None), 1, chunk_size=2)({"x": a}, 2.0)
    assert_close(result, {"y": a * 2})


def test_randomness():
    x = c10.zeros(4, 3)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(c10.randn_like)(x)
    assert vmap(c10.randn_like, randomness="different")(x).unique().numel() == 12
    assert vmap(c10.randn_like, randomness="same")(x).unique().numel() == 3


def test_what_cannot_be_batched_says_so():
    x, escaped = c10.ones(2, 3), []
    with pytest.raises(RuntimeError, match="control flow"):
        vmap(lambda row: row if row.sum() > 0 else -row)(x)
    with pytest.raises(RuntimeError, match="batched tensor to write to"):
        vmap(lambda row: c10.zeros(3).add_(row))(x)
    with pytest.raises(ValueError, match="one size"):
        vmap(c10.add)(x, c10.ones(3, 3))
    vmap(lambda row: escaped.append(row) or row)(x)
    with pytest.raises(RuntimeError, match="escaped"):
        escaped[0] + 1
    with pytest.raises(RuntimeError, match="escaped"):
        vmap(lambda row: row + escaped[0])(x)


class Cube(c10.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return x**3 * scale

    @staticmethod
    def backward(ctx, grad):
        x, scale = ctx.saved_tensors
        return grad * 3 * x**2 * scale, grad * x**3


def test_custom_functions_keep_their_gradient_on_both_sides():
    x, scale = random(4, 3).requires_grad_(), c10.tensor(2.0, dtype=c10.float64, requires_grad=True)
    vmap(Cube.apply, (0, None))(x, scale).sum().backward()
    assert_close((x.grad, scale.grad), (6 * x.detach() ** 2, (x.detach() ** 3).sum()))
    inner = vmap(grad(lambda row: Cube.apply(row, scale).sum()))(x)
    assert_close(inner, x.grad)
    assert_close(c10.autograd.grad(inner.sum(), x)[0], 12 * x.detach())


class SineInNumPy(c10.autograd.Function):
    @staticmethod
    def forward(x):
        return c10.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos()

    @staticmethod
    def vmap(info, in_dims, x):
        assert (info.batch_size, in_dims) == (len(x), (0,))
        return SineInNumPy.apply(x).movedim(0, -1), -1


def test_a_function_may_say_how_to_batch_its_forward():
    x = random(2, 4, 3)
    assert_close(vmap(vmap(SineInNumPy.apply))(x), x.sin())
    assert_close(vmap(grad(lambda row: SineInNumPy.apply(row).sum()))(x), x.cos())
    assert_close(grad(lambda batch: vmap(SineInNumPy.apply)(batch).sum())(x), x.cos())


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_backward_uses_an_ops_own_derivative_and_not_its_definitions(scaled, shared):
    tokens, weights = c10.tensor([[0, 1, 1], [0, 2, 1]]), random(2, 3, 2)

    def lookup(row, weight):
        return c10.nn.functional.embedding(row, weight, padding_idx=0, scale_grad_by_freq=scaled)

    def by_vmap(weights):
        given = weights[0] if shared else weights
        return vmap(lookup, (0, None if shared else 0))(tokens, given).square().sum()

    def by_loop(weights):
        return sum(lookup(tokens[i], weights[0 if shared else i]).square().sum() for i in (0, 1))

    assert_close(grad(by_vmap)(weights), grad(by_loop)(weights))
    assert not grad(by_vmap)(weights)[:, 0].any()


def test_a_definition_meets_arguments_of_different_levels():
    inputs, sources, index = random(2, 4), random(3, 2, seed=1), c10.tensor([3, 1])
    found = vmap(lambda s: vmap(lambda x: x.index_add(0, index, s))(inputs))(sources)
    assert_close(found, c10.stack([inputs.index_add(1, index, s.expand(2, 2)) for s in sources]))


def test_a_batched_tensor_prints_its_examples():
    shown = []
    vmap(lambda row: shown.extend([repr(row), f"{row[0]}"]) or row)(c10.tensor([[1], [2]]))
    assert shown[0].startswith("batched(shape=(1,)") and "[1, 2]" in shown[1]


def test_same_randomness_spans_chunks():
    noisy = vmap(lambda x: x + c10.rand(()), randomness="same", chunk_size=2)
    first, second = noisy(c10.zeros(5)), noisy(c10.zeros(5))
    assert len({*first.tolist()}) == 1 and first[0] != second[0]
