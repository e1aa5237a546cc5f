"""Custom ops that are declared by a shape rule, as c10's own are."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.op.binding import map_tensors
from c10.op.registry import find_backend
from c10.op.structured import Structured
from c10.op.table import METHOD, OUT, ops

_CHECKED = {"Tensor", "Operand", "Number", "int", "float", "bool", "str", "dtype", "Device"}
_SEQUENCE = re.compile(r"(?:[Ll]ist|Sequence|[Tt]uple)\[(Tensor|int)(?:, ?\.\.\.)?\]")
_SEQUENCES = {"Tensor": "Tensors", "int": "Ints"}


def spelling_of(annotation: Any) -> str:
    """An annotation's text, without the names of modules."""
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"(\w+\.)+(?=\w)|['\"]", "", text)


def kind_of(parameter: Parameter) -> str:
    """A parameter's annotation as c10.op.annotations spells it. "object" is not checked."""
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        annotation = "Tensor" if parameter.kind is Parameter.VAR_POSITIONAL else "object"
    text = spelling_of(annotation)
    required = re.sub(r"^Optional\[(.*)\]$|^None \| (.*)$|^(.*) \| None$", r"\1\2\3", text)
    sequence = _SEQUENCE.fullmatch(required)
    kind = _SEQUENCES[sequence[1]] if sequence else {"device": "Device"}.get(required, required)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        if kind not in _SEQUENCES:
            raise TypeError(
                f"custom_op: expected *{parameter.name} to be Tensors or ints, got {text}"
            )
        return f"Var{_SEQUENCES[kind]}"
    if kind not in _CHECKED and kind not in _SEQUENCES.values():
        return "object"
    return kind if required == text else f"{kind} | None"


class Body:
    """A user's function as the body of an op, with the attributes that Signature reads."""

    def __init__(self, function: Callable[..., Any], name: str, mutates: tuple[str, ...]) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
            raise TypeError(f"custom_op: expected {name} to name its parameters, got **kwargs")
        names = tuple(parameter.name for parameter in parameters)
        self.keywords = tuple(p.name for p in parameters if p.kind is Parameter.KEYWORD_ONLY)
        self.positional = len(names) - len(self.keywords)
        self.spreads = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)
        if not set(mutates) <= set(names):
            raise ValueError(f"custom_op: expected mutates to be among {names}, got {mutates}")
        self.function, self.written = function, [names.index(name) for name in mutates]

        self.__name__, self.__doc__ = name, function.__doc__
        self.__code__ = SimpleNamespace(
            co_varnames=names,
            co_argcount=self.positional,
            co_kwonlyargcount=len(self.keywords),
            co_flags=0,
        )
        self.__defaults__ = None
        self.__kwdefaults__ = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.__annotations__ = {parameter.name: kind_of(parameter) for parameter in parameters}
        self.tensors = tuple(
            name
            for name, kind in self.__annotations__.items()
            if kind.removeprefix("Var").startswith(("Tensor", "Operand", "object"))
        )

    def call(self, function: Callable[..., Any], first: tuple[Any, ...], values: Any) -> Any:
        """Call a function that has the rule's parameters after `first`."""
        if not (self.keywords or self.spreads):
            return function(*first, *values)
        args = values[: self.positional]
        if self.spreads:
            args = (*args[:-1], *args[-1])
        return function(
            *first, *args, **dict(zip(self.keywords, values[self.positional :], strict=True))
        )


class _Rule(Body):
    """Adapts a user's shape rule to a structured op."""

    def __call__(self, *args: Any, **keywords: Any) -> tuple[Any, ...]:
        values = (*args, *map(keywords.get, self.keywords))
        out = self.call(self.function, (), values)
        if out is None and self.written:
            return values[self.written[0]], *values
        results = tuple(out) if isinstance(out, tuple | list) else (out,)
        inputs = {id(value) for index, value in enumerate(values) if index not in self.written}
        if not results or any(not isinstance(t, Tensor) or id(t) in inputs for t in results):
            raise TypeError(
                f"{self.__name__}: expected its shape rule to return new tensors, such as "
                f"c10.empty_like(input), got {'an input' if id(out) in inputs else repr(out)}"
            )
        return out if isinstance(out, Tensor) else results, *values


