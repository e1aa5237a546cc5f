import pickle

import numpy as np
import pytest

import c10

SCHEDULES = [
    "StepLR(o, 7, 0.5)",
    "MultiStepLR(o, [0, 3, 3, 20], 0.5)",
    "ExponentialLR(o, 0.9)",
    "ConstantLR(o, 0.5, 4)",
    "LinearLR(o, 0.1, 0.0, 30)",
    "PolynomialLR(o, 30, 2.0)",
    "CosineAnnealingLR(o, 20, 0.01)",
    "CosineAnnealingWarmRestarts(o, 5, 2, 0.01)",
    "CosineAnnealingWarmRestarts(o, 7)",
    "LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: 0.9**n])",
    "MultiplicativeLR(o, lambda n: 0.9)",
    "CyclicLR(o, 0.01, [0.1, 0.2], 4, 7, 'triangular2')",
    "CyclicLR(o, 0.01, 0.1, 5, mode='exp_range', gamma=0.9)",
    "OneCycleLR(o, [0.5, 1.0], 50)",
    "OneCycleLR(o, 1.0, epochs=5, steps_per_epoch=10, anneal_strategy='linear', three_phase=True)",
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 5), CosineAnnealingLR(o, 45)], [5])",
    "ChainedScheduler([ConstantLR(o, 0.5, 4), ExponentialLR(o, 0.9)])",
    "ReduceLROnPlateau(o, factor=0.5, patience=2, cooldown=1, min_lr=0.01)",
    "ReduceLROnPlateau(o, 'max', patience=1, threshold=0.1, threshold_mode='abs')",
]


def build(library, schedule):
    groups = [{"params": library.zeros(1, requires_grad=True), "lr": lr} for lr in (0.1, 0.3)]
    optimizer = library.optim.Adam(groups)
    return eval(schedule, {**vars(library.optim.lr_scheduler), "o": optimizer})


def run(scheduler, epochs):
    history = []
    for epoch in epochs:
        groups = scheduler.optimizer.param_groups
        history.append([group["lr"] for group in groups] + [groups[0]["betas"][0]])
        assert scheduler.get_last_lr() == history[-1][:2]
        scheduler.optimizer.step()
        scheduler.step(*[np.sin(epoch)] * ("Plateau" in type(scheduler).__name__))
    return history


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_rates_follow_pytorch(schedule):
    torch = pytest.importorskip("torch")
    ours, theirs = (run(build(library, schedule), range(50)) for library in (c10, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_resuming_changes_nothing(schedule):
    first, second = build(c10, schedule), build(c10, schedule)
    run(first, range(12))
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    assert run(second, range(12, 40)) == run(first, range(12, 40))


def test_a_plateau_lowers_the_rate_of_a_group_added_later():
    scheduler = build(c10, "ReduceLROnPlateau(o, factor=0.5, patience=0)")
    scheduler.step(1.0)
    scheduler.optimizer.add_param_group({"params": c10.zeros(1, requires_grad=True), "lr": 1.0})
    scheduler.step(2.0)
    assert scheduler.get_last_lr() == [0.05, 0.15, 0.5]
