"""The fused updates and recurrent gates agree with their definitions."""

import numpy as np
import pytest

import c10
from c10.op.table import ops

FUSED = ["sgd_update_", "adam_update_", "rmsprop_update_", "adadelta_update_"]
FUSED += [
    "fused_lstm_cell",
    "fused_lstm_cell_backward",
    "fused_gru_cell",
    "fused_gru_cell_backward",
]
FUSED += ["lstm_layer", "lstm_layer_backward", "gru_layer", "gru_layer_backward"]
TOLERANCE = {c10.float64: 1e-12, c10.float32: 1e-4, c10.bfloat16: 0.1}


def arguments(op, size, dtype, transposed):
    random = np.random.default_rng(0)

    def make(*shape, low=-2, high=2):
        values = c10.tensor(random.uniform(low, high, shape), dtype=dtype if shape else c10.float32)
        return values.mT.contiguous().mT if transposed and shape[1:] else values

    return op.sample(make, size)


def tensors(values):
    values = values if isinstance(values, tuple) else (values,)
    return [value.double().numpy() for value in values if isinstance(value, c10.Tensor)]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("size", [0, 3, 50])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", FUSED)
def test_kernel_agrees_with_definition(name, dtype, size, transposed):
    op = getattr(ops, name)
    ours, reference = (arguments(op, size, dtype, transposed) for _ in "ab")
    got = tensors(op(*ours)) + tensors(ours)
    expected = tensors(op.apply_definition(reference)) + tensors(reference)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


@pytest.mark.parametrize("name", ["fused_lstm_cell", "fused_gru_cell", "lstm_layer", "gru_layer"])
def test_gates_have_first_and_second_derivatives(name):
    op = getattr(ops, name)
    inputs = [tensor.requires_grad_() for tensor in arguments(op, 2, c10.float64, False)]
    assert c10.autograd.gradcheck(op, inputs) and c10.autograd.gradgradcheck(op, inputs)


def test_operands_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError, match="4 gates"):
        ops.fused_lstm_cell(c10.ones(2, 7), c10.ones(2, 2))
    with pytest.raises(RuntimeError):
        ops.sgd_update_(c10.ones(3), c10.ones(4), None, 0.1, 0, 0, 0, False, False)
