import numpy as np
import pytest

import c10

torch = pytest.importorskip("torch")
BATCHES = np.random.default_rng(0).normal(size=(6, 5, 2)).astype("f4")


def averaged(library, options, strategy):
    swa, batches = library.optim.swa_utils, library.tensor(BATCHES)
    model = library.nn.BatchNorm1d(2)
    optimizer = library.optim.SGD(model.parameters(), lr=0.1)
    average, scheduler = (
        swa.AveragedModel(model, **options(swa)),
        swa.SWALR(optimizer, 0.02, 4, strategy),
    )
    for batch in batches:
        (model(batch) - 1).square().mean().backward()
        optimizer.step()
        scheduler.step()
        average.update_parameters(model)
    before = average.eval()(batches[0])
    swa.update_bn(batches, average)
    return library.stack([before, average(batches[0])]).detach().numpy()


@pytest.mark.parametrize("strategy", ["cos", "linear"])
@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7)},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7), "use_buffers": True},
    ],
)
def test_averages_follow_pytorch(options, strategy):
    ours, theirs = (averaged(library, options, strategy) for library in (c10, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
