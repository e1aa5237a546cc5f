"""Every op on its complex sample: it refuses clearly, or agrees in every mode and on every path."""

import functools

import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.lazy import programs
from c10.op import declared
from c10.op.roles import Decomposition, Empty, Grow, Memory, Reinterpret
from c10.testing import assert_close
from c10.testing.backends import check_op
from c10.testing.samples import accepts, leaves, sample

pytestmark = pytest.mark.filterwarnings("ignore:Casting complex values")


@functools.cache
def taking_complex():
    return [op for op in declared() if op.is_built_in and accepts(op, c10.complex128)]


def steady():
    """Those whose results depend on the values of their arguments alone."""
    unsteady = Empty | Grow | Memory | Reinterpret
    found = [op for op in taking_complex() if not (op.random or isinstance(op.role, unsteady))]
    return [op for op in found if not (op.mutates or op.name.endswith("_"))]


def has_phases(op):
    return isinstance(op.role, Decomposition)


def of_tensors(op):
    """The op as a function of its complex tensors that returns tensors, and those arguments."""
    call = sample(op, dtype=c10.complex128)
    given = [tensor for tensor in call.tensors() if tensor.is_complex()]

    def function(*tensors):
        supply = iter(tensors)
        swapped = call.map(lambda x: next(supply) if any(x is t for t in given) else x)
        results = list(leaves(swapped.run(op)))
        return [r.abs() for r in results] if has_phases(op) else results

    return function, given


def failures(ops, check):
    found = {}
    for op in ops:
        try:
            check(op)
        except Exception as error:
            found[op.name] = f"{type(error).__name__}: {str(error)[:150]}"
    return found


def test_an_op_that_needs_an_order_refuses():
    z = c10.ones(2, 2, dtype=c10.complex64)
    for name in "relu", "floor", "sort", "amax", "argmin", "erf", "sign", "median":
        with pytest.raises(NotImplementedError, match=r"expected real numbers, got \w+.complex64"):
            getattr(z, name)()


def test_real_values_give_the_real_results():
    def check(op):
        if accepts(op, c10.float64) and op.name != "stft":  # A real signal's is one-sided.
            call = sample(op, dtype=c10.float64)
            wanted = list(leaves(call.run(op)))
            call = call.map(lambda x: x.cdouble() if getattr(x, "dtype", 0) is c10.float64 else x)
            for got, want in zip(leaves(call.run(op)), wanted, strict=True):
                if has_phases(op):
                    got, want = got.abs(), want.abs()
                got, want = got.cdouble()[want == want], want.cdouble()[want == want]
                assert_close(got, want)

    assert failures(steady(), check) == {}


def test_derivatives_in_both_modes():
    def check(op):
        function, given = of_tensors(op)
        if not given or op.derivative == {}:
            return
        # One path through all the arguments keeps the Jacobian small. It keeps a matrix Hermitian.
        c10.manual_seed(0)
        steps = [c10.randn_like(tensor) for tensor in given]
        steps = [s + s.mH if s.ndim == 2 and s.shape[0] == s.shape[1] else s for s in steps]

        def along(t):
            moved = [x + t.real * s + t.imag * s * s for x, s in zip(given, steps, strict=True)]
            results = [r for r in function(*moved) if r.dtype.is_differentiable]
            return t + sum((r * c10.arange(r.numel()).sin().view(r.shape)).sum() for r in results)

        t = c10.zeros((), dtype=c10.complex128, requires_grad=True)
        gradcheck(along, t, check_forward_ad=True)
        gradgradcheck(along, t)

    too_coarse = "half", "bfloat16", "float", "cfloat"
    # These take some arguments to follow from the others, or give a gradient to a whole matrix of
    # which they read one triangle, as PyTorch does.
    constrained = "cofactors", "spectral_values", "cholesky_solve", "cholesky_inverse"
    constrained += ("solve_with_lu",)
    assert failures([op for op in steady() if op.name not in too_coarse + constrained], check) == {}


def test_vmap():
    def check(op):
        function, given = of_tensors(op)
        is_dynamic = op.dynamic or op.name == "where_indices"
        if given and not is_dynamic and (wanted := function(*given)):
            found = c10.vmap(function)(*(c10.stack([x, x]) for x in given))
            assert_close([r[1] for r in found], wanted, equal_nan=True)

    assert failures(steady(), check) == {}


@pytest.mark.parametrize("stage", [c10.jit.trace, lambda f: c10.compile(f, min_elements=0)])
def test_graphs(stage):
    def check(op):
        function, given = of_tensors(op)
        staged = stage(function)
        for scale in 0.5, 0.25, 2, 1:
            found = staged(*(x * scale for x in given))
        assert_close(found, function(*given), equal_nan=True)

    assert failures(steady(), check) == {}


def test_meta_tensors():
    def check(op):
        verdict = check_op(op, "meta", (c10.complex128,))
        assert verdict.status != "wrong", verdict.detail

    assert failures(taking_complex(), check) == {}


def test_lazy_tensors():
    def check(op):
        call = sample(op, dtype=c10.complex128)
        found = list(leaves(call.to(c10, "lazy").run(op)))
        assert_close(found, list(leaves(call.run(op))), equal_nan=True, check_device=False)

    assert failures(steady(), check) == {}
    c10.lazy.mark_step()
    programs._plans.clear()  # A plan keeps its constants.
