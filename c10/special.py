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
from c10.op.table import ops

entr, erfcx, xlog1py = ops.special_entr, ops.special_erfcx, ops.special_xlog1py
ndtr, log_ndtr, ndtri = ops.special_ndtr, ops.special_log_ndtr, ops.special_ndtri

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr",
    "ndtri", "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
