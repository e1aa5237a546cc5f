import pickle

import numpy as np
import pytest
from scipy import stats

import c10
from c10 import distributions as D

# Expressions in a real `a` and a positive `b`, both of shape (2, 3).
CASES = [
    "Normal(a, b)",
    "Normal(a[0], 2.0)",
    "Laplace(a, b)",
    "Cauchy(a, b)",
    "Gumbel(a, b)",
    "Uniform(a - 9, a + 9 * b)",
    "Gamma(b, a.exp())",
    "Exponential(b)",
    "Beta(b, a.exp())",
    "Dirichlet(b)",
    "Chi2(b)",
    "StudentT(b + 9, a, b)",
    "Weibull(a.exp(), b + 1)",
    "HalfNormal(b)",
    "HalfCauchy(b)",
    "Poisson(b**4)",
    "Binomial(12, logits=a)",
    "NegativeBinomial(b, a.sigmoid())",
    "Geometric(a.sigmoid())",
    "Multinomial(5, b)",
    "RelaxedBernoulli(b[0, 0], logits=a)",
    "RelaxedOneHotCategorical(b[0, 0], logits=a)",
    "Bernoulli(logits=a)",
    "Bernoulli(a.sigmoid())",
    "Categorical(logits=a)",
    "Categorical(b[0])",
    "OneHotCategorical(b)",
    "MultivariateNormal(a, a.T @ a + b[0].diag())",
    "MultivariateNormal(a[0], precision_matrix=a.T @ a + b.diag_embed())",
    "MultivariateNormal(a, scale_tril=(b.T @ b).tril())",
    "Independent(Normal(a, b), 1)",
    "LogNormal(a, b)",
    "TransformedDistribution(Normal(a / 3, b / 3), [TanhTransform(), AffineTransform(1, -2)])",
    "TransformedDistribution(Normal(a[0], 1), [AffineTransform(a, b, 1), SigmoidTransform()])",
    "TransformedDistribution(Gamma(b, 1), [PowerTransform(0.5), SoftplusTransform().inv])",
    "MixtureSameFamily(Categorical(b), Normal(a, b))",
    "MixtureSameFamily(Categorical(b[:, 0]), Independent(Normal(a, b), 1))",
]
QUESTIONS = [
    "d.log_prob(x)",
    "d.expand((4, *d.batch_shape)).log_prob(x)",
    "d.mean",
    "d.mode",
    "d.variance",
    "d.stddev",
    "d.entropy()",
    "d.cdf(x)",
    "d.icdf(a.sigmoid())",
    "d.enumerate_support()",
    "kl_divergence(d, other)",
]


def scope(library, case):
    random = np.random.default_rng(0)
    a, b = (random.uniform(low, low + 2, (2, 3)) for low in (-1, 0.5))
    a, b = (library.tensor(values, requires_grad=True) for values in (a, b))
    names = {**vars(library.distributions), "a": a, "b": b}
    names["d"], names["other"] = eval(case, names), eval(case, {**names, "a": a / 2, "b": b + 1})
    return names


def answer(library, case, question, x):
    names = scope(library, case)
    value = eval(question, {**names, "x": library.tensor(x)})
    if not value.requires_grad or not value.isfinite().all():
        return [value.detach().numpy()]
    grads = library.autograd.grad(
        value.sum() + 0 * (names["a"] + names["b"]).sum(), [names["a"], names["b"]]
    )
    return [value.detach().numpy(), *(grad.numpy() for grad in grads)]


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_pytorchs(case):
    torch = pytest.importorskip("torch")
    c10.manual_seed(0)
    x = scope(c10, case)["d"].sample((4,)).numpy()
    reference = scope(torch, case)["d"].sample((4,)).numpy()
    assert (x.shape, x.dtype) == (reference.shape, reference.dtype)
    for question in QUESTIONS:
        try:
            expected = answer(torch, case, question, x)
        except NotImplementedError:
            continue
        got = answer(c10, case, question, x)
        for ours, theirs in zip(got, expected, strict=False):
            assert ours.shape == theirs.shape, question
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9, err_msg=question)


