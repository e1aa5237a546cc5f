import copy
import gzip
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import c10
from c10 import nn, optim

OPTIMIZERS = [
    ("SGD", dict(lr=0.1)),
    ("SGD", dict(lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1)),
    ("SGD", dict(momentum=0.5, nesterov=True, maximize=True)),
    ("Adam", {}),
    ("Adam", dict(lr=0.05, betas=(0.0, 0.5), weight_decay=0.1, amsgrad=True)),
    ("AdamW", dict(lr=0.01, weight_decay=0.3, maximize=True)),
    ("RMSprop", {}),
    ("RMSprop", dict(centered=True, weight_decay=0.1)),
    ("RMSprop", dict(lr=1e-3, momentum=0.5)),
    ("RMSprop", dict(lr=1e-3, momentum=0.5, centered=True)),
    ("Adadelta", dict(weight_decay=0.1)),
    ("Adagrad", dict(lr_decay=0.1, initial_accumulator_value=0.5)),
    ("Adamax", dict(weight_decay=0.1)),
    ("ASGD", dict(weight_decay=0.1, t0=2)),
    ("Rprop", dict(etas=(0.25, 1.5))),
    ("Adafactor", dict(weight_decay=0.1)),
    ("NAdam", dict(weight_decay=0.1)),
    ("RAdam", dict(weight_decay=0.1, decoupled_weight_decay=True)),
    ("LBFGS", dict(lr=0.1, max_iter=1, history_size=5)),
    ("LBFGS", dict(lr=0.05, max_iter=2)),
    ("LBFGS", dict(max_iter=1, max_eval=25, line_search_fn="strong_wolfe")),
    ("LBFGS", dict(lr=30, max_iter=1, max_eval=25, line_search_fn="strong_wolfe")),
    ("LBFGS", dict(lr=0.01, max_iter=1, max_eval=4, line_search_fn="strong_wolfe")),
]
START = [np.random.default_rng(0).normal(size=shape) for shape in [(9, 4), (4, 5), (5,)]]


def problem(library, name, settings):
    x, *params = (library.nn.Parameter(library.tensor(start)) for start in START)
    optimizer = getattr(library.optim, name)(params, **settings)

    def closure():
        optimizer.zero_grad()
        loss = ((x @ params[0] + params[1]).tanh() - 0.3).square().mean()
        loss = loss + 0.01 * params[0].square().sum()
        loss.backward()
        return loss

    return params, optimizer, lambda steps: [optimizer.step(closure).item() for _ in range(steps)]


def converted(state, library):
    if isinstance(state, dict):
        return {key: converted(value, library) for key, value in state.items()}
    if isinstance(state, list):
        return [converted(value, library) for value in state]
    return library.tensor(state.numpy()) if hasattr(state, "numpy") else state


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
def test_losses_and_state_follow_pytorch(name, settings):
    torch = pytest.importorskip("torch")
    (_, ours, run), (_, theirs, run_theirs) = (problem(x, name, settings) for x in (c10, torch))
    np.testing.assert_allclose(run(50), run_theirs(50), rtol=1e-6)
    saved, expected = ours.state_dict(), theirs.state_dict()
    assert saved["param_groups"] == expected["param_groups"]
    if name != "LBFGS":
        assert {k: set(v) for k, v in saved["state"].items()} == {
            k: set(v) for k, v in expected["state"].items()
        }
    ours.load_state_dict(converted(expected, c10))
    theirs.load_state_dict(converted(saved, torch))
    np.testing.assert_allclose(run(3), run_theirs(3), rtol=1e-6)
    defaults = [
        [(p.name, p.default) for p in inspect.signature(type(optimizer)).parameters.values()]
        for optimizer in (ours, theirs)
    ]
    assert defaults[0] == defaults[1]


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
def test_resuming_from_a_state_dict_changes_nothing(name, settings):
    (params, first, run), (others, second, resume) = (problem(c10, name, settings) for _ in "ab")
    run(5)
    second.load_state_dict(first.state_dict())
    for param, other in zip(params, others, strict=True):
        other.data.copy_(param.data)
    assert resume(5) == run(5)


