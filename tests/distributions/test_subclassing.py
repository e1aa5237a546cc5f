"""The structure that other people's distributions and transforms build on."""

import copy
import pickle

import pytest

import c10
from c10 import distributions as D
from c10.distributions import constraints
from c10.distributions.distribution import lazy_property


def test_each_constraint_has_a_class_of_its_own():
    class Unit(type(constraints.lower_cholesky)):
        pass

    registry = D.constraint_registry.ConstraintRegistry()
    registry.register(Unit, lambda constraint: "unit")
    registry.register(constraints.lower_cholesky, lambda constraint: "any")
    assert [registry(Unit()), registry(constraints.lower_cholesky)] == ["unit", "any"]
    assert Unit().check(c10.eye(2)) and Unit().event_dim == 2
    assert not isinstance(constraints.boolean, constraints.interval)
    assert type(pickle.loads(pickle.dumps(constraints.simplex))) is type(constraints.simplex)


def test_constraints_and_inverses_as_the_first_release_pickled_them():
    real = object.__new__(constraints._Condition)
    real.__setstate__({"description": "real", "test": constraints._is_number, "event_dim": 0})
    assert D.biject_to(real)(c10.tensor(3.0)) == 3
    inverse = object.__new__(D.transforms._Inverse)
    inverse.__setstate__({"transform": D.ExpTransform(), "domain": constraints.positive})
    assert inverse(c10.tensor(1.0)) == 0


def test_an_inverse_is_kept_and_copies_have_their_own():
    chain = D.ComposeTransform([D.ExpTransform(), D.AffineTransform(1, 2)])
    inverse = chain.inv
    assert chain.inv is inverse and inverse.inv is chain
    for other in copy.deepcopy(inverse), pickle.loads(pickle.dumps(chain)).inv:
        assert other(c10.tensor(3.0)) == 0 and len(other.parts) == 2


def test_later_changes_to_inner_attributes_count():
    shifted = D.TransformedDistribution(D.Uniform(0, 1), [])
    shifted.transforms.append(D.AffineTransform(5, 1))
    assert shifted.sample() >= 5
    beta = D.Beta(1.0, 1.0)
    beta._dirichlet.concentration = c10.tensor([2.0, 3])
    assert (beta.concentration1, beta.concentration0) == (2, 3)
    choice = D.Categorical(c10.ones(2))
    choice.__init__(logits=c10.tensor([0, -c10.inf]))
    assert choice.probs.tolist() == [1, 0]


def test_a_lazy_property_keeps_its_graph_and_follows_expand():
    class Doubled(D.Normal):
        @lazy_property
        def twice(self):
            return self.loc * 2

    normal = Doubled(c10.ones(1, requires_grad=True), 1.0)
    with c10.no_grad():
        assert normal.twice.requires_grad
    assert normal.expand((3,)).twice.shape == (3,)


def test_a_class_tells_its_parameters_and_its_support():
    assert [*D.InverseGamma.arg_constraints] == ["concentration", "rate"]
    assert [*D.Geometric.arg_constraints] == ["probs", "logits"]
    assert D.Chi2(3.0).expand((2,)).rate.shape == (2,) and [*D.Chi2.arg_constraints] == ["df"]
    assert D.Binomial.support.is_discrete and not D.Uniform.support.is_discrete
    assert D.biject_to(D.Weibull(1.0, 2.0).support)(c10.tensor(-5.0)) > 0


def test_an_inherited_expand_refuses_a_subclass_with_its_own_constructor():
    class Base(D.Distribution):
        def expand(self, batch_shape, _instance=None):
            return self._get_checked_instance(Base, _instance)

    class Derived(Base):
        def __init__(self):
            super().__init__()

    assert type(Base().expand(())) is Base
    with pytest.raises(NotImplementedError, match="expand"):
        Derived().expand(())
