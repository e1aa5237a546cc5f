"""What an ArgumentSpec says of a call, in a form that can be written down."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype, get_default_dtype
from c10.jit.contents import PLAIN
from c10.jit.facts import facts_of
from c10.jit.spec import is_named_tuple
from c10.op.state import autocast_settings


class CallOutline(NamedTuple):
    # The class Tensor stands for each tensor, and its own class for any object that is not plain.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    firsts: list[int]  # for each of a replay's tensors, the position of the first with its impl
    offsets: list[int]  # and where each lay in its storage when the call began
    default_dtype: dtype
    autocast: bool


def outline_call(args: Any, kwargs: Any, tensors: list[Tensor], entry_states: Any) -> CallOutline:
    positions: dict[int, int] = {}
    firsts = [positions.setdefault(facts_of(t)[0], at) for at, t in enumerate(tensors)]
    offsets = [offset for _, offset in entry_states]
    settings = get_default_dtype(), autocast_settings() is not None
    return CallOutline(_outline(args), _outline(kwargs), firsts, offsets, *settings)


def _outline(value: Any) -> Any:
    kind = type(value)
    if kind in (dict, OrderedDict):
        return {_outline(key): _outline(item) for key, item in value.items()}
    if kind in (tuple, list) or is_named_tuple(value):
        return (list if kind is list else tuple)(map(_outline, value))
    return Tensor if isinstance(value, Tensor) else value if kind in PLAIN else kind
