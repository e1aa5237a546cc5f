"""The base class of optimisers."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import c10
from c10 import Tensor
from c10.nn.hooks import Hook, Hooks, RemovableHandle, add_hook

Group = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]

# In `defaults`, marks a setting that every group must give.
required = object()
_global_optimizer_pre_hooks: Hooks = OrderedDict()
_global_optimizer_post_hooks: Hooks = OrderedDict()
StateDict = dict[str, Any]


def _restored(value: Any, param: Tensor, dtype: c10.dtype, key: Any = None) -> Any:
    """A copy of saved state, on the device of `param` and with its floats in `dtype`."""
    if isinstance(value, Tensor):
        cast = value.is_floating_point() and dtype.is_floating_point and key != "step"
        return value.detach().to(param.device, dtype if cast else value.dtype, copy=True)
    if isinstance(value, dict):
        return {key: _restored(item, param, dtype, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restored(item, param, dtype) for item in value)
    return copy.deepcopy(value)


def state_dtype(param: Tensor) -> c10.dtype:
    """The dtype of the built-in optimisers' state, which is never narrower than float32.

    In float16 the square of a gradient of 1e-4 is zero, and in bfloat16 0.999 * x is x.
    """
    return c10.promote_types(param.dtype, c10.float32)


def _all_params(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _passed_through(hooks: Hooks, optimizer: Optimizer, state_dict: StateDict) -> StateDict:
    for hook in list(hooks.values()):
        if (changed := hook(optimizer, state_dict)) is not None:
            state_dict = changed
    return state_dict


class _HookTable:
    """An optimiser's dict of hooks, made on first use: wrappers often skip `Optimizer.__init__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        if "_step_" in self.name:
            optimizer._may_have_step_hooks = True
        return vars(optimizer).setdefault(self.name, OrderedDict())


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """The method `step`, made to run the step hooks and to note that it has been called."""

    @functools.wraps(step)
    def hooked_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not self._opt_called:
            self._opt_called = True
        # A step that is reached through super() leaves the hooks to the subclass's.
        if not self._may_have_step_hooks or (
            getattr(type(self).step, "hooked", hooked_step) is not hooked_step
        ):
            return step(self, *args, **kwargs)
        before = [*self._optimizer_step_pre_hooks.values()]
        after = [*self._optimizer_step_post_hooks.values()]
        if "param_groups" in vars(self):  # A wrapper leaves these to the optimiser inside it.
            before[:0] = _global_optimizer_pre_hooks.values()
            after += _global_optimizer_post_hooks.values()
        args = (self, *args)
        for hook in before:
            if (changed := hook(self, args, kwargs)) is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(
                        f"step pre-hook: expected None or (args, kwargs), got {changed!r}"
                    )
                args, kwargs = changed
        loss = step(*args, **kwargs)
        for hook in after:
            hook(self, args, kwargs)
        return loss

    vars(hooked_step)["hooked"] = hooked_step  # not True, since functools.wraps copies it
    return hooked_step


class Optimizer:
    """Holds parameters in groups, each with its own settings. A subclass defines `step`.

    `defaults` gives the settings that a group leaves out, and `state[param]` is a dict for
    whatever the method remembers about a parameter.
    """

    _opt_called = False  # whether `step` has been called, which schedulers check
    _may_have_step_hooks = False  # set on this class by the first global hook
    _optimizer_step_pre_hooks, _optimizer_step_post_hooks = _HookTable(), _HookTable()
    _optimizer_state_dict_pre_hooks, _optimizer_state_dict_post_hooks = _HookTable(), _HookTable()
    _optimizer_load_state_dict_pre_hooks = _HookTable()
    _optimizer_load_state_dict_post_hooks = _HookTable()
    _widens_state = False  # whether state is loaded in `state_dtype` or in the parameter's dtype

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if callable(cls.step) and getattr(cls.step, "hooked", None) is not cls.step:
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: expected an iterable of tensors or dicts, got one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: expected parameters, got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Start optimising `param_group["params"]`: tensors, or (name, tensor) pairs."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: expected a dict as group, got {type(param_group).__name__}")
        params = param_group["params"]
        if isinstance(params, set):
            raise TypeError(f"{name}: expected parameters in a fixed order, got a set")
        params = [params] if isinstance(params, Tensor) else list(params)
        if any(named := [isinstance(param, tuple) for param in params]):
            if not all(named):
                raise ValueError(f"{name}: expected a name for every parameter or for none")
            param_group["param_names"], params = map(list, zip(*params, strict=True))
        taken = {id(param) for group in self.param_groups for param in group["params"]}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: expected tensors, got {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad):
                raise ValueError(f"{name}: expected leaf tensors, got the result of an op")
            if id(param) in taken:
                raise ValueError(f"{name}: a parameter appears in more than one group")
        if len(set(map(id, params))) < len(params):
            warnings.warn(
                f"{name}: duplicate parameters in a group are updated twice", stacklevel=3
            )
        param_group["params"] = params
        for setting, default in self.defaults.items():
            if param_group.setdefault(setting, default) is required:
                raise ValueError(f"{name}: expected a value for {setting!r} in each group")
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients afresh."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its position."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        positions = {id(param): place for place, param in enumerate(_all_params(self))}
        packed = {
            "state": {positions.get(id(key), key): value for key, value in self.state.items()},
            "param_groups": [
                {**group, "params": [positions[id(param)] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        return _passed_through(self._optimizer_state_dict_post_hooks, self, packed)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        hooks = self._optimizer_load_state_dict_pre_hooks
        state_dict = _passed_through(hooks, self, dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        wanted, given = ([len(g["params"]) for g in gs] for gs in (self.param_groups, groups))
        if wanted != given:
            raise ValueError(f"load_state_dict: expected groups of sizes {wanted}, got {given}")
        keys = [key for group in groups for key in group["params"]]
        params = dict(zip(keys, _all_params(self), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if (param := params.get(key)) is None:
                state[key] = value
            else:
                dtype = state_dtype(param) if self._widens_state else param.dtype
                state[param] = _restored(value, param, dtype)
        for own, saved in zip(self.param_groups, groups, strict=True):
            saved["params"] = own["params"]
            # An older checkpoint may lack a setting.
            for setting in own.keys() & {*self.defaults, "param_names"}:
                saved.setdefault(setting, own[setting])
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before the state is gathered."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after that. It may return another dict."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. It may return another dict."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for place, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {place}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Add a step pre-hook to every optimiser."""
    Optimizer._may_have_step_hooks = True
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Add a step post-hook to every optimiser."""
    Optimizer._may_have_step_hooks = True
    return add_hook(_global_optimizer_post_hooks, hook)
