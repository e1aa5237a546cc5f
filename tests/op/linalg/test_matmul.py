import itertools

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.op import ops

LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T.copy().T,
    "sliced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


def integers(*shape, dtype="float32", layout="dense"):
    """Small whole numbers, whose sums of products are exact in any order."""
    values = np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)
    return LAYOUTS[layout](values) if shape else values


def check(result, expected):
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(1, 403, 4501), (2, 1101, 135), (5, 389, 2903)], ids=str)
def test_few_rows_times_a_large_dense_matrix(sizes, dtype):
    m, k, n = sizes
    bias, a, b = (integers(*shape, dtype=dtype) for shape in [(n,), (m, k), (k, n)])
    found = c10.addmm(*map(c10.from_numpy, (bias, a, b)), beta=2, alpha=-3)
    check(found, 2 * bias - 3 * (a @ b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_tile_shape(dtype):
    for m, n, layout in itertools.product(range(1, 16), range(1, 70, 3), ["dense", "transposed"]):
        k = 1 + (m * 7 + n) % 5 * 23
        a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype, layout=layout)
        check(c10.from_numpy(a) @ c10.from_numpy(b), a @ b)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 5001, 1), (1, 300, 517), (517, 300, 1), (7, 2100, 131), (11, 90, 700), (900, 37, 3),
        (5, 4100, 9), (130, 801, 101), (97, 130, 610), (200, 1, 150), (3, 0, 4), (0, 3, 4),
    ],
)  # fmt: skip
def test_every_method_and_layout(dtype, m, k, n):
    addends = itertools.cycle([(n,), (m, 1), (m, n), (), (m, n)])
    for left, right in itertools.product(LAYOUTS, repeat=2):
        a, b = integers(m, k, dtype=dtype, layout=left), integers(k, n, dtype=dtype, layout=right)
        c = integers(*next(addends), dtype=dtype, layout=right)
        product = (a.astype(float) @ b.astype(float)).astype(dtype)
        x, y, z = map(c10.from_numpy, (a, b, c))
        check(x.mm(y), product)
        check(c10.addmm(z, x, y, beta=-2, alpha=3), 3 * product - 2 * c)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(193, 70), (300, 1024), (1100, 65)])
def test_matrix_times_its_transpose(dtype, layout, shape):
    a = integers(*shape, dtype=dtype, layout=layout)
    x = c10.from_numpy(a)
    check(x @ x.T, a @ a.T)
    check(c10.mm(x, x.T, out=x.new_empty(len(a), len(a)).T), a @ a.T)


SHAPES = [
    ((5,), (5,)), ((5,), (5, 3)), ((4, 5), (5,)), ((5,), (2, 5, 3)), ((2, 4, 5), (5,)),
    ((2, 3, 4, 5), (5, 40)), ((4, 5), (3, 5, 1)), ((4, 5), (2, 3, 5, 2)), ((3, 1, 5), (5, 2)),
    ((2, 1, 4, 5), (3, 5, 2)), ((0, 4, 5), (5, 2)), ((2, 4, 0), (2, 0, 3)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("left", "right"), [*SHAPES, ((67, 9, 30), (67, 30, 20)), ((2, 900, 7, 3), (900, 3, 3))]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matmul_broadcasts(left, right, layout):
    a, b = integers(*left, layout=layout), integers(*right, layout=layout)
    x, y = c10.from_numpy(a), c10.from_numpy(b)
    check(x @ y, a @ b)
    check(c10.matmul.apply_definition((x, y)), a @ b)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float16"])
def test_narrow_dtypes_wrap_or_round_once(dtype):
    a, b = integers(9, 700).astype(int) * 5, integers(700, 11).astype(int) * 7
    result = c10.from_numpy(a.astype(dtype)) @ c10.from_numpy(b.astype(dtype))
    check(result, (a @ b).astype(dtype))


@pytest.mark.parametrize("dtype", [c10.float16, c10.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize(("k", "n"), [(1100, 37), (45, 1601), (1, 40_000), (40_000, 1)])
def test_large_16_bit_weights(dtype, layout, rows, k, n):
    def narrow(array):
        """With the same strides."""
        return c10.from_numpy(LAYOUTS[layout](c10.tensor(array).to(dtype).view(c10.int16).numpy()))

    a, b, c = integers(rows, k), integers(k, n), integers(n)
    x, y, z = (narrow(array).view(dtype) for array in (a, b, c))
    for result, expected in [
        (x @ y, a @ b),
        (c10.addmm(z, x, y, alpha=2), 2 * a @ b + c),
        (c10.addmm(z, x, y, beta=3), a @ b + 3 * c),
        (c10.addmv(z, y.T, x[0]), a[0] @ b + c),
    ]:
        assert c10.equal(result, c10.tensor(expected).to(dtype))


def test_long_float32_sums_stay_accurate():
    x = c10.full((2, 1_500_000), 0.1)
    tall = x.t().contiguous()
    for result in (x[0].dot(x[0]), x @ x.t(), tall.t() @ tall, x[:, None] @ x[:, :, None]):
        np.testing.assert_allclose(result.numpy(), 15_000, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 90_001, 1), (1, 700, 900), (9, 800, 333), (150, 1100, 70)])
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_same_bits_for_any_thread_count_and_position(shape, layout):
    (m, k, n), random = shape, np.random.default_rng(0)
    a = np.repeat(random.standard_normal((1, k), "float32"), m, 0)
    b = LAYOUTS[layout](np.repeat(random.standard_normal((k, 1), "float32"), n, 1))
    values = set()
    for threads in (1, 2, 5):
        c10.set_num_threads(threads)
        values.update((c10.from_numpy(a) @ c10.from_numpy(b)).numpy().ravel().tolist())
    assert len(values) == 1


def test_writing_forms():
    a = integers(6, 6)
    x = c10.tensor(a)
    check(c10.mm(x, x, out=x), a @ a)
    x = c10.tensor(a)
    check(x.addmm_(x, x.t()), a + a @ a.T)
    out = c10.empty(6, 6).t()
    assert c10.matmul(c10.tensor(a), c10.tensor(a), out=out) is out
    check(out, a @ a)


def test_beta_of_zero_ignores_the_addend():
    x = c10.ones(2, 2)
    assert c10.addmm(x * c10.nan, x, x, beta=0).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x @ x.t().double(),
        lambda x: x[0, 0] @ x,
        lambda x: x.mm(x[0]),
        lambda x: x[0].dot(x[:, 0]),
        lambda x: x.expand(2, 2, 3).bmm(x.t()[None]),
        lambda x: x.expand(2, 2, 3) @ x.t().expand(3, 3, 2),
        lambda x: x.addmm(x, x.t()),
        lambda x: x.bool() @ x.bool().t(),
        lambda x: ops.linear(x, x, x[0]),
        lambda x: ops.linear(x, x[None]),
    ],
)
def test_bad_operands_are_refused(call):
    with pytest.raises(RuntimeError, match=r"^\w+: .*got"):
        call(c10.ones(2, 3))


