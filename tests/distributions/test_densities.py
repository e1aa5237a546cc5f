"""Densities against their own integrals, and samples against both."""

import math
import pickle

import pytest

import c10
from c10 import distributions as D
from c10.testing import assert_close


def t(value):
    return c10.tensor(value, dtype=c10.float64)


@pytest.fixture(autouse=True)
def seeded():
    c10.manual_seed(0)


SCALAR = [
    D.Pareto(t(2), t(9)),
    *[D.GeneralizedPareto(t(1), t(2), t(k)) for k in (-0.3, 0, 1e-7, 0.1)],
    D.InverseGamma(t(9), t(3)),
    D.FisherSnedecor(t(5), t(20)),
    D.Kumaraswamy(t(2), t(3)),
    *[D.ContinuousBernoulli(logits=t(logit)) for logit in (-30, -1, 0, 1e-6, 0.19, 4)],
]


@pytest.mark.parametrize("d", SCALAR, ids=repr)
def test_moments_and_samples_follow_the_density(d):
    onto, u = D.biject_to(d.support), c10.arange(-25, 25, 0.01, dtype=c10.float64)
    if isinstance(d, D.GeneralizedPareto) and d.concentration >= 0:
        onto = D.biject_to(D.constraints.greater_than(d.loc))
    x = onto(u)
    mass = (d.log_prob(x) + onto.log_abs_det_jacobian(u, x)).exp() * 0.01
    found = [mass.sum(), mass @ x, mass @ (x - d.mean).square()]
    assert_close(found, [t(1), d.mean, d.variance], rtol=1e-6, atol=0)
    if not isinstance(d, D.FisherSnedecor):
        assert_close(-mass @ d.log_prob(x), d.entropy(), rtol=1e-6, atol=1e-8)
    middle = (mass.cumsum(0) < 0.3).sum()
    below = mass[:middle].sum() + mass[middle] / 2
    draws = pickle.loads(pickle.dumps(d)).expand((2,)).sample((10000,))
    assert (draws < x[middle]).double().mean().item() == pytest.approx(below.item(), abs=0.015)
    if not isinstance(d, D.FisherSnedecor):
        assert_close(d.cdf(x[middle]), below, rtol=1e-3, atol=0)
    if not isinstance(d, D.FisherSnedecor | D.InverseGamma):
        assert_close(d.icdf(d.cdf(x[middle])), x[middle])


@pytest.mark.parametrize("concentration", [1e-8, 0.5, 4, 300])
def test_von_mises(concentration):
    d, angles = D.VonMises(t(3), t(concentration)), c10.arange(999).double() * 2 * math.pi / 999
    mass = d.log_prob(angles).exp() * 2 * math.pi / 999
    assert_close([mass.sum(), 1 - mass @ (angles - 3).cos()], [t(1), d.variance])
    draws = d.sample((40000,))
    assert draws.abs().max() <= math.pi
    assert_close(1 - (draws - 3).cos().mean(), d.variance, rtol=0.03, atol=0)


def test_a_low_rank_normal_is_the_dense_one():
    loc, factor, diagonal = (c10.rand(s).double() + 0.1 for s in [(3, 4), (4, 2), (2, 1, 4)])
    low = D.LowRankMultivariateNormal(loc, factor, diagonal)
    other = D.LowRankMultivariateNormal(-loc, factor[:, :1], 2 * diagonal)
    dense, dense_other = (D.MultivariateNormal(d.loc, d.covariance_matrix) for d in (low, other))
    x = low.rsample((20000,))
    assert_close(x[:, 0, 0].T.cov(), low.covariance_matrix[0, 0], rtol=0, atol=0.08)
    for name in "variance", "precision_matrix", "scale_tril":
        assert_close(getattr(low, name), getattr(dense, name))
    assert_close([low.log_prob(x[:2]), low.entropy()], [dense.log_prob(x[:2]), dense.entropy()])
    for pair in (low, other), (low, dense_other), (dense, other):
        assert_close(D.kl_divergence(*pair), D.kl_divergence(dense, dense_other))


def test_wishart():
    d = D.Wishart(t(5), t([[2, 1], [1, 3]])).expand((2,))
    x = d.rsample((20000,))
    assert_close([x.mean(0), x.var(0)], [d.mean, d.variance], rtol=0.06, atol=0)
    assert_close(-d.log_prob(x).mean(0), d.entropy(), rtol=0.01, atol=0)
    one = D.Wishart(t(5), precision_matrix=t([[4]]))
    assert_close(one.log_prob(t([[0.7]])), D.Gamma(t(2.5), t(2)).log_prob(t(0.7)))
    barely = D.Wishart(3.01, c10.eye(4))
    assert barely.log_prob(barely.sample((500,))).isfinite().all()


def test_lkj():
    factor = D.LKJCholesky(4, t(1.5)).sample((20000,))
    # Each correlation is 2 Beta(a, a) - 1, where a is concentration - 1 + dim / 2.
    wanted = (1 - c10.eye(4).double()) / 6
    assert_close((factor @ factor.mT).var(0), wanted, rtol=0.04, atol=1e-12)
    pair = D.LKJCholesky(2, t(3)).log_prob(t([[1, 0], [0.6, 0.8]]))
    assert_close(pair, D.Beta(t(3), t(3)).log_prob(t(0.8)) - math.log(2))


class Waits(D.ExponentialFamily):
    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @property
    def _natural_params(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_an_exponential_family_gets_entropy_and_divergence():
    a, b = t([0.5, 2]).requires_grad_(), t([3, 1])
    assert_close(c10.autograd.grad(Waits(a).entropy().sum(), a)[0], -1 / a)
    wanted = D.kl_divergence(D.Exponential(a), D.Exponential(b))
    assert_close(D.kl_divergence(Waits(a), Waits(b)), wanted)


@pytest.mark.parametrize(
    ("family", "first", "second"),
    [(D.Pareto, [2, 3], [1, 2]), (D.ContinuousBernoulli, [0.2], [0.9])],
)
def test_divergences_by_quadrature(family, first, second):
    p, q = family(*t(first)), family(*t(second))
    x = p.icdf((c10.arange(20000).double() + 0.5) / 20000)
    assert_close(D.kl_divergence(p, q), (p.log_prob(x) - q.log_prob(x)).mean(), rtol=1e-4, atol=0)
