"""Hooks on the tensors that autograd saves. See Note [Packed tensors]."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from c10._tensor import Tensor
from c10.autograd.grad_mode import no_grad
from c10.autograd.node import set_packer
from c10.op.registry import host_device
from c10.op.state import announce


class _ThreadHooks(threading.local):
    stack: tuple[saved_tensors_hooks, ...] = ()
    refusal: str | None = None


_thread = _ThreadHooks()
_open: list[None] = []  # an item for each block that is open, in any thread


class Packed:
    """What a pack hook made of a tensor. It is unpacked once for each run of its node."""

    __slots__ = ("hook", "tensor", "value")
    tensor: Tensor | None

    def __init__(
        self, pack: Callable[..., Any], unpack: Callable[..., Any], tensor: Tensor
    ) -> None:
        version = tensor._version
        with no_grad():
            self.value, self.hook, self.tensor = pack(tensor), unpack, None
        if tensor._version != version:
            raise RuntimeError("pack hook: expected no change to the saved tensor, got a write")

    def unpack(self) -> Any:
        if (tensor := self.tensor) is None:
            if not isinstance(tensor := self.hook(self.value), Tensor):
                raise TypeError(f"unpack hook: expected a Tensor from it, got {type(tensor)}")
            self.tensor = tensor
        return tensor

    def forget(self) -> None:
        self.tensor = None


def _pack(tensor: Tensor) -> Packed | None:
    stack = _thread.stack
    return Packed(stack[-1].pack_hook, stack[-1].unpack_hook, tensor) if stack else None


class saved_tensors_hooks:
    """Inside this block, autograd keeps `pack_hook(tensor)` in place of each tensor that it saves.

    A backward pass gets the tensor from `unpack_hook` of that. Only the innermost block counts.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]):
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        if _thread.refusal is not None:
            raise RuntimeError(_thread.refusal)
        announce("saved_tensors_hooks")
        _thread.stack += (self,)
        _open.append(None)
        set_packer(_pack)

    def __exit__(self, *exception: object) -> None:
        if not _thread.stack:
            raise RuntimeError("saved_tensors_hooks: expected an open block to leave, got none")
        _thread.stack = _thread.stack[:-1]
        _open.pop()
        set_packer(_pack if _open else None)


class save_on_cpu(saved_tensors_hooks):
    """Keep saved tensors in the host's memory until a backward pass needs them."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(
            lambda tensor: (tensor.detach().to(host_device()), tensor.device),
            lambda packed: packed[0].to(packed[1]),
        )


class allow_mutation_on_saved_tensors(saved_tensors_hooks):
    """Save a copy of each tensor, so that a later write to it does not spoil a gradient."""

    def __init__(self) -> None:
        super().__init__(Tensor.clone, lambda copy: copy)


@contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Make it an error, with this message, to have saved-tensor hooks inside the block."""
    if _thread.stack:
        raise RuntimeError(error_message)
    outer, _thread.refusal = _thread.refusal, error_message
    try:
        yield
    finally:
        _thread.refusal = outer
