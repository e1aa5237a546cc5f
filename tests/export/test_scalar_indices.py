"""Indexing with 0-d tensors, and tensors among the data of `tensor`."""

import shutil

import pytest

import c10
from c10.export import ExportError
from c10.testing import assert_close
from c10.testing.c_programs import run_in_c

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
TABLE = c10.arange(24.0).view(2, 3, 4)


def looks_up(x, i):
    y = x.clone()
    y[i] += 1
    y[:, i, 1:] = 0
    return y, x[i], x[..., i, None], x[i, :, i.int()], c10.tensor([[x[i, 0, 1], 1], [2, i]])


def writes_to_the_view(x, i):
    (y := x.clone())[i].add_(1)
    return y


def writes_beneath_the_view(x, i):
    row = (y := x.clone())[i]
    y.add_(1)
    return row


def moves_the_index(x, i):
    row = (y := x.clone())[i := i.clone()].add_(1)
    y[i.sub_(1)] = row
    return y


def has_another_index(x, i):
    return x[i, :, c10.tensor([0, 2])]


@needs_compiler
def test_c_takes_any_index():
    calls = [(TABLE, c10.tensor(i)) for i in (0, -1, 1, 2)]
    *good, bad = run_in_c(looks_up, calls)
    assert_close([each.outputs for each in good], [[*looks_up(*call)] for call in calls[:3]])
    assert bad.code == 1


def test_onnx_takes_any_index(to_onnx):
    run = to_onnx(looks_up, (TABLE, c10.tensor(0)), dynamic_axes={"input_0": [2]})
    assert_close(run(*(args := (TABLE[..., 1:], c10.tensor(1)))), [*looks_up(*args)])


@needs_compiler
@pytest.mark.parametrize(
    "function", [writes_to_the_view, writes_beneath_the_view, moves_the_index, has_another_index]
)
def test_where_a_copy_would_differ_the_index_is_guarded(function, to_onnx):
    calls = [(TABLE, c10.tensor(i)) for i in (1, 0)]
    same, other = run_in_c(function, calls)
    assert same.outputs[0].equal(function(*calls[0])) and other.code == 4
    with pytest.raises(ExportError, match="through item"):
        to_onnx(function, calls[0])
