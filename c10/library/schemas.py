"""PyTorch's schemas, such as "(Tensor(a!) x, int[] dims, *, float scale=1.) -> ()"."""

from __future__ import annotations

import inspect
import re
from ast import literal_eval
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from typing import Any

from c10.library.rules import kind_of, spelling_of

# A schema's types as Python annotations. Any other type is not checked.
_ANNOTATIONS = {
    "Tensor": "Tensor", "Tensor[]": "list[Tensor]", "SymInt": "int", "int": "int", "float": "float",
    "SymInt[]": "list[int]", "int[]": "list[int]", "bool": "bool", "str": "str", "Scalar": "Number",
    "ScalarType": "dtype", "Device": "device",
}  # fmt: skip
_TYPES = {annotation: name for name, annotation in reversed(_ANNOTATIONS.items())}
_ARGUMENT = re.compile(
    r"""\s*(?:\*|(?P<type>\w+)(?P<alias>\([^)]*\)|!)?(?P<suffix>(?:\?|\[\d*\])*)\s+(?P<name>\w+)"""
    r"""(?:\s*=\s*(?P<default>\[[^\]]*\]|"[^"]*"|'[^']*'|[^,]+))?)\s*(?:,|$)"""
)


def parse_schema(schema: str) -> tuple[Signature, tuple[str, ...]]:
    """The parameters in a schema, and the names of those that are written to."""
    whole = re.fullmatch(r"\s*\((.*?)\)\s*->(?![^(]*\)).*", schema, re.DOTALL)
    rest = whole[1].strip() if whole else None
    parameters, written, kind = [], [], Parameter.POSITIONAL_OR_KEYWORD
    while rest and (found := _ARGUMENT.match(rest)):
        rest = rest[found.end() :]
        if found["name"] is None:
            kind = Parameter.KEYWORD_ONLY  # type: ignore[assignment]
            continue
        spelled = found["type"] + re.sub(r"\d", "", found["suffix"])
        annotation = _ANNOTATIONS.get(spelled.removesuffix("?"), "object")
        annotation += " | None" * spelled.endswith("?")
        default = Parameter.empty if found["default"] is None else _literal(found["default"])
        parameters.append(Parameter(found["name"], kind, default=default, annotation=annotation))
        written += [found["name"]] * ("!" in (found["alias"] or ""))
    if rest != "":
        raise ValueError(f"define: expected a schema like '(Tensor x) -> Tensor', got {schema!r}")
    return Signature(parameters), tuple(written)


def _literal(text: str) -> Any:
    try:
        return literal_eval(text.strip())
    except (SyntaxError, ValueError):
        raise ValueError(f"define: expected a literal as a default, got {text}") from None


def written_by(signature: Signature, mutates_args: Iterable[str]) -> tuple[str, ...]:
    if mutates_args == "unknown":
        return tuple(name for name, p in signature.parameters.items() if "Tensor" in kind_of(p))
    if isinstance(mutates_args, str):
        raise ValueError(f"custom_op: expected names or 'unknown', got {mutates_args!r}")
    return tuple(mutates_args)


def _schema_type(annotation: Any) -> str:
    text = spelling_of(annotation)
    if optional := re.fullmatch(r"Optional\[(.*)\]|(.*) \| None", text):
        return _schema_type(optional[1] or optional[2]) + "?"
    if listed := re.fullmatch(r"(?:[Ll]ist|Sequence)\[(.*)\]", text):
        return _schema_type(listed[1]) + "[]"
    if several := re.fullmatch(r"[Tt]uple\[(.*)\]", text):
        return f"({', '.join(map(_schema_type, several[1].split(', ')))})"
    if text not in _TYPES and text != "None":
        raise ValueError(f"infer_schema: expected a type that a schema can have, got {text}")
    return _TYPES.get(text, "()")


def infer_schema(
    prototype_function: Callable[..., Any], /, *, mutates_args: Any, op_name: str | None = None
) -> str:
    """The schema of an annotated function."""
    signature, parts = inspect.signature(prototype_function), []
    written = written_by(signature, mutates_args)
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        kind = _schema_type(parameter.annotation)
        kind = kind.replace("Tensor", f"Tensor(a{place}!)") if name in written else kind
        default = "" if parameter.default is Parameter.empty else f"={parameter.default!r}"
        parts.append(f"{kind} {name}{default}")
    return f"{op_name or ''}({', '.join(parts)}) -> {_schema_type(signature.return_annotation)}"
