"""Matrix products from 4x4 to 2048x2048: square, transposed, skinny and batched."""

import numpy as np
import pytest

from benchmarks.inputs import names, uniform

# The statement, and the shapes of a and b before they are made uneven.
CASES = [
    *(("a @ b", (n, n), (n, n)) for n in (4, 16, 64, 200, 500, 1000, 2048)),
    *(("a @ b.T", (m, k), (n, k)) for m, k, n in ((12, 384, 1536), (32, 64, 64), (700, 384, 384))),
    ("a @ b.T", (1, 768), (3072, 768)),
    ("a.T @ b", (128, 784), (128, 256)),
    ("a.T @ b", (600, 600), (600, 600)),
    ("a @ b", (8, 1000), (1000, 1000)),
    ("a @ b", (20000, 24), (24, 12)),
    ("a @ b", (24, 20000), (20000, 12)),
    ("a @ b", (1500, 1500), (1500,)),
    ("a @ b", (1500,), (1500, 1500)),
    ("a @ b", (1000, 3, 3), (1000, 3, 3)),
    ("a @ b", (100, 40, 32), (100, 32, 40)),
    ("a @ b", (12, 200, 200), (12, 200, 200)),
]


def uneven(seed, size):
    return size if size < 16 else int(size * np.random.default_rng((seed, size)).uniform(0.9, 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_product(race, case, dtype, library, seed):
    statement, *shapes = case
    a, b = (tuple(uneven(seed, size) for size in shape) for shape in shapes)
    namespace = names(library, a=uniform(seed, a, dtype), b=uniform(seed + 1, b, dtype))
    race("matrix products", f"{statement}, {a} {b} {dtype}", statement, namespace)
