"""Generators, and the distribution of what is drawn from them."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c10.cpu.capability import capabilities
from scipy import stats

import c10
from c10.nn import functional as F

COUNT = 100_003
UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def seeded():
    with c10.random.fork_rng():
        c10.manual_seed(0)
        yield


def test_the_bits_are_threefry():
    """The known answer of Threefry-4x32-13 for a zero key and counter, from Random123."""
    words = (c10.rand(64)[::16].double() * 2**24).long().tolist()
    assert words == [word >> 8 for word in (0x531C7E4F, 0x39491EE5, 0x2C855A92, 0x3D6ABF9A)]


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
    "normal": (lambda x: x.normal_(1, 2), stats.norm(1, 2)),
    "normal of tensors": (lambda x: c10.normal(x + 1, x + 2), stats.norm(1, 2)),
    "exponential": (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
    "small gamma": (lambda x: c10.op.ops.standard_gamma(x + 0.3), stats.gamma(0.3)),
    "gamma": (lambda x: c10.op.ops.standard_gamma(x + 2.5), stats.gamma(2.5)),
}


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64], ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    draw, law = CONTINUOUS[name]
    first, second = (law.cdf(draw(c10.zeros(COUNT, dtype=dtype)).numpy()) for _ in range(2))
    assert stats.kstest(first, "uniform").pvalue > UNLIKELY
    # Neither neighbours, nor values made from one counter, nor successive draws are related.
    for other in [second, *(np.roll(first, lag) for lag in (1, 16, 32, 64, 8192))]:
        cells = np.histogram2d(first, other, 8, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(cells.ravel()).pvalue > UNLIKELY


@pytest.mark.parametrize(("dtype", "tolerance"), [(c10.float32, 2e-3), (c10.float64, 1e-11)])
def test_normals_are_the_box_muller_transform_of_the_uniforms(dtype, tolerance):
    normal = c10.randn(500, 2, 16, dtype=dtype).double().numpy()
    c10.manual_seed(0)
    uniform = c10.rand(500, 2, 16, dtype=dtype).double().numpy()
    radius = np.sqrt(-2 * np.log(uniform[:, 0]))
    np.testing.assert_allclose(np.hypot(normal[:, 0], normal[:, 1]), radius, atol=tolerance)


@pytest.mark.parametrize("dtype", [c10.float16, c10.bfloat16, c10.float32], ids=str)
def test_uniform_never_reaches_its_upper_bound(dtype):
    for low, high in [(0, 1), (100, 101), (-3, -2), (-1, 0)]:
        x = c10.empty(COUNT, dtype=dtype).uniform_(low, high)
        assert low <= x.min().item() < x.max().item() < high


# With the last spans, a remainder alone would make the low values half as likely again.
@pytest.mark.parametrize("span", [6, 3 << 24, 3 << 30, 3 << 62])
def test_integers_are_unbiased(span):
    low = -(span // 2)
    drawn = c10.randint(low, low + span, (COUNT,)).numpy().astype(object) - low
    assert drawn.min() >= 0 and drawn.max() < span
    for groups in (drawn % 3, drawn * 6 // span):
        assert stats.chisquare(np.bincount(groups.astype(int))).pvalue > UNLIKELY


def test_integer_ranges():
    assert c10.randint(3, (99,), dtype=c10.uint8).unique().tolist() == [0, 1, 2]
    assert c10.randint(high=1, size=(2,)).tolist() == [0, 0]
    assert c10.empty(99).random_(4, 6).unique().tolist() == [4, 5]
    assert c10.empty(9999, dtype=c10.int8).random_().unique().tolist() == list(range(128))
    assert c10.empty(99, dtype=c10.int64).random_(-(2**63), None).min().item() < -(2**62)


def test_permutations():
    assert c10.randperm(COUNT).sort().values.equal(c10.arange(COUNT))
    assert c10.randperm(0).shape == (0,)
    _, counts = np.unique(
        [c10.randperm(4).tolist() for _ in range(5000)], axis=0, return_counts=True
    )
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.parametrize("p", [0.0, 0.01, 0.7, 1.0])
def test_bernoulli_and_dropout(p):
    x = c10.ones(COUNT)
    dropped = F.dropout(x, 1 - p)
    for drawn in (x.bool().bernoulli_(p), x.bernoulli(p), (x * p).bernoulli(), dropped):
        assert stats.binomtest(drawn.count_nonzero().item(), COUNT, p).pvalue > UNLIKELY
    assert dropped.max().item() == pytest.approx(p and 1 / p)


def test_dropout_of_channels_and_its_gradient():
    x = c10.ones(6, 7, 2, 3, requires_grad=True)
    y = F.dropout2d(x)
    y.sum().backward()
    assert x.grad.equal(y) and y.sum((2, 3)).unique().tolist() == [0, 12]
    assert F.dropout(x, training=False) is x


def test_multinomial():
    weights = c10.tensor([0, 1, 2, 0, 5, 0.0])
    rows = weights.expand(20_000, -1)
    pairs = rows.multinomial(2)
    for drawn in (weights.multinomial(20_000, True), rows.multinomial(1), pairs[:, 0]):
        counts = np.bincount(drawn.numpy().ravel(), minlength=6)
        assert stats.chisquare(counts[[1, 2, 4]], [2500, 5000, 12500]).pvalue > UNLIKELY
    assert (pairs[:, 0] != pairs[:, 1]).all() and weights[pairs].all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: c10.rand(2, dtype=c10.int64),
        lambda: c10.randint(3, 3, (1,)),
        lambda: c10.randint(257, (1,), dtype=c10.uint8),
        lambda: c10.randperm(-1),
        lambda: c10.ones(1).uniform_(1, 0),
        lambda: c10.ones(1).normal_(0, -1),
        lambda: c10.normal(0, -c10.ones(1)),
        lambda: c10.tensor([1.5]).bernoulli(),
        lambda: c10.tensor([1.0, -1.0, 1.0]).multinomial(1),
        lambda: c10.tensor([1.0, c10.nan]).multinomial(2),
        lambda: c10.zeros(2).multinomial(1),
        lambda: c10.ones(2, requires_grad=True).normal_(),
        lambda: c10.set_rng_state(c10.zeros(3, dtype=c10.uint8)),
    ],
)
def test_bad_calls(call):
    with pytest.raises(RuntimeError):
        call()


def test_values_do_not_depend_on_layout_or_length():
    whole = c10.randn(9000)
    c10.manual_seed(0)
    assert c10.empty(7, 5).T.normal_().flatten().equal(whole[:35])


DIGEST = """
import hashlib, c10
c10.manual_seed(-5)
n, digest = 17_001, hashlib.sha256()
for dtype in (c10.float32, c10.float64):
    x = c10.empty(n, dtype=dtype)
    for fill in (x.uniform_, x.normal_, x.exponential_, x.bernoulli_, x.random_):
        digest.update(memoryview(fill()))
