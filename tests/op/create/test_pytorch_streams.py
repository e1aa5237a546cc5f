"""The algorithm "mt19937" gives PyTorch's CPU numbers, and moves its generator as far."""

import copy
import functools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c10
import c10.nn.functional as F


@pytest.fixture(autouse=True)
def twister():
    c10.random.set_default_algorithm("mt19937")
    yield
    c10.random.set_default_algorithm("threefry")


def values(found):
    if isinstance(found, list | tuple):
        return np.concatenate([values(part) for part in found] + [[]])
    return np.array(found.tolist() if hasattr(found, "tolist") else found, float).ravel()


def check(program, tolerance=2e-5):
    torch = pytest.importorskip("torch", minversion="2.13")
    outcomes = []
    for t in (c10, torch):
        t.manual_seed(11)
        t.randn(3)  # leaves half of a pair waiting
        outcomes.append((values(program(t)), t.randn(2).tolist(), t.randint(999, (4,)).tolist()))
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


LAYOUTS = [
    lambda t, kind: t.zeros((), dtype=kind),
    lambda t, kind: t.zeros(0, dtype=kind),
    *(lambda t, kind, n=n: t.zeros(n, dtype=kind) for n in (15, 16, 17, 256, 259, 1500)),
    lambda t, kind: t.zeros(3, 4, 5, dtype=kind).permute(1, 2, 0),
    lambda t, kind: t.zeros(50, 60, dtype=kind)[:, ::2],
]
FILLS = {
    "uniform_": (-0.3, 0.7),
    "normal_": (1.0, 2.0),
    "exponential_": (2.0,),
    "bernoulli_": (0.3,),
    "cauchy_": (),
    "log_normal_": (0.0, 0.5),
    "geometric_": (0.2,),
    "random_": (-5, 100),
}


