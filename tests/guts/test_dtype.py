import itertools

import numpy as np
import pytest

import c10
from c10.guts.dtype import dtypes

IN_NUMPY = [dtype for dtype in dtypes.values() if hasattr(np, dtype.name)]


@pytest.mark.parametrize("dtype", IN_NUMPY, ids=str)
def test_each_row_agrees_with_numpy(dtype):
    theirs = np.dtype(dtype.name)
    assert (dtype.itemsize, dtype.is_signed) == (theirs.itemsize, theirs.kind in "ifc")
    assert (dtype.is_floating_point, dtype.is_complex) == (theirs.kind == "f", theirs.kind == "c")
    assert dtype.is_differentiable == (theirs.kind in "fc")
    assert dtype.to_real().name == np.zeros(1, theirs).real.dtype.name


def test_promotion_within_a_kind_is_numpys():
    for a, b in itertools.product(IN_NUMPY, repeat=2):
        if a.is_differentiable == b.is_differentiable:
            assert c10.promote_types(a, b).name == np.promote_types(a.name, b.name).name


def test_any_float_wins_over_any_integer():
    for a, b in itertools.permutations(dtypes.values(), 2):
        if a.is_floating_point and not b.is_differentiable:
            assert c10.promote_types(a, b) is c10.promote_types(b, a) is a
    assert c10.promote_types(c10.float16, c10.bfloat16) is c10.float32