def scaled(op):
    return lambda *tensors: op(*tensors, beta=0.5, alpha=-2)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        *[(c10.matmul, shapes) for shapes in SHAPES if 40 not in shapes[1]],
        (lambda a, b: a @ b.t(), [(2, 2, 3), (4, 3)]),
        (c10.mm, [(2, 3), (3, 2)]),
        (c10.mv, [(2, 3), (3,)]),
        (c10.dot, [(3,), (3,)]),
        (c10.bmm, [(2, 2, 3), (2, 3, 1)]),
        (scaled(c10.addmm), [(4,), (2, 3), (3, 4)]),
        (scaled(c10.addmv), [(), (2, 3), (3,)]),
        (scaled(c10.baddbmm), [(2, 1), (2, 2, 3), (2, 3, 2)]),
        (ops.linear, [(2, 2, 3), (4, 3), (4,)]),
        (ops.linear, [(3,), (4, 3), (4,)]),
        (ops.linear, [(2, 3), (3,)]),
        (ops.linear, [(3,), (3,)]),
    ],
)
def test_derivatives(function, shapes):
    inputs = [c10.tensor(integers(*shape, dtype=float), requires_grad=True) for shape in shapes]
    assert gradcheck(function, inputs) and gradgradcheck(function, inputs)


@pytest.mark.parametrize("dtype", [c10.bfloat16, c10.float16])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 2, 1), (1, 1300, 1), (1, 302, 517), (2, 37, 4500), (3, 2100, 131), (17, 90, 700),
        (900, 38, 3), (5, 4100, 9), (130, 802, 101), (33, 2, 150), (7, 301, 129), (4, 6, 2),
        (3, 25, 2730),
    ],
)  # fmt: skip
def test_16_bit_products_are_rounded_once(dtype, m, k, n):
    def narrow(values, layout):
        tensor = c10.tensor(values, dtype=dtype)
        if layout == "shifted":  # Its rows start on odd elements.
            return c10.cat([tensor[:, :1], tensor], 1)[:, 1:]
        return tensor.T.contiguous().T if layout == "transposed" else tensor

    a, b, c = integers(m, k), integers(k, n), integers(n)
    expected = c10.tensor(2 * a @ b + c).to(dtype)
    for left, right in itertools.product(["dense", "transposed", "shifted"], repeat=2):
        x, y, z = narrow(a, left), narrow(b, right), c10.tensor(c, dtype=dtype)
        assert c10.addmm(z, x, y, alpha=2).equal(expected)
        assert c10.nn.functional.linear(2 * x, y.T, z).equal(expected)
        both = c10.stack([x, -x]) @ c10.stack([y, y]).mT.contiguous().mT, c10.stack([x, -x]) @ y
        assert all(pair.equal(c10.tensor(np.stack([a @ b, -a @ b])).to(dtype)) for pair in both)
        assert (x @ y[:, 0]).equal(c10.tensor(a @ b[:, 0]).to(dtype))
