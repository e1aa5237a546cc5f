"""When two results agree, and the ops for which PyTorch's answer is not the only right one."""

from __future__ import annotations

from typing import Any

import numpy as np

TOLERANCE = {"float64": 1e-7, "float32": 2e-4, "float16": 2e-2, "bfloat16": 8e-2}
TOLERANCE |= {"complex128": 1e-7, "complex64": 2e-4}
# Random or uninitialised results: only shape and dtype are compared.
UNPREDICTABLE = {
    "bernoulli", "empty", "empty_like", "empty_strided", "exponential", "multinomial",
    "new_empty", "normal", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "resize_", "resize_as_", "uniform", "nn.functional.dropout", "nn.functional.dropout2d",
    "cauchy", "geometric", "log_normal", "new_empty_strided", "nn.functional.alpha_dropout",
    "nn.functional.dropout3d", "nn.functional.feature_alpha_dropout", "nn.functional.rrelu",
}  # fmt: skip
# Which of several equal elements wins is unspecified: only the first result is compared.
FIRST_RESULT_ONLY = {"kthvalue", "linalg.lstsq", "median", "mode", "nanmedian", "sort", "topk"}
# The sign of each factor is unspecified: magnitudes are compared.
UP_TO_SIGN = {"linalg.eigh", "linalg.qr", "linalg.svd", "qr", "svd"}
# Eigenvalues come in no particular order: their sorted magnitudes are compared.
UNORDERED = {"linalg.eig", "linalg.eigvals"}
# Along one dimension, PyTorch leaves `out` unwritten: its plain result is compared.
IGNORE_OUT = {"fft.ihfft2", "fft.ihfftn"}
# Conditioning, not the library, decides the float32 results of entries with these prefixes.
CONDITIONED = (
    "linalg.", "cholesky", "logdet", "lu", "matrix_exp", "pinverse", "qr", "svd", "triangular_",
)  # fmt: skip
# PyTorch's float64 results are up to 7e-7 from mpmath's.
ROUGH_ORACLE = {f"special.bessel_{kind}": 1e-6 for kind in ("j0", "j1", "y0", "y1")}
# PyTorch's derivative fails its own gradcheck. tests/func/test_transforms.py checks c10's.
WRONG_ORACLE = {
    ("as_strided_scatter", "grad"), ("as_strided_scatter", "gradgrad"),
    ("cholesky_inverse", "tangent"), ("triangular_solve", "tangent"),
}  # fmt: skip
INTEGER_CASTS = {"byte", "char", "short", "int", "long"}


class Mismatch(Exception):
    """The library and the oracle disagree."""


def spectrum(result: Any) -> Any:
    return (result[0] if isinstance(result, tuple) else result).abs().sort().values


def compare(name: str, got: Any, want: Any, floor: float, finite_only: bool = False) -> None:
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            raise Mismatch(f"want a sequence of {len(want)} results")
        for pair in zip(got, want, strict=True):
            compare(name, *pair, floor, finite_only)
        return
    if isinstance(got, list):
        raise Mismatch("want one result, got a sequence")
    a, b = got["data"], want["data"]
    if (got["dtype"], a.shape) != (want["dtype"], b.shape):
        raise Mismatch(f"got {got['dtype']}{a.shape}, want {want['dtype']}{b.shape}")
    if name in UNPREDICTABLE or not b.size:
        return
    if b.dtype.kind in "fc":
        if name in UP_TO_SIGN:
            a, b = abs(a), abs(b)
        tolerance = max(TOLERANCE.get(want["dtype"], 1e-7), floor)
        finite = np.isfinite(b)
        scale = max(1.0, float(np.median(abs(b[finite])))) if finite.any() else 1.0
        close = np.isclose(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        close = close | (~finite & finite_only)
    else:
        close = a == b
    if not np.all(close):
        at = tuple(int(i) for i in np.argwhere(~np.asarray(close))[0])
        raise Mismatch(f"at {at}: got {a[at]}, want {b[at]}")


def pinned_down(name: str, sample: Any, check: str) -> Any:
    if name == "argsort":  # the order of equal elements
        sample.kwargs |= dict(zip(("dim", "descending"), sample.args, strict=False), stable=True)
        sample.args = ()
    elif "fractional_max_pool" in name and sample.kwargs.get("_random_samples") is None:
        dims = int(name[-2])  # Each library would draw windows of its own.
        size = *[1] * (dims + 2 - sample.input.ndim), *sample.input.shape[:-dims], dims
        sample.kwargs["_random_samples"] = sample.input.new_empty(size).uniform_()
    elif name == "matrix_exp" and check == "gradgrad":
        # PyTorch's derivative loses every digit to a large incoming gradient.
        sample.input = (sample.input.detach() / 8).requires_grad_()
    return sample
