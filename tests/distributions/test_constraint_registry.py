import copy

import pytest

import c10
from c10 import distributions as D
from c10.distributions import constraints as C
from c10.testing import assert_close

BIJECTIONS = [
    C.real, C.positive, C.less_than(2.0), C.interval(-1.0, 3.0), C.simplex, C.corr_cholesky,
    C.independent(C.simplex, 1), C.independent(C.positive, 2),
    C.cat([C.positive, C.unit_interval], -1, [1, 2]),
    C.cat([C.real_vector, C.positive], -1, [2, 1]),
    C.stack([C.positive, C.real_vector, C.real], -2),
]  # fmt: skip


@pytest.mark.parametrize("constraint", BIJECTIONS)
def test_bijections(constraint):
    transform, x = D.biject_to(copy.deepcopy(constraint)), c10.randn(3, 3, dtype=c10.float64)
    y = transform(x)
    assert transform.bijective
    assert constraint.check(y).all()
    assert transform.forward_shape(x.shape) == y.shape
    assert transform.inv.forward_shape(y.shape) == x.shape
    assert_close(transform.inv(y), x)

    def free(x):
        y = transform(x)
        return y[..., [1, 2, 2], [0, 0, 1]] if y.dim() == 3 else y[..., :3]

    found = transform.log_abs_det_jacobian(x, y)
    assert found.shape == x.shape[: 2 - transform.event_dim] == constraint.check(y).shape
    assert_close(found.sum(), c10.func.jacrev(free)(x).reshape(9, 9).slogdet()[1])


@pytest.mark.parametrize(
    "constraint", [C.simplex, C.lower_cholesky, C.positive_definite, C.positive_semidefinite]
)
def test_maps_that_are_not_one_to_one(constraint):
    transform, x = D.transform_to(constraint), c10.randn(2, 3, 3, dtype=c10.float64)
    assert not transform.bijective
    assert constraint.check(transform(x)).all()
    assert not constraint.check(x).any()
    assert_close(transform(transform.inv(transform(x))), transform(x))


def test_registering():
    registry = type(D.biject_to)()
    with pytest.raises(NotImplementedError, match="simplex"):
        registry(C.simplex)
    registry.register(C.positive)(lambda constraint: D.SoftplusTransform())
    assert registry(C.greater_than(1.0)) == D.SoftplusTransform()


def test_transformed_distributions_that_change_shape():
    base = D.Normal(c10.zeros(5, 6).double(), 1.0)
    d = D.TransformedDistribution(base, [D.ReshapeTransform((6,), (2, 3)), D.ExpTransform()])
    assert (d.batch_shape, d.event_shape) == ((5,), (2, 3))
    y = d.sample((4,))
    assert_close(d.log_prob(y), D.LogNormal(y.new_zeros(()), 1.0).log_prob(y).sum((-2, -1)))
    # Pulled back to free numbers and pushed forward again, a density is unchanged.
    simplex, onto = D.Dirichlet(c10.rand(2, 3).double() + 1), D.biject_to(C.simplex)
    again = D.TransformedDistribution(D.TransformedDistribution(simplex, onto.inv), onto)
    assert_close(again.log_prob(simplex.mean), simplex.log_prob(simplex.mean))
    assert D.LogisticNormal(c10.zeros(5, 2), 1.0).sample().shape == (5, 3)


def test_a_cdf_makes_its_own_samples_uniform():
    base = D.Normal(1.0, 2.0)
    d = D.TransformedDistribution(base, D.CumulativeDistributionTransform(base))
    assert_close(d.log_prob(c10.tensor([0.1, 0.7])), c10.zeros(2))
