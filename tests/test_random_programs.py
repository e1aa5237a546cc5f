"""Random programs with views and writes give eager's results through all three doors."""

import random
import shutil
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import c10
import c10.nn.functional as F
from c10.op.table import FUNCTION, INPLACE
from c10.testing.c_programs import SANITIZED, run_each_in_c
from c10.testing.samples import Call, sample
from c10.testing.samples import leaves as tensors_in

SIZES = {
    "small": (1, 2, 3, 4),
    "boxes": (1, 3, 37, 70),
    "long": (1, 2, 1100),
    "edges": (0, 1, 1, 2),
}
DTYPES = (c10.float32, c10.float32, c10.float64, c10.int64, c10.uint8, c10.bool, c10.float16)
DTYPES += (c10.bfloat16, c10.int8, c10.int32)
REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, OverflowError)
LAYOUTS = ("dense", "dense", "transposed", "sliced", "reversed", "overlapping", "same")
POINTWISE = [op for op in c10.op.declared() if isinstance(op, Pointwise) and op.forms & FUNCTION]
REDUCTIONS = [op for op in c10.op.declared() if isinstance(op, Reduction) and op.forms & FUNCTION]


@pytest.fixture(autouse=True)
def no_cached_plans(no_leaked_blocks):
    """Their constants would count as a leak."""
    yield
    c10.lazy.mark_step()
    c10.lazy.programs._plans.clear()


def assign(a, b, index=...):
    a[index] = b
    return a


def last(results):
    return results if isinstance(results, c10.Tensor) else results[-1]


def positions(a):
    return c10.arange(len(a), device=a.device).flip(0)


def without_grad(function, *tensors):
    with c10.no_grad():
        return function(*tensors)


def branch(a):
    return a * 2 if a.detach().sum() > 0.123 else a - 1


def choose_op(rng, smooth):
    """A function of one to three tensors, and how many it takes. It may well refuse them."""
    dim, other, number = rng.randint(-2, 1), rng.randint(-2, 1), rng.choice([0, 1, 2, -1.5, 0.25])
    keep, dtype, start = rng.random() < 0.7, rng.choice(DTYPES), rng.randint(0, 1)
    unary = [
        c10.neg, c10.tanh, c10.sigmoid, c10.sin, c10.square, c10.clone, c10.zeros_like, c10.detach,
        c10.Tensor.contiguous, c10.flatten, branch, F.gelu, F.softsign, c10.diagonal,
        lambda a: F.normalize(a + 3, dim=dim),
        lambda a: a.logsumexp(dim),
        lambda a: a.roll(1, dim),
        lambda a: a * number,
        lambda a: number - a,
        lambda a: a.transpose(dim, other),
        lambda a: a.unsqueeze(dim),
        lambda a: a.select(dim, 0),
        lambda a: a[start::2],
        lambda a: a[..., start:],
        lambda a: a.flip(dim),
        lambda a: a.expand(2, *a.shape),
        lambda a: a.chunk(2, dim)[-1],
        lambda a: a.sum(dim, keep),
        lambda a: a.mean(-1, keep),
        lambda a: a - a.mean(-1, True),
        lambda a: a.mean((-2, -1), keep),
        lambda a: a.mean(),
        lambda a: a.var(-1, correction=0, keepdim=keep),
        lambda a: a.softmax(dim),
        lambda a: a.mul_(number),
        lambda a: a.tanh_(),
        lambda a: a.fill_(number),
        lambda a: a.clone().unsqueeze_(0),
        lambda a: a.reshape(-1, 1),
        lambda a: a.unfold(dim, 1 + start, 1),
        lambda a: a.unbind(dim)[start],
        lambda a: a[start:start],
        lambda a: a[positions(a)],
        lambda a: a.repeat(1 + start, *[1] * a.ndim),
        lambda a: F.pad(a, (start, 1), value=number),
        lambda a: F.layer_norm(a, a.shape[-1:], eps=0.5),
        lambda a: a.tanh().cumsum(dim),
        lambda a: a.tril(start),
        lambda a: a.new_full((), number),
        lambda a: a.new_ones(a.shape[start:]),
        lambda a: a.zero_(),
        lambda a: a * c10.tensor([1.0, 2.0])[start],
        partial(without_grad, lambda a: a.add_(1)),
    ]  # fmt: skip
    binary = [
        c10.add, c10.sub, c10.mul, c10.add, c10.mul, c10.Tensor.add_, c10.Tensor.mul_, assign,
        c10.Tensor.copy_,
        lambda a, b: a.sub(b, alpha=2),
        lambda a, b: a / (b * b + 1),
        lambda a, b: c10.cat([a, b], dim),
        lambda a, b: c10.stack([a, b, a], dim),
        lambda a, b: (a @ b) * 0.125,
        lambda a, b: F.linear(a, b) * 0.125,
        partial(without_grad, c10.mul),
        lambda a, b: assign(a, b, positions(a)),
        lambda a, b: assign(a, b[:-1], slice(1, None)),
        lambda a, b: a.index_add(0, positions(a), b),
        lambda a, b: a.lerp_(b, number),
        lambda a, b: a.expand_as(b),
    ]  # fmt: skip
    ternary = [c10.addcmul, c10.addmm, F.linear, lambda a, b, c: c10.where(a > 0.321, b, c)]
    if not smooth:
        pointwise, reduction = rng.choice(POINTWISE), rng.choice(REDUCTIONS)
        if pointwise.forms & INPLACE and rng.random() < 0.3:
            pointwise = pointwise.in_place
        unary += [
            *[pointwise, lambda a: pointwise(a, number), lambda a: pointwise(number, a)] * 4,
            *[lambda a: last(reduction(a)), lambda a: last(reduction(a, dim=dim))] * 2,
            lambda a: a.view(dtype) if not dtype.is_floating_point and dtype != c10.bool else a,
            lambda a: a.sum(dim, dtype=dtype),
            lambda a: a.sort(dim=dim, stable=True)[start],
            lambda a: a.nonzero(),
            c10.relu, c10.abs, c10.argmax,
            lambda a: a.to(dtype),
            lambda a: a > number,
            lambda a: a // 3,
            lambda a: a.amax(-1, keep),
            lambda a: a.max(),
            lambda a: a[a > 0.321],
            lambda a: a.clamp_(-1, 1),
            lambda a: a + c10.rand(a.shape, device=a.device),
            lambda a: a.data.add_(1),
            lambda a: a[::-1],
        ]  # fmt: skip
        binary += [c10.maximum, c10.lt, c10.logical_and, lambda a, b: a.masked_fill_(b > 0, 3)]
        binary += [*[pointwise] * 10, lambda a, b: c10.neg(a, out=b), lambda a, b: a.type_as(b)]
        ternary += [pointwise, lambda a, b, c: c10.add(a, b, out=c)]
    count = rng.choices((1, 2, 3), (10, 9, 2))[0]
    return rng.choice((unary, binary, ternary)[count - 1]), count


