"""The pointwise family's rules, and the definitions and derivatives of its ops."""

import itertools
from math import inf, nan

import numpy as np
import pytest
from c10.op.pointwise import Pointwise

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.nn import functional as F
from c10.op import declared, ops
from c10.op.declare import FLOATS
from c10.testing.samples import sample

FAMILY = [op for op in declared() if isinstance(op, Pointwise) and op.group != "custom"]


def test_result_dtypes():
    def of(name, dim=1):
        return c10.ones([2] * dim, dtype=getattr(c10, name))

    assert (of("uint8") + of("int8")).dtype is c10.int16
    assert (of("float16") * of("bfloat16")).dtype is c10.float32
    assert (of("float16") * of("float64", 0)).dtype is c10.float16
    assert (of("int8") * of("float64", 0)).dtype is c10.float64
    assert (of("int8") + 1).dtype is c10.int8
    assert (of("bool") + 1).dtype is (of("bool") ** 2).dtype is c10.int64
    assert (of("bool") + True).dtype is (of("bool") ** True).dtype is c10.bool
    assert (of("int64") * 0.5).dtype is (of("int64") / 2).dtype is c10.float32
    assert (of("int64") ** 2.0).dtype is of("bool").exp().dtype is c10.float32
    assert of("int16").masked_fill(of("bool"), 0.5).dtype is c10.int16
    assert c10.where(of("bool"), 1, 2.5).dtype is c10.float32


def test_a_result_lies_like_its_first_full_operand():
    x = c10.ones(3, 4).t()
    assert (x + 1).stride() == (c10.ones(3) * x).stride() == (1, 4)
    assert (c10.ones(()).expand(4, 3) * x).stride() == (1, 4)
    assert (c10.ones(4, 3) * x).stride() == (3, 1)


def test_integers_compare_and_clamp_by_value():
    x = c10.tensor([10, 255], dtype=c10.uint8)
    assert [(x < 256).tolist(), (x == -1).tolist()] == [[True, True], [False, False]]
    assert (x == c10.tensor(266)).tolist() == [False, False]
    assert x.clamp(-1, 300).tolist() == [10, 255]
    assert (c10.tensor([2**63 - 1]) - 1).item() == 2**63 - 2


def test_numbers_beside_16_bit_floats():
    x = c10.tensor([0.1], dtype=c10.float16)
    assert (x == 0.1).item()
    assert (x * 100_000).item() == 10_000


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("name", ["floor_divide_", "remainder_", "fmod_"])
def test_integer_division_by_zero_writes_nothing(name, size):
    x = c10.full((size,), 7)
    for divisor in (c10.arange(size).flip(0), 0, c10.tensor(False)):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            getattr(x, name)(divisor)
    assert (x == 7).all()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        getattr(x.byte(), name)(256)


def test_overlapping_inputs_are_read_first():
    x = c10.arange(5000.0)
    x[1:] += x[:-1]
    assert np.array_equal(x.numpy()[1:], np.arange(4999) * 2 + 1)
    square = c10.arange(9.0).view(3, 3)
    assert c10.equal(square + square.t(), square.add_(square.t()))


def test_an_expanded_tensor_can_be_filled():
    row = c10.ones(3)
    expanded = row.expand(2, 3)
    assert expanded.fill_(2) is expanded
    assert row.tolist() == [2, 2, 2]
    assert not expanded.zero_().any()


def test_overlapping_windows_can_be_filled():
    x = c10.zeros(9)
    x.as_strided((2, 2, 2), (1, 1, 5)).fill_(3)
    assert x.tolist() == [3, 3, 3, 0, 0, 3, 3, 3, 0]
    with pytest.raises(RuntimeError, match="distinct"):
        c10.zeros(3000).as_strided((1000, 1000, 1000), (1, 1, 1)).zero_()