def test_a_subclass_gets_groups_state_and_hooks():
    class Sign(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @c10.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    self.state[param]["seen"] = self.state[param].get("seen", 0) + 1
                    param -= group["lr"] * param.grad.sign()

    a, b, calls = nn.Parameter(c10.ones(1)), nn.Parameter(c10.ones(1)), []
    optimizer = Sign([{"params": a}, {"params": [b], "lr": 3}], lr=1)
    optimizer.register_step_pre_hook(lambda *_: calls.append(a.item()))
    optimizer.register_step_post_hook(lambda *_: calls.append(a.item()))
    (a - b).backward()
    optimizer.step()
    assert (calls, b.item()) == ([1, 0], 4)
    assert copy.deepcopy(optimizer).state_dict()["state"] == {0: {"seen": 1}, 1: {"seen": 1}}
    optimizer.zero_grad(set_to_none=False)
    assert a.grad.item() == 0


def test_a_step_invalidates_graphs_that_saved_the_parameter():
    param = nn.Parameter(c10.ones(2))
    loss = param.square().sum()
    loss.backward(retain_graph=True)
    optim.Adam([param]).step()
    with pytest.raises(RuntimeError):
        loss.backward()


def test_bad_arguments():
    param = nn.Parameter(c10.ones(1))
    for error, params, settings in [
        (ValueError, [], {}),
        (TypeError, param, {}),
        (TypeError, [1.0], {}),
        (ValueError, [param * 2], {}),
        (ValueError, [{"params": param}, {"params": param}], {}),
        (ValueError, [param], {"lr": -1}),
        (ValueError, [param], {"betas": (0.9, 1)}),
    ]:
        with pytest.raises(error, match="Adam"):
            optim.Adam(params, **settings)


def test_what_version_0_1_stored_resumes():
    path = Path(__file__).parent / "fixtures/0.1.pkl.gz"
    stored = pickle.loads(gzip.decompress(path.read_bytes()))
    for case in stored["optimizers"]:
        params, optimizer, run = problem(c10, case["name"], case["settings"])
        values, state = pickle.loads(case["saved"])
        optimizer.load_state_dict(state)
        for param, value in zip(params, values, strict=True):
            param.data.copy_(value)
        np.testing.assert_allclose(run(3), case["then"], rtol=1e-9)
    half = pickle.loads(stored["half"])
    (param,) = half.param_groups[0]["params"]
    param.grad, before = c10.ones_like(param), param[0].item()
    half.step()
    assert param[0].item() < before


@pytest.mark.parametrize("dtype", [c10.float16, c10.bfloat16])
@pytest.mark.parametrize("gradient", [1e-4, 3e4])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS[:15], ids=str)
def test_a_16_bit_step_is_the_float32_step_rounded(name, settings, gradient, dtype):
    narrow, wide = (nn.Parameter(c10.zeros(3, dtype=kind)) for kind in (dtype, c10.float32))
    optimizers = [getattr(optim, name)([param], **settings) for param in (narrow, wide)]
    for _ in range(8):
        narrow.grad = c10.full_like(narrow, gradient)
        wide.grad = narrow.grad.float()
        narrow.data.zero_(), wide.data.zero_()
        for optimizer in optimizers:
            optimizer.step()
        optimizers[0].load_state_dict(optimizers[0].state_dict())
        assert narrow.tolist() == wide.to(dtype).tolist()


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS[:15], ids=str)
def test_a_step_reads_no_values(name, settings):
    param = nn.Parameter(c10.empty(3, device="meta"))
    param.grad = c10.empty_like(param)
    optimizer = getattr(optim, name)([param], **settings)
    optimizer.step()
    assert all(value.is_meta for value in optimizer.state[param].values())


def test_adamw_stays_decoupled_whatever_it_loads():
    params = [nn.Parameter(c10.ones(2))]
    adamw = optim.AdamW(params)
    adamw.load_state_dict(optim.Adam(params, weight_decay=0.5).state_dict())
    assert adamw.param_groups[0]["decoupled_weight_decay"]


def test_hooks_run_once_when_a_step_calls_its_parents():
    class Child(optim.SGD):
        def step(self):
            return super().step()

    optimizer, calls = Child([nn.Parameter(c10.ones(1))]), []
    optimizer.register_step_pre_hook(lambda *_: calls.append(0))
    optimizer.step()
    assert calls == [0]


@pytest.mark.parametrize("value", [5000, 60000, 1e-6])
def test_clipping_in_float16(value):
    param = nn.Parameter(c10.zeros(400, dtype=c10.float16))
    param.grad = c10.full_like(param, value)
    value = param.grad[0].item()
    assert nn.utils.clip_grad_norm_(param, 0.01).item() == pytest.approx(20 * value)
    assert param.grad[0].item() == pytest.approx(min(value, 0.01 / 20), rel=1e-3)
