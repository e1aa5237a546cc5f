"""The written forward rules of reductions and scans, against their backward passes."""

from math import inf, nan

import pytest

import c10
from c10.func import jacfwd, jacrev, jvp
from c10.testing import assert_close

ALONG = {
    "cumprod": c10.cumprod,
    "logcumsumexp": c10.logcumsumexp,
    "prod": c10.prod,
    "kept prod": lambda x, dim: x.prod(dim, True),
    "whole prod": lambda x, dim: x.prod(),
    "norm": lambda x, dim: x.norm(2, dim),
    "kept norm": lambda x, dim: x.norm(3, dim, True),
    "largest size": lambda x, dim: x.norm(inf, dim),
    "var": c10.var,
    "std_mean": lambda x, dim: c10.stack(c10.std_mean(x, dim, keepdim=True)),
}


def _random(*shape, dtype=c10.float64):
    return c10.randn(shape, dtype=dtype, generator=c10.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("name", ALONG)
@pytest.mark.parametrize("dim", [0, -1])
def test_forward_and_reverse_agree(name, dim):
    def function(x):
        return ALONG[name](x, dim)

    x, tangent = _random(3, 5).T, _random(5, 3).flip(0)
    x[1, 1] = x[3, 1] = x[2, 0] = 0
    jacobian = jacrev(function)(x)
    assert_close(jvp(function, (x,), (tangent,))[1], (jacobian * tangent).sum((-2, -1)))
    assert_close(jacfwd(function)(x), jacobian)
    second = jacrev(jacrev(function))(x + 0.1)
    for outer, inner in (jacfwd, jacfwd), (jacfwd, jacrev), (jacrev, jacfwd):
        assert_close(outer(inner(function))(x + 0.1), second)


@pytest.mark.parametrize("op", [c10.cumprod, c10.logcumsumexp, c10.prod])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (0, 3), (3, 0)])
def test_few_elements(op, shape):
    x = _random(*shape)
    result, tangent = jvp(lambda x: op(x, 0), (x,), (c10.full_like(x, 2),))
    assert_close(tangent, c10.full_like(result, 2 if x.numel() else 0))


@pytest.mark.parametrize("op", ALONG.values(), ids=ALONG)
def test_complex_numbers(op):
    z, tangent = _random(4, 6, dtype=c10.complex128), _random(6, 4, dtype=c10.complex128).T
    slope = (op(z + 1e-6 * tangent, 1) - op(z - 1e-6 * tangent, 1)) / 2e-6
    assert_close(jvp(lambda z: op(z, 1), (z,), (tangent,))[1], slope)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_complex_products_of_short_lines(dim):
    z = _random(30, 3, 2, dtype=c10.complex128)
    for x in z, z.permute(2, 1, 0), z.transpose(0, 1):
        assert_close(x.prod(dim), x.cumprod(dim).select(dim, -1))


def test_logcumsumexp_of_extremes():
    x = c10.tensor([-inf, -inf, 0, 0, 1e30, 1e30, inf, 5, nan, 1])
    tangent = jvp(lambda x: x.logcumsumexp(0), (x,), (c10.arange(1.0, 11),))[1]
    assert_close(tangent, c10.tensor([1, 0, 3, 3.5, 5, 5.5, 7, 7, nan, nan]), equal_nan=True)