def test_out_of_another_dtype_or_shape():
    out = c10.empty(0, dtype=c10.float64)
    assert c10.add(c10.arange(3), 1, alpha=2, out=out) is out
    assert out.tolist() == [2, 3, 4]
    assert c10.arange(3.0).gt_(1).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("f + c10.ones(2)", RuntimeError),
        ("i.add_(0.5)", RuntimeError),
        ("f.add_(c10.ones(2, 3))", RuntimeError),
        ("f.expand(2, 3).neg_()", RuntimeError),
        ("i.add(i, alpha=0.5)", RuntimeError),
        ("i.add(i, alpha=True)", RuntimeError),
        ("1 - b", RuntimeError),
        ("-b", RuntimeError),
        ("f & f", NotImplementedError),
        ("i ** -1", RuntimeError),
        ("c10.remainder(2, 3)", TypeError),
        ("c10.maximum(f, 2)", TypeError),
        ("f.div(f, rounding_mode='up')", RuntimeError),
        ("f.clamp()", RuntimeError),
        ("i.byte().clamp(min=300)", RuntimeError),
        ("c10.where(i, f, f)", RuntimeError),
        ("f.masked_fill(b, f)", RuntimeError),
        ("f.half().masked_fill(b, -1e9)", RuntimeError),
        ("f.lerp(f.double(), 0.5)", RuntimeError),
        ("f.isclose(f, rtol=-1)", RuntimeError),
        ("f.polygamma(-1)", RuntimeError),
        ("F.gelu(i)", NotImplementedError),
        ("F.gelu(f, approximate='cubic')", RuntimeError),
        ("F.hardtanh(f, 1, 0)", ValueError),
        ("F.glu(f)", RuntimeError),
        ("F.prelu(f, f)", RuntimeError),
    ],
)
def test_refusals(statement, error):
    with pytest.raises(error, match=r"^\w+: expected"):
        eval(statement, globals(), {"f": c10.ones(3), "i": c10.arange(3), "b": c10.arange(3) > 0})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (F.relu6, lambda x: x.clip(0, 6)),
        (F.leaky_relu, lambda x: np.maximum(x, 0.01 * x)),
        (F.hardswish, lambda x: x * (x + 3).clip(0, 6) / 6),
        (F.silu, lambda x: x / (1 + np.exp(-x))),
        (F.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
        (F.selu, lambda x: 1.050700987355 * np.where(x > 0, x, 1.673263242354 * np.expm1(x))),
        (F.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
        (F.softplus, lambda x: np.where(x > 20, x, np.logaddexp(0, x))),
        (F.logsigmoid, lambda x: -np.logaddexp(0, -x)),
        (F.softsign, lambda x: x / (1 + abs(x))),
        (c10.sinc, np.sinc),
        (lambda x: x.round(decimals=1), lambda x: x.round(1)),
        (lambda x: x.abs() ** -0.5, lambda x: abs(x) ** -0.5),
    ],
)
def test_formulas(function, formula):
    x = np.array([*np.linspace(-8, 8, 101), -1e4, -100, 1e-12, 100, 1e4, nan])
    np.testing.assert_allclose(function(c10.from_numpy(x)).numpy(), formula(x), 1e-11, 1e-300)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "hardtanh", "silu", "elu", "selu", "mish"])
def test_activations_in_place(name):
    x = c10.linspace(-2, 2, 8, requires_grad=True)
    function, y = getattr(F, name), x * 1
    assert function(y, inplace=True) is y
    assert c10.equal(y, function(x))
    assert c10.equal(*(c10.autograd.grad(z.sum(), x)[0] for z in (y, function(x))))


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh", "mish", "hardswish"])
def test_gated_activations_reach_their_limits(name, dtype):
    x = c10.tensor([-inf, -1e30, 1e30, inf, nan], dtype=dtype)
    forward, backward = getattr(ops, name), getattr(ops, f"{name}_backward")
    for run in Pointwise.apply, Pointwise.apply_definition:
        np.testing.assert_array_equal(run(forward, (x,)), x.relu())
        np.testing.assert_array_equal(run(backward, (c10.ones_like(x), x))[:4], [0, 0, 1, 1])


def only_tensors(op):
    return all(kind in ("Tensor", "Operand") for kind in op.signature.annotations)


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
def test_definitions_at_extreme_values(dtype):
    sizes = [0.0, 1e-30, 1e-6, 0.5, 1, 2.5, 30, 89, 1e6, 1e30, inf]
    values = [*sizes, *(-size for size in sizes), nan]
    for op in FAMILY:
        if op.definition and op.accepts & FLOATS and only_tensors(op) and op.signature.count <= 2:
            grid = c10.tensor(
                list(itertools.product(values, repeat=op.signature.count)), dtype=dtype
            )
            # An infinite gradient times a slope of zero has no right answer.
            args = tuple((grid[grid.isfinite().all(1)] if "backward" in op.name else grid).t())
            got, wanted = op.apply_definition(args).numpy(), op.apply(args).numpy()
            scale = abs(args[0].numpy()) if "backward" in op.name or "gelu" in op.name else 1e-30
            close = np.isclose(got, wanted, 2e-5, 1e-6 * np.nan_to_num(scale), equal_nan=True)
            assert close.all(), (op.name, [x[~c10.from_numpy(close)].tolist() for x in args])


@pytest.mark.parametrize("op", [op for op in FAMILY if op.derivative != {}], ids=lambda op: op.name)
def test_derivatives(op):
    call = sample(op, 4, dtype=c10.float64).to(c10, "cpu", requires_grad=True)
    inputs = [x for x in call.tensors() if x.requires_grad]

    def function(*tensors):
        supply = iter(tensors)
        swapped = call.map(lambda x: next(supply) if getattr(x, "requires_grad", False) else x)
        return swapped.run(op)

    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


