import math

import pytest

import c10


def history(library):
    param = library.nn.Parameter(library.ones(2))
    optimizer, steps = library.optim.SGD([param], 0.125), []
    scaler = library.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2)
    for step, factor in enumerate([1, 2, math.inf, 1, math.nan, 3, 1, 1]):
        optimizer.zero_grad()
        scaler.scale((param * factor).sum()).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        scaler.load_state_dict(scaler.state_dict())
        steps.append((param.tolist(), scaler.state_dict()))
    return steps


def test_bad_steps_are_skipped_and_the_scale_adapts():
    steps = history(c10)
    assert [state["scale"] for _, state in steps] == [4, 8, 4, 4, 2, 2, 4, 4]
    assert steps[-1][0] == [1 - 9 / 8] * 2


def test_the_scaler_follows_pytorch():
    assert history(c10) == history(pytest.importorskip("torch"))
