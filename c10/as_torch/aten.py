"""`torch.ops.aten`. Packages use its entries as keys at import, so every name has one."""

from __future__ import annotations

from types import SimpleNamespace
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

    def __hash__(self) -> int:
        return hash(self._path[:1])  # so that a set finds any overload by an _AnyOverload

    def __repr__(self) -> str:
        return ".".join(["aten", *self._path])


class _AnyOverload(_Entry):
    """An op that c10 ran. It equals each of ATen's overloads of its name, as c10 has none."""

    __hash__ = _Entry.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Entry) and other._path[:1] == self._path[:1]


def _as_aten(op: Any, *args: Any) -> tuple[Any, ...]:
    """A call of c10's op as PyTorch would dispatch it. Policies choose among these names."""
    if "::" in op.name:
        return c10.library.find(op.name), *args
    name = op.name
    if name == "linear" and args[1].dim() == 2:
        input, weight, bias = args
        name, args = ("mm", ()) if bias is None else ("addmm", (bias,))
        args += (input.flatten(0, -2) if input.dim() > 1 else input[None], weight.t())
    elif name == "matmul":
        name = "bmm" if args[1].dim() > 2 else "mm"
    elif name == "fused_attention":
        name = "_scaled_dot_product_flash_attention_for_cpu"
    return _AnyOverload(name, "default"), *args


def _selective_contexts(policy_fn_or_list: Any, allow_cache_entry_mutation: bool = False) -> Any:
    create, given = c10.utils.checkpoint.create_selective_checkpoint_contexts, policy_fn_or_list
    if not isinstance(given, list):
        return create(
            (lambda ctx, *call: given(ctx, *_as_aten(*call))) if callable(given) else given
        )
    if not all(len(op._path) == 2 if isinstance(op, _Entry) else hasattr(op, "op") for op in given):
        raise ValueError(f"checkpoint: expected overloads such as aten.mm.default, got {given}")
    return create(lambda ctx, *call: _as_aten(*call)[0] in given)


aten = _Entry()
checkpointing = SimpleNamespace(create_selective_checkpoint_contexts=_selective_contexts)
loaded_libraries: set[str] = set()


def load_library(path: str) -> None:
    lacks(f"loader for the compiled ops of {path}")  # for the error that a package raises later
    raise OSError(f"load_library: c10 can't load ops that were compiled for PyTorch, as in {path}")