class Program:
    def __init__(self, seed, scale, smooth):
        rng = random.Random(seed)
        self.smooth, self.inner_pass = smooth, smooth and seed % 3 == 0
        shape = [rng.choice(SIZES[scale]) for _ in range(rng.randint(scale != "edges", 3))]
        while np.prod(shape) > 20_000:
            shape.pop(0)
        self.layouts = []
        for _ in range(rng.randint(1, 3)):
            own = [size if rng.random() < 0.85 else 1 for size in shape[rng.random() < 0.2 :]]
            dtype = c10.float64 if smooth else rng.choice(DTYPES[: rng.choice((4, 10))])
            self.layouts.append((own, dtype, rng.choice(LAYOUTS)))
        self.steps = []
        pool = self.inputs(0)[1]
        for _ in range(rng.randint(3, 50)):
            function, count = choose_op(rng, smooth)
            picks = [max(len(pool) - 1 - int(rng.expovariate(0.4)), 0) for _ in range(count)]
            try:
                shapes = [pool[at].shape for at in picks]
                if sum(map(np.prod, shapes)) > 1000 and np.prod(np.broadcast_shapes(*shapes)) > 1e5:
                    continue
                result = last(function(*(pool[at] for at in picks)))
            except REFUSALS:
                continue
            if result.numel() <= 100_000:
                pool.append(result)
                self.steps.append((function, picks))
        self.results = [
            len(pool) - 1,
            *(rng.randrange(len(pool)) for _ in range(rng.randint(0, 3))),
        ]

    def inputs(self, seed, device="cpu"):
        """The leaves, and the arguments, which may be written to. Seed 4 has other shapes."""
        rng, leaves, arguments = np.random.default_rng(seed), [], []
        for shape, dtype, layout in self.layouts:
            if layout == "overlapping" and arguments:
                arguments.append(arguments[0][..., :1] if arguments[0].ndim else arguments[0])
                continue
            if layout == "same" and arguments and seed != 2:
                arguments.append(arguments[-1])
                continue
            shape = [size + (seed == 4 and size != 1) for size in shape]
            stored = {"transposed": shape[::-1], "sliced": [*shape, 2]}.get(layout, shape)
            leaf = c10.tensor(np.asarray(2 * rng.standard_normal(stored))).to(dtype).to(device)
            leaves.append(leaf.requires_grad_(self.smooth))
            tensor = leaf.clone()
            if layout == "transposed":
                tensor = tensor.permute(tuple(range(len(shape)))[::-1])
            if layout == "reversed" and shape:
                tensor = tensor[::-1]
            arguments.append(tensor[..., 1] if layout == "sliced" else tensor)
        return leaves, arguments

    def __call__(self, *arguments):
        variables = [tensor * 1 for tensor in arguments] if self.inner_pass else []
        pool = [tensor.clone() for tensor in variables] or list(arguments)
        for function, picks in self.steps:
            pool.append(last(function(*(pool[at] for at in picks))))
        results = [pool[at] for at in self.results]
        loss = sum(tensor.sin().sum() for tensor in results)
        if variables and loss.requires_grad:
            results += c10.autograd.grad(loss, variables, create_graph=True, materialize_grads=True)
        return results