class _Derivative:
    """One function for all of an op's tensors. It may return the gradient of the first alone."""

    def __init__(self, function: Callable[..., Any], rule: _Rule) -> None:
        self.function, self.rule = function, rule
        parameters = inspect.signature(function).parameters.values()
        names = ("needs", *(p.name for p in parameters if p.default is p.empty))
        self.__code__ = SimpleNamespace(co_varnames=names, co_argcount=len(names))

    def __call__(self, needs: tuple[bool, ...], *values: Any) -> list[Any]:
        found = self.function(*values)
        grads = list(found) if isinstance(found, tuple | list) else [found]
        names, tensors = self.rule.__code__.co_varnames, self.rule.tensors
        if len(grads) == len(names):
            return [grads[names.index(name)] for name in tensors]
        wanted = "{}: expected its derivative to return a gradient or None for each of {}, got {}"
        is_enough = len(grads) <= len(tensors) and not any(needs[len(grads) :])
        check(is_enough, wanted, self.rule.__name__, tensors, len(grads))
        return grads + [None] * (len(tensors) - len(grads))


def _derivative_for(rule: _Rule, derivative: Any) -> Any:
    if not callable(derivative) or not rule.tensors:
        return derivative
    if len(rule.tensors) == 1:
        return {rule.tensors[0]: derivative}
    return {rule.tensors: _Derivative(derivative, rule)}


def _detached(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


class CustomOp(Structured):
    """What `custom_op` returns: an op like the built-in ones."""

    def register_kernel(self, device: Any, kernel: Callable[..., Any] | None = None) -> Any:
        """Use `kernel(out, ...)` on a device. Without `kernel`, a decorator."""
        return find_backend(device).register(self, kernel)

    def register(self, type_id: int, kernel: Callable[..., Any], **keywords: Any) -> Any:
        rule = self._checked(kernel, "a kernel", ("out",))

        def run(out: Any, *values: Any) -> Any:
            args = map_tensors((out, *values), _detached)
            returned = rule.call(kernel, args[:1], args[1:])
            if self.dynamic or not isinstance(returned, Tensor | tuple | list):
                return returned
            # A kernel may return its results instead of writing them.
            pairs: Any = (
                [(out, returned)] if isinstance(out, Tensor) else zip(out, returned, strict=True)
            )
            for target, result in pairs:
                wanted = "{}: expected its kernel to return the shape {} of its rule, got {}"
                shapes = tuple(target.shape), tuple(result.shape)
                check(shapes[0] == shapes[1], wanted, self.name, *shapes)
                target.detach().copy_(result)
            return None

        super().register(type_id, run, **keywords)
        return kernel

    def define(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        """Decorator: the op in other ops, for devices without a kernel and for a free gradient."""
        rule = self._checked(definition, "a definition", ())
        super().define(lambda *values: rule.call(definition, (), values))
        return definition

    def differentiate(self, derivative: Any) -> Any:
        """Decorator: the derivative, where it is too long for the declaration."""
        super().differentiate(_derivative_for(self.body, derivative))
        return derivative

    def _checked(self, function: Callable[..., Any], role: str, first: tuple[str, ...]) -> _Rule:
        try:
            signature = inspect.signature(function)
        except ValueError:
            return self.body  # a builtin that has no signature
        try:
            self.body.call(signature.bind, first, [(None,)] * self.signature.count)
        except TypeError:
            wanted = ", ".join((*first, *self.signature.names))
            raise TypeError(f"{self.name}: expected {role}({wanted}), got {signature}") from None
        return self.body


def declare_by_rule(
    rule: Callable[..., Any] | str | None = None,
    /,
    *,
    name: str | None = None,
    derivative: Any = None,
    method: bool = False,
    returns: tuple[str, ...] | None = None,
    mutates: tuple[str, ...] = (),
    random: bool = False,
    dynamic: bool = False,
    raises: bool = False,
    sample: Callable[..., tuple[Any, ...]] | None = None,
) -> Any:
    """`custom_op`, in the form that decorates a shape rule."""
    if isinstance(rule, str):
        rule, name = None, rule

    def declare(function: Callable[..., Any]) -> CustomOp:
        chosen = _free_name(name or getattr(function, "__name__", "custom"), function, method)
        body = _Rule(function, chosen, tuple(mutates))
        op = CustomOp(
            body,
            forms=OUT | METHOD * method,
            derivative=_derivative_for(body, derivative),
            returns=returns and tuple(returns),
            mutates=tuple(mutates),
            random=random,
            dynamic=dynamic,
            raises=raises,
            sample=sample,
            group="custom",
            any_dtype=True,
        )
        op.__module__ = function.__module__
        return op

    return declare if rule is None else declare(rule)


def _free_name(name: str, function: Callable[..., Any], method: bool) -> str:
    """A module may redeclare its op, as a notebook does. A name taken by another gets a prefix."""
    for candidate in (name, f"{function.__module__}::{name}"):
        taken = getattr(ops, candidate, None)
        ours = isinstance(taken, CustomOp) and taken.__module__ == function.__module__
        is_free = ours or not (method and hasattr(Tensor, name))
        check(is_free, "custom_op: expected a name that Tensor lacks, got {!r}", name)
        if ours:
            delattr(ops, candidate)
        if ours or taken is None:
            break
    return candidate
