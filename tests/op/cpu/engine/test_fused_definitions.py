"""Pointwise definitions that run as one loop, against the same definitions run op by op."""

import math

import pytest
from c10.op.pointwise import Pointwise

import c10
from c10.op.cpu.engine._fusing import fused_loop
from c10.op.modes import DispatchMode
from c10.testing import assert_close
from c10.testing.samples import accepts, sample

EXACT = {"rtol": 0, "atol": 0, "equal_nan": True}
EDGES = [0.0, -0.0, 1, -1, 1.5, 2, 4, -4, 1e-30, 1e30, math.inf, -math.inf, math.nan]
OPS = [
    op
    for op in c10.op.declared()
    if isinstance(op, Pointwise) and op.is_built_in and op.definition and not op.kernels
    if op.promoting + 1 == 1 << len(op.signature.names)
]


def stretches(dtype, seed):
    """Long runs that take one side of a `where`, runs that take both, and a ragged tail."""
    draw = c10.rand(2, 600, generator=c10.Generator().manual_seed(seed), dtype=c10.float64)
    edges = c10.tensor(EDGES, dtype=c10.float64).roll(seed)
    return c10.cat([draw[0], draw[1] * 9 + 25, edges, draw[0] * 60 - 30]).to(dtype)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_the_loop_gives_the_bits_of_the_definition(op):
    for dtype in c10.float32, c10.float64, c10.bfloat16:
        args = tuple(stretches(dtype, seed) for seed in range(len(op.signature.names)))
        if accepts(op, dtype):
            assert_close(op.apply(args), op.apply_definition(args), **EXACT)


@pytest.mark.parametrize("name", ["sigmoid", "expm1", "log1p", "exp2", "isfinite", "lerp"])
@pytest.mark.parametrize("dtype", [c10.complex64, c10.complex128])
def test_complex_definitions(name, dtype):
    op = getattr(c10.op.ops, name)
    args = sample(op, 30, dtype=dtype, layout="transposed").args
    assert fused_loop(op, dtype) is not None
    assert_close(op(*args), op.apply_definition(args), **EXACT)


def test_in_place_broadcast_and_traced_calls():
    x, zeta = stretches(c10.float32, 0), c10.special.zeta
    assert fused_loop(c10.i0, c10.float32) is not None
    assert_close(x.clone().i0_(), c10.i0.apply_definition((x,)), **EXACT)
    s = c10.tensor([[2], [3]])
    assert_close(zeta(s, x[::2]), zeta.apply_definition((s, x[::2])), **EXACT)
    traced = c10.jit.trace(lambda x: c10.special.bessel_y1(x + 1) * 2)
    for _ in range(3):
        assert_close(traced(x), c10.special.bessel_y1(x + 1) * 2, **EXACT)


def test_a_mode_sees_the_op_and_nothing_of_its_recording():
    seen = []

    class Watch(DispatchMode):
        def dispatch(self, op, args):
            seen.append(op.name)
            return op.apply(args)

    x = c10.ones(2)
    with Watch():
        c10.special.modified_bessel_k0(x)
    assert seen == ["special_modified_bessel_k0"]
