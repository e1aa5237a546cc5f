"""Sobol sequences."""

import pytest

import c10
from c10.quasirandom import SobolEngine


def test_the_points_are_scipys_in_every_dimension():
    qmc = pytest.importorskip("scipy.stats.qmc")
    ours, theirs = SobolEngine(SobolEngine.MAXDIM), qmc.Sobol(SobolEngine.MAXDIM, scramble=False)
    assert ours.draw(16, dtype=c10.float64).tolist() == theirs.random(16).tolist()
    ours.fast_forward(65_510), theirs.fast_forward(65_510)
    assert ours.draw(20, dtype=c10.float64).tolist() == theirs.random(20).tolist()


@pytest.mark.parametrize("scramble", [False, True])
def test_each_of_as_many_cells_gets_one_point(scramble):
    points = SobolEngine(40, scramble, seed=1).draw_base2(8)
    assert ((points * 256).long().sort(0).values == c10.arange(256).unsqueeze(1)).all()
    cells = (points[:, :2] * 16).long()
    assert len((cells[:, 0] * 16 + cells[:, 1]).unique()) == 256


def test_drawing_in_pieces_skipping_and_resetting():
    engine = SobolEngine(3, True, seed=2)
    whole = engine.draw(100)
    pieces = [engine.reset().draw(0)] + [engine.draw(n) for n in (1, 6, 33, 60)]
    assert c10.equal(c10.cat(pieces), whole)
    out = c10.empty(0)
    assert engine.reset().fast_forward(37).draw(5, out) is out and c10.equal(out, whole[37:42])
    assert c10.equal(SobolEngine(3, True, seed=2).draw(100), whole)
    assert not c10.equal(SobolEngine(3, True, seed=3).draw(100), whole)


def test_limits():
    for dimension in 0, SobolEngine.MAXDIM + 1:
        with pytest.raises(ValueError, match="a dimension from 1"):
            SobolEngine(dimension)
    engine = SobolEngine(2).fast_forward(3)
    with pytest.raises(ValueError, match="power of 2"):
        engine.draw_base2(2)
    with pytest.raises(ValueError, match="points left"):
        engine.draw(1 << 30)
    assert engine.num_generated == 3


def test_a_scramble_is_pytorchs_under_its_algorithm():
    torch = pytest.importorskip("torch")
    c10.random.set_default_algorithm("mt19937")
    try:
        ours = SobolEngine(7, True, seed=5).draw(50)
    finally:
        c10.random.set_default_algorithm("threefry")
    assert ours.tolist() == torch.quasirandom.SobolEngine(7, True, seed=5).draw(50).tolist()
