"""Divergences between two families, against quadrature."""

import itertools
import math

import pytest

import c10
from c10 import distributions as D

# A member of each family, and where it has its mass.
MEMBERS = [
    (D.Normal, (0.3, 0.8), (-9, 9)),
    (D.Laplace, (-0.2, 0.5), (-20, 20)),
    (D.Gumbel, (0.1, 1.3), (-6, 50)),
    (D.Gamma, (3.0, 2.0), (0, 20)),
    (D.Exponential, (1.5,), (0, 30)),
    (D.Pareto, (0.2, 9.0), (0.2, 9)),
    (D.Beta, (2.0, 3.0), (0, 1)),
    (D.ContinuousBernoulli, (0.3,), (0, 1)),
    (D.Uniform, (0.25, 0.9), (0.25, 0.9)),
    (D.Uniform, (-0.5, 2.0), (-0.5, 2)),
]
WITHOUT_RULE = {
    "Laplace Gumbel", "Pareto Gumbel", "Beta Gumbel", "ContinuousBernoulli Gumbel",
    "ContinuousBernoulli Gamma", "ContinuousBernoulli Beta",
}  # fmt: skip


def test_each_pair():
    for (P, of_p, span), (Q, of_q, _) in itertools.permutations(MEMBERS, 2):
        if f"{P.__name__} {Q.__name__}" in WITHOUT_RULE or (Q is D.Laplace and P is not D.Normal):
            continue
        p, q = (F(*c10.tensor(of, dtype=c10.float64)) for F, of in ((P, of_p), (Q, of_q)))
        u = (c10.arange(4000, dtype=c10.float64) + 0.5) / 4000
        x, step = span[0] + (span[1] - span[0]) * u**2, (span[1] - span[0]) * u / 2000
        expected = math.inf
        if q.support.check(x).all():
            expected = (p.log_prob(x).exp() * (p.log_prob(x) - q.log_prob(x)) @ step).item()
        assert D.kl_divergence(p, q).item() == pytest.approx(expected, 1e-4), (p, q)


def test_counts():
    coin, events = D.Bernoulli(c10.tensor([0.25])), D.Poisson(c10.tensor(2.0))
    x = c10.tensor([0.0, 1.0])
    expected = (coin.log_prob(x).exp() * (coin.log_prob(x) - events.log_prob(x))).sum()
    c10.testing.assert_close(D.kl_divergence(coin, events), expected[None])
    assert D.kl_divergence(events, coin).tolist() == [math.inf]
