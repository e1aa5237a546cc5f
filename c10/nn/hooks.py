"""A Module's hooks on its calls. The tables have PyTorch's names, because packages use them."""

from __future__ import annotations

import copy
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.autograd import Function
from c10.autograd.hooks import RemovableHandle as RemovableHandle
from c10.autograd.hooks import add_hook as add_hook

Hook = Callable[..., Any]
Hooks = dict[int, Any]

# Hooks that run for every module, before its own.
_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Hooks = OrderedDict()
_global_forward_hooks_always_called: Hooks = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_parameter_registration_hooks: Hooks = OrderedDict()
_global_buffer_registration_hooks: Hooks = OrderedDict()
_global_module_registration_hooks: Hooks = OrderedDict()
registration_hooks = {  # by the table that a new member goes in
    "_parameters": _global_parameter_registration_hooks,
    "_buffers": _global_buffer_registration_hooks,
    "_modules": _global_module_registration_hooks,
}


class Hookable:
    """The part of Module that holds the hooks on its calls."""

    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None = None
    # Set on a module by `compile` or its first backward hook, and on this class by a global hook.
    _may_have_hooks = False
    _compiled_call: Any = None  # `operator.call`, compiled, which holds no module

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        marks = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return add_hook(self._forward_pre_hooks, hook, prepend, *marks)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        marks = [self._forward_hooks_with_kwargs] * with_kwargs
        marks += [self._forward_hooks_always_called] * always_call
        return add_hook(self._forward_hooks, hook, prepend, *marks)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)`. It may return other gradients."""
        self._may_have_hooks = True
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        self._may_have_hooks = self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_full_backward_hook`. In a dict or list output, it sees the first tensor."""
        self._may_have_hooks, self._is_full_backward_hook = True, False
        return add_hook(self._backward_hooks, hook)


def _add_global(table: Hooks, hook: Hook, *marks: Hooks) -> RemovableHandle:
    Hookable._may_have_hooks = True
    return add_hook(table, hook, False, *marks)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """Add a forward pre-hook to every module."""
    return _add_global(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Add a forward hook to every module."""
    marks = [_global_forward_hooks_with_kwargs] * with_kwargs
    marks += [_global_forward_hooks_always_called] * always_call
    return _add_global(_global_forward_hooks, hook, *marks)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """Add a backward pre-hook to every module."""
    return _add_global(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """Add a backward hook to every module."""
    return _add_global(_global_backward_hooks, hook)


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, param)` when any module gets one. It may return a replacement."""
    return add_hook(registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` when any module gets one. It may return a replacement."""
    return add_hook(registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` when any module gets one. It may return a replacement."""
    return add_hook(registration_hooks["_modules"], hook)


class ForwardHook:
    """How version 0.1 pickled a forward hook. Loading its module unwraps it."""

    hook: Hook
    with_kwargs: bool
    always_call: bool


def _after_forward(key: int, hook: Hook, module: Any, args: Any, kwargs: Any, output: Any) -> Any:
    if key in module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs:
        changed = hook(module, args, kwargs, output)
    else:
        changed = hook(module, args, output)
    return output if changed is None else changed


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    output, waiting = None, None
    try:
        for key, hook in (*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()):
            if key not in module._forward_pre_hooks_with_kwargs:
                if (changed := hook(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            elif (changed := hook(module, args, kwargs)) is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(
                        f"forward pre-hook: expected None or (args, kwargs), got {changed!r}"
                    )
                args, kwargs = changed
        backward = None
        before = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        after = [*_global_backward_hooks.values(), *module._backward_hooks.values()]
        if (before or after) and c10.is_grad_enabled():
            backward = _BackwardHooks(module, before, after)
            args = backward.watch_inputs(args)
        if module._compiled_call is None:
            output = module.forward(*args, **kwargs)
        else:
            output = module._compiled_call(module.forward, *args, **kwargs)
        if backward:
            backward.pass_on_writes()
        waiting = [*_global_forward_hooks.items(), *module._forward_hooks.items()]
        while waiting:
            key, hook = waiting.pop(0)
            output = _after_forward(key, hook, module, args, kwargs, output)
    except Exception:
        if waiting is None:
            waiting = [*_global_forward_hooks.items(), *module._forward_hooks.items()]
        always = module._forward_hooks_always_called | _global_forward_hooks_always_called
        for key, hook in waiting:
            try:
                if key in always:
                    output = _after_forward(key, hook, module, args, kwargs, output)
            except Exception as error:  # The first error is the one to report.
                warnings.warn(f"a hook with always_call=True raised {error!r}", stacklevel=2)
        raise
    return backward.watch_outputs(output) if backward else output


class _Tap(Function):
    """The identity, whose backward passes all the gradients through one callback."""

    @staticmethod
    def forward(ctx: Any, callback: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.callback(grads)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> tuple[Tensor, ...]:
        return tangents


def _tap(values: tuple[Any, ...], callback: Hook) -> tuple[Any, ...]:
    """Copies of `values` whose gradients pass through `callback`. A missing one is None."""
    places = [i for i, v in enumerate(values) if isinstance(v, Tensor) and v.requires_grad]
    if not places:
        return values
    count = len(values)

    def on_gradients(grads: tuple[Tensor, ...]) -> list[Tensor]:
        by_place = dict(zip(places, grads, strict=True))
        answer = callback(tuple(map(by_place.get, range(count))))
        if len(answer) != count:
            raise RuntimeError(f"backward hook: expected {count} gradients, got {len(answer)}")
        return [answer[place] for place in places]

    tapped = dict(zip(places, _Tap.apply(on_gradients, *(values[i] for i in places)), strict=True))
    return tuple(tapped.get(place, value) for place, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, pre_hooks: list[Hook], hooks: list[Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = weakref.ref(module), pre_hooks, hooks
        self.looks_inside = module._is_full_backward_hook is False
        self.grad_outputs: tuple[Any, ...] = ()

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _tap(args, self.on_inputs)
        self.input_count = len(args)
        self.reaches_inputs = watched is not args
        pairs = zip(args, watched, strict=True)
        self.copies = [(given, twin, twin._version) for given, twin in pairs if twin is not given]
        return watched

    def pass_on_writes(self) -> None:
        """Copy to the inputs what the module wrote to the copies that it was given."""
        copies, self.copies = self.copies, []
        for given, twin, version in copies:
            if twin._version != version:
                given.copy_(twin)

    def watch_outputs(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return _tap((output,), self.on_outputs)[0]
        if isinstance(output, tuple):
            return getattr(type(output), "_make", tuple)(_tap(output, self.on_outputs))
        if self.looks_inside and isinstance(output, (dict, list)):
            for key, value in output.items() if isinstance(output, dict) else enumerate(output):
                if isinstance(value, Tensor):
                    output = copy.copy(output)
                    output[key] = self.watch_outputs(value)
                    return output
        warnings.warn(
            "backward hook: expected the module to return a tensor or a tuple, got "
            f"{type(output).__name__}, so the hook will not be called",
            stacklevel=2,
        )
        return output

    def on_outputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self.pre_hooks:
            grads = hook(self.module(), grads) or grads
        self.grad_outputs = grads
        if not self.reaches_inputs:
            self.on_inputs((None,) * self.input_count)
        return grads

    def on_inputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_outputs, self.grad_outputs = self.grad_outputs, ()
        for hook in self.hooks if grad_outputs else ():
            grads = hook(self.module(), grads, grad_outputs) or grads
        return grads
