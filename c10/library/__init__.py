"""Ops declared from outside c10. docs/extending.md is the guide."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from c10.library.named import CustomOpDef, find
from c10.library.rules import CustomOp, declare_by_rule
from c10.library.schemas import infer_schema, parse_schema
from c10.op.table import on_first_use

if TYPE_CHECKING:
    from c10.library.checking import opcheck as opcheck

__all__ = [
    "CustomOp", "CustomOpDef", "Library", "custom_op", "define", "impl", "infer_schema",
    "register_autocast", "register_autograd", "register_fake", "register_kernel", "register_vmap",
]  # fmt: skip
Function = Callable[..., Any]


def custom_op(name: Function | str | None = None, fn: Any = None, /, **keywords: Any) -> Any:
    """Decorator: declare an op, in either of two forms.

    With `mutates_args`, the form is PyTorch's. The name is "namespace::name", the function is the
    kernel, and the other keywords are `device_types` and `schema`. See CustomOpDef.

    Otherwise the function is a shape rule, which returns the results uninitialised. The keywords
    are `name`, `derivative`, `method`, `returns`, `mutates`, `random`, `dynamic`, `raises` and
    `sample`. Give that op kernels with `register_kernel`, a definition with `define`, or both.
    """
    if "mutates_args" in keywords:
        declare = find(name).declarer(**keywords)
    else:
        declare = declare_by_rule(name, **keywords)
    return declare if fn is None else declare(fn)


class Library:
    """Defines the ops of a namespace by their schemas, and registers their kernels by key."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Library: expected the kind DEF, FRAGMENT or IMPL, got {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._defined: list[CustomOpDef] = []

    def _find(self, name: Any) -> CustomOpDef:
        return find(f"{self.ns}::{name}" if isinstance(name, str) and "::" not in name else name)

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Define an op by a schema such as "scale(Tensor x, float by=2) -> Tensor"."""
        name, bracket, rest = schema.partition("(")
        op = self._find(name.strip())
        if op.op is not None:
            raise RuntimeError(f"define: expected a new name, got {op.name()}, which is defined")
        op.define(*parse_schema(bracket + rest))
        self._defined.append(op)
        return name.strip()

    def impl(self, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> None:
        """Use `fn` for a key: a device such as "CPU", "Meta", "Autograd" or a composite one."""
        if options.get("with_keyset"):
            raise NotImplementedError("impl: expected no with_keyset; c10 has no key sets")
        self._find(op_name).register_for_key(dispatch_key or self.dispatch_key, fn)

    def _register_fake(self, op_name: str, fn: Function, **options: Any) -> None:
        self._find(op_name).register_fake(fn)

    def _destroy(self) -> None:
        """Remove the ops that it defined."""
        while self._defined:
            self._defined.pop().undefine()

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"


def _now_or_as_decorator(register: Function, function: Function | None) -> Any:
    def decorate(function: Function) -> Function:
        register(function)
        return function

    return decorate if function is None else decorate(function)


def define(qualname: Any, schema: str, *, lib: Library | None = None, tags: Any = ()) -> Any:
    """Define "namespace::name" by a schema without a name, such as "(Tensor x) -> Tensor"."""
    if isinstance(qualname, Library):  # PyTorch's older form, a decorator for a composite
        name = qualname.define(schema)
        return _now_or_as_decorator(lambda function: qualname.impl(name, function), None)
    (lib or Library(qualname.partition("::")[0], "FRAGMENT")).define(qualname + schema)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Register a kernel for device types such as "cpu", for "default", or for a dispatch key."""
    if isinstance(qualname, Library):  # PyTorch's older form: impl(lib, name, key)
        return _now_or_as_decorator(lambda kernel: qualname.impl(types, kernel, func or ""), None)
    keys = [types] if isinstance(types, str) else types
    register = find(qualname).register_for_key
    return _now_or_as_decorator(lambda kernel: [register(key, kernel) for key in keys], func)


def register_kernel(op: Any, device_types: Any, func: Any = None, /, *, lib: Any = None) -> Any:
    return find(op).register_kernel(device_types, func)


def register_fake(op: Any, func: Any = None, /, *, lib: Any = None, **options: Any) -> Any:
    return _now_or_as_decorator(find(op).register_fake, func)


def register_autograd(
    op: Any, backward: Any, /, *, setup_context: Any = None, lib: Any = None
) -> None:
    find(op).register_autograd(backward, setup_context=setup_context)


def register_vmap(op: Any, func: Any = None, /, *, lib: Any = None) -> Any:
    return find(op).register_vmap(func)


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Any = None) -> None:
    find(op).register_autocast(device_type, cast_inputs)


impl_abstract = register_fake
on_first_use(globals(), {"opcheck": "c10.library.checking:opcheck"})
