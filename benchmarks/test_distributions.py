"""Sampling and scoring for the distributions that need special functions, and distances."""

import pytest

from benchmarks.inputs import names, uniform

STATEMENTS = [
    "T.autograd.grad(D.Gamma(a, b).rsample().sum(), (a, b))",
    "T.autograd.grad(D.Beta(a, b).rsample().sum(), (a, b))",
    "D.Binomial(trials, p).sample()",
    "D.Gamma(a, b).log_prob(p)",
    "D.Beta(a, b).log_prob(p)",
    "D.Binomial(trials, p).log_prob(counts)",
]


@pytest.mark.peers("torch")
@pytest.mark.parametrize("n", [16, 1000, 100_000])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_distribution(race, statement, n, library, seed):
    a, b, p, trials = uniform(seed, (4, n))
    p, trials = p / 2.1, (trials * 100).round()
    namespace = names(library, a=3 * a, b=3 * b, p=p, trials=trials, counts=(trials * p).round())
    namespace["D"] = library.distributions
    namespace["a"].requires_grad_(), namespace["b"].requires_grad_()
    tolerance = None if "sample" in statement else 1e-3
    race("distributions", f"{statement}, {n}", statement, namespace, tolerance=tolerance)


@pytest.mark.peers("torch")
@pytest.mark.parametrize("shape", [(30, 3), (300, 3), (300, 64)])
@pytest.mark.parametrize("p", ["1", "T.inf"])
@pytest.mark.parametrize("form", ["{}", "T.autograd.grad({}.sum(), x)"])
def test_cdist(race, form, p, shape, library, seed):
    namespace = names(library, x=uniform(seed, shape), y=uniform(seed + 1, shape))
    namespace["x"].requires_grad_("grad" in form)
    statement = form.format(f"T.cdist(x, y, {p})")
    race("distances", f"{statement}, {shape}", statement, namespace)
