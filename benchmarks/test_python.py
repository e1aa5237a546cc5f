"""Crossing between tensors and Python, element by element."""

import pytest

from benchmarks.inputs import label, names, spelled, uniform

CASES = [
    "T.tensor(rows) | T.array(rows, T.float32)",
    "a.tolist()",
    "[row for row in a]",
    "sum(float(x) for x in a[0])",
    "[a[i, 3].item() for i in range(50)]",
    "[a.__setitem__((i, 3), 1.5) for i in range(50)] and a",
]


@pytest.mark.parametrize("case", CASES, ids=label)
def test_python(race, case, library, seed):
    array = uniform(seed, (130, 120))
    namespace = names(library, a=array) | {"rows": array.tolist()}
    race("to and from Python", label(case), spelled(case, library), namespace)
