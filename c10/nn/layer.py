"""What the built-in modules share: settings kept as attributes, and weights not yet filled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import c10
from c10.nn.module import Module
from c10.nn.parameter import Parameter

Sizes = int | Sequence[int]


class Layer(Module):
    """A module that keeps each keyword as an attribute, and prints them in its repr."""

    _settings: tuple[str, ...] = ()
    # Settings that the repr leaves out while they have these values.
    _repr_omits: dict[str, Any] = {"inplace": False}
    # How many settings the repr prints without their names.
    _repr_unnamed = 0

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _register_weight(
        self, name: str, shape: tuple[int, ...], device: Any, dtype: Any, wanted: bool = True
    ) -> None:
        """Register an uninitialised parameter, or None in its place."""
        weight = Parameter(c10.empty(shape, device=device, dtype=dtype)) if wanted else None
        self.register_parameter(name, weight)

    def extra_repr(self) -> str:
        shown = []
        for place, name in enumerate(self._settings):
            value = getattr(self, name)
            if name in self._repr_omits and set(per_dimension(value, 1)) == {
                self._repr_omits[name]
            }:
                continue
            shown.append(str(value) if place < self._repr_unnamed else f"{name}={value!r}")
        return ", ".join(shown)


def per_dimension(value: Any, dims: int) -> tuple[Any, ...]:
    """`value` for each of `dims` dimensions, unless it is a sequence already."""
    is_sequence = hasattr(value, "__iter__") and not isinstance(value, str)
    return tuple(value) if is_sequence else (value,) * dims
