"""Probability distributions with differentiable densities and samples."""

from c10.distributions import constraints, kl, transforms
from c10.distributions.derived import (
    Independent,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from c10.distributions.discrete import (
    Bernoulli,
    Categorical,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from c10.distributions.distribution import Distribution
from c10.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from c10.distributions.kl import kl_divergence, register_kl
from c10.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from c10.distributions.multivariate_normal import MultivariateNormal
from c10.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
