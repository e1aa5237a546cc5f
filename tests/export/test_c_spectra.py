"""Decompositions, exponentials and Fourier transforms as plain C."""

import math
import shutil

import pytest

import c10
from c10 import linalg
from c10.testing import assert_close
from c10.testing.c_programs import SANITIZED, run_in_c

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
CHECKED, BAD_VALUE = ("cc", *SANITIZED), 3


def hard_matrices(rows, columns, dtype):
    c10.manual_seed(0)
    usual = c10.randn(rows, columns, dtype=dtype)
    graded = usual * 1e-3 ** c10.arange(columns)
    flat = usual[:, :1] * usual[:1], usual.triu(1), usual * 0, usual * 0 + 1, c10.eye(rows, columns)
    return c10.stack([usual, usual * 1e30, usual * 1e-30, graded, *flat])


def assert_near(found, wanted, like):
    scale = like.abs().amax((-2, -1), True).clamp(min=1e-37)
    assert ((found - wanted).abs() / scale).max() < 100 * c10.finfo(like.dtype).eps


@pytest.mark.parametrize(
    ("shape", "full", "dtype"), [((7, 4), True, c10.float32), ((3, 6), False, c10.float64)]
)
def test_singular_values(shape, full, dtype):
    a = hard_matrices(*shape, dtype)
    good, bad = run_in_c(lambda a: linalg.svd(a, full), [[a], [a / 0]], CHECKED)
    (u, values, vh), wanted, rank = good.outputs, linalg.svd(a, full), min(shape)
    assert (good.code, bad.code) == (0, BAD_VALUE)
    assert (u.shape, vh.shape) == (wanted.U.shape, wanted.Vh.shape)
    assert_near(values[:, None], wanted[1][:, None], a)
    assert_near(u[..., :rank] * values[:, None] @ vh[:, :rank], a, a)
    for gram in u.mT @ u, vh @ vh.mT:
        assert_near(gram, c10.eye(gram.shape[-1]), gram)


def test_eigenvalues():
    a = hard_matrices(9, 9, c10.float32)
    ((code, (values, vectors), *_),) = run_in_c(lambda a: linalg.eigh(a, "U"), [[a]], CHECKED)
    assert code == 0
    assert_near(values[:, None], linalg.eigvalsh(a, "U")[:, None], a)
    assert_near(vectors * values[:, None] @ vectors.mT, a.triu() + a.triu(1).mT, a)
    assert_near(gram := vectors.mT @ vectors, c10.eye(9), gram)


def test_an_exponential_takes_any_norm_up_to_its_limit():
    turn = c10.tensor([[0.0, 1.0], [-1.0, 0.0]])
    *good, bad = run_in_c(c10.matrix_exp, [[turn * t] for t in (0.1, 1000.0, 1e9)], CHECKED)
    assert_close([each.outputs[0][0, 1].item() for each in good], [math.sin(0.1), math.sin(1000)],
                 rtol=0, atol=1e-6)  # fmt: skip
    assert bad.code == BAD_VALUE


def test_fourier_transforms_of_short_composite_and_prime_lengths():
    def spectra(x):
        found = [c10.fft.rfft(x, n) for n in (7, 60, 131)] + [c10.fft.ifft2(x[:, :6])]
        return *map(c10.view_as_real, found), c10.fft.irfft(found[1] * found[1].abs())

    x = c10.randn(3, 131, generator=c10.Generator().manual_seed(0))
    assert_close(run_in_c(spectra, [[x]])[0].outputs, list(spectra(x)), rtol=1e-4, atol=1e-4)
