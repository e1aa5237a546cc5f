"""Ops that load on first use."""

import pickle
import subprocess
import sys

import c10
from c10.op.deferred import DEFERRED

PROGRAM = """
import pickle, sys
import c10, c10.linalg, c10.nn.functional as F
from c10.op.deferred import DEFERRED

def imported():
    return {name.rpartition(".")[2] for name in DEFERRED if name in sys.modules}

x = c10.ones(2, 2, requires_grad=True)
c10.nn.Linear(2, 2)(x).sum().backward()
assert not imported(), imported()
assert "renorm" in dir(c10) and "ctc_loss" in dir(F) and not hasattr(c10, "grid_sample")
assert not imported()
assert c10.zeros(1).i0_().item() == 1 and imported() == {"_bessel"}
assert c10.Tensor.renorm(x, 1, 0, 1).sum().round().item() == 2
assert c10.linalg.vander(c10.tensor([2, 3])).tolist() == [[1, 2], [1, 3]]
from c10.nn.functional import grid_sample
assert grid_sample.is_built_in and "_ctc" not in imported()
assert pickle.loads(sys.stdin.buffer.read()) is F.ctc_loss
"""


def test_each_way_to_reach_one_in_a_new_process():
    stored = pickle.dumps(c10.nn.functional.ctc_loss)
    subprocess.run([sys.executable, "-c", PROGRAM], input=stored, check=True)


def test_they_are_declared_and_built_in():
    own = [op for op in c10.op.declared() if op.body.__module__ in DEFERRED]
    assert {op.body.__module__ for op in own} == set(DEFERRED)
    assert all(op.is_built_in for op in own)
