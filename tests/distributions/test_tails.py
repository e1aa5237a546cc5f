"""Tails, rare events, large counts, masks and 16-bit parameters."""

import math

import numpy as np
import pytest
from scipy import stats

import c10
from c10 import distributions as D
from c10.op.elementwise.incomplete_gamma import log_quantile_slope

mp = pytest.importorskip("mpmath").mp.clone()
mp.dps = 400
lg, log, exp, inf = mp.loggamma, mp.log, mp.exp, math.inf


def log_beta(a, b):
    return lg(a) + lg(b) - lg(a + b)


def log_binomial(n, k, p, q):
    return lg(n + 1) - lg(k + 1) - lg(n - k + 1) + k * log(p) + (n - k) * log(q)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def gamma_kl(a, r, b, s):
    return (a - b) * mp.digamma(a) + lg(b) - lg(a) + b * log(r / s) + a * (s / r - 1)


def beta_cross_entropy(a, b, c, d):
    psi = mp.digamma
    return log_beta(c, d) - (c - 1) * psi(a) - (d - 1) * psi(b) + (c + d - 2) * psi(a + b)


def student_normaliser(n):
    return log(n) / 2 + log_beta(n / 2, 0.5)


# An expression in a, b, c and d, its exact value, and rows of those numbers.
CASES = [
    ("Normal(0., 1.).cdf(a)", mp.ncdf, [-12, -5, 0, 3]),
    ("Normal(0., 1.).icdf(a)", lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-30, 1e-9, 0.4]),
    ("Laplace(0., 1.).cdf(a)", lambda x: exp(x) / 2, [-60, -20, 0]),
    ("Laplace(0., 1.).icdf(a)", lambda p: log(2 * p), [1e-30, 0.3]),
    ("Cauchy(0., 1.).cdf(a)", lambda x: mp.atan(x) / mp.pi + 0.5, [-1e25, -1e8, 0, 9]),
    ("Cauchy(0., 1.).icdf(a)", lambda p: -mp.cot(mp.pi * p), [1e-15, 0.3, 1 - 2**-20]),
    ("Cauchy(0., 1.).log_prob(a)", lambda x: -log(mp.pi * (1 + x * x)), [1e30, 1, 0]),
    ("Gumbel(0., 1.).cdf(a)", lambda x: exp(-exp(-x)), [-3, -200, 9]),
    ("HalfNormal(1.).cdf(a)", lambda x: mp.erf(x / mp.sqrt(2)), [1e-20, 1]),
    ("HalfNormal(1.).icdf(a)", lambda p: mp.sqrt(2) * mp.erfinv(p), [1e-20, 0.9]),
    ("HalfCauchy(1.).cdf(a)", lambda x: 2 * mp.atan(x) / mp.pi, [1e-20, 1]),
    ("HalfCauchy(1.).icdf(a)", lambda p: mp.tan(p * mp.pi / 2), [1e-20, 1 - 2**-20]),
    ("LogNormal(0., 1.).cdf(a)", lambda x: mp.ncdf(log(x)), [1e-4, 2]),
    ("TransformedDistribution(Normal(0., 1.), AffineTransform(0, -1)).cdf(a)", mp.ncdf, [-9, 1]),
    (
        "Weibull(1., a).log_prob(b)",
        lambda k, x: log(k) + (k - 1) * log(x) - x**k,
        [(50, 1e-9), (0.1, 1e9)],
    ),
    ("Weibull(1., a).variance", lambda k: mp.gamma(1 + 2 / k) - mp.gamma(1 + 1 / k) ** 2, [1, 99]),
    (
        "Gamma(a, b).log_prob(c)",
        lambda a, r, x: a * log(r) + (a - 1) * log(x) - r * x - lg(a),
        [(1e-9, 1, 1e-30), (2**40, 2**20, 2**20 + 1), (30, 1e-20, 1e-30), (2, 3, 4)],
    ),
    (
        "Gamma(a, 1.).cdf(b)",
        lambda a, x: mp.gammainc(a, 0, x, regularized=True),
        [(2, 1e-9), (0.01, 1), (900, 800), (3, 9)],
    ),
    ("Gamma(a, 1.).entropy()", lambda a: a + lg(a) + (1 - a) * mp.digamma(a), [1e-5, 5, 17, 1e12]),
    (
        "Beta(a, b).log_prob(c)",
        lambda a, b, x: (a - 1) * log(x) + (b - 1) * log(1 - x) - log_beta(a, b),
        [(2**30, 2**30, 0.5 + 2**-15), (2, 1e9, 1e-9), (1e-6, 1e-6, 1e-35), (2, 3, 0.4)],
    ),
    ("Beta(a, b).entropy()", lambda a, b: beta_cross_entropy(a, b, a, b), [(1e9, 3e9), (1, 1e9)]),
    ("Beta(a, b).variance", lambda a, b: a * b / (a + b) ** 2 / (a + b + 1), [(1e9, 1), (1, 2)]),
    (
        "StudentT(a).log_prob(b)",
        lambda n, x: -(n + 1) / 2 * log(1 + x * x / n) - student_normaliser(n),
        [(1e12, 2), (3, 1e30), (0.01, 1)],
    ),
    (
        "StudentT(a).entropy()",
        lambda n: (
            (n + 1) / 2 * (mp.digamma(n / 2 + 0.5) - mp.digamma(n / 2)) + student_normaliser(n)
        ),
        [0.5, 20, 1e9],
    ),
    (
        "Poisson(a).log_prob(b)",
        lambda r, k: k * log(r) - r - lg(k + 1),
        [(2**40, 2**40 + 2**21), (1e-30, 0), (1e-30, 3), (12, 9)],
    ),
    (
        "Binomial(a, b).log_prob(c)",
        lambda n, p, k: log_binomial(n, k, p, 1 - p),
        [(4e6, 1e-3, 4100), (1e12, 1e-12, 2), (9, 1e-30, 0), (9, 1e-35, 2), (9, 0.3, 9)],
    ),
    (
        "Binomial(a, logits=b).log_prob(c)",
        lambda n, x, k: log_binomial(n, k, sigmoid(x), sigmoid(-x)),
        [(9, 900, 3), (9, 30, 9), (1e7, 0, 5e6)],
    ),
    (
        "NegativeBinomial(a, b).log_prob(c)",
        lambda r, p, k: log_binomial(r + k, k, p, 1 - p) + log(r / (r + k)),
        [(1e9, 1e-8, 9), (1e-6, 0.5, 3), (3, 1e-20, 0), (2, 1 - 2**-20, 1e6)],
    ),
    (
        "Multinomial(1, c10.stack([a, 1 - a])).log_prob(c10.stack([b, c]))",
        lambda p, k, rest: log_binomial(k + rest, k, p, 1 - p),
        [(0.25, 1e6, 3e6), (1e-20, 1, 5)],
    ),
    ("Geometric(a).log_prob(b)", lambda p, k: log(p) + k * log(1 - p), [(1e-12, 1e12)]),
    ("Geometric(logits=a).mean", lambda x: exp(-x), [30, -30]),
    ("Geometric(a).entropy()", lambda p: -log(p) - (1 - p) * log(1 - p) / p, [1e-12, 0.5]),
    ("Bernoulli(a).log_prob(b)", lambda p, k: log(p if k else 1 - p), [(1e-20, 1), (1e-20, 0)]),
    (
        "Bernoulli(logits=a).log_prob(b)",
        lambda x, k: log(sigmoid(x if k else -x)),
        [(30, 1), (-30, 0), (900, 0)],
    ),
    ("Bernoulli(logits=a).variance", lambda x: sigmoid(x) * sigmoid(-x), [30, -30]),
    (
        "Bernoulli(logits=a).entropy()",
        lambda x: -sum(sigmoid(z) * log(sigmoid(z)) for z in (x, -x)),
        [30, -30],
    ),
    ("Categorical(c10.stack([a, 1 - a])).log_prob(a.long())", log, [1e-30]),
    ("kl_divergence(Gamma(a, b), Gamma(c, d))", gamma_kl, [(2**30, 1, 2**31, 2), (0.1, 2, 3, 4)]),
    (
        "kl_divergence(Beta(a, b), Beta(c, d))",
        lambda a, b, c, d: beta_cross_entropy(a, b, c, d) - beta_cross_entropy(a, b, a, b),
        [(2**30, 2**30, 2**31, 2**31), (1e8, 1e8, 1, 1), (1, 2, 3, 4)],
    ),
    (
        "kl_divergence(Poisson(a), Poisson(b))",
        lambda a, b: a * log(a / b) - a + b,
        [(1e6, 1.01e6), (1e-30, 1e20)],
    ),
    (
        "kl_divergence(Cauchy(a, b), Cauchy(0., 1.))",
        lambda m, s: log(((s + 1) ** 2 + m * m) / (4 * s)),
        [(1e-6, 1), (1e30, 1), (0, 1e30)],
    ),
    (
        "kl_divergence(Bernoulli(logits=a), Bernoulli(logits=b))",
        lambda x, y: sum(sigmoid(s * x) * log(sigmoid(s * x) / sigmoid(s * y)) for s in (1, -1)),
        [(0, 900), (30, 20)],
    ),
    (
        "kl_divergence(Categorical(c10.ones(2)), Categorical(logits=c10.stack([a, 0 * a])))",
        lambda x: -log(4 * sigmoid(x) * sigmoid(-x)) / 2,
        [900],
    ),
]


