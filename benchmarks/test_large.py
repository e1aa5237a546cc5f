"""Pointwise ops, reductions and data movement on 16K to 12M elements."""

import numpy as np
import pytest

from benchmarks.inputs import label, names, odd_shape, spelled, uniform

CASES = """
a + b
a * 2.5
a / b
a > b
a + row
a * column
T.add(a, b, out=out)
T.exp(a)
T.log(a)
T.tanh(a)
T.sin(a)
T.sqrt(a)
T.sigmoid(a) | 1 / (1 + T.exp(-a))
T.relu(a) | T.maximum(a, 0)
F.gelu(a) | -
T.where(mask, a, b)
a.sum()
a.sum(0)
a.sum(1)
a.mean(0)
a.amax(0) | a.max(0)
a.amax(1) | a.max(1)
a.argmax(1)
a.var(1) | a.var(1, ddof=1)
T.softmax(a, 1) | (e := T.exp(a - a.max(1, keepdims=True))) / e.sum(1, keepdims=True)
T.softmax(a, 0) | (e := T.exp(a - a.max(0, keepdims=True))) / e.sum(0, keepdims=True)
F.layer_norm(a, row.shape, row, row) | -
a.double() | a.astype(T.float64)
a.int() | a.astype(T.int32)
a.half().float() | a.astype(T.float16).astype(T.float32)
a.T.contiguous() | T.ascontiguousarray(a.T)
a + transposed.T
a[:, ::2] * b[:, ::2]
a[1:, 1:] - b[:-1, :-1]
T.cat([a, b]) | T.concatenate([a, b])
T.cat([a, b], 1) | T.concatenate([a, b], 1)
a[index]
a.gather(1, indices) | T.take_along_axis(a, indices, 1)
a[mask]
a.masked_fill(mask, 0) | T.where(mask, 0, a)
""".strip().splitlines()
SIZES = {"16K": 16_000, "1M": 1_000_000, "12M": 12_000_000}


@pytest.mark.parametrize("case", CASES, ids=label)
@pytest.mark.parametrize("size", SIZES)
def test_large(race, size, case, library, seed):
    statement = spelled(case, library)
    if statement == "-":
        pytest.skip("NumPy has no such op")
    rows, columns = shape = odd_shape(seed, SIZES[size])
    random = np.random.default_rng(seed)
    a, b = uniform(seed, shape), uniform(seed + 1, shape)
    makers = {
        "a": lambda: a,
        "b": lambda: b,
        "out": lambda: b,
        "row": lambda: b[0],
        "column": lambda: b[:, :1],
        "transposed": lambda: b.reshape(columns, rows),
        "mask": lambda: a > b,
        "index": lambda: random.integers(rows, size=rows),
        "indices": lambda: random.integers(columns, size=shape),
    }
    used = compile(statement, case, "eval").co_names
    namespace = names(library, **{name: make() for name, make in makers.items() if name in used})
    race("16K to 12M elements", f"{label(case)}, {size}", statement, namespace, tolerance=1e-3)
