"""Every public op, from its declaration and its sample. `--sweep` turns it on.

`--sweep full` times each size, dtype, layout, call form and shape. `--sweep sample` times each op
at each size once as a dense float32 call and once in a variant that the seed picks. NumPy takes
part where it has a function of the same name that gives the same answer. With `--as-torch`, c10
is called through `torch`'s names.
"""

import functools
import itertools
import random

import numpy as np
import pytest
from c10.op.pointwise import Pointwise

import c10
from benchmarks.conftest import as_arrays
from c10.testing.samples import accepts, forms_of, function_of, leaves, mapped, sample

SIDES = {"tiny": (5, 8), "16K": (110, 150), "1M": (900, 1100)}
DTYPES = ("float32", "float64", "int64", "bfloat16", "complex64", "uint32")
LAYOUTS = ("dense", "transposed", "sliced", "broadcast")
MODES = ("backward", "tangent")  # of differentiation
# Besides its own sample, an op that works along a dimension is timed along each of a square matrix
# and of one with three columns. A pointwise op is timed on the latter.
SHAPES = {
    "own": {},
    "square,dim=0": {"dim": 0},
    "square,dim=1": {"dim": 1},
    "(N,3),dim=0": {"columns": 3, "dim": 0},
    "(N,3),dim=1": {"columns": 3, "dim": 1},
    "(N,3)": {"columns": 3},
}


def shapes_of(op):
    has_axis = op is not c10.tensordot  # whose `dims` is a count, and gives an outer product if 0
    if {"dim", "dims"} & set(op.public_signature.names) and has_axis and not op.is_view:
        return [shape for shape in SHAPES if shape != "(N,3)"]
    return ["own", "(N,3)"] if isinstance(op, Pointwise) else ["own"]


def variants(op):
    # Repeating `unsqueeze_` on one tensor would not be the same work each time.
    forms = [form for form in forms_of(op) if not (op.is_view and form == "in-place")]
    for dtype, layout, shape in itertools.product(DTYPES, LAYOUTS, shapes_of(op)):
        differentiable = "int" not in dtype and op.derivative != {} and not op.mutates
        for form in forms + list(MODES) * (differentiable and bool(forms)):
            yield dtype, layout, shape, form


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    cases = []
    for op in c10.op.declared() if option("sweep") else ():
        every = list(variants(op))
        for size in SIDES if every else ():
            chosen = every
            if option("sweep") == "sample":
                shuffled = random.Random(f"{option('seed')} {op.name} {size}").sample(
                    every, len(every)
                )
                first = (
                    next((v for v in order if takes(op, *v[:3])), None)
                    for order in (every, shuffled)
                )
                chosen = dict.fromkeys(filter(None, first))
            cases += [(op.name, size, *variant) for variant in chosen]
    metafunc.parametrize("case", cases, ids="-".join)


@functools.cache
def takes(op, dtype, layout, shape):
    # Large enough that an index into a side of the square is no index into three columns.
    return accepts(op, getattr(c10, dtype), layout, n=6, **SHAPES[shape])


def with_tangents(function, call, library):
    """Forward mode, with a tangent for each floating or complex tensor; None if none comes out."""
    forward = library.autograd.forward_ad
    tangents = {
        id(tensor): library.ones_like(tensor)
        for tensor in call.tensors(library.Tensor)
        if tensor.is_floating_point() or tensor.is_complex()
    }

    def dual(value):
        return forward.make_dual(value, tangents[id(value)]) if id(value) in tangents else value

    def work():
        with forward.dual_level():
            return function(*mapped(call.args, dual), **call.kwargs)

    with forward.dual_level():
        results = leaves(function(*mapped(call.args, dual), **call.kwargs), library.Tensor)
        return work if any(forward.unpack_dual(r).tangent is not None for r in results) else None


def prepared(op, call, form, library):
    """The timed function, or None if the library has no such call."""
    function = function_of(op, library, None if form in MODES else form)
    if function is None or (library is np and form in MODES):
        return None
    call = call.to(library, requires_grad=form == "backward")
    if form == "tangent":
        return with_tangents(function, call, library)
    renamed = {"dim": "axis", "dims": "axis"} if library is np else {}
    kwargs = {renamed.get(name, name): value for name, value in call.kwargs.items()}
    work = functools.partial(function, *call.args, **kwargs)
    if form == "out":
        out = mapped(work(), lambda result: library.empty_like(result))
        return functools.partial(work, out=out)
    if form != "backward":
        return work
    inputs = [tensor for tensor in call.tensors(library.Tensor) if tensor.requires_grad]
    outputs = [tensor for tensor in leaves(work(), library.Tensor) if tensor.requires_grad]
    seeds = [library.ones_like(output) for output in outputs]
    options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
    return (
        functools.partial(library.autograd.grad, outputs, inputs, seeds, **options)
        if outputs
        else None
    )


def same_answer(ours, theirs):
    if isinstance(ours, c10.dtype):
        return True
    ours, theirs = as_arrays(ours), as_arrays(theirs)
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3, True)
        for a, b in zip(ours, theirs, strict=True)
    )


def numpy_agrees(op, call, form, work, result):
    """NumPy gives a view for some names that copy in PyTorch, and other answers for others."""
    arrays = list(leaves(work.args, np.ndarray))
    is_view = any(np.may_share_memory(r, a) for r in leaves(result, np.ndarray) for a in arrays)
    if is_view and not op.is_view and form in ("function", "method"):
        return False
    return same_answer(prepared(op, call, form, c10)(), result)


@pytest.mark.filterwarnings("ignore")
def test_op(race, case, library, seed):
    name, size, dtype, layout, shape, form = case
    op = getattr(c10.op.ops, name)
    if not takes(op, dtype, layout, shape):
        pytest.skip("the op does not take this dtype, layout or shape")
    side = random.Random(f"{seed} {name}").randint(*SIDES[size])
    call = sample(op, side, dtype=getattr(c10, dtype), layout=layout, seed=seed, **SHAPES[shape])
    try:
        work = prepared(op, call, form, library)
        result = work and work()
    except Exception:
        # Forms such as the in-place one refuse some samples; the tests hold c10 to which.
        pytest.skip("the library refuses this call")
    if work is None:
        pytest.skip("the library has no such call")
    if library is np and (dtype == "bfloat16" or not numpy_agrees(op, call, form, work, result)):
        pytest.skip("NumPy lacks the dtype, or its function of this name does something else")
    race(f"sweep, {size}", f"{name} {dtype} {layout} {shape} {form}", work, tolerance=None)