@pytest.mark.parametrize(("dtype", "rtol"), [(c10.float32, 2e-4), (c10.float64, 1e-9)])
@pytest.mark.parametrize(("expression", "exact", "rows"), CASES, ids=[case[0] for case in CASES])
def test_values_are_right_and_gradients_are_numbers(expression, exact, rows, dtype, rtol):
    c10.set_default_dtype(dtype)
    try:
        for row in rows:
            values = [c10.tensor(float(v), requires_grad=True) for v in np.atleast_1d(row)]
            got = eval(
                expression, {**vars(D), "c10": c10, **dict(zip("abcd", values, strict=False))}
            )
            want = float(exact(*(mp.mpf(value.item()) for value in values)))
            assert got.dtype is dtype
            assert got.item() == pytest.approx(want, rel=rtol, abs=0), row
            grads = c10.autograd.grad(got, values, allow_unused=True)
            assert not any(grad is not None and grad.isnan() for grad in grads), row
    finally:
        c10.set_default_dtype(c10.float32)


@pytest.mark.parametrize("mask", [-inf, -3e38])
@pytest.mark.parametrize(
    "expression",
    [
        "Categorical(logits=x).entropy()",
        "Categorical(x.softmax(0)).entropy()",
        "Categorical(x.softmax(0)).log_prob(c10.tensor(0))",
        "kl_divergence(Categorical(logits=x), Categorical(logits=x * c10.tensor([2, 2, 1])))",
        "kl_divergence(OneHotCategorical(x.softmax(0)), OneHotCategorical(c10.ones(3)))",
        "Bernoulli(logits=x).entropy()",
        "Bernoulli(logits=x).log_prob(c10.zeros(3))",
        "Bernoulli(x.sigmoid()).log_prob(c10.zeros(3))",
        "kl_divergence(Bernoulli(logits=x), Bernoulli(logits=x + 1))",
        "Binomial(4, logits=x).entropy()",
        "Binomial(4, logits=x).log_prob(c10.tensor([1.0, 4, 0]))",
        "NegativeBinomial(4, logits=x).log_prob(c10.tensor([1.0, 4, 0]))",
        "Geometric(logits=-x).entropy()",
        "Multinomial(4, logits=x).entropy()",
        "Multinomial(4, logits=x).log_prob(c10.tensor([1.0, 3, 0]))",
        "kl_divergence(Poisson(x.exp()), Poisson(2 * x.exp()))",
        "MixtureSameFamily(Categorical(logits=x), Normal(c10.zeros(3), 1)).log_prob(x[0])",
    ],
)
def test_a_mask_leaves_values_and_gradients_finite(expression, mask):
    x = c10.tensor([0.0, 1.0, mask], requires_grad=True)
    value = eval(expression, {**vars(D), "c10": c10, "x": x})
    (3 * value).sum().backward()
    assert value.isfinite().all() and x.grad.isfinite().all()


