"""The fuzzer's cases that compare values: one program run eagerly, traced, compiled and mapped.

A program is an op on its own sample, then a few ops that fusion can join to it.
"""

import math
import random

import c10
from c10.op.roles import Decomposition, Empty, Reinterpret
from c10.testing.samples import LAYOUTS, leaves, sample

REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, MemoryError, ArithmeticError)
DTYPES = [c10.float32, *[c10.float64] * 4, c10.int64, c10.int32, c10.uint8, c10.bool]
DTYPES += [c10.complex64, c10.complex128, c10.complex128]
DTYPES += [c10.uint16, c10.uint64, c10.float8_e4m3fn]
SIZES = [4] * 6 + [5, 8, 17]
# One call each: to record, to track the float, to try the guards, to plan, and to replay.
RATES = [0.25, 0.5, 0.375, 0.75, 0.625]
# Each is continuous, so a difference in the last bits stays small.
FOLLOWERS = [
    lambda t, rate: t * rate,
    lambda t, rate: t.add(t.tanh(), alpha=1 - rate),
    lambda t, rate: t - t.mean() * rate,
    lambda t, rate: t.sum(-1, keepdim=True) + t,
    lambda t, rate: t.clone().mul_(rate).tanh_(),
    lambda t, rate: c10.stack([t, -t])[1],
    lambda t, rate: t.transpose(0, -1).abs(),
]
# The others leave memory uninitialised, or give its address.
OPS = [
    op
    for op in c10.op.declared()
    if op.forms
    and not (isinstance(op.role, Empty) or op.changes_geometry or op is c10.op.ops.data_ptr)
]


def parts(tensor):
    return c10.view_as_real(tensor) if tensor.is_complex() else tensor


class Program:
    """Takes a float and the tensors of a sample. Gives its results, and then those tensors."""

    def __init__(self, seed):
        pick = random.Random(seed)
        self.op, self.seed = pick.choice(OPS), pick.randrange(100)
        self.options = {"n": pick.choice(SIZES), "dtype": pick.choice(DTYPES)}
        self.options["layout"] = pick.choice(LAYOUTS)
        self.followers = pick.choices(FOLLOWERS, k=pick.randrange(4))
        self.differentiates = self.options["dtype"].to_real() is c10.float64 and pick.random() < 0.5
        # The vectors of a matrix that is short of rank have no derivative.
        if isinstance(self.op.role, Decomposition) and self.options["layout"] == "broadcast":
            self.differentiates = False

    def __repr__(self):
        return f"{self.op.name} on a sample of {self.options}, and {len(self.followers)} more ops"

    def start(self):
        self.call = sample(self.op, seed=self.seed, **self.options)

    def arguments(self, number):
        call = sample(self.op, seed=self.seed + number, **self.options)
        return call.to(c10, requires_grad=self.differentiates).tensors()

    def __call__(self, rate, *tensors):
        supply = iter(tensors)
        call = self.call.map(lambda arg: next(supply) if isinstance(arg, c10.Tensor) else arg)
        results = list(leaves(call.run(self.op), (c10.Tensor, int, float)))
        for follow in self.followers:
            last = results[-1] if results else None
            if isinstance(last, c10.Tensor) and last.dtype.is_differentiable:
                results.append(follow(last, rate))
        return [*results, *tensors]

    def observe(self, function, number):
        """The results, the gradients and the next draw of one call; or the class of its error."""
        tensors = self.arguments(number)
        c10.manual_seed(number)
        try:
            results = function(RATES[number], *tensors)
            ends = [t.tanh().sum().real for t in leaves(results) if t.requires_grad]
            if ends and (starts := [t for t in tensors if t.requires_grad]):
                grads = c10.autograd.grad(ends, starts, materialize_grads=True)
                # After a cast such as `float()`, a gradient has only that dtype's precision.
                least = min((end.dtype for end in ends), key=lambda dtype: dtype.itemsize)
                results += [parts(grad).to(least) for grad in grads]
        except REFUSALS as error:
            return type(error)
        return [*results, c10.rand(1)]


def check_agreement(way, found, expected):
    if isinstance(found, type) or isinstance(expected, type):
        assert found is expected, f"{way} gives {found}, where eager gives {expected}"
        return
    assert len(found) == len(expected), f"{way} gives another number of results"
    for at, (got, want) in enumerate(zip(found, expected, strict=True)):
        tolerance = {}
        if isinstance(want, c10.Tensor) and want.dtype.is_differentiable:
            assert got.requires_grad == want.requires_grad, f"{way}, result {at}: requires_grad"
            # A sum may be taken in another order, so errors are relative to the largest element.
            share = c10.finfo(want.dtype).eps ** 0.5
            scale = max([1, *filter(math.isfinite, map(abs, want.detach().flatten().tolist()))])
            tolerance = {"rtol": share, "atol": share * scale}
        c10.testing.assert_close(
            got, want, equal_nan=True, msg=lambda m, at=at: f"{way}, result {at}: {m}", **tolerance
        )


def check_vmap(program):
    """vmap may refuse an op, but what it gives is what a loop gives."""
    examples = [program.arguments(number) for number in range(3)]
    try:
        batches = [c10.stack(column) for column in zip(*examples, strict=True)]
        looped = [list(leaves(program(RATES[0], *example))) for example in examples]
        expected = [c10.stack(column) for column in zip(*looped, strict=True)]
        found = c10.func.vmap(lambda *tensors: list(leaves(program(RATES[0], *tensors))))(*batches)
    except REFUSALS:
        return
    check_agreement("vmap", found, expected)


def run_case(seed, announce):
    """Raises AssertionError if the ways of running a program disagree."""
    program = Program(seed)
    announce(repr(program))
    try:
        program.start()
    except REFUSALS:  # The op has no sample in this dtype.
        return
    ways = {"trace": c10.jit.trace(program), "compile": c10.compile(program, min_elements=0)}
    for number in range(len(RATES)):
        expected = program.observe(program, number)
        for way, function in ways.items():
            check_agreement(f"{way}, call {number}", program.observe(function, number), expected)
    if not isinstance(program.op.role, Reinterpret):  # Stacking examples changes their layout.
        check_vmap(program)
