"""Everyday calls on up to 64 elements, where the cost is all overhead."""

import numpy as np
import pytest

from benchmarks.inputs import label, names, spelled, uniform

CASES = """
a + b
a - b
a * b
a / b
-a
a ** 2
a > b
a == b
a * 2.5
1.0 - a
a + 1
a + row
a * column
square.T + square
T.add(a, b)
T.add(a, b, out=out)
out.copy_(a) | T.copyto(out, a) or out
a.exp() | T.exp(a)
T.log(a)
T.tanh(a)
T.sqrt(a)
T.sin(a)
T.abs(a)
T.relu(a) | T.maximum(a, 0)
T.maximum(a, b)
a.clamp(0.5, 1.5) | a.clip(0.5, 1.5)
T.where(mask, a, b)
a.double() | a.astype(T.float64)
a.clone() | a.copy()
a.sum()
a.sum(0)
a.mean(1)
a.max()
a.argmax()
a.std() | a.std(ddof=1)
mask.any()
a.cumsum(1)
T.softmax(a, 1) | (e := T.exp(a - a.max(1, keepdims=True))) / e.sum(1, keepdims=True)
a.reshape(-1)
a.T
a[None]
a.unsqueeze(0) | T.expand_dims(a, 0)
a[1]
a[1:, :2]
a[1, 2].item()
a[index]
a[mask]
T.cat([a, b]) | T.concatenate([a, b])
T.stack([row, row])
T.zeros((3, 5))
T.ones((3, 5))
T.zeros_like(a)
T.arange(12)
T.tensor([1.0, 2.0, 3.0]) | T.array([1.0, 2.0, 3.0], T.float32)
a.tolist()
a @ square
a @ row
row @ row
""".strip().splitlines()


@pytest.mark.parametrize("case", CASES, ids=label)
def test_small(race, case, library, seed):
    random = np.random.default_rng(seed)
    rows, columns = (int(size) for size in random.choice([3, 5, 6, 7], 2))
    a, b = uniform(seed, (rows, columns)), uniform(seed + 1, (rows, columns))
    namespace = names(
        library,
        a=a,
        b=b,
        out=b,
        row=a[0],
        column=b[:, :1],
        square=uniform(seed, (columns, columns)),
        mask=a > b,
        index=random.integers(rows, size=4),
    )
    race("up to 64 elements", label(case), spelled(case, library), namespace)