def test_what_is_impossible_has_no_probability():
    zero, one = c10.tensor(0.0), c10.tensor(1.0)
    assert D.Categorical(c10.tensor([1.0, 0])).log_prob(one) == -inf
    for family in D.Bernoulli, lambda p: D.Binomial(1, p):
        assert family(zero).log_prob(one) == family(one).log_prob(zero) == -inf
        assert family(zero).log_prob(zero) == family(one).log_prob(one) == 0
    assert D.Bernoulli(one).logits.isfinite()
    assert D.Gumbel(0.0, 1.0).log_prob(-inf * one) == -inf


@pytest.mark.parametrize("dtype", [c10.float16, c10.bfloat16])
@pytest.mark.parametrize(
    ("expression", "reference", "point"),
    [
        ("Gumbel(0 * one, one)", stats.gumbel_r(), 6),
        ("Laplace(0 * one, one)", stats.laplace(), 6),
        ("Cauchy(0 * one, one)", stats.cauchy(), 200),
        ("StudentT(one / 4)", stats.t(0.25), 3e4),
        ("Geometric(logits=-9 * one)", stats.geom(1 / (1 + math.exp(9))), 4e4),
        ("NegativeBinomial(one, logits=6 * one)", stats.geom(1 / (1 + math.exp(6))), 2000),
        ("RelaxedBernoulli(9 * one, logits=0 * one)", stats.logistic(0.5, 0.0267), 0.66),
    ],
)
def test_16_bit_samples_reach_the_tail(expression, reference, point, dtype):
    c10.manual_seed(0)
    draws = eval(expression, {**vars(D), "one": c10.ones((), dtype=dtype)}).sample((200_000,))
    assert draws.dtype is dtype
    assert (draws > point).double().mean().item() == pytest.approx(reference.sf(point), rel=0.2)


