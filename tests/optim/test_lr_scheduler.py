import gzip
import pickle
import random
import warnings
from pathlib import Path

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
    "SWALR(o, 0.05, 20, 'linear')",
]
STORED = pickle.loads(gzip.decompress((Path(__file__).parent / "fixtures/0.1.pkl.gz").read_bytes()))


def build(library, schedule):
    groups = [{"params": library.zeros(1, requires_grad=True), "lr": lr} for lr in (0.1, 0.3)]
    optimizer = library.optim.Adam(groups)
    names = {**vars(library.optim.lr_scheduler), "SWALR": library.optim.swa_utils.SWALR}
    return eval(schedule, {**names, "o": optimizer})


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


def test_combinations_follow_pytorch():
    torch = pytest.importorskip("torch")
    parts = [s for s in SCHEDULES if not s.startswith(("Seq", "Chain", "Reduce"))]
    rng = random.Random(0)
    for _ in range(150):
        chosen = [rng.choice(parts) for _ in range(3)]
        # PyTorch starts a CyclicLR from another scheduler's initial rate.
        if any("Cyclic" in part for part in chosen[1:]):
            first = rng.randint(1, 6)
            forms = [f"SequentialLR(o, [{{}}], [{first}, {first + rng.randint(0, 9)}])"]
        else:
            forms = ["ChainedScheduler([{}])", f"SequentialLR(o, [{{}}], [{rng.randint(0, 4)}, 9])"]
        schedule = rng.choice(forms).format(", ".join(chosen))
        ours, theirs = (run(build(library, schedule), range(45)) for library in (c10, torch))
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-13, err_msg=schedule)


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(
    "schedule", [s for s in SCHEDULES if not s.startswith(("Seq", "Cha", "Red"))]
)
def test_last_epoch_jumps_and_changes_by_hand_follow_pytorch(schedule):
    torch = pytest.importorskip("torch")

    def history(library, last_epoch):
        first = build(library, schedule)
        run(first, range(last_epoch))
        names = {**vars(library.optim.lr_scheduler), "SWALR": library.optim.swa_utils.SWALR}
        again = eval(f"{schedule[:-1]}, last_epoch={last_epoch})", {**names, "o": first.optimizer})
        rates = run(again, range(5))
        again.optimizer.param_groups[0]["lr"] += 0.01
        again.step()
        rates += run(again, range(20))
        again.step(9)
        return rates + run(again, range(5))

    # Past its first restart, PyTorch's CosineAnnealingWarmRestarts misplaces last_epoch.
    for last_epoch in (2, 3) if "Restarts" in schedule else (2, 3, 6, 19):
        ours, theirs = history(c10, last_epoch), history(torch, last_epoch)
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_checkpoints_pass_to_pytorch_and_back(schedule):
    torch = pytest.importorskip("torch")
    for source, target in (c10, torch), (torch, c10):
        first, second = build(source, schedule), build(target, schedule)
        run(first, range(12))
        second.optimizer.load_state_dict(first.optimizer.state_dict())
        second.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
        np.testing.assert_allclose(
            run(second, range(12, 40)), run(first, range(12, 40)), 1e-9, 1e-15
        )


@pytest.mark.parametrize("schedule", STORED["schedules"])
def test_what_version_0_1_stored_resumes(schedule):
    stored = STORED["schedules"][schedule]
    resumed = [pickle.loads(stored["whole"])] if stored["whole"] else []
    for order in (0, 1), (1, 0):
        resumed.append(scheduler := build(c10, schedule))
        for part in order:
            state = pickle.loads(stored["states"])[part]
            (scheduler.optimizer, scheduler)[part].load_state_dict(state)
    for scheduler in resumed:
        np.testing.assert_allclose(run(scheduler, range(12, 30)), stored["then"], 1e-9, 1e-15)


def test_combined_schedules_nest():
    chain = "ChainedScheduler([ConstantLR(o, 0.5, 1), ExponentialLR(o, 0.1)])"
    inner = "SequentialLR(o, [ConstantLR(o, 0.5, 9), ConstantLR(o, 0.2, 9)], [1])"
    for parts, expected in [
        (f"{chain}, {inner}", [0.05, 0.01, 0.05, 0.02]),
        (f"{inner}, {chain}", [0.05, 0.02, 0.05, 0.01]),
    ]:
        history = run(build(c10, f"SequentialLR(o, [{parts}], [2])"), range(4))
        np.testing.assert_allclose([row[0] for row in history], expected)


def test_stepping_the_schedule_first_warns():
    with pytest.warns(UserWarning, match="first rate"):
        build(c10, "StepLR(o, 1)").step()
    with warnings.catch_warnings(action="error"):
        run(build(c10, "StepLR(o, 1)"), range(2))


def test_a_rate_that_is_a_tensor_changes_in_place():
    rate = c10.tensor(1.0)
    optimizer = c10.optim.SGD([c10.zeros(1, requires_grad=True)], lr=rate)
    scheduler = c10.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
    for _ in range(2):
        optimizer.step()
        scheduler.step()
    assert (rate.item(), scheduler.get_last_lr()[0].item()) == (0.25, 0.25)
