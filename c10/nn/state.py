"""Saving and loading a Module's state dict."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import c10
from c10 import Tensor
from c10.nn.hooks import Hook, Hooks, RemovableHandle, add_hook
from c10.nn.members import Members
from c10.nn.parameter import Parameter, is_lazy

_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class _WrappedHook:
    """Calls a hook for its effects, with a module first if it is given one, held weakly."""

    _from_public_api = True  # PyTorch's mark on a state-dict hook whose result is not used

    def __init__(self, hook: Hook, module: Any = None) -> None:
        self.hook, self.module = hook, None if module is None else weakref.ref(module)

    def __call__(self, *args: Any) -> None:
        self.hook(*([self.module()] if self.module else []), *args)

    def __getstate__(self) -> dict[str, Any]:
        module = self.module and self.module()
        return {"hook": self.hook, "with_module": module is not None, "module": module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _WrappedHook.__init__(self, state["hook"], state.get("module"))


class Stateful:
    """The half of Module that turns its tensors into a flat dict, and back.

    A module that defines `get_extra_state` and `set_extra_state` has that object saved too.
    The two methods with an underscore keep PyTorch's signatures, since libraries override them.
    """

    _version = 1  # saved in the state dict's `_metadata`, for a subclass that changes its keys
    _parameters: Members
    _buffers: Members
    _modules: Members
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def __saved_tensors(self) -> dict[str, Tensor]:
        if not (self._parameters or self._buffers):
            return {}
        return {
            name: tensor
            for name, tensor in (self._parameters | self._buffers).items()
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted name. The tensors are not copies."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()  # type: ignore[attr-defined]
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        for hook in self._state_dict_hooks.values():
            changed = hook(self, destination, prefix, metadata)
            if changed is not None and not hasattr(hook, "_from_public_api"):
                destination = changed
        return destination

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self.__saved_tensors().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self.__defines("get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def __defines(self, method: str) -> bool:
        """Whether a subclass has its own, or a mixin that comes after Module has one."""
        kind = type(self)
        if getattr(kind, method) is not getattr(Stateful, method):
            return True
        return kind.__mro__[-2] is not Stateful and hasattr(super(), method)

    def get_extra_state(self) -> Any:
        return super().get_extra_state()  # type: ignore[misc]

    def set_extra_state(self, state: Any) -> None:
        super().set_extra_state(state)  # type: ignore[misc]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in the tensors of `state_dict`, or with `assign` adopt them.

        Every tensor that matches is loaded. Wrong keys and shapes are then reported in one error.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys = IncompatibleKeys([], [])
        errors: list[str] = []
        metadata = getattr(state_dict, "_metadata", None) or {}
        with c10.no_grad():
            self.__load_tree(OrderedDict(state_dict), "", metadata, assign, keys, errors)
        for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
            if strict and names:
                quoted = ", ".join(f'"{name}"' for name in names)  # Programs parse PyTorch's form.
                errors.append(f"{kind} key(s) in state_dict: {quoted}")
        if errors:
            heading = f"load_state_dict: the state does not fit this {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys

    def __load_tree(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        assign: bool,
        keys: IncompatibleKeys,
        errors: list[str],
    ) -> None:
        local_metadata = dict(metadata.get(prefix[:-1], {}))
        if assign:
            local_metadata["assign_to_params_buffers"] = True
        self._load_from_state_dict(state, prefix, local_metadata, True, *keys, errors)
        shares: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in state.items() if self._modules else ():
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if dot and key.startswith(prefix):
                shares[head][key] = value
        for name, child in self._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                share = shares[name]
                if "." in name:  # setattr can give a child a dotted name
                    share = {key: value for key, value in state.items() if key.startswith(inner)}
                child.__load_tree(share, inner, metadata, assign, keys, errors)
        for hook in self._load_state_dict_post_hooks.values():
            hook(self, keys)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        reports = missing_keys, unexpected_keys, error_msgs
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, *reports)
        tensors = self.__saved_tensors()
        expected = list(tensors)
        if self.__defines("set_extra_state"):
            expected.append(_EXTRA)
            if prefix + _EXTRA in state_dict:
                self.set_extra_state(state_dict[prefix + _EXTRA])
        for name, tensor in tensors.items():
            if (key := prefix + name) not in state_dict:
                continue
            saved = state_dict[key]
            if is_lazy(tensor) and is_lazy(saved):
                continue
            if isinstance(saved, Tensor) and not tensor.dim() and saved.shape == (1,):
                saved = saved[0]  # PyTorch once had no 0-d tensors
            if not isinstance(saved, Tensor):
                error_msgs.append(f"{key}: expected a Tensor, got {type(saved).__name__}")
            elif saved.shape != tensor.shape:
                error_msgs.append(
                    f"size mismatch for {key}: "
                    f"expected {tuple(tensor.shape)}, got {tuple(saved.shape)}"
                )
            elif not local_metadata.get("assign_to_params_buffers"):
                if tensor.is_meta and not saved.is_meta:
                    message = f"load_state_dict: {key} is on meta, and stays so without assign=True"
                    warnings.warn(message, stacklevel=2)
                tensor.copy_(saved)
            elif name not in self._parameters:
                setattr(self, name, saved)
            elif isinstance(saved, Parameter):
                setattr(self, name, saved.requires_grad_(tensor.requires_grad))
            else:
                setattr(self, name, Parameter(saved, tensor.requires_grad))
        if not strict:
            return
        missing_keys += [prefix + name for name in expected if prefix + name not in state_dict]
        for key in state_dict:
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and head not in (self._modules if dot else expected):
                unexpected_keys.append(key)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the state is gathered."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)`, which may edit the dict."""
        return add_hook(self._state_dict_hooks, _WrappedHook(hook))

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """The same for a hook that may return another dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, True)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        wrapped = _WrappedHook(hook, self if with_module else None)
        return add_hook(self._load_state_dict_pre_hooks, wrapped)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)
