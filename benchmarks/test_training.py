"""Whole training steps, and the plumbing around a model."""

import numpy as np
import pytest

from benchmarks.workloads.training import WORKLOADS

pytestmark = pytest.mark.peers("torch")


@pytest.mark.parametrize("name", WORKLOADS)
def test_step(race, name, library):
    race("training steps", name, WORKLOADS[name](library))


@pytest.mark.parametrize(
    "statement",
    [
        "identity(x)",
        "model(x)",
        "list(model.parameters())",
        "model.state_dict()",
        "model.zero_grad()",
        "model.train()",
        "list(DataLoader(rows, 32, shuffle=True))",
        "list(DataLoader(pairs, 32, shuffle=True))",
        "list(DataLoader(arrays, 32))",
        "distributions.Normal(x, 1.0).log_prob(x)",
        "distributions.Categorical(logits=x).sample()",
    ],
)
def test_plumbing(race, statement, library):
    nn, data = library.nn, library.utils.data
    rows = data.TensorDataset(library.randn(500, 20), library.arange(500))
    namespace = {
        "identity": nn.Identity(),
        "model": nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 2)),
        "x": library.randn(3, 5),
        "DataLoader": data.DataLoader,
        "distributions": library.distributions,
        "rows": rows,
        "pairs": [rows[index] for index in range(len(rows))],
        "arrays": list(np.ones((500, 20), np.float32)),
    }
    race("around a model", statement, statement, namespace, tolerance=None)