@pytest.mark.parametrize("kind", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("name", FILLS)
def test_fills(name, kind):
    def program(t):
        return [getattr(make(t, getattr(t, kind)), name)(*FILLS[name]) for make in LAYOUTS]

    check(program, max(c10.finfo(getattr(c10, kind)).eps * 8, 1e-12))


@pytest.mark.parametrize("kind", ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"])
def test_integers_of_a_whole_dtype(kind):
    check(lambda t: [make(t, getattr(t, kind)).random_() for make in LAYOUTS], 0)


def ramp(t, *shape, low=0.05, high=0.95):
    return t.linspace(low, high, int(np.prod(shape))).view(shape)


def transposed(t):
    return ramp(t, 6, 7).T


PROGRAMS = {
    "randint": lambda t: [t.randint(-3, n, (700,)) for n in (-2, 9, 2**28 - 4, 2**28 - 3, 2**50)],
    "full range": lambda t: t.zeros(9, dtype=t.int64).random_(-(2**63), None),
    "randperm": lambda t: [t.randperm(n) for n in (0, 1, 2, 257, 258, 3000)],
    "like": lambda t: [f(transposed(t)) for f in (t.rand_like, t.randn_like)],
    "complex": lambda t: [
        t.view_as_real(draw(n, dtype=t.complex64)) for n in (3, 20) for draw in (t.rand, t.randn)
    ],
    "unsigned": lambda t: [t.randint(99, (5,), dtype=kind) for kind in (t.uint16, t.uint64)],
    "randint_like": lambda t: t.randint_like(transposed(t), 50),
    "normal": lambda t: [t.normal(a, b) for a in (1.0, transposed(t)) for b in [transposed(t)]],
    "normal of a mean": lambda t: [t.normal(transposed(t), 2.0), t.normal(1.0, 2.0, (20,))],
    "bernoulli": lambda t: [t.bernoulli(p) for p in (transposed(t), transposed(t).double())],
    "bernoulli_": lambda t: [transposed(t).bernoulli_(ramp(t, 6)), t.bernoulli(transposed(t), 0.4)],
    "multinomial": lambda t: [
        t.multinomial(weights, count, replacement)
        for weights in (ramp(t, 9), transposed(t), ramp(t, 3, 9).double(), ramp(t, 3, 9).bfloat16())
        for count in (1, 4)
        for replacement in (False, True)
    ],
    "many categories": lambda t: t.multinomial(t.rand(50_000), 2000, True),
    "poisson": lambda t: t.poisson(t.arange(2000.0) / 40),
    "binomial": lambda t: [
        t.binomial(t.arange(2000).to(kind) % 300, t.rand(2000, dtype=kind))
        for kind in (t.float32, t.float64)
    ],
    "dropout": lambda t: [
        t.nn.functional.dropout(x, p) for x in (ramp(t, 600), transposed(t)) for p in (0, 0.3, 1)
    ],
    "other dropouts": lambda t: [
        getattr(t.nn.functional, name)(ramp(t, 3, 4, 5, 2).mT, 0.4, True)
        for name in ("dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
    ],
    "dropout3d": lambda t: [t.nn.functional.dropout3d(ramp(t, *[3] * n)) for n in (3, 5, 6)],
    "rrelu": lambda t: t.rrelu(transposed(t) - 0.5, training=True),
    "gumbel_softmax": lambda t: t.nn.functional.gumbel_softmax(transposed(t)),
    "attention": lambda t: t.nn.functional.scaled_dot_product_attention(
        *[ramp(t, 2, 2, 5, 3)] * 3, dropout_p=0.3
    ),
    "fractional pool": lambda t: t.nn.FractionalMaxPool2d(2, 4)(t.rand(2, 3, 9, 9)),
    "low rank": lambda t: t.svd_lowrank(t.rand(9, 7), 3)[1],
    "init": lambda t: [
        getattr(t.nn.init, name)(t.empty(shape), *args)
        for shape in [(5, 8), (8, 5)]
        for name, *args in [
            ("xavier_uniform_",), ("xavier_normal_",), ("kaiming_uniform_",), ("kaiming_normal_",),
            ("orthogonal_",), ("sparse_", 0.3), ("trunc_normal_",), ("trunc_normal_", 0, 1, 1, 2),
        ]
    ],
    "vmap": lambda t: [
        t.vmap(draw, randomness=randomness)(ramp(t, 3, 6))
        for randomness in ("same", "different")
        for draw in (lambda x: x + t.randn(6), lambda x: t.nn.functional.dropout(x))
    ],
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:dropout3d")
@pytest.mark.parametrize("name", PROGRAMS)
def test_samplers(name):
    check(PROGRAMS[name])


LAYERS = {
    "Linear": ((5, 4), [(3, 5)]),
    "LazyLinear": ((4,), [(3, 5)]),
    "LazyConv2d": ((6, 3), [(2, 4, 3, 3)]),
    "Bilinear": ((5, 4, 3), [(2, 5), (2, 4)]),
    "Conv1d": ((4, 6, 3, 1, 0, 1, 2), [(2, 4, 7)]),
    "Conv3d": ((2, 3, 2), [(1, 2, 3, 3, 3)]),
    "ConvTranspose2d": ((4, 6, 3), [(2, 4, 3, 3)]),
    "Embedding": ((9, 4, 2), None),
    "EmbeddingBag": ((9, 4), None),
    "AdaptiveLogSoftmaxWithLoss": ((16, 10, [3, 6]), None),
    "RNN": ((3, 4, 2, "tanh", True, True, 0.3), [(2, 5, 3)]),
    "GRU": ((3, 4, 3, True, False, 0.3, True), [(5, 2, 3)]),
    "LSTM": ((3, 4, 2, True, True, 0.3, True, 2), [(2, 5, 3)]),
    "LSTMCell": ((3, 4), [(2, 3)]),
    "MultiheadAttention": ((8, 2, 0.3, True, True), [(5, 2, 8)] * 3),
    "TransformerEncoderLayer": ((8, 2, 16, 0.3, "relu", 1e-5, True), [(2, 5, 8)]),
    "TransformerDecoderLayer": ((8, 2, 16, 0.3, "relu", 1e-5, True), [(2, 5, 8), (2, 3, 8)]),
    "Transformer": ((8, 2, 2, 2, 16), [(5, 2, 8), (3, 2, 8)]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_weights_and_dropout_of_layers(name):
    def program(t):
        arguments, shapes = LAYERS[name]
        layer = getattr(t.nn, name)(*arguments)
        return [layer(*map(t.randn, shapes)) if shapes else [], *layer.parameters()]

    check(program)


def test_parametrizations():
    def program(t):
        tools = t.nn.utils
        wraps = tools.spectral_norm, tools.parametrizations.spectral_norm
        layers = [wrap(t.nn.Linear(5, 4)) for wrap in (*wraps, tools.parametrizations.orthogonal)]
        return [layer(t.ones(5)) for layer in layers]

    check(program)


def parameters_of(t, name):
    a, p, matrix = ramp(t, 2, 3, low=0.3, high=4), ramp(t, 2, 3), t.eye(3) + 0.2
    groups = {
        "Normal Laplace Cauchy Gumbel LogNormal Gamma Beta InverseGamma Weibull Pareto Kumaraswamy "
        "VonMises": (a, p + 0.5),
        "Exponential Poisson Chi2 StudentT Dirichlet HalfNormal HalfCauchy": (a,),
        "Bernoulli Geometric Categorical OneHotCategorical ContinuousBernoulli": (p,),
        "Binomial NegativeBinomial Multinomial": (300, p),
        "RelaxedBernoulli RelaxedOneHotCategorical": (t.tensor(0.7), p),
        "Uniform FisherSnedecor": (p, a),
        "GeneralizedPareto": (a, a, p),
        "MultivariateNormal": (a, matrix),
        "LowRankMultivariateNormal": (a, matrix[:, :2], p),
    }
    return {each: args for names, args in groups.items() for each in names.split()}.get(
        name, groups
    )


@pytest.mark.parametrize("name", " ".join(parameters_of(c10, None)).split())
def test_distributions(name):
    def program(t):
        law = getattr(t.distributions, name)(*parameters_of(t, name))
        return [law.sample(), law.sample((40,))]

    check(program, 1e-4)


class Noisy(c10.utils.data.Dataset):
    def __init__(self, name):
        self.name = name

    def __len__(self):
        return 6

    def __getitem__(self, index):
        own = __import__(self.name).rand(()).item()
        in_worker = __import__(self.name).utils.data.get_worker_info() is not None
        return index, own, in_worker * np.random.rand(), in_worker * random.random()


@pytest.mark.parametrize("shared", [False, True])
def test_loaders(shared):
    def program(t):
        data, generator = t.utils.data, t.Generator().manual_seed(5) if shared else None
        make = functools.partial(data.DataLoader, Noisy(t.__name__), generator=generator)
        loaders = [
            make(4, shuffle=True),
            make(2, shuffle=True, num_workers=2),
            make(2, shuffle=True, num_workers=1, persistent_workers=True),
            make(None, sampler=data.SubsetRandomSampler([1, 2, 5], generator)),
            make(None, sampler=data.WeightedRandomSampler([1, 2, 5], 5, True, generator)),
            make(9, sampler=data.RandomSampler(range(6), True, 70, generator)),
            make(9, sampler=data.RandomSampler(range(6), False, 15, generator)),
            make(2, sampler=data.DistributedSampler(range(6), 4, 3)),
        ]
        splits = data.random_split(range(9), [0.5, 0.5], generator or t.default_generator)
        return [list(loader) for loader in loaders * 2] + [split.indices for split in splits]

    check(program)


def test_states_load_both_ways():
    torch = pytest.importorskip("torch")
    for count in (0, 1, 623, 624, 625):
        for t in (c10, torch):
            t.manual_seed(2**40 + 3)
            t.rand(count)
        assert c10.get_rng_state().tolist() == torch.get_rng_state().tolist()
    c10.randn(1), torch.randn(5)
    ours, theirs = c10.get_rng_state().tolist(), torch.get_rng_state().tolist()
    expected = [*c10.randn(3).tolist(), *torch.randn(3).tolist()]
    c10.set_rng_state(c10.tensor(theirs, dtype=c10.uint8))
    torch.set_rng_state(torch.tensor(ours, dtype=torch.uint8))
    assert [*torch.randn(3).tolist(), *c10.randn(3).tolist()] == pytest.approx(expected)


def test_the_words_are_those_of_numpys_twister():
    words = np.random.RandomState(7).randint(0, 2**32, 2000, np.uint32)
    assert c10.rand(2000, generator=c10.manual_seed(7)).tolist() == list((words & 0xFFFFFF) / 2**24)


def test_a_state_brings_its_algorithm_until_the_next_seed():
    own, other = c10.Generator(algorithm="threefry").manual_seed(3), c10.Generator()
    first = c10.rand(3, generator=other.manual_seed(3))
    assert other.set_state(own.get_state()).algorithm == "threefry"
    assert c10.rand(3, generator=other).equal(c10.rand(3, generator=own))
    assert c10.rand(3, generator=other.manual_seed(3)).equal(first)
    assert own.set_state(other.get_state()).algorithm == "mt19937"
    with pytest.raises(ValueError, match="algorithm"):
        c10.Generator(algorithm="philox")


def test_copies_and_fork_rng():
    generator = c10.manual_seed(4)
    c10.randn(1)
    copies = [
        generator.clone_state(),
        copy.deepcopy(generator),
        pickle.loads(pickle.dumps(generator)),
    ]
    with c10.random.fork_rng():
        expected = c10.randn(700)
    assert all(c10.randn(700, generator=each).equal(expected) for each in [*copies, generator])


@pytest.mark.parametrize("span", [slice(8, 12), slice(12, 16), slice(16, 24), slice(24, 5016)])
def test_a_damaged_state_is_refused(span):
    c10.rand(5)
    good, bad = c10.get_rng_state(), c10.get_rng_state()
    bad[span] = 255 if span.start == 16 else 0
    with pytest.raises(RuntimeError, match="damaged"):
        c10.set_rng_state(bad)
    assert c10.get_rng_state().equal(good)


def test_threads_share_no_words():
    c10.manual_seed(0)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: c10.rand(20_000, dtype=c10.float64), range(16)))
    whole = c10.rand(320_000, dtype=c10.float64, generator=c10.manual_seed(0))
    assert c10.cat(parts).sort()[0].equal(whole.sort()[0])


def branching(x):
    noisy = F.dropout(x.T, 0.3).T + c10.randn_like(x.T).T + c10.rand(x.shape) * x
    if noisy.sum() + c10.multinomial(x.detach()[0].abs(), 3, True).sum() > 25:
        return noisy * c10.randn(7).sum()
    return noisy + c10.distributions.Gamma(x.abs(), 1.0).sample()


@pytest.mark.parametrize("wrap", [c10.jit.trace, functools.partial(c10.compile, min_elements=0)])
def test_graphs_draw_what_eager_code_does(wrap):
    def run(function):
        c10.manual_seed(0)
        x, found = ramp(c10, 4, 6).requires_grad_(), []
        for step in range(30):
            y = function(x)
            found += [y, c10.autograd.grad(y.square().sum(), x, create_graph=step % 5 == 4)]
        return values([*found, c10.rand(2)])

    np.testing.assert_allclose(run(wrap(branching)), run(branching), 1e-4, 1e-5)


def test_a_trace_draws_from_a_state_of_the_other_algorithm():
    traced = c10.jit.trace(lambda x: c10.randn_like(x.T))
    for _ in range(3):
        traced(c10.ones(50, 40))
    c10.set_rng_state(c10.Generator(algorithm="threefry").get_state())
    first, second = (traced(c10.ones(50, 40)) for _ in range(2))
    assert not first.equal(second)
    assert abs(first.std() - 1) < 0.1


def test_vmap_over_draws_with_parameters():
    def gammas(shape, **options):
        draw = lambda x: c10.distributions.Gamma(shape(x), 1.0, False).sample()  # noqa: E731
        return c10.vmap(draw, **options)(c10.ones(3, 2))

    for shape in (lambda x: x, lambda x: c10.ones(2)):
        assert len(gammas(shape, randomness="different").unique()) == 6
        with pytest.raises(RuntimeError, match="randomness"):
            gammas(shape)
    assert len(gammas(lambda x: c10.ones(2), randomness="same").unique()) == 2
    with pytest.raises(RuntimeError, match="batched parameters"):
        gammas(lambda x: x, randomness="same")


def test_a_device_draws_by_threefry_and_leaves_the_twister():
    from c10.op.random import claim

    expected = c10.rand(3, generator=c10.manual_seed(9))
    c10.manual_seed(9)
    assert [(each.initial_seed(), each.draw_count) for each in map(claim, [None] * 2)] == [
        (9, 0), (9, 1)
    ]  # fmt: skip
    c10.set_rng_state(c10.get_rng_state())
    assert claim(None).draw_count == 2
    assert c10.rand(3).equal(expected)


def test_a_gpu_device_draws_from_a_twisters_seed():
    pytest.importorskip("pyopencl")
    try:
        ones = c10.ones(40, device="opencl")
    except RuntimeError:
        pytest.skip("no OpenCL device")

    def step(x):
        return F.dropout(x) + c10.rand_like(x) if x.sum() > 0 else x

    own = c10.Generator(algorithm="threefry").manual_seed(2)
    expected = [c10.rand(40, generator=own) for _ in range(2)]
    on_host = c10.rand(3, generator=c10.manual_seed(2))
    c10.manual_seed(2)
    assert all(c10.rand_like(ones).cpu().equal(each) for each in expected)
    assert c10.rand(3).equal(on_host)
    runs = []
    for function in step, c10.jit.trace(step):
        c10.manual_seed(2)
        runs.append([function(ones * (n % 4 - 0.5)).tolist() for n in range(12)])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("name", ["normal_", "uniform_"])
def test_complex_fills(name):
    def program(t):
        fills = [getattr(make(t, t.complex64), name)(1.0, 2.0) for make in LAYOUTS]
        return [t.view_as_real(fill) for fill in fills]

    check(program)


def test_a_trace_follows_a_change_of_algorithm():
    def draw(rates):
        return c10.poisson(rates) + F.dropout(rates)

    traced, rates = c10.jit.trace(draw), c10.full((20,), 3.0)
    for algorithm in ("threefry", "threefry", "mt19937", "mt19937"):
        c10.random.set_default_algorithm(algorithm)
        c10.manual_seed(1)
        expected = draw(rates)
        c10.manual_seed(1)
        assert traced(rates).equal(expected)
