"""Running a Module's forward and backward hooks."""

from __future__ import annotations

import weakref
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
global_forward_pre_hooks: Hooks = {}
global_forward_hooks: Hooks = {}


class ForwardHook:
    """A forward hook or pre-hook, with the options that it was registered with."""

    def __init__(self, hook: Hook, with_kwargs: bool = False, always_call: bool = False) -> None:
        self.hook = hook
        self.with_kwargs = with_kwargs
        self.always_call = always_call

    def __call__(self, module: Any, args: Any, kwargs: Any, *output: Any) -> Any:
        if self.with_kwargs:
            return self.hook(module, args, kwargs, *output)
        return self.hook(module, args, *output)


def _entries(*tables: Hooks) -> list[ForwardHook]:
    """Programs also put plain functions straight into the tables."""
    hooks = [hook for table in tables for hook in table.values()]
    return [hook if isinstance(hook, ForwardHook) else ForwardHook(hook) for hook in hooks]


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    waiting = _entries(global_forward_hooks, module._forward_hooks)
    output = None
    try:
        for hook in _entries(global_forward_pre_hooks, module._forward_pre_hooks):
            if (changed := hook(module, args, kwargs)) is None:
                continue
            if hook.with_kwargs:
                args, kwargs = changed
            else:
                args = changed if isinstance(changed, tuple) else (changed,)
        backward = None
        if (module._backward_hooks or module._backward_pre_hooks) and c10.is_grad_enabled():
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        if backward:
            backward.pass_on_writes()
        while waiting:
            if (changed := waiting.pop(0)(module, args, kwargs, output)) is not None:
                output = changed
    except Exception:
        for hook in waiting:
            if hook.always_call:
                hook(module, args, kwargs, output)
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

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        self.pre_hooks = list(module._backward_pre_hooks.values())
        self.hooks = list(module._backward_hooks.values())
        self.grad_outputs: tuple[Any, ...] = ()

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _tap(args, self.on_inputs)
        self.input_count = len(args)
        self.reaches_inputs = watched is not args
        pairs = zip(args, watched, strict=True)
        self.copies = [(given, copy, copy._version) for given, copy in pairs if copy is not given]
        return watched

    def pass_on_writes(self) -> None:
        """Copy to the inputs what the module wrote to the copies that it was given."""
        copies, self.copies = self.copies, []
        for given, copy, version in copies:
            if copy._version != version:
                given.copy_(copy)

    def watch_outputs(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _tap((output,), self.on_outputs)[0]
        return getattr(type(output), "_make", tuple)(_tap(output, self.on_outputs))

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
