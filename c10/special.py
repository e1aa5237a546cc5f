"""Special functions, under the names that `torch.special` has for them."""

from c10.op import ops as _ops

_NAMES = """
    digamma erf erfc erfinv exp2 expm1 log1p log_softmax logit logsumexp polygamma round sinc
    softmax xlogy
"""
_OPS = {name: name for name in _NAMES.split()}
_OPS |= {"expit": "sigmoid", "gammaln": "lgamma", "psi": "digamma"}

__all__ = sorted(_OPS)

globals().update({name: getattr(_ops, op) for name, op in _OPS.items()})
