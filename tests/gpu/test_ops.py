"""Eager ops against the CPU."""

import os

import pytest

import c10
import c10.nn.functional as F
from c10.codegen.stages import BUILDERS
from c10.gpu import attention
from c10.op import declared
from c10.testing import assert_close
from c10.testing.backends import check_op, compare, trials

# Every dtype, layout and form takes thousands of kernels, which PoCL needs hours to compile.
IS_THOROUGH = os.environ.get("C10_TEST_DEVICE") == "cuda"


@pytest.mark.parametrize("op", [op for op in declared() if op.is_built_in], ids=lambda op: op.name)
def test_every_op(device, backend, op):
    before = dict(backend.fallback_counts)
    if IS_THOROUGH:
        verdict = check_op(op, device)
        assert verdict.status not in ("missing", "wrong"), verdict.detail
    else:
        wanted = ("result, float32, dense", "result, int64, dense")[: 1 + (op in BUILDERS)]
        for label, run, call, dtype in trials(op, (c10.float32, c10.int64), op.is_primitive):
            if label in wanted or not label.startswith(("result", "gradient", "in-place", "out")):
                try:
                    expected = run(call, "cpu")
                except (RuntimeError, TypeError, ValueError, IndexError):
                    continue
                compare(op, run(call, device), expected, dtype, device)
    fell = {name for name, count in backend.fallback_counts.items() if count != before.get(name)}
    assert all(name == "draw" or getattr(c10.op.ops, name) not in BUILDERS for name in fell)


def check(device, function, *inputs, tolerance=1e-4, gradients=False):
    results = []
    for place in "cpu", device:
        given = [tensor.detach().to(place).requires_grad_(gradients) for tensor in inputs]
        found = [function(*given)]
        if gradients:
            found += c10.autograd.grad(found[0].square().sum(), given)
        results.append([tensor.detach().cpu() for tensor in found])
    for expected, actual in zip(*results, strict=True):
        scale = max(expected.cdouble().abs().max().item(), 1) if expected.numel() else 1
        assert_close(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


@pytest.mark.parametrize(
    "shape", [(1, 70001), (70001, 3), (3, 5000), (300, 301), (2049, 17), (5, 1), (33, 1, 65)]
)
def test_rows_of_every_length(device, shape):
    c10.manual_seed(0)
    x = c10.randn(shape)
    for dim in 0, -1:
        for op in c10.sum, c10.argmax, c10.cumsum, c10.softmax, c10.argsort:
            check(device, lambda x, op=op, dim=dim: op(x, dim), x)
    check(device, lambda x: F.layer_norm(x, shape[-1:]), x, tolerance=1e-3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 300), (300, 65)),
        ((9, 20000), (20000, 11)),
        ((3, 1, 130, 40), (2, 40, 70)),
        ((1030, 520), (520, 515)),
        ((5, 260, 270), (5, 270, 800)),
        ((300,), (300, 500)),
        ((4, 0), (0, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [c10.float32, c10.bfloat16, c10.float64])
def test_products(device, left, right, dtype):
    c10.manual_seed(0)
    tolerance = {c10.float32: 1e-5, c10.bfloat16: 1e-2, c10.float64: 1e-12}[dtype]
    a, b = c10.randn(left, dtype=dtype), c10.randn(right, dtype=dtype)
    check(device, c10.matmul, a, b, tolerance=tolerance, gradients=dtype is c10.float32)
    if dtype is c10.float32 and len(left) > 1:
        check(device, lambda a, b: a[..., ::2] @ b.mT.contiguous().mT[..., ::2, :], a, b)


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((4, 8, 15, 17), (16, 8, 3, 3), {"padding": 1}),
        ((3, 18, 14, 13), (20, 9, 3, 2), {"stride": (2, 3), "dilation": (2, 1), "groups": 2}),
        ((2, 6, 9, 9), (6, 1, 3, 3), {"stride": 2, "padding": 2, "dilation": 2, "groups": 6}),
        ((2, 3, 5, 6, 7), (4, 3, 2, 3, 2), {"padding": (1, 0, 1)}),
    ],
)
def test_convolutions(device, image, weight, options):
    c10.manual_seed(0)
    convolve = F.conv2d if len(image) == 4 else F.conv3d
    inputs = c10.randn(image), c10.randn(weight), c10.randn(weight[0])
    check(device, lambda *tensors: convolve(*tensors, **options), *inputs, gradients=True)


def test_pooling_prefers_any_element_to_the_padding(device):
    x = c10.full((1, 2, 5, 6), -c10.inf)
    x[0, 1] = c10.randn(5, 6)
    check(device, lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)[1], x)


def test_a_convolution_needs_no_memory_beside_its_result(device, backend):
    image, weight = c10.randn(8, 16, 64, 64).to(device), c10.randn(16, 16, 5, 5).to(device)
    backend.reset_peak_memory_stats()
    before = backend.memory_stats()["allocated_bytes.all.current"]
    F.conv2d(image, weight, padding=2)
    assert backend.memory_stats()["allocated_bytes.all.peak"] - before < 2 * image.nbytes


