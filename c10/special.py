"""Special functions, under the names that `torch.special` has for them."""

from c10 import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from c10 import digamma as psi
from c10 import igamma as gammainc
from c10 import igammac as gammaincc
from c10 import lgamma as gammaln
from c10 import sigmoid as expit
from c10.op.elementwise._bessel import i0
from c10.op.elementwise._zeta import mvlgamma as multigammaln
from c10.op.table import ops

entr, erfcx, xlog1py = ops.special_entr, ops.special_erfcx, ops.special_xlog1py
ndtr, log_ndtr, ndtri = ops.special_ndtr, ops.special_log_ndtr, ops.special_ndtri
i0e, i1, i1e, zeta = ops.special_i0e, ops.special_i1, ops.special_i1e, ops.special_zeta
bessel_j0, bessel_j1 = ops.special_bessel_j0, ops.special_bessel_j1
bessel_y0, bessel_y1 = ops.special_bessel_y0, ops.special_bessel_y1
modified_bessel_i0, modified_bessel_i1 = i0, i1
modified_bessel_k0 = ops.special_modified_bessel_k0
modified_bessel_k1 = ops.special_modified_bessel_k1
scaled_modified_bessel_k0 = ops.special_scaled_modified_bessel_k0
scaled_modified_bessel_k1 = ops.special_scaled_modified_bessel_k1
airy_ai = ops.special_airy_ai
spherical_bessel_j0 = ops.special_spherical_bessel_j0
chebyshev_polynomial_t = ops.special_chebyshev_polynomial_t
chebyshev_polynomial_u = ops.special_chebyshev_polynomial_u
chebyshev_polynomial_v = ops.special_chebyshev_polynomial_v
chebyshev_polynomial_w = ops.special_chebyshev_polynomial_w
shifted_chebyshev_polynomial_t = ops.special_shifted_chebyshev_polynomial_t
shifted_chebyshev_polynomial_u = ops.special_shifted_chebyshev_polynomial_u
shifted_chebyshev_polynomial_v = ops.special_shifted_chebyshev_polynomial_v
shifted_chebyshev_polynomial_w = ops.special_shifted_chebyshev_polynomial_w
hermite_polynomial_h = ops.special_hermite_polynomial_h
hermite_polynomial_he = ops.special_hermite_polynomial_he
laguerre_polynomial_l = ops.special_laguerre_polynomial_l
legendre_polynomial_p = ops.special_legendre_polynomial_p

__all__ = [
    "airy_ai", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t",
    "chebyshev_polynomial_u", "chebyshev_polynomial_v", "chebyshev_polynomial_w", "digamma", "entr",
    "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln",
    "hermite_polynomial_h", "hermite_polynomial_he", "i0", "i0e", "i1", "i1e",
    "laguerre_polynomial_l", "legendre_polynomial_p", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0",
    "modified_bessel_k1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round",
    "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w", "sinc", "softmax", "spherical_bessel_j0", "xlog1py", "xlogy",
    "zeta",
]  # fmt: skip
