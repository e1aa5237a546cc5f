import math

import numpy as np
import pytest

import c10
from c10 import nn
from c10.nn import init


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (init.xavier_uniform_, math.sqrt(2 / (120 + 400))),
        (lambda w: init.xavier_normal_(w, gain=3), 3 * math.sqrt(2 / (120 + 400))),
        (init.kaiming_uniform_, math.sqrt(2 / 120)),
        (lambda w: init.kaiming_normal_(w, 1, "fan_out"), math.sqrt(1 / 400)),
        (init.trunc_normal_, 0.8796),
    ],
)
def test_spread(fill, std):
    c10.manual_seed(0)
    weight = nn.Parameter(c10.empty(100, 30, 4))
    assert fill(weight) is weight and weight.grad_fn is None
    assert weight.std().item() == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(c10.empty(shape), gain=2).flatten(1).numpy()
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, 4 * np.eye(len(gram)), atol=1e-5)


def test_dirac_passes_the_input_through():
    conv, x = nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), c10.randn(1, 4, 5, 5)
    init.dirac_(conv.weight, groups=2)
    assert conv(x).allclose(x, atol=1e-6)


def test_sparse_and_eye():
    assert (init.sparse_(c10.empty(10, 3), 0.35) == 0).sum(0).tolist() == [4, 4, 4]
    assert init.eye_(c10.empty(2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_bad_arguments():
    with pytest.raises(ValueError, match="dimensions"):
        init.xavier_uniform_(c10.empty(3))
    with pytest.raises(ValueError, match="swish"):
        init.calculate_gain("swish")


def test_a_refusal_writes_nothing():
    weight = c10.ones(1, 2, 3)
    with pytest.raises(RuntimeError, match="distinct"):
        init.dirac_(weight.expand(2, 2, 3))
    with pytest.raises(ValueError, match="groups"):
        init.dirac_(weight, -1)
    with pytest.raises(OverflowError):
        init.sparse_(weight[0], 1e38)
    assert (weight == 1).all()
