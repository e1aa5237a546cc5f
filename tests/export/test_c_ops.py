"""Every declared op as plain C, against eager.

With C10_TEST_C=thorough, as in `make plain-c`, every dtype and layout runs, under the sanitizers.
"""

import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

import c10
from c10.export import ExportError
from c10.export.plain_c.lowering import DTYPES
from c10.op import declared
from c10.op.roles import Decomposition, Empty, Grow
from c10.testing import assert_close
from c10.testing.backends import TOLERANCES
from c10.testing.c_programs import SANITIZED, run_each_in_c, run_in_c
from c10.testing.samples import LAYOUTS, _laid_out, leaves, sample
from c10.testing.stresses import bad_calls, hard_calls

IS_THOROUGH = os.environ.get("C10_TEST_C") == "thorough"
COMPILER = os.environ.get("C10_TEST_CC", "cc").split()
COMMAND = [*COMPILER, *SANITIZED * IS_THOROUGH]
BAD_CALL = (RuntimeError, TypeError, ValueError, IndexError)
OPS = [op for op in declared() if op.is_built_in and (IS_THOROUGH or op.group in ("core", "nn"))]
PARTS = 20 if IS_THOROUGH else 2

pytestmark = [
    pytest.mark.skipif(not shutil.which(COMPILER[0]), reason="needs a C compiler"),
    pytest.mark.filterwarnings("ignore:Casting complex values"),
]


def listed_as_refused():
    page = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()
    section = page.partition("### Ops that plain C refuses")[2].partition("\n#")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if line.startswith("|")]
    return set(re.findall(r"`(\w+)`", " ".join(rows)))


def as_pairs(tensors):
    """C takes and gives no complex tensors."""
    return [c10.view_as_real(t) if t.is_complex() else t for t in tensors]


def run(op, call, layout, differentiates, *tensors):
    """The op's results, with Python's numbers as tensors, and then what it wrote to."""
    pairs = zip(tensors, call.tensors(), strict=True)
    tensors = [c10.view_as_complex(t) if like.is_complex() else t for t, like in pairs]
    tensors = [_laid_out(tensor.clone(), layout) for tensor in tensors]
    wanted = [t.requires_grad_() for t in tensors if differentiates and t.is_floating_point()]
    supply = iter(tensors)
    result = call.map(lambda v: next(supply) if isinstance(v, c10.Tensor) else v).run(op)
    results = [c10.as_tensor(v) for v in leaves(result, (c10.Tensor, int, float))]
    if any(t.dtype.to_real() not in DTYPES for t in (*tensors, *results)):
        raise TypeError("plain C has no such dtype")
    if isinstance(op.role, Decomposition):
        results = [t * t.conj() for t in results]
    if differentiates:
        results = as_pairs(results)
        terms = [(t.flatten() * c10.arange(t.numel()).double().sin()).sum() for t in results]
        results = c10.autograd.grad(sum(terms), wanted, allow_unused=True)
    return as_pairs([t.detach() for t in leaves([results, tensors if op.mutates else []])])


def trials(op):
    forms = [(c10.float32, "dense", False), (c10.int64, "dense", False)]
    forms = forms[: 1 + op.is_primitive]
    if IS_THOROUGH:
        forms = [(dtype, "dense", False) for dtype in DTYPES]
        is_matrix_op = op.body.__module__.startswith("c10.op.linalg")  # Most refuse complex ones.
        forms += [(c10.complex64, "dense", False)] * (not is_matrix_op)
        forms += [(c10.float32, layout, False) for layout in LAYOUTS[1:] if layout != "broadcast"]
        forms += [(c10.float64, "dense", True)] * (not op.random)
    for dtype, layout, differentiates in forms:
        try:
            call = sample(op, 19 if layout == "transposed" else 5, dtype=dtype)
        except BAD_CALL:
            continue
        label = f"{op.name}, {dtype.name}, {layout}{', gradient' * differentiates}"
        function = partial(run, op, call, layout, differentiates)
        yield label, dtype.to_real(), function, as_pairs(call.tensors())
    for label, call, dtype in (
        hard_calls(op, c10.float32) if IS_THOROUGH and op.is_primitive else ()
    ):
        yield f"{op.name}, {label}", dtype, partial(run, op, call, "dense", False), call.tensors()


def valid_trials(ops):
    for op in ops:
        for label, dtype, function, tensors in trials(op):
            try:
                function(*tensors)
            except BAD_CALL:
                continue
            yield op, label, dtype, (function, tensors)


def faults_of(found):
    """Exporting draws nothing, so eager calls after it get the numbers that the C got."""
    refused, faults, listed = set(), [], listed_as_refused()
    results = run_each_in_c([job for *_, job in found], COMMAND)
    for (op, label, dtype, (function, tensors)), actual in zip(found, results, strict=True):
        try:
            if isinstance(actual, ExportError) and op.name in listed:
                refused.add(op.name)
                continue
            if isinstance(actual, Exception):
                raise actual
            expected = function(*tensors)
            kinds = [dtype, *(tensor.dtype for tensor in expected)]
            tolerance = max(TOLERANCES.get(kind, 0.0) for kind in kinds)
            if isinstance(op.role, Empty | Grow):
                actual, expected = ([t.to("meta") for t in side] for side in (actual, expected))
            assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        except Exception as error:
            faults.append(f"{label}: {type(error).__name__}: {str(error)[:600]}")
    print(f"{len(found)} samples, {sum(isinstance(r, ExportError) for r in results)} refused")
    # Some ops are refused only in some forms, which the quick run may not try.
    exported = {op.name for op, *_ in found if IS_THOROUGH} - refused
    return faults + [f"{name} is listed as refused, but exports" for name in exported & listed]


@pytest.mark.parametrize("part", range(PARTS))
def test_every_op(part):
    size = -(-len(OPS) // PARTS)
    ops = [op for op in OPS[part * size :][:size] if not op.random]
    assert not (faults := faults_of(list(valid_trials(ops)))), "\n".join(faults)


def test_every_random_op_gives_eagers_numbers():
    ops, faults = [op for op in OPS if op.random], []
    c10.manual_seed(0)
    for some in [[op] for op in ops] if IS_THOROUGH else [ops]:  # Each must fit in one program.
        faults += faults_of(list(valid_trials(some)))
    assert not faults, "\n".join(faults)


@pytest.mark.skipif(not IS_THOROUGH, reason="each call needs a program of its own")
@pytest.mark.parametrize("op", [op for op in OPS if op.raises], ids=lambda op: op.name)
def test_bad_data_fails_where_eager_code_raises(op):
    if op.name in listed_as_refused() or not (bad := [*bad_calls(op, c10.float32)]):
        return
    good = sample(op, 5, dtype=c10.int64 if op.raises == "integers" else c10.float32)
    function, calls = partial(run, op, good, "dense", False), [call.tensors() for _, call in bad]
    # Some ops count negative indices from the end, and others refuse them.
    calls.append([t.clamp(min=-1) if t.dtype is c10.int64 else t for t in calls[-1]])
    first, *outcomes = run_in_c(function, [good.tensors(), *calls], COMMAND)
    assert first.code == 0
    for tensors, outcome in zip(calls, outcomes, strict=True):
        try:
            function(*tensors)
        except (IndexError, RuntimeError):
            assert outcome.code, tensors


def test_the_list_of_refused_ops_names_only_ops():
    assert set() < listed_as_refused() <= {op.name for op in declared()}
