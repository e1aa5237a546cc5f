"""Each definition, with the op's CPU kernel switched off, against that kernel."""

import pytest

import c10
from c10.backend import find_backend
from c10.op import declared
from c10.testing.backends import compare, trials

find_backend("cpu")  # which registers its kernels
BOTH_WAYS = [op for op in declared() if op.definition and op.kernels and op.group != "custom"]
DTYPES = (c10.float64, c10.bfloat16, c10.int8, c10.bool)


@pytest.mark.parametrize("op", BOTH_WAYS, ids=lambda op: op.name)
def test_the_definition_agrees_with_the_kernel(op):
    compared = 0
    for label, run, call, dtype in trials(op, DTYPES):
        try:
            expected = run(call, "cpu")
        except (RuntimeError, TypeError, ValueError):
            continue
        kernels = dict(op.kernels)
        op.kernels.clear()
        op.forget_kernels()
        try:
            compare(op, run(call, "cpu"), expected, dtype, "cpu")
        except Exception as error:
            error.add_note(label)
            raise
        finally:
            op.kernels.update(kernels)
            op.forget_kernels()
        compared += 1
    assert compared
