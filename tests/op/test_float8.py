"""The 8-bit floats, which are for storage."""

import io
import math

import numpy as np
import pytest

import c10
from c10.testing.samples import accepts, leaves, sample

each_kind = pytest.mark.parametrize("kind", [c10.float8_e4m3fn, c10.float8_e5m2], ids=str)


def positive_values(kind):
    """From the formats' definitions, in the order of their bits."""
    fraction, bias, count = (3, 7, 127) if kind is c10.float8_e4m3fn else (2, 15, 124)
    parts = [divmod(bits, 2**fraction) for bits in range(count)]
    return np.array([(bool(e) + f / 2**fraction) * 2.0 ** (max(e, 1) - bias) for e, f in parts])


@each_kind
def test_every_value_and_every_boundary(kind):
    values = positive_values(kind)
    bits = c10.arange(len(values), dtype=c10.uint8)
    assert bits.view(kind).tolist() == bits.view(kind).double().tolist() == values.tolist()
    assert (bits + 128).view(kind).half().tolist() == (-values).tolist()
    ties = c10.tensor((values[1:] + values[:-1]) / 2).float()
    for x, expected in (
        (ties * 0.9999, bits[:-1]),
        (ties * 1.0001, bits[1:]),
        (ties, bits[1:] & 254),
    ):
        assert x.to(kind).view(c10.uint8).tolist() == expected.tolist()
        assert c10.tensor((-x).tolist(), dtype=kind).view(c10.uint8).equal(expected + 128)
    info = c10.finfo(kind)
    assert (info.max, info.bits) == (values[-1], 8) and info.tiny * info.eps == values[1]
    beyond = c10.tensor([1e9, -math.inf, math.nan]).to(kind).tolist()
    limit = 448 if kind is c10.float8_e4m3fn else math.inf
    assert beyond[:2] == [limit, -limit] and math.isnan(beyond[2])


@each_kind
def test_against_pytorch(kind):
    torch = pytest.importorskip("torch")
    x = c10.arange(-(2**15), 2**15, dtype=c10.int16).view(c10.float16).float()
    theirs, file = torch.from_dlpack(x).to(getattr(torch, kind.name)), io.BytesIO()
    torch.save(theirs, file)
    file.seek(0)
    for ours in x.to(kind), c10.from_dlpack(theirs), c10.load(file):
        assert ours.dtype is kind
        assert torch.from_dlpack(ours).view(torch.uint8).equal(theirs.view(torch.uint8))
    assert repr(c10.finfo(kind)) == repr(torch.finfo(theirs.dtype))
    assert repr(x[-9000::3000].to(kind)) == repr(theirs[-9000::3000]).replace("torch", "c10")


@each_kind
def test_every_op_refuses_or_is_right(kind):
    for op in c10.op.declared():
        if op.random or "empty" in op.name or op.changes_geometry or op.name == "view_dtype":
            continue
        if accepts(op, c10.float32) and accepts(op, kind):
            wide = sample(op, dtype=kind).map(
                lambda x: (
                    x.float() if getattr(x, "dtype", 0) is kind else c10.float32 if x is kind else x
                )
            )
            found = leaves(sample(op, dtype=kind).run(op))
            for ours, theirs in zip(found, leaves(wide.run(op)), strict=True):
                close = {"rtol": 0.26, "atol": 0.1, "equal_nan": True, "msg": op.name}
                c10.testing.assert_close(ours.to(theirs.dtype), theirs, **close)


@each_kind
def test_moves_files_and_refusals(kind, tmp_path):
    x = c10.tensor([[1.0, -2.0], [0.5, 3.0]], dtype=kind)
    assert c10.cat([x.T, x[[1]]]).flip(0).tolist() == [[0.5, 3], [-2, 3], [1, 0.5]]
    assert x.equal(x.clone()) and x.masked_fill(x < 0, 0).tolist() == [[1, 0], [0.5, 3]]
    c10.save({"x": x}, tmp_path / "x.pt")
    c10.testing.assert_close(c10.load(tmp_path / "x.pt")["x"], x)
    for call in (lambda: x + x), (lambda: x @ x), x.sum, x.exp_, (lambda: x * c10.ones(2)):
        with pytest.raises(NotImplementedError, match=r"convert it with .float\(\)"):
            call()
    with pytest.raises(TypeError, match=kind.name):
        x.numpy()
    leaf = c10.ones(2, requires_grad=True)
    leaf.to(kind).float().sum().backward()
    assert leaf.grad.tolist() == [1, 1]


@each_kind
def test_polynomials_refuse(kind):
    with pytest.raises(RuntimeError, match="expected floats of 16 bits or more"):
        c10.special.legendre_polynomial_p(c10.ones(2).to(kind), 3)