def test_samples_can_be_scored():
    c10.manual_seed(0)
    one = c10.ones((), dtype=c10.bfloat16)
    for d in [
        D.Uniform(one, 2 * one),
        D.Uniform(1e6, 1e6 + 1),
        D.Gamma(1e-3, 1e-3),
        D.Dirichlet(c10.full((5,), 1e-4)),
        D.Dirichlet(one.expand(3)),
        D.RelaxedBernoulli(0.01, 0.5),
        D.RelaxedOneHotCategorical(0.01, c10.ones(3)),
        D.Multinomial(0, c10.ones(3)),
        D.Poisson(1e15),
    ]:
        assert d.log_prob(d.sample((2000,))).isfinite().all(), d


def test_tiny_concentrations_give_corners():
    c10.manual_seed(0)
    concentration = c10.tensor([1e-5, 3e-5], requires_grad=True)
    draws = D.Dirichlet(concentration).rsample((4000,))[:, 0]
    draws.sum().backward()
    assert ((draws > 0.1) & (draws < 0.9)).sum() < 3 and concentration.grad.isfinite().all()
    assert draws.mean().item() == pytest.approx(0.25, abs=0.03)


def test_a_multinomial_of_many_trials():
    c10.manual_seed(0)
    d = D.Multinomial(10**12, c10.tensor([[1, 0, 2, 3, 4], [0, 0, 1, 1, 0]], dtype=c10.float64))
    draws = d.sample((2000,))
    assert (draws.sum(-1) == 10**12).all()
    assert ((draws.mean(0) - d.mean).abs() <= 0.1 * d.stddev).all()
    assert draws.var(0).allclose(d.variance, rtol=0.15)


