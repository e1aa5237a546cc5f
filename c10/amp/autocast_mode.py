"""Autocast: run each op in the precision that its `autocast=` keyword asks for.

Note [Autocast]
While a thread has settings, the dispatcher passes each op that the program calls to `cast`, before
autograd and modes see it. So a cast is an ordinary op, with a gradient and a place in a trace. The
settings are suspended while the op runs, and during backward passes and replays, so no definition,
kernel or derivative ever meets autocast.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.guts.dtype import dtype as Dtype
from c10.guts.dtype import dtypes
from c10.guts.tree import map_tree
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.registry import host_device
from c10.op.state import autocast_settings, swap_autocast_settings

_FLOAT32, _LOWER = dtypes["float32"], (dtypes["bfloat16"], dtypes["float16"])


class _Settings(dict[str, tuple[bool, Dtype]]):
    """By device type, whether autocast is on and its dtype. Never changed, and never a default."""

    def lower_dtype(self, tensor: Tensor) -> Dtype | None:
        """The 16-bit dtype of the tensor's device, or None if the tensor is never cast."""
        if tensor.dtype is not _FLOAT32 and tensor.dtype not in _LOWER:
            return None
        enabled, lower = self.get(tensor.device.type, (False, None))
        return lower if enabled else None

    def cast(self, op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments that an op is to run on."""
        tensors: list[Tensor] = []
        map_tensors(args, tensors.append)
        eligible = [tensor for tensor in tensors if self.lower_dtype(tensor)]
        rule = eligible and _rule_for(op.autocast, eligible[0].device == host_device())
        if not rule:
            return args
        wanted = _FLOAT32 if rule == "float32" else self.lower_dtype(eligible[0])
        if rule == "promote" and any(tensor.dtype is not wanted for tensor in eligible):
            wanted = _FLOAT32
        return map_tensors(args, lambda t: t.to(wanted) if self.lower_dtype(t) else t)


@cache
def _rule_for(keyword: str, is_host: bool) -> str | None:
    """The first of the rules in an op's `autocast=` that applies to a device."""
    for rule, _, place in (part.partition(" on ") for part in keyword.split(", ")):
        if place in ("", "host" if is_host else "gpu"):
            return rule
    return None


@cache
def _interned(entries: frozenset[Any]) -> _Settings | None:
    """Equal settings are one object, so that a trace can tell them apart by address."""
    return _Settings(entries) if entries else None


def _default(device_type: str) -> tuple[bool, Dtype]:
    return False, dtypes["float16" if device_type == "cuda" else "bfloat16"]


def _setting(device_type: str) -> tuple[bool, Dtype]:
    wanted = "autocast: expected a device type such as 'cpu', got {!r}"
    check(is_autocast_available(device_type), wanted, device_type, error=ValueError)
    return (autocast_settings() or {}).get(device_type) or _default(device_type)


def _change(device_type: str, enabled: bool, dtype: Dtype) -> _Settings | None:
    """Change this thread's settings for a device type, and return all of them as they were."""
    check(not enabled or dtype in _LOWER, "autocast: expected bfloat16 or float16, got {}", dtype)
    entries = {**(autocast_settings() or {}), device_type: (bool(enabled), dtype)}
    changed = frozenset(entry for entry in entries.items() if entry[1] != _default(entry[0]))
    return swap_autocast_settings(_interned(changed))


def is_autocast_available(device_type: str) -> bool:
    """Whether this names a type of device. Every device has autocast."""
    return isinstance(device_type, str) and device_type.isidentifier()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread's ops on a type of device are autocast."""
    return _setting(device_type)[0]


def get_autocast_dtype(device_type: str) -> Dtype:
    """The 16-bit dtype of autocast: by default float16 for "cuda", and otherwise bfloat16."""
    return _setting(device_type)[1]


def set_autocast_enabled(device_type: str, enabled: bool) -> None:
    """Turn autocast on or off in this thread, for a type of device."""
    _change(device_type, enabled, get_autocast_dtype(device_type))


def set_autocast_dtype(device_type: str, dtype: Dtype) -> None:
    """Set the 16-bit dtype of autocast in this thread, for a type of device."""
    _change(device_type, is_autocast_enabled(device_type), dtype)


class autocast:
    """In a `with` block or a decorated function, run products and convolutions in 16 bits.

    Losses and other ops that need the range run in float32. Only this thread's ops on tensors of
    `device_type` are affected, and float64 tensors never are. Casts are not cached, so
    `cache_enabled` makes no difference.
    """

    def __init__(
        self,
        device_type: str,
        dtype: Dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        inherited = get_autocast_dtype(device_type)
        self.device, self.fast_dtype, self._enabled = device_type, dtype or inherited, enabled
        self._outer: list[_Settings | None] = []

    def __enter__(self) -> autocast:
        self._outer.append(_change(self.device, self._enabled, self.fast_dtype))
        return self

    def __exit__(self, *exception: object) -> None:
        swap_autocast_settings(self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self._enabled):
                return function(*args, **kwargs)

        return call


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: Dtype | None = None
) -> Callable[..., Any]:
    """Decorates a Function's `forward`, to note the autocast settings for `custom_bwd`.

    With `cast_inputs`, a call under autocast gets its tensors in that dtype, and autocast off.
    """
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        settings, (enabled, ctx._dtype) = autocast_settings(), _setting(device_type)
        ctx._fwd_used_autocast = enabled and cast_inputs is None
        if not enabled or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)

        def cast(leaf: Any) -> Any:
            is_ours = isinstance(leaf, Tensor) and leaf.device.type == device_type
            return leaf.to(cast_inputs) if is_ours and settings.lower_dtype(leaf) else leaf

        args, kwargs = map_tree(cast, (args, kwargs))
        with autocast(device_type, enabled=False):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorates a Function's `backward`, to run it with the autocast settings of its `forward`."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *grads)

    return backward