def test_gradients_at_kinks_and_poles():
    def slope(function, *values):
        x = c10.tensor(values, dtype=c10.float64, requires_grad=True)
        return c10.autograd.grad(function(x).sum(), x)[0].tolist()

    assert slope(c10.abs, 0) == slope(c10.relu, 0) == slope(c10.sinc, 0) == [0]
    assert slope(lambda x: x.clamp(0, 1), 0, 1, 2) == [1, 1, 0]
    assert slope(lambda x: F.hardtanh(x, 0, 1), 0, 0.5, 1) == [0, 1, 0]
    assert slope(lambda x: c10.maximum(x, c10.ones(())), 0, 1, 2) == [0, 0.5, 1]
    assert slope(lambda x: x**0, 0) == slope(lambda x: 0**x, 2) == [0]
    assert slope(F.softplus, -1e4, 1e4) == slope(F.elu, -1e4, 1e4) == [0, 1]
    assert slope(ops.sigmoid, -1e4, 1e4) == slope(ops.tanh, -1e4, 1e4) == [0, 0]


@pytest.mark.parametrize("place", [(0, 0), (99, 99)])
def test_equal_finds_one_difference_in_long_tensors(place):
    x, y = c10.ones(100, 100), c10.ones(100, 100)
    assert c10.equal(x, y)
    y[place] = 2
    assert not c10.equal(x, y)


@pytest.mark.parametrize("dtype", [c10.int8, c10.int64])
@pytest.mark.parametrize("length", [5, 40_000])
def test_ops_that_have_little_to_do_for_integers(length, dtype):
    whole = c10.arange(2 * length).to(dtype)
    x, before = whole[::2], whole.clone()
    for name in "floor", "ceil", "round", "trunc":
        assert getattr(x, name)().equal(x)
        assert getattr(x, f"{name}_")() is x
    assert whole.equal(before)
    assert x.isfinite().equal(c10.ones(length, dtype=c10.bool))
    for name in "isinf", "isposinf", "isneginf", "isnan":
        assert getattr(x, name)().equal(c10.zeros(length, dtype=c10.bool))


def test_threshold_refuses_numbers_that_the_integers_cannot_hold():
    x = c10.tensor([-1, 0, 1], dtype=c10.int8)
    assert F.threshold(x, -0.5, 9).tolist() == [9, 9, 1]
    with pytest.raises(RuntimeError):
        F.threshold(x, 300, 0)


def outcome(form, operands):
    operands = [x.clone() if isinstance(x, c10.Tensor) else x for x in operands]
    try:
        result = form.apply(tuple(operands))
    except (OverflowError, RuntimeError, TypeError) as error:
        return str(error)
    return result.dtype, result.shape, result._version, repr(result.tolist())


@pytest.mark.parametrize("op", FAMILY, ids=lambda op: op.name)
def test_a_repeated_call_answers_as_the_first(op):
    """The first call is planned; the next is offered to the kernel as a plain one."""
    random = np.random.default_rng(0)
    numbers = [2, -3, 0, 300, 0.3, 1e39, True]
    for dtype in (c10.bool, c10.uint8, c10.int64, c10.float16, c10.float32, c10.float64):
        for _ in range(12):
            shape = [(1,), (3, 5), (20, 15)][random.integers(3)]
            operands = []
            for annotation in op.signature.annotations:
                sizes = [shape, shape, shape[1:], ()][random.integers(4)]
                values = c10.tensor(random.uniform(0, 5, sizes))
                if annotation == "Mask":
                    operands.append(values > 2)
                elif annotation == "Tensor" or (annotation == "Operand" and random.integers(2)):
                    operands.append(values.to(dtype))
                else:
                    operands.append(numbers[random.integers(len(numbers))])
            for form in (op, op.in_place):
                op.forget_kernels()
                assert outcome(form, operands) == outcome(form, operands)


@pytest.mark.parametrize("dtype", [c10.uint8, c10.int16, c10.int32])
@pytest.mark.parametrize("value", [3e9, -1e30, nan])
def test_one_element_is_cast_as_many_are(dtype, value):
    many = c10.full((40,), value).to(dtype)
    assert c10.tensor(value).to(dtype) == many[0]
    assert c10.zeros(40, dtype=dtype).copy_(c10.tensor(value)).equal(many)


@pytest.mark.parametrize("dtype", [c10.float32, c10.bfloat16, c10.int64])
@pytest.mark.parametrize("n", [3, 300])
def test_comparisons_store_numbers_in_place(dtype, n):
    x, row = c10.randint(5, (n, n)).to(dtype), c10.randint(5, (n,))
    for target in x.clone(), x.clone().T:
        expected = (target >= row).to(dtype)
        assert c10.equal(target.ge_(row), expected)