digest.update(memoryview(c10.cat([c10.randperm(n), c10.randint(7, (n,))])))
print(digest.hexdigest())
"""


def test_the_stream_is_the_same_for_any_instruction_set_and_thread_count():
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", f"import c10; c10.set_num_threads({threads}){DIGEST}"],
            env=os.environ | {"C10_CPU_CAPABILITY": capability},
            cwd=os.path.dirname(c10.__path__[0]),
        )
        for threads, capability in enumerate((capabilities() * 2)[:3], 1)
    }
    assert len(digests) == 1


def test_a_generator_resumes_from_its_state():
    generator = c10.Generator().manual_seed(2**64 - 1)
    c10.rand(3, generator=generator)
    twins = [
        pickle.loads(pickle.dumps(generator)),
        copy.deepcopy(generator),
        generator.clone_state(),
    ]
    before = c10.get_rng_state()
    expected = c10.rand(3, generator=generator)
    for twin in twins:
        assert twin.initial_seed() == 2**64 - 1 and c10.rand(3, generator=twin).equal(expected)
    assert c10.get_rng_state().equal(before)
    assert c10.seed() == c10.initial_seed() != 0


def test_threads_never_get_the_same_draw():
    def draw(_):
        return c10.rand(20_000, dtype=c10.float64)[-1].item()

    with ThreadPoolExecutor(4) as pool:
        together = set(pool.map(draw, range(100)))
    c10.manual_seed(0)
    assert together == set(map(draw, range(100)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_seeded", [False, True])
def test_forked_children_agree_only_if_seeded(is_seeded):
    generator = c10.Generator().manual_seed(1) if is_seeded else c10.Generator()
    reader, writer = os.pipe()
    for _ in range(2):
        if (child := os.fork()) == 0:
            try:
                os.write(writer, c10.rand(4, generator=generator).numpy().tobytes())
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert (pipe.read(16) == pipe.read(16)) is is_seeded


@pytest.mark.parametrize("dtype", [c10.float32, c10.uint16, c10.complex64])
def test_a_tensor_is_no_generator(dtype):
    with pytest.raises(TypeError, match="Generator"):
        c10.randint(0, 9, (2,), generator=c10.ones(2, dtype=dtype))


def test_the_lookup_behind_multinomial_refuses_integer_fractions():
    with pytest.raises(RuntimeError, match="floating fractions"):
        c10.op.ops.inverse_cdf(c10.ones(4, 4), c10.ones(4, 4, dtype=c10.int8))
