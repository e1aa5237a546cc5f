"""What importing c10 does, and what it leaves for first use."""

import importlib
import subprocess
import sys

import pytest


def run(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_each_late_file_registers_the_kernels_announced_for_it():
    run("""
import importlib, sys
import c10
from c10.op.cpu import ON_FIRST_USE, cpu

c10.op.declared()

def kernels():
    return {op.name: op.kernels.get(cpu.type_id) for op in vars(c10.op.ops).values()}

def waiting():
    late = (file for file in ON_FIRST_USE if f"c10.op.cpu.{file}" not in sys.modules)
    return {name: f"c10.op.cpu.{file}" for file in late for name in ON_FIRST_USE[file].split()}

c10.ones(3).sum()
assert len({*waiting().values()}) == len(ON_FIRST_USE)
for file in ON_FIRST_USE:
    before, announced = kernels(), waiting()
    assert announced == {name: kernel for name, kernel in before.items() if type(kernel) is str}
    importlib.import_module(f"c10.op.cpu.{file}")
    changed = {name for name, kernel in kernels().items() if kernel is not before[name]}
    assert changed == announced.keys() - waiting().keys(), file
""")


def test_a_late_file_leaves_a_users_kernel_in_place():
    run("""
import c10
from c10.backend import find_backend

find_backend("cpu").register("cumsum", lambda out, input, dim: out.fill_(7))
x = c10.tensor([2.0, 3.0])
assert x.cumprod(0).tolist() == [2, 6] and x.cumsum(0).tolist() == [7, 7]
""")


def test_late_ops_load_by_any_of_their_names():
    run("""
import sys
import c10
from c10.op.deferred import DEFERRED

x = c10.eye(3) * 2
assert not {*DEFERRED} & {*sys.modules}
F = c10.nn.functional
assert x.det() == 8 and c10.op.ops.outer(x[0], x[0]).sum() == 4
assert F.avg_pool2d(x[None], 3).numel() == 1 and c10.linalg.inv(x)[0, 0] == 0.5
late = [op for op in c10.op.declared() if op.body.__module__ in DEFERRED]
assert all(op.is_built_in for op in late)
""")


def test_a_star_import_takes_the_late_ops():
    run("""
from c10 import *
from c10.linalg import *
from c10.nn.functional import *

for op in einsum, cdist, conv2d, unfold, fold, inv, matrix_exp, ones, relu:
    assert callable(op)
""")


def test_a_function_is_replayed_though_its_first_call_loads_ops():
    run("""
import c10
import c10.nn.functional as F

@c10.jit.trace
def function(x):
    return F.conv2d(x, x).sum() + c10.einsum("abij->", x) + x.det().cumsum(0)

x = c10.eye(3)[None, None]
assert [function(x).item() for _ in range(6)] == [7] * 6 and function.hits >= 3
""")


def test_the_cycle_collector_is_left_as_it_was():
    run("""
import gc
gc.disable()
young = []
import c10
c10.ones(3)
assert not gc.isenabled() and any(found is young for found in gc.get_objects(0))
""")


@pytest.mark.parametrize(
    "module", ["c10", "c10.autograd", "c10.backend", "c10.linalg", "c10.nn.functional"]
)
def test_every_name_that_a_module_lists_exists(module):
    namespace = importlib.import_module(module)
    assert [name for name in dir(namespace) if not hasattr(namespace, name)] == []
