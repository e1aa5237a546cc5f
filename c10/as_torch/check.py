"""Find the `torch.*` names in other people's source that c10 lacks. The source is never run."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from c10.as_torch.paths import NAMED_AS_FUNCTIONS
from c10.as_torch.unsupported import Unsupported

_ABSENT = object()


@dataclass
class Use:
    name: str
    place: str
    at_import: bool  # it runs whenever its file is imported
    is_called: bool


class _Uses(ast.NodeVisitor):
    """The uses in one file. An alias holds from its import to the end of the file."""

    def __init__(self, path: Path) -> None:
        self.path, self.at_import = path, True
        self.aliases: dict[str, str] = {}
        self.found: list[Use] = []

    def _note(self, name: str, node: Any, is_called: bool = False) -> None:
        self.found.append(Use(name, f"{self.path}:{node.lineno}", self.at_import, is_called))

    def _bind(self, alias: str, meaning: str, imported: str, node: ast.stmt) -> None:
        if imported.partition(".")[0] in ("torch", "functorch"):
            self.aliases[alias] = meaning
            self._note(imported.removesuffix(".*"), node)
        else:
            self.aliases.pop(alias, None)

    def visit_Import(self, node: ast.Import) -> None:
        for item in node.names:
            top = item.name.partition(".")[0]
            self._bind(item.asname or top, item.name if item.asname else top, item.name, node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for item in node.names:
            name = f"{'.' * node.level}{node.module}.{item.name}"
            self._bind(item.asname or item.name, name, name, node)

    def _visit_chain(self, node: ast.expr, is_called: bool) -> None:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            if isinstance(node.ctx, ast.Load):
                attributes.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            self.visit(node)
        elif node.id in self.aliases:
            self._note(".".join([self.aliases[node.id], *attributes]), node, is_called)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._visit_chain(node, False)

    def visit_Call(self, node: ast.Call) -> None:
        self._visit_chain(node.func, True)
        for argument in *node.args, *node.keywords:
            self.visit(argument)

    def _visit_perhaps_later(self, nodes: list[Any]) -> None:
        before, self.at_import = self.at_import, False
        for node in nodes:
            self.visit(node)
        self.at_import = before

    def visit_FunctionDef(self, node: Any) -> None:
        for decorator in node.decorator_list:
            self._visit_chain(decorator, True)
        self.visit(node.args)
        # A parameter, such as a torch.nn.Module called `nn`, hides an alias.
        names = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        hidden = {name: self.aliases.pop(name) for name in names & self.aliases.keys()}
        self._visit_perhaps_later([*filter(None, [node.returns]), *node.body])
        self.aliases |= hidden

    def visit_If(self, node: Any) -> None:
        self._visit_perhaps_later(list(ast.iter_child_nodes(node)))

    visit_AsyncFunctionDef = visit_FunctionDef
    visit_Try = visit_IfExp = visit_Lambda = visit_arg = visit_If


def _files(target: str) -> list[Path]:
    roots = [Path(target)]
    if not roots[0].exists():
        top, *inner = target.split(".")
        spec = find_spec(top) if top.isidentifier() else None
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        paths = [Path(place, *inner) for place in places]
        roots = [at for path in paths for at in {path, path.with_suffix(".py")} if at.exists()]
    files = [file for at in roots for file in (sorted(at.rglob("*.py")) if at.is_dir() else [at])]
    if not files:
        raise ValueError(f"expected Python source or an installed package, got {target!r}")
    return files


def _verdict(name: str) -> str | None:
    """"missing", "raises", or None for a name that works."""
    path, *attributes = name.split(".")
    value: Any = import_module(path)
    for attribute in attributes:
        if not isinstance(value, ModuleType | type):
            break  # What an instance has is not known until the program runs.
        path += f".{attribute}"
        if (value := getattr(value, attribute, _ABSENT)) is _ABSENT:
            return "missing"
        if path in NAMED_AS_FUNCTIONS:
            value = import_module(path)
    return "raises" if isinstance(value, Unsupported) else None


def _uses(target: str) -> Iterator[Use]:
    for file in _files(target):
        try:
            if b"torch" in (source := file.read_bytes()):
                with warnings.catch_warnings(action="ignore"):
                    (uses := _Uses(file)).visit(ast.parse(source))
                yield from uses.found
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            print(f"skipped  {file}: {error}")


def report(target: str) -> bool:
    """Print the names that `target` uses and c10 lacks or refuses. True if none is missing."""
    by_name: dict[str, list[Use]] = {}
    for use in _uses(target):
        by_name.setdefault(use.name, []).append(use)
    verdicts = {name: _verdict(name) for name in by_name}
    for kind, name in sorted((kind, name) for name, kind in verdicts.items() if kind):
        uses = by_name[name]
        fatal = [use for use in uses if use.at_import and (use.is_called or kind == "missing")]
        more = f" and {len(uses) - 1} more" * (len(uses) > 1)
        print(f"{kind:8} {name}  {(fatal or uses)[0].place}{more}{', at import' * bool(fatal)}")
    missing, raising = map(list(verdicts.values()).count, ("missing", "raises"))
    print(f"{target}: {len(verdicts)} names, {missing} missing, {raising} raise when used")
    return not missing
