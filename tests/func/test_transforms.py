"""Every op under each transform, and each pair of them, against loops and finite differences.

An op's sample becomes a function from one vector to another. So does each transform of such a
function, which lets one check serve both the transforms and their pairs.
"""

import math

import pytest

import c10
from c10 import func
from c10.op.roles import Empty
from c10.testing import assert_close
from c10.testing.samples import accepts, leaves, sample

STEP = 1e-6
# They take a matrix together with its factors or determinant, so none of those can vary alone.
WITH_OWN_FACTORS = {"solve_with_lu", "cofactors", "spectral_values"}
# Their results have no derivative by design, although they move with the input.
CUT_OFF = {
    "detach",
    "variable_data",
    "view_dtype",
    "check_range",
    "channel_norm",
    "embedding_renorm_",
    "even_histogram",
    "histogram",
    "histogramdd",
}
# Their gradient is that of the scores before a log_softmax, as in PyTorch.
AFTER_LOG_SOFTMAX = {"ctc_loss", "ctc_loss_forward"}
# They read values into Python, which differ between examples.
READS_VALUES = {"masked_select", "masked_scatter", "histc"}


def floats(values):
    return [tensor for tensor in leaves(values) if tensor.dtype is c10.float64]


def is_testable(op):
    if op.random or op.mutates or op.name == "resize_as_" or isinstance(op.role, Empty):
        return False
    return op.name not in WITH_OWN_FACTORS | CUT_OFF and accepts(op, c10.float64)


def as_function(op, call, varying):
    """The op as a function of a vector that holds the varying tensors, and that vector."""

    def function(vector):
        parts = iter(vector.split([tensor.numel() for tensor in varying]))

        def argument(value):
            if not any(value is tensor for tensor in varying):
                return value.clone() if isinstance(value, c10.Tensor) else value
            part = next(parts).view(value.shape)
            if op.name in AFTER_LOG_SOFTMAX:
                return part.log_softmax(-1)
            # An op that asks for a symmetric or triangular matrix may read one triangle of it.
            if value.ndim == 2 and c10.equal(value, value.T):
                return (part + part.T) / 2
            return part.tril() if value.ndim == 2 and not value.triu(1).any() else part.clone()

        results = floats(call.map(argument).run(op))
        return c10.cat([vector[:0], *[result.flatten() for result in results]])

    return function, c10.cat([tensor.flatten() for tensor in varying])


def vectors(*shape):
    return (c10.arange(math.prod(shape), dtype=c10.float64) * 2.4 + 1).sin().view(shape)


def close(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-6 * max(1, expected.abs().max().item()))


def forward(function, x):
    tangent = vectors(len(x))
    return lambda x: func.jvp(function, (x,), (tangent,))[1]


def reverse(function, x):
    def gradient(x):
        output, pull_back = func.vjp(function, x)
        return pull_back(vectors(len(output)))[0]

    return gradient


def mapped(function, x):
    return lambda x: func.vmap(function, randomness="same")(c10.stack([x, x * 1.001])).flatten()


def check_each_transform(function, x, batches):
    tangents = vectors(2, len(x))
    slopes = c10.stack([function(x + STEP * t) - function(x - STEP * t) for t in tangents])
    slopes /= 2 * STEP
    cotangents = vectors(2, slopes.shape[1])
    close(forward(function, x)(x), slopes[0])
    close(tangents @ reverse(function, x)(x), slopes @ cotangents[0])
    if not batches:
        return
    close(mapped(function, x)(x), c10.cat([function(x), function(x * 1.001)]))
    # Batched directions meet tensors that are not batched, and that an outer gradient watches.
    watched = x.clone().requires_grad_()
    along = func.vmap(lambda t: func.jvp(function, (watched,), (t,))[1], randomness="same")
    close(along(tangents), slopes)
    close(
        func.vmap(func.vjp(function, watched)[1])(cotangents)[0] @ tangents.T, cotangents @ slopes.T
    )


@pytest.mark.parametrize("op", [*filter(is_testable, c10.op.declared())], ids=lambda op: op.name)
def test_every_op(op):
    call = sample(op, dtype=c10.float64)
    tensors = list({id(tensor): tensor for tensor in floats((call.args, call.kwargs))}.values())
    if not tensors or not len((both := as_function(op, call, tensors))[0](both[1])):
        pytest.skip("it takes or returns no float64 tensor")
    function, x = both
    batches = not op.dynamic and op.name not in READS_VALUES
    check_each_transform(function, x, batches)
    for inner in (forward, reverse, mapped) if batches else (forward, reverse):
        check_each_transform(inner(function, x), x, batches)
    for tensor in tensors if len(tensors) > 1 else ():
        writes_to_another = op.name.endswith("_") and tensor is not tensors[0]
        check_each_transform(*as_function(op, call, [tensor]), batches and not writes_to_another)
