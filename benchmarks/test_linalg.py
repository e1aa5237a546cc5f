"""Factorisations of small matrices, alone and in batches."""

import numpy as np
import pytest

from benchmarks.inputs import names, uniform

STATEMENTS = ["T.linalg.solve(a, b)", "T.linalg.inv(a)", "T.linalg.det(a)", "T.linalg.cholesky(a)"]


@pytest.mark.parametrize("batch", [(), (500,)], ids=["single", "batched"])
@pytest.mark.parametrize("n", [3, 6, 12])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_factorization(race, statement, dtype, n, batch, library, seed):
    root = uniform(seed, (*batch, n, n), dtype) - 1
    a = root @ root.mT + np.eye(n, dtype=dtype)
    namespace = names(library, a=a, b=uniform(seed, (*batch, n, 2), dtype))
    race("small linear algebra", f"{statement}, {a.shape} {dtype}", statement, namespace)
