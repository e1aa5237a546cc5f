import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

import c10


@pytest.fixture(scope="module")
def site(install):
    return install("c_extension")


@pytest.fixture(scope="module")
def keeper(site):
    return importlib.import_module("c10_keeper")


@pytest.fixture(scope="module")
def peak(keeper):
    op = c10.library.custom_op(lambda input: input.new_empty(input.shape), name="peak")
    keeper.register_peak("peak")
    return op


def test_a_retained_tensor_outlives_its_handles(keeper):
    before = c10.cpu.memory_stats()["live_bytes"]
    tensor = c10.arange(1000.0)
    keeper.keep(tensor)
    assert tensor.use_count() == 2
    del tensor
    assert keeper.fetch()[-1].item() == 999
    keeper.drop()
    assert c10.cpu.memory_stats()["live_bytes"] == before


def test_an_unbalanced_release_is_reported(keeper, monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    tensor = c10.ones(2)
    keeper.keep(tensor)
    tensor.release()
    keeper.drop()
    assert reports == [RuntimeError]
    assert tensor.use_count() == 1


def test_only_defined_tensors_are_taken(keeper):
    assert keeper.dim(c10.nn.Parameter(c10.ones(2, 3))) == 2
    with pytest.raises(TypeError, match="expected a Tensor"):
        keeper.dim([1])
    with pytest.raises(RuntimeError, match="undefined"):
        keeper.dim(c10.Tensor())


def test_foreign_memory_goes_with_its_last_view(keeper):
    view = keeper.squares(5)[2:]
    assert (view.tolist(), keeper.count_blocks()) == ([4, 9, 16], 1)
    del view
    assert keeper.squares(0).shape == (0,)
    with pytest.raises(ValueError, match="wrap"):
        keeper.squares(-1)
    assert keeper.count_blocks() == 0


def test_calling_ops(keeper):
    x = c10.tensor([1.0, 2.0], requires_grad=True)
    keeper.call("add", x, x, alpha=2).sum().backward()
    assert x.grad.tolist() == [3, 3]
    with pytest.raises(ValueError, match="is it 'add'"):
        keeper.call("addd", x, x)


def test_a_kernel_in_c(peak):
    values = np.random.default_rng(0).normal(size=20)[::-2]
    assert peak(c10.from_numpy(values)).tolist() == np.maximum.accumulate(values).tolist()
    tensor = c10.ones(3, dtype=c10.float64)
    peak(tensor)
    tensor.resize_(1000)  # the kernel left no pin behind
    with pytest.raises(TypeError, match="float64"):
        peak(c10.ones(3))


def test_another_version_is_an_import_error(site):
    program = """
import ctypes, c10.interop.capi as capi
address = ctypes.pythonapi.PyCapsule_GetPointer
address.restype, address.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
ctypes.c_int.from_address(address(capi.table, b"c10.interop.capi.table")).value = 2
import c10_keeper
"""
    run = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert "ImportError: c10: expected version 1.0 of the C API" in run.stderr
    assert "got 2.0" in run.stderr
