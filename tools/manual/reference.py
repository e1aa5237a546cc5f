"""The API reference by topic, as Markdown, from the op declarations and the docstrings."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from textwrap import dedent
from types import ModuleType
from typing import Any

from c10.op.dispatch import Op

import c10
from c10.op.table import FUNCTION, INPLACE, LINALG, METHOD, NN, OUT, TOPICS

# Each page's title, with what it lists: the ops of a folder of c10/op/, and modules' public names.
OPS = {
    "Creating tensors": "create",
    "Copies and properties": "tensor",
    "Shapes and views": "shape",
    "Indexing": "index",
    "Elementwise ops": "elementwise c10.special",
    "Reductions and sorting": "reduce",
    "Linear algebra": "linalg c10.linalg",
    "Complex parts": "complex",
    "Fourier transforms": "spectral c10.fft c10.signal.windows",
    "Neural network ops": "nn c10.nn.functional",
}
MODULES = {
    "Tensor and top level": "c10",
    "Modules": "c10.nn",
    "Tools for modules": "c10.nn.init c10.nn.utils c10.nn.utils.rnn",
    "Optimisers": "c10.optim c10.optim.lr_scheduler c10.optim.swa_utils c10.amp",
    "Gradients and transforms": "c10.autograd c10.autograd.forward_ad c10.autograd.graph c10.func",
    "Distributions": "c10.distributions",
    "Data and files": "c10.utils.data c10.serialization c10.random c10.quasirandom",
    "Graphs and export": "c10.jit c10.lazy c10.export c10.onnx c10.ao.quantization",
    "Devices": "c10.cpu c10.cuda c10.backend",
    "Extending and testing": "c10.library c10.overrides c10.profiler c10.testing",
}
PAGES = {"Ops": OPS, "Classes and functions": MODULES}
PREAMBLE = "`t` is a tensor, `nn` is `c10.nn`, and `F` is `c10.nn.functional`."


def path_of(title: str) -> str:
    return f"api/{title.lower().replace(' ', '-')}.md"


def prose(text: str) -> str:
    """Plain text as Markdown. Outside backquotes, `*` and `<` are only themselves."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def documentation(subject: Any) -> str:
    """A docstring as Markdown, with the sections of the long help set out."""
    text = inspect.cleandoc(subject.__doc__ or "")
    summary, *rest = re.split(r"^(Args|Shape|Example):\n", text, flags=re.MULTILINE)
    blocks = [
        block if block.startswith("    ") else prose(block) for block in summary.split("\n\n")
    ]
    for heading, body in zip(rest[::2], map(dedent, rest[1::2]), strict=True):
        if heading == "Args":
            blocks.append(re.sub(r"^(\S[^:]*):", r"- `\1`:", prose(body), flags=re.MULTILINE))
        elif heading == "Shape":
            blocks.append(f"**Shape.** {prose(body)}")
        else:
            blocks.append(f"```pycon\n{body.strip()}\n```")
    return "\n\n".join(blocks).replace("`\\*", "`*")


def call_of(name: str, subject: Any, is_method: bool = False) -> str:
    """The name with its parameters, less their annotations."""
    try:
        parameters = list(inspect.signature(subject).parameters.values())[is_method:]
    except (TypeError, ValueError):  # a property, or a compiled class
        return name
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return name + re.sub(r"<[^>]*>", "...", str(inspect.Signature(bare)))


def entry(name: str, subject: Any, level: int = 3, is_method: bool = False) -> str:
    call = f"```{{.python .signature}}\n{call_of(name, subject, is_method)}\n```"
    heading = name.removeprefix("c10.").replace("_", r"\_")
    return f"{'#' * level} {heading}\n\n{call}\n\n{documentation(subject)}\n"


def op_entry(op: Op) -> str:
    prefixes = {LINALG: "c10.linalg.", FUNCTION: "c10.", NN: "F.", METHOD: "t."}
    base = op.name.removeprefix("linalg_") if op.forms & LINALG else op.name
    name, *others = [prefix + base for flag, prefix in prefixes.items() if op.forms & flag]
    others += [f"{base}_"] * bool(op.forms & INPLACE) + ["out="] * bool(op.forms & OUT)
    also = ", ".join(f"`{other}`" for other in [*others, *op.aliases])
    return entry(name, op, is_method=name.startswith("t.")) + f"\nAlso: {also}.\n" * bool(also)