def test_attention_takes_a_few_queries_at_a_time(device, backend, monkeypatch):
    monkeypatch.setattr(attention, "MAX_SCORES", 2 * 500 * 40)
    inputs, mask = [c10.randn(2, 500, 4) for _ in range(3)], c10.randn(500, 500)
    for options in {"is_causal": True}, {"attn_mask": mask}:

        def attend(query, key, value, options=options):
            moved = {k: v.to(query.device) if k == "attn_mask" else v for k, v in options.items()}
            return F.scaled_dot_product_attention(query, key, value, **moved)

        check(device, attend, *inputs, gradients=True)
    moved = [tensor.to(device) for tensor in inputs]
    backend.reset_peak_memory_stats()
    before = backend.memory_stats()["allocated_bytes.all.current"]
    F.scaled_dot_product_attention(*moved, is_causal=True)
    assert backend.memory_stats()["allocated_bytes.all.peak"] - before < mask.nbytes


def test_a_large_transposed_operand(device):
    check(device, lambda a, b: a + b.mT, c10.randn(2, 1100, 530), c10.randn(2, 530, 1100))


@pytest.mark.parametrize("dtype", [c10.bool, c10.int8, c10.int64, c10.bfloat16, c10.float64])
def test_adding_at_repeated_indices(device, dtype):
    indices = c10.arange(2100) % 7

    def add(x):
        return x.index_put((indices.to(x.device),), x.new_ones(()), accumulate=True)

    check(device, add, c10.zeros(9, dtype=dtype), tolerance=0)


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.float16])
def test_a_device_draws_the_cpus_numbers(device, counted, dtype):
    def draws(place):
        c10.manual_seed(5)
        blank = c10.empty(1001, dtype=dtype, device=place)
        found = [blank.uniform_(-2, 3).clone(), c10.randn_like(blank), blank.exponential_().clone()]
        found.append(F.dropout(c10.ones_like(blank), 0.3))
        spans = 10, (1 << 26) - 12345, (1 << 62) + 12345
        return found + [c10.randint(-3, span, (3000,), device=place) for span in spans]

    assert all(a.cpu().equal(b) for a, b in zip(draws(device), draws("cpu"), strict=True))
    assert counted(lambda: draws(device))["uploads"] == 0


def test_an_integer_factor_keeps_integers_exact(device):
    check(device, lambda x: x.add(x, alpha=3), c10.tensor([(1 << 53) + 1]), tolerance=0)


def test_deterministic_sums_at_repeated_indices(device):
    values, indices = c10.randn(50000), c10.arange(50000) % 3
    c10.use_deterministic_algorithms(True)
    try:
        total = c10.zeros(3, device=device).index_add_(0, indices.to(device), values.to(device))
    finally:
        c10.use_deterministic_algorithms(False)
    assert total.cpu().equal(c10.zeros(3).index_put_((indices,), values, accumulate=True))


def test_vmap_and_autocast(device):
    x, w = c10.randn(6, 3, 4), c10.randn(4, 4)
    gradient = c10.func.grad(lambda w, x: (x @ w).tanh().sum())
    check(device, c10.vmap(gradient, in_dims=(None, 0)), w, x)
    with c10.autocast(device, dtype=c10.bfloat16):
        product = x.to(device) @ w.to(device)
    assert_close(product.cpu(), x.bfloat16() @ w.bfloat16())


@pytest.mark.parametrize(
    ("text", "launches"),
    [
        ("x.tanh()", 1),
        ("F.gelu(x)", 1),
        ("x.mul_(0.3)", 1),
        ("x * c10.tensor(2.0)", 1),
        ("x.softmax(1)", 1),
        ("F.layer_norm(x, (40,))", 1),
        ("c10.cat([x, x], 1)", 1),
        ("F.cross_entropy(x, labels)", 2),
        ("F.mse_loss(x, x)", 2),
    ],
)
def test_launches(device, counted, text, launches):
    names = {"x": c10.randn(30, 40).to(device), "labels": c10.arange(30, device=device)}
    found = counted(lambda: eval(text, {"c10": c10, "F": F, **names}))
    assert (found["launches"], found["uploads"], found["downloads"]) == (launches, 0, 0)


def test_new_shapes_and_numbers_load_no_kernel(device, backend):
    def work(rows, columns, number):
        x = c10.ones(rows, columns, device=device)
        return F.leaky_relu(x * number - x[0], number).softmax(1).sum().item()

    work(30, 40, 0.3)
    before = len(backend.runtime.loaded)
    assert work(35, 50, 0.7) == pytest.approx(35)
    assert len(backend.runtime.loaded) == before


def test_a_number_that_a_definition_branches_on(device):
    x = c10.tensor([0.001, 0.5, 0.999])
    for eps in 0.1, None, 0.2, 0.1:
        check(device, lambda x, eps=eps: x.logit(eps), x)


def test_complex_numbers(device):
    def work(z, x):
        turned = (z * c10.polar(x, x) / (z + c10.full_like(z, 3j))).exp()
        mixed = c10.cat([turned, turned.flip(0).conj()]) @ z.T
        return c10.view_as_real(c10.linalg.solve(mixed[:4], z).sum(0) * z.abs().mean() + z.ne(0)[0])

    c10.manual_seed(0)
    z, x = c10.randn(4, 6, dtype=c10.complex64), c10.rand(4, 6)
    check(device, work, z, x, tolerance=1e-3, gradients=True)
    traced = c10.jit.trace(work)
    for step in range(4):
        found = traced((z + step).to(device), x.to(device))
        assert_close(found.cpu(), work(z + step, x), rtol=1e-3, atol=1e-3)
