"""The tables of hooks that packages use, global hooks, and the hooks of optimisers."""

import copy
import pickle

import pytest

import c10
from c10 import nn
from c10.nn import hooks
from c10.optim import optimizer


def doubled(module, args, kwargs, output):
    return output * 2


def rename_old_key(module, state, prefix, *rest):
    state[prefix + "weight"] = state.pop(prefix + "old") + module.offset


def test_tables_hold_the_hooks_themselves_and_survive_copies():
    layer = nn.Linear(1, 1, bias=False)
    handle = layer.register_forward_hook(doubled, with_kwargs=True, always_call=True)
    layer.register_load_state_dict_pre_hook(rename_old_key)
    assert layer._forward_hooks == {handle.id: doubled}
    for same in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        same.offset = 3
        same.load_state_dict({"old": c10.ones(1, 1)})
        assert same(c10.ones(1)).item() == 8
    handle.remove()
    assert not (layer._forward_hooks_with_kwargs or layer._forward_hooks_always_called)


def test_hooks_that_version_0_1_pickled_still_run():
    entry, layer = hooks.ForwardHook(), nn.Linear(1, 1, bias=False)
    vars(entry).update(hook=doubled, with_kwargs=True, always_call=False)
    state = {k: v for k, v in layer.__getstate__().items() if not k.endswith(("kwargs", "called"))}
    state |= {"_forward_hooks": {0: entry}, "_load_state_dict_pre_hooks": {1: rename_old_key}}
    (old := nn.Linear.__new__(nn.Linear)).__setstate__(state | {"offset": 0})
    old.load_state_dict({"old": c10.ones(1, 1)})
    assert old(c10.ones(1)).item() == 2


def test_private_state_hooks():
    layer, seen = nn.Linear(1, 1), []
    layer._register_state_dict_hook(lambda module, state, *rest: {"all": [*state]})
    layer.register_state_dict_post_hook(lambda *args: "ignored")
    assert layer.state_dict() == {"all": ["weight", "bias"]}
    layer._register_load_state_dict_pre_hook(lambda state, prefix, *rest: seen.append(prefix))
    nn.Sequential(layer).load_state_dict({}, strict=False)
    assert seen == ["0."]


def test_global_hooks():
    log = []
    with (
        hooks.register_module_parameter_registration_hook(
            lambda module, name, param: nn.Parameter(param.double())
        ),
        hooks.register_module_module_registration_hook(lambda _, name, child: log.append(name)),
    ):
        model = nn.Sequential(nn.Linear(1, 1))
    x = c10.ones(1, dtype=c10.float64, requires_grad=True)
    with hooks.register_module_full_backward_pre_hook(lambda module, grads: (grads[0] * 2,)):
        model(x).backward()
    assert log == ["0"] and x.grad == 4 * model[0].weight


def test_an_always_called_hook_does_not_hide_the_first_error():
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda *args: 1 / 0, always_call=True)
    with pytest.raises(RuntimeError), pytest.warns(UserWarning, match="always_call"):
        layer(c10.ones(3))


def test_a_subclass_may_override_call_impl():
    class Negated(nn.Identity):
        def _call_impl(self, x):
            return -super()._call_impl(x)

    assert Negated()(1) == -1


def test_optimizer_hooks_run_in_order():
    sgd, log = c10.optim.SGD([nn.Parameter(c10.ones(1))], 0.5), []
    sgd.register_step_pre_hook(lambda *args: log.append("own"))
    with optimizer.register_optimizer_step_pre_hook(lambda *args: log.append("global")):
        sgd.step()
    sgd.register_state_dict_pre_hook(lambda _: log.append("saving"))
    sgd.register_state_dict_post_hook(lambda _, state: {"inner": state})
    sgd.register_load_state_dict_pre_hook(lambda _, state: state["inner"])
    sgd.register_load_state_dict_post_hook(lambda _: log.append("loaded"))
    sgd.load_state_dict(sgd.state_dict())
    assert log == ["global", "own", "saving", "loaded"]