def test_gamma_samples_have_second_derivatives():
    c10.manual_seed(0)
    shape = c10.tensor([0.3, 2.0, 2.0, 80.0], dtype=c10.float64, requires_grad=True)
    draws = D.Gamma(shape, 1).rsample()
    (slope,) = c10.autograd.grad(draws.sum(), shape, create_graph=True)
    (curvature,) = c10.autograd.grad(slope.sum(), shape)
    a, x = shape.detach().numpy(), draws.detach().numpy()
    above, below = (stats.gamma.ppf(stats.gamma.cdf(x, a), a * (1 + s)) for s in (1e-3, -1e-3))
    np.testing.assert_allclose(curvature, (above - 2 * x + below) / (a * 1e-3) ** 2, rtol=1e-3)


def test_laplace_has_its_slope_at_the_centre():
    assert c10.func.grad(D.Laplace(0.0, 1.0).cdf)(c10.tensor(0.0)) == 0.5
    assert c10.func.grad(D.Laplace(0.0, 1.0).icdf)(c10.tensor(0.5)) == 2


def test_a_transform_that_states_no_sign_has_no_cdf():
    class Negate(D.Transform):
        _call = _inverse = lambda self, x: -x

    with pytest.raises(NotImplementedError, match="sign"):
        D.TransformedDistribution(D.Normal(0.0, 1.0), Negate()).cdf(c10.tensor(1.0))


@pytest.mark.parametrize("ends", [(9, 12), (-300, -200), (3, inf), (-1, 2), (2.9, 3.1)])
def test_trunc_normal_in_the_tails(ends):
    c10.manual_seed(0)
    draws = c10.nn.init.trunc_normal_(c10.empty(3000, dtype=c10.float64), 0, 1, *ends)
    assert stats.kstest(draws.numpy(), stats.truncnorm(*ends).cdf).pvalue > 1e-3


def test_sampling_needs_no_float64():
    narrow = c10.backend.Backend("single", dtypes=(c10.bool, c10.int64, c10.float32), parent="cpu")
    one = c10.ones(3, device=narrow.device)
    for d in D.Categorical(one), D.Beta(one, one), D.Poisson(20 * one), D.Multinomial(900, one):
        assert d.log_prob(d.sample((9,))).isfinite().all()


@pytest.mark.parametrize(("trials", "p"), [(7, 0.3), (60, 0.7), (3000, 0.4), (1e15, 0.3)])
def test_binomial_counts_follow_their_distribution(trials, p):
    c10.manual_seed(0)
    draws = D.Binomial(trials, c10.tensor(p, dtype=c10.float64)).sample((100_000,)).numpy()
    deviation = math.sqrt(trials * p * (1 - p))
    for point in np.floor(trials * p + deviation * np.arange(-2.5, 3)):
        normal = stats.norm.cdf(point, trials * p, deviation)
        expected = normal if trials > 1e9 else stats.binom.cdf(point, trials, p)
        error = math.sqrt(expected * (1 - expected) / len(draws))
        assert abs((draws <= point).mean() - expected) <= 4 * error


def test_gamma_slopes_in_float32_are_those_of_float64():
    c10.manual_seed(0)
    shape = c10.logspace(-3, 8, 500, dtype=c10.float64)
    log_x = c10.op.ops.standard_gamma(shape, None, True)
    slopes = [log_quantile_slope(shape, log_x.exp(), log_x, precise) for precise in (False, True)]
    c10.testing.assert_close(*slopes, rtol=1e-5, atol=0)
