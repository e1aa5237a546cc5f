"""Probability distributions with differentiable densities and samples."""

from c10.distributions import constraints as constraints
from c10.distributions import kl as kl
from c10.distributions import transforms as transforms
from c10.distributions.bounded import ContinuousBernoulli as ContinuousBernoulli
from c10.distributions.bounded import Kumaraswamy as Kumaraswamy
from c10.distributions.bounded import VonMises as VonMises
from c10.distributions.constraint_registry import biject_to as biject_to
from c10.distributions.constraint_registry import transform_to as transform_to
from c10.distributions.counts import Binomial as Binomial
from c10.distributions.counts import Geometric as Geometric
from c10.distributions.counts import Multinomial as Multinomial
from c10.distributions.counts import NegativeBinomial as NegativeBinomial
from c10.distributions.counts import Poisson as Poisson
from c10.distributions.derived import HalfCauchy as HalfCauchy
from c10.distributions.derived import HalfNormal as HalfNormal
from c10.distributions.derived import Independent as Independent
from c10.distributions.derived import LogisticNormal as LogisticNormal
from c10.distributions.derived import LogNormal as LogNormal
from c10.distributions.derived import MixtureSameFamily as MixtureSameFamily
from c10.distributions.derived import TransformedDistribution as TransformedDistribution
from c10.distributions.derived import Weibull as Weibull
from c10.distributions.discrete import Bernoulli as Bernoulli
from c10.distributions.discrete import Categorical as Categorical
from c10.distributions.discrete import OneHotCategorical as OneHotCategorical
from c10.distributions.discrete import (
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from c10.distributions.distribution import Distribution as Distribution
from c10.distributions.exp_family import ExponentialFamily as ExponentialFamily
from c10.distributions.gamma import Beta as Beta
from c10.distributions.gamma import Chi2 as Chi2
from c10.distributions.gamma import Dirichlet as Dirichlet
from c10.distributions.gamma import Exponential as Exponential
from c10.distributions.gamma import Gamma as Gamma
from c10.distributions.gamma import StudentT as StudentT
from c10.distributions.kl import kl_divergence as kl_divergence
from c10.distributions.kl import register_kl as register_kl
from c10.distributions.location_scale import Cauchy as Cauchy
from c10.distributions.location_scale import Gumbel as Gumbel
from c10.distributions.location_scale import Laplace as Laplace
from c10.distributions.location_scale import Normal as Normal
from c10.distributions.location_scale import Uniform as Uniform
from c10.distributions.low_rank_normal import LowRankMultivariateNormal as LowRankMultivariateNormal
from c10.distributions.matrices import LKJCholesky as LKJCholesky
from c10.distributions.matrices import Wishart as Wishart
from c10.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from c10.distributions.power_laws import FisherSnedecor as FisherSnedecor
from c10.distributions.power_laws import GeneralizedPareto as GeneralizedPareto
from c10.distributions.power_laws import InverseGamma as InverseGamma
from c10.distributions.power_laws import Pareto as Pareto
from c10.distributions.relaxed import RelaxedBernoulli as RelaxedBernoulli
from c10.distributions.relaxed import RelaxedOneHotCategorical as RelaxedOneHotCategorical
from c10.distributions.shaped_transforms import CatTransform as CatTransform
from c10.distributions.shaped_transforms import CorrCholeskyTransform as CorrCholeskyTransform
from c10.distributions.shaped_transforms import LowerCholeskyTransform as LowerCholeskyTransform
from c10.distributions.shaped_transforms import (
    PositiveDefiniteTransform as PositiveDefiniteTransform,
)
from c10.distributions.shaped_transforms import ReshapeTransform as ReshapeTransform
from c10.distributions.shaped_transforms import SoftmaxTransform as SoftmaxTransform
from c10.distributions.shaped_transforms import StackTransform as StackTransform
from c10.distributions.shaped_transforms import StickBreakingTransform as StickBreakingTransform
from c10.distributions.transforms import AbsTransform as AbsTransform
from c10.distributions.transforms import AffineTransform as AffineTransform
from c10.distributions.transforms import ComposeTransform as ComposeTransform
from c10.distributions.transforms import (
    CumulativeDistributionTransform as CumulativeDistributionTransform,
)
from c10.distributions.transforms import ExpTransform as ExpTransform
from c10.distributions.transforms import IndependentTransform as IndependentTransform
from c10.distributions.transforms import PowerTransform as PowerTransform
from c10.distributions.transforms import SigmoidTransform as SigmoidTransform
from c10.distributions.transforms import SoftplusTransform as SoftplusTransform
from c10.distributions.transforms import TanhTransform as TanhTransform
from c10.distributions.transforms import Transform as Transform
from c10.distributions.transforms import identity_transform as identity_transform
