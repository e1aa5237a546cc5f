import numpy as np
import pytest

import c10

POINTS = np.random.default_rng(0).normal(size=(50, 2))


@pytest.mark.parametrize("density", [False, True])
def test_histograms(density):
    x, weights = c10.tensor(POINTS), np.abs(POINTS[:, 0])
    for found, wanted in zip(
        x.histogram(7, density=density), np.histogram(POINTS, 7, density=density), strict=True
    ):
        np.testing.assert_allclose(found.numpy(), wanted)
    found = c10.histogramdd(x, [2, 3], [-1, 1, 0, 2], c10.tensor(weights), density).hist
    wanted = np.histogramdd(POINTS, [2, 3], [(-1, 1), (0, 2)], density, weights)[0]
    np.testing.assert_allclose(found.numpy(), wanted)


def test_the_edges_of_bins():
    x = c10.tensor([0, 1, 2, 3, c10.nan])
    assert x.histogram(c10.tensor([0.0, 1, 2])).hist.tolist() == [1, 2]
    assert c10.ones(2).histogram(1).bin_edges.tolist() == [0.5, 1.5]
    with pytest.raises(RuntimeError, match="histogram"):
        x.histogram(3)


@pytest.mark.parametrize("order", [1, 2])
def test_gradient(order):
    values, places = POINTS.reshape(10, 10), np.sort(POINTS[:10, 0])
    found = c10.gradient(c10.tensor(values), spacing=[0.5, c10.tensor(places)], edge_order=order)
    wanted = np.gradient(values, 0.5, places, edge_order=order)
    np.testing.assert_allclose(c10.stack(found).numpy(), wanted)
