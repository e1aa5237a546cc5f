"""The custom ops that have PyTorch's form of name, as `c10.ops.namespace.name`."""

from __future__ import annotations

from typing import Any

from c10.library.named import registry


class OpOverloadPacket:
    """The overloads of one name. A call goes to the first whose parameters fit."""

    def __init__(self, name: str) -> None:
        self._name, self.__name__ = name, name.partition("::")[2]

    def overloads(self) -> list[str]:
        names = [name.partition(".") for name, entry in registry.items() if entry.op is not None]
        return [overload or "default" for name, _, overload in names if name == self._name]

    def __getattr__(self, overload: str) -> Any:
        if overload.startswith("__") or overload not in self.overloads():
            raise AttributeError(f"{self._name} has no overload {overload!r}")
        return registry[f"{self._name}.{overload}".removesuffix(".default")]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        *others, last = [getattr(self, overload) for overload in self.overloads()]
        return next((entry for entry in others if entry.fits(args, kwargs)), last)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpOverloadPacket, (self._name,)

    def __repr__(self) -> str:
        return f"<ops {self._name}>"


class _Namespace:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if name.startswith("__"):
            raise AttributeError(name)
        if not (packet := OpOverloadPacket(f"{self.__name__}::{name}")).overloads():
            raise AttributeError(
                f"no op {self.__name__}::{name} is defined; c10 loads none that PyTorch compiled"
            )
        return vars(self).setdefault(name, packet)


def __getattr__(namespace: str) -> _Namespace:
    if namespace.startswith("__"):
        raise AttributeError(f"module 'c10.ops' has no attribute {namespace!r}")
    return globals().setdefault(namespace, _Namespace(namespace))
