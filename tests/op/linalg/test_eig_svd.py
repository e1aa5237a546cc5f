"""Eigenvalues and eigenvectors of general matrices."""

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.testing import assert_close


def matrices(*shape, dtype):
    return c10.randn(shape, dtype=dtype, generator=c10.Generator().manual_seed(0))


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.complex64, c10.complex128])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 5, 5), (90, 90), (0, 3, 3), (2, 0, 0)])
def test_each_pair_satisfies_its_equation(shape, dtype):
    a = matrices(*shape, dtype=dtype).mT
    values, vectors = c10.linalg.eig(a)
    close = {"rtol": 0, "atol": 2000 * c10.finfo(dtype).eps}
    assert values.dtype == vectors.dtype == dtype.to_complex()
    assert_close(a.to(values.dtype) @ vectors, vectors * values.unsqueeze(-2), **close)
    assert_close(vectors.abs().square().sum(-2), c10.ones_like(values.real), **close)
    expected = np.sort(np.abs(np.linalg.eigvals(a.numpy())))
    np.testing.assert_allclose(np.sort(c10.linalg.eigvals(a).abs().numpy()), expected, **close)


def test_the_poles_of_a_rotation():
    assert c10.linalg.eigvals(c10.tensor([[0.0, -1], [1, 0]])).tolist() == [1j, -1j]


@pytest.mark.parametrize("dtype", [c10.float64, c10.complex128])
@pytest.mark.parametrize("name", ["eig", "eigvals"])
def test_derivatives_include_the_phase_of_the_vectors(name, dtype):
    a, function = matrices(4, 4, dtype=dtype).requires_grad_(), getattr(c10.linalg, name)
    assert gradcheck(function, (a,), check_forward_ad=True)
    assert gradgradcheck(function, (a,))


def test_repeated_values_have_a_gradient():
    a = c10.eye(3, requires_grad=True)
    c10.linalg.eigvals(a).real.sum().backward()
    assert_close(a.grad, c10.eye(3))


def test_bad_matrices():
    with pytest.raises(c10.linalg.LinAlgError, match="finite"):
        c10.linalg.eig(c10.tensor([[1, c10.nan], [0, 1]]))
    with pytest.raises(RuntimeError, match=r"linalg\.eigvals: expected square"):
        c10.linalg.eigvals(c10.ones(2, 3))
