"""The base class of optimisers."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import c10
from c10 import Tensor
from c10.nn.hooks import Hook, Hooks, RemovableHandle, add_hook

Group = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]

# In `defaults`, marks a setting that every group must give.
required = object()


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


def _step_hooks(optimizer: Optimizer) -> tuple[Hooks, Hooks]:
    """The hooks before a step and those after it."""
    return vars(optimizer).setdefault("_optimizer_step_hooks", ({}, {}))


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """The method `step`, made to run the step hooks and to note that it has been called."""

    @functools.wraps(step)
    def hooked_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not self._opt_called:
            self._opt_called = True
        # A step that is reached through super() leaves the hooks to the subclass's.
        hooks = self._optimizer_step_hooks
        if hooks is None or getattr(type(self).step, "hooked", hooked_step) is not hooked_step:
            return step(self, *args, **kwargs)
        before, after = hooks
        args = (self, *args)
        for hook in list(before.values()):
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        loss = step(*args, **kwargs)
        for hook in list(after.values()):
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
    _optimizer_step_hooks: tuple[Hooks, Hooks] | None = None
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
        positions = {id(param): place for place, param in enumerate(_all_params(self))}
        return {
            "state": {positions.get(id(key), key): value for key, value in self.state.items()},
            "param_groups": [
                {**group, "params": [positions[id(param)] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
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

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step."""
        return add_hook(_step_hooks(self)[0], hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(_step_hooks(self)[1], hook)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for place, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {place}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])