def is_public_op(value: Any) -> bool:
    return isinstance(value, Op) and bool(value.forms & (FUNCTION | METHOD | NN | LINALG))


def place_of(op: Op) -> list[str]:
    """The topic and the file that declare an op."""
    module = op.body.__module__
    if module.split(".")[2] not in TOPICS:  # It has no body of its own, as after `unary("exp")`.
        files = [
            name for name in sys.modules if re.match(rf"c10\.op\.({'|'.join(TOPICS)})\.", name)
        ]
        module = min(file for file in files if vars(sys.modules[file]).get(op.name) is op)
    return [part.lstrip("_") for part in module.split(".")[2:4]]


def op_entries(topic: str) -> Iterator[str]:
    ops = [op for op in c10.op.declared() if op.is_built_in and is_public_op(op)]
    ops = [op for op in ops if place_of(op)[0] == topic]
    for file in sorted({place_of(op)[1] for op in ops}):
        yield f"## {file.replace('_', ' ').capitalize()}\n"
        yield from map(op_entry, sorted((o for o in ops if place_of(o)[1] == file), key=str))


def method_entries(name: str, cls: type) -> Iterator[str]:
    """The documented methods of a class, with those that it has from bases that are not public."""
    module = import_module(cls.__module__.rpartition(".")[0] or "c10")
    public = [base for base in cls.__mro__[1:] if vars(module).get(base.__name__) is base]
    inherited = {attribute for base in public for attribute in dir(base)}
    for attribute in dir(cls):
        member = getattr(cls, attribute, None)
        is_method = inspect.isroutine(member)
        is_own = attribute in vars(cls) or attribute not in inherited
        if attribute[0] != "_" and is_own and not isinstance(member, Op):
            owner = getattr(member, "__objclass__", member)
            is_of_c10 = str(getattr(owner, "__module__", "c10")).startswith("c10")
            if (is_method or inspect.isdatadescriptor(member)) and is_of_c10 and member.__doc__:
                is_bound = inspect.ismethod(member)
                yield entry(f"{name}.{attribute}", member, 4, is_method and not is_bound)


def module_entries(module: ModuleType, seen: set[int]) -> Iterator[str]:
    yield f"## {module.__name__}\n\n{documentation(module)}\n"
    prefix = module.__name__.replace("c10.nn.functional", "F")
    for name in sorted(public_names(module), key=str.lower):
        value = getattr(module, name, None)
        is_of_c10 = str(getattr(value, "__module__", "")).startswith("c10")
        if not (callable(value) and is_of_c10) or id(value) in seen:
            continue
        if not (isinstance(value, Op) and is_public_op(value.functional or value)):
            seen.add(id(value))
            yield entry(f"{prefix}.{name}", value)
            if isinstance(value, type):
                yield from method_entries(name, value)
        elif not has_entry(prefix, name, value.functional or value):
            yield entry(f"{prefix}.{name}", value)


def has_entry(prefix: str, name: str, op: Op) -> bool:
    """Whether the op's own entry, on the page of its topic, lists this spelling."""
    names = {op.name, op.name.removeprefix("linalg_"), *op.aliases}
    return prefix in ("c10", "F", "c10.linalg") and not names.isdisjoint([name, name.rstrip("_")])


def public_names(module: ModuleType) -> set[str]:
    """What a module defines, or imports with `as`. Its other imports are for its own use."""
    if "__all__" in vars(module):
        return set(module.__all__)
    imports = [n for n in ast.parse(inspect.getsource(module)).body if type(n) is ast.ImportFrom]
    used = {alias.name for node in imports for alias in node.names if alias.asname is None}
    return {name for name in dir(module) if name[0] != "_"} - used


def pages() -> dict[str, str]:
    """The Markdown of each page, by its path."""
    found = {}
    seen: set[int] = set()
    for title, sources in (OPS | MODULES).items():
        texts = [f"# {title}\n\n{PREAMBLE}\n"]
        for source in sources.split():
            is_module = source.startswith("c10")
            texts += (
                module_entries(import_module(source), seen) if is_module else op_entries(source)
            )
        found[path_of(title)] = "\n".join(texts)
    return found
