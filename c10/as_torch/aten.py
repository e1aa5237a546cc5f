"""`torch.ops.aten`. Packages use its entries as keys at import, so every name has one."""

from __future__ import annotations

from typing import Any

import c10
from c10.as_torch.missing import lacks


def _function_for(name: str) -> Any:
    family, _, rest = name.partition("_")
    places = [(c10, name), (c10.Tensor, name), (c10.nn.functional, name)]
    if family in ("fft", "linalg", "special"):
        places.insert(0, (getattr(c10, family), rest))
    for owner, attribute in places:
        # ATen's losses take their reduction as a number, in another place.
        is_loss = owner is c10.nn.functional and ("loss" in name or "entropy" in name)
        if callable(found := getattr(owner, attribute, None)) and not is_loss:
            return found
    raise NotImplementedError(lacks(f"torch.ops.aten.{name}"))


class _Entry:
    """The namespace, an op or an overload. A call goes to c10's function of the op's name."""

    def __init__(self, *path: str) -> None:
        self._path, self.__name__ = path, ".".join(path) or "aten"

    def __getattr__(self, name: str) -> _Entry:
        if name.startswith("__") or len(self._path) == 2:
            raise AttributeError(name)
        return vars(self).setdefault(name, _Entry(*self._path, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _function_for(self._path[0])(*args, **kwargs)

    def __repr__(self) -> str:
        return ".".join(["aten", *self._path])


aten = _Entry()
loaded_libraries: set[str] = set()


def load_library(path: str) -> None:
    raise OSError(f"load_library: c10 can't load ops that were compiled for PyTorch, as in {path}")