def sharing(tensors):
    """For each tensor that has elements, the first one on the same memory."""
    blocks = [t.untyped_storage().data_ptr() for t in tensors if t.numel()]
    return [blocks.index(block) for block in blocks]


def observe(program, function, seed, order, device="cpu"):
    """All that a caller can see: results, arguments afterwards, gradients and the next draw."""
    leaves, arguments = program.inputs(seed, device)
    c10.manual_seed(seed)
    seen = outputs = [*function(*arguments), *arguments]
    flags = [tensor.requires_grad for tensor in outputs], sharing(outputs)
    for step in range(order):
        # Every other pass leaves some results out, so that their gradients are absent.
        chosen = list(enumerate(outputs))[seed % 2 :: 1 + seed % 2]
        chosen = [(at, tensor) for at, tensor in chosen if tensor.requires_grad]
        loss = sum((t.sin() if at % 3 else t).sum() for at, t in chosen)
        grads = [None] * len(leaves)
        try:
            if chosen:
                more = step + 1 < order
                grads = c10.autograd.grad(loss, leaves, allow_unused=True, create_graph=more)
        except RuntimeError as error:
            if "inplace operation" not in str(error):
                raise
            return None
        outputs = [
            c10.zeros_like(t) if g is None else g for t, g in zip(leaves, grads, strict=True)
        ]
        seen = seen + outputs
    return flags, [t.detach().cpu() for t in seen] + [c10.rand(1)]


def check(seed, scale, door, order):
    program = Program(seed, scale, smooth=order > 0)
    function, device = program, "lazy" if door == "lazy" else "cpu"
    if door == "compile":
        function = c10.compile(program, min_elements=0 if seed % 2 else 50)
    elif door != "lazy":
        function = c10.jit.trace(program, optimize=door == "trace")
    for data in (1, 2, 3, 4, 3):
        try:
            expected = observe(program, program, data, order)
        except REFUSALS:
            continue  # A shape that depends on the data suits only the data that it was made for.
        if expected is None:
            continue
        found = observe(program, function, data, order, device)
        if found is None and order == 2 and door in ("trace", "unoptimised"):
            continue  # A plan needs its inputs unchanged for a second derivative.
        assert found[0] == expected[0]
        for got, want in zip(found[1], expected[1], strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            got, want = got.double().numpy(), want.double().numpy()
            tolerance = 1e-8 if order else 1e-3  # The order of a long sum may differ.
            scale_of_data = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale_of_data)
    return function


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("door", ["trace", "unoptimised", "lazy", "compile"])
@settings(
    max_examples=25, deadline=None, derandomize=True, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
@given(seed=st.integers(0, 1 << 32), scale=st.sampled_from(["small", *SIZES]))
def test_doors_agree_with_eager(door, order, seed, scale):
    check(seed, scale, door, order)
    c10.lazy.mark_step()


@pytest.mark.parametrize("door", ["trace", "lazy", "compile"])
def test_every_op_through_each_door(door):
    for op in c10.op.declared():
        has_values = "empty" not in op.name and op.name != "free_memory_"
        if op.forms and has_values and op.group != "custom":
            check_op(op, door)


def check_op(op, door, **options):
    def run(args, kwargs):
        copies = Call(args, kwargs).map(lambda t: t.clone() if isinstance(t, c10.Tensor) else t)
        return copies.run(op)

    doors = {"trace": c10.jit.trace(run), "lazy": run, "compile": c10.compile(run, min_elements=0)}
    for seed in range(3):
        seen = []
        for function, device in (run, "cpu"), (doors[door], "lazy" if door == "lazy" else "cpu"):
            call = sample(op, seed=seed, **options).to(c10, device)
            c10.manual_seed(seed)
            seen.append([t.cpu() for t in tensors_in(function(call.args, call.kwargs))])
        c10.testing.assert_close(seen[1], seen[0], equal_nan=True, msg=lambda m: f"{op.name}: {m}")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_as_plain_c():
    def run(program, *arguments):
        return [result.detach() for result in program(*(t.clone() for t in arguments))]

    jobs = []
    for seed in range(16):
        program = Program(seed, list(SIZES)[seed % 4], smooth=True)
        arguments = [t.detach().contiguous().requires_grad_() for t in program.inputs(0)[1]]
        with suppress(RuntimeError):  # It may write to what its own backward pass needs.
            run(program, *arguments)
            jobs.append((partial(run, program), arguments))
    assert len(jobs) > 12
    results = run_each_in_c(jobs, ["cc", *SANITIZED])
    for (function, arguments), actual in zip(jobs, results, strict=True):
        c10.testing.assert_close(actual, function(*arguments), equal_nan=True)
