"""The array API namespace, against NumPy's, and as SciPy and scikit-learn use it."""

import array
import os
import subprocess
import sys

import numpy as np
import pytest

import c10
from c10 import array_api

# Where the standard asks for more than the op of the same name does.
CALLS = """
xp.add(i8, xp.asarray(1000)), xp.maximum(0.5, x), xp.where(x > 0, i8, xp.asarray(3))
xp.sum(x, axis=()), xp.prod(x, axis=(0, 1), keepdims=True), xp.max(x, axis=-1), xp.std(x, axis=0)
xp.sum(u8), xp.cumulative_sum(u8, axis=1, include_initial=True), xp.all(u8), xp.count_nonzero(u8)
xp.arange(3, 1), xp.eye(2, 3, k=1, dtype=xp.int8), xp.full(2, True), xp.meshgrid(x[0], x[:, 0])
xp.linspace(0, 1, 4, endpoint=False, dtype=xp.float64), xp.tril(x, k=1), xp.sign(x * xp.nan)
xp.concat([x, x.T], axis=None), xp.expand_dims(x, axis=(0, -1)), xp.flip(x), xp.squeeze(x[:1], 0)
xp.roll(x, 1, axis=(0, 1)), xp.repeat(x, u8[0, :2], axis=0), xp.tile(x, (2,)), xp.unstack(x)
xp.take(x, i8[0], axis=1), xp.take_along_axis(x, xp.astype(i8, xp.int64)), xp.nonzero(i8)
xp.unique_all(xp.asarray([3, 1, 3])), xp.isin(1, i8), xp.searchsorted(xp.arange(3), i8)
xp.sort(x, axis=0), xp.argsort(i8, stable=True), xp.clip(i8, 0, 1), xp.diff(x, prepend=x)
xp.vecdot(i8, i8[0]), xp.tensordot(x, x), xp.matmul(i8, xp.matrix_transpose(u8))
xp.linalg.trace(i8, offset=1), xp.linalg.cross(x, x[0]), xp.linalg.vector_norm(x, axis=(0, 1))
xp.linalg.solve(xp.stack([x[:, :2]] * 2), x[:, 1:]), xp.linalg.svdvals(x), xp.linalg.pinv(x)
xp.fft.rfft(x, n=4, axis=0), xp.fft.fftn(x + 1j), xp.fft.fftshift(x, axes=1), xp.round(x * 1.3j)
"""


def flattened(value):
    return [x for v in value for x in flattened(v)] if isinstance(value, tuple | list) else [value]


@pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="NumPy has it from 2.1")
@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_against_numpy(call):
    def run(xp):
        x = xp.asarray([[0.5, -2.0, 3.0], [4.0, 1.0, -1.5]], dtype=xp.float64)
        i8 = xp.asarray([[1, -1, 0], [2, 2, -3]], dtype=xp.int8)
        u8 = xp.astype(i8 % 3, xp.uint8)
        return flattened(eval(call, {"xp": xp, "x": x, "i8": i8, "u8": u8}))

    for found, expected in zip(run(array_api), run(np), strict=True):
        assert isinstance(found, c10.Tensor)
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-12, strict=True)


def test_the_namespace():
    x = c10.ones(2, 3, requires_grad=True)
    xp = x.__array_namespace__(api_version="2023.12")
    assert xp is array_api and x.to_device(x.device) is x and xp.asarray(x) is x
    assert xp.asarray(x, copy=True).grad_fn is not None
    assert xp.asarray(array.array("h", [1, 2]), copy=False).dtype is xp.int16
    assert xp.finfo(xp.complex64).dtype is xp.float32 and not xp.can_cast(xp.int8, xp.float32)
    assert [*xp.__array_namespace_info__().dtypes(kind="real floating")] == ["float32", "float64"]
    for call in (
        lambda: x.__array_namespace__(api_version="2020.1"),
        lambda: xp.reshape(x.T, (6,), copy=False),
        lambda: xp.asarray([1], copy=False),
        lambda: xp.squeeze(x, 0),
        lambda: xp.isdtype(xp.int8, "whole"),
    ):
        with pytest.raises(ValueError, match="expected"):
            call()


PROGRAM = """
import sys
import numpy as np
if sys.argv[1] == "torch":
    import c10.as_torch
    c10.as_torch.install()
library = __import__(sys.argv[1])
import sklearn
from scipy import fft, signal, special, stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

sklearn.set_config(array_api_dispatch=True)
random = np.random.default_rng(0)
data = random.normal(size=(64, 5)), random.normal(size=64), np.arange(64) % 3
for call in (
    lambda x, y, labels: special.softmax(x, axis=1),
    lambda x, y, labels: special.logsumexp(x, axis=0),
    lambda x, y, labels: stats.zscore(x),
    lambda x, y, labels: fft.fft(y),
    lambda x, y, labels: fft.irfft2(fft.rfft2(x)),
    lambda x, y, labels: PCA(3, svd_solver="full").fit_transform(x),
    lambda x, y, labels: PCA(3, svd_solver="covariance_eigh").fit(x).components_,
    lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
    lambda x, y, labels: LinearDiscriminantAnalysis().fit(x, labels).predict_proba(x),
    lambda x, y, labels: StandardScaler().fit_transform(x),
):
    found = call(*map(library.tensor, data))
    assert isinstance(found, library.Tensor), type(found)
    np.testing.assert_allclose(found.numpy(), call(*data), rtol=1e-7, atol=1e-10, strict=True)

# SciPy 1.17 returns an array from `welch`, whichever library its input is from.
powers = [signal.welch(y, nperseg=16)[1] for y in (library.tensor(data[1]), data[1])]
np.testing.assert_allclose(*powers)
"""


@pytest.mark.parametrize("library", ["c10", "torch"])
def test_scipy_and_scikit_learn(library):
    pytest.importorskip("scipy", "1.17")
    pytest.importorskip("sklearn", "1.8")
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", PROGRAM, library], env=environment, check=True)