@pytest.mark.parametrize(
    "case",
    [
        c
        for c in CASES
        if not c.startswith(("Cauchy", "HalfC", "Categ", "Transf", "Log", "Relaxed"))
    ],
)
def test_samples_have_the_mean_and_variance(case):
    c10.manual_seed(0)
    d = scope(c10, case)["d"]
    draws = d.sample((20000,))
    assert not draws.requires_grad
    assert ((draws.mean(0) - d.mean).abs() < 0.03 * d.stddev).all()
    assert draws.var(0).allclose(d.variance, rtol=0.1)


@pytest.mark.parametrize("case", CASES)
def test_a_pickled_distribution_is_the_same(case):
    with c10.no_grad():
        d = scope(c10, case)["d"]
        x = d.sample()
        assert pickle.loads(pickle.dumps(d)).log_prob(x).equal(d.log_prob(x))


@pytest.mark.parametrize("size", [1, 7, 33, 34, 300, 10**9])
def test_counts_have_the_right_distribution(size):
    c10.manual_seed(0)
    rate = c10.tensor(size * 0.3, dtype=c10.float64)
    for ours, theirs in [
        (D.Poisson(rate), stats.poisson(size * 0.3)),
        (D.Binomial(size, rate / size), stats.binom(size, 0.3)),
    ]:
        draws = ours.sample((4000,)).numpy()
        # Spread over its own step of the CDF, each count is uniform.
        spread = theirs.cdf(draws) - np.random.default_rng(0).random(4000) * theirs.pmf(draws)
        assert stats.kstest(spread, "uniform").pvalue > 1e-3


def test_relaxed_samples_round_to_discrete_ones():
    c10.manual_seed(0)
    probs = c10.tensor([0.2, 0.8])
    ones = D.RelaxedBernoulli(0.5, probs).rsample((4000,)) > 0.5
    chosen = D.RelaxedOneHotCategorical(0.5, probs).rsample((4000,)) > 0.5
    for draws in ones, chosen:
        assert draws.float().mean(0).allclose(probs, atol=0.03)


def test_categorical_draws_in_proportion():
    c10.manual_seed(0)
    draws = D.Categorical(c10.tensor([[1.0, 0, 3], [0, 1, 0]])).sample((4000,))
    assert draws.double().mean(0).tolist() == pytest.approx([1.5, 1], abs=0.05)


@pytest.mark.parametrize("shape", [0.05, 0.7, 3, 49, 51, 2000])
def test_gamma_samples_and_their_derivatives(shape):
    c10.manual_seed(0)
    concentration = c10.full((500,), shape, dtype=c10.float64, requires_grad=True)
    draws = D.Gamma(concentration, 1).rsample()
    draws.sum().backward()
    draws = draws.detach().numpy()
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 1e-3
    quantile, step = stats.gamma.cdf(draws, shape), shape * 1e-5
    above, below = (stats.gamma.ppf(quantile, shape + side * step) for side in (1, -1))
    np.testing.assert_allclose(concentration.grad.numpy(), (above - below) / (2 * step), rtol=1e-3)


def test_a_cached_tanh_can_be_inverted_when_saturated():
    d = D.TransformedDistribution(D.Normal(c10.tensor([30.0]), 1), D.TanhTransform(cache_size=1))
    assert d.log_prob(d.rsample()).isfinite().all()


def test_validation():
    zeros = c10.zeros(2)
    for call in [
        lambda: D.Normal(zeros, -1),
        lambda: D.Normal(zeros / 0, 1),
        lambda: D.Normal(zeros, 1).log_prob(c10.zeros(3)),
        lambda: D.Uniform(1, 0),
        lambda: D.Bernoulli(0.5, 0.5),
        lambda: D.Categorical(logits=zeros).log_prob(c10.tensor(2)),
        lambda: D.MultivariateNormal(zeros, -c10.eye(2)),
    ]:
        with pytest.raises(ValueError, match="expected"):
            call()
    assert D.Normal(zeros, -1, validate_args=False).entropy().isnan().all()
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(D.Normal(0, 1), D.Bernoulli(0.5))


def test_validation_under_vmap_looks_at_every_example():
    def score(scale):
        return D.Normal(0.0, scale).log_prob(scale * 0) + D.Uniform(0, scale).entropy()

    scales = c10.tensor([1.0, 2.0])
    assert c10.vmap(score)(scales).allclose(score(scales))
    with pytest.raises(ValueError, match="expected scale"):
        c10.vmap(score)(scales - 1)
