"""Every declared op by name, and the public forms that follow from a declaration."""

from __future__ import annotations

from importlib import import_module
from types import SimpleNamespace

from c10._tensor import Tensor, fill_slot, install
from c10.guts.checks import check
from c10.guts.compiled import modules_of
from c10.guts.naming import borrowed
from c10.op.deferred import DEFERRED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from inspect import Signature
    from typing import Any

    from c10.op.dispatch import Op

# The flags of base.pxd.
FUNCTION, METHOD, INPLACE, OUT, FACTORY, NN, LINALG = (1 << bit for bit in range(7))
ALL_FORMS = FUNCTION | METHOD | INPLACE | OUT

IN_TABLE = 0  # in DEFERRED, stands for the names in `ops`


class _Table(SimpleNamespace):
    """Its class attributes stand in for the ops that have yet to load."""


# Definitions reach each other as `ops.name`, so the order of declaration does not matter.
ops = _Table()

TOPICS = (
    "tensor", "create", "shape", "index", "elementwise", "complex", "reduce", "linalg", "nn",
    "spectral",
)  # fmt: skip

# These files load on first use, like those whose names start with an underscore.
LATE_FILES = (
    "elementwise.incomplete_gamma", "linalg.contract", "linalg.determinant", "linalg.distance",
    "linalg.eig_svd", "linalg.factorize", "linalg.matrix_functions", "linalg.shape_rules",
    "linalg.solve", "nn.conv", "nn.pool", "nn.quantized", "nn.resample", "nn.rnn",
    "nn.sliding_window", "reduce.search", "shape.grid", "spectral.fft",
)  # fmt: skip

_result_types: dict[str, type] = {}
# For ops that have yet to load, the arguments of each `announce_kernel`.
_announced: dict[str, list[tuple[int, str]]] = {}
# The modules of ops that load on first use, until `declared` imports them all.
_waiting: list[str] = []


def import_topics(package: str, but: Container[str] = ()) -> None:
    """Import the modules in each topic's folder, except those given as "topic.file"."""
    for topic in TOPICS:
        for file in modules_of(import_module(f"{package}.{topic}").__name__):
            name = f"{topic}.{file}"
            if not file.startswith(("_", ".")) and name not in but:
                import_module(f"{package}.{name}")


class _DeferredMethod:
    """Stands in for a method of Tensor until it is looked up. Its module then replaces it."""

    def __init__(self, name: str, module: str) -> None:
        self.name, self.module = name, module

    def __get__(self, instance: object, owner: type) -> object:
        import_module(self.module)
        return vars(Tensor)[self.name].__get__(instance, owner)


class _DeferredOp(_DeferredMethod):
    """The same for an entry of `ops`."""

    def __get__(self, instance: object, owner: type) -> object:
        import_module(self.module)
        if self.name not in vars(ops):
            raise AttributeError(f"the op {self.name} is used before its declaration")
        return vars(ops)[self.name]


def announce_kernel(name: str, type_id: int, module: str) -> None:
    """`Op.announce_kernel`, which does not make the op load."""
    if name in vars(ops):
        vars(ops)[name].announce_kernel(type_id, module)
    else:
        _announced.setdefault(name, []).append((type_id, module))


def deferred_names(form: int) -> dict[str, str]:
    """The names in a form's namespace whose ops load on first use, each with its module."""
    return {
        name: module for module, forms in DEFERRED.items() for name in forms.get(form, "").split()
    }


def offer_deferred() -> None:
    """Make the ops that load on first use reachable as methods, by name and through `declared`."""
    _waiting.extend(DEFERRED)
    for name, module in deferred_names(METHOD).items():
        install(name, _DeferredMethod(name, module))
    for name in ("__torch_function__", "as_subclass", "_make_subclass"):
        install(name, _DeferredMethod(name, "c10.op.tensor._subclassing"))
    for name, module in deferred_names(IN_TABLE).items():
        setattr(_Table, name, _DeferredOp(name, module))


def on_first_use(namespace: dict[str, Any], sources: dict[str, str], form: int = 0) -> None:
    """Give a module names to import when first used, each from "module" or "module:name".

    With a form, it also gets that namespace's ops that load on first use.
    """
    deferred = deferred_names(form) if form else {}

    def load(name: str) -> object:
        if name in deferred:
            import_module(deferred[name])
            return namespace.setdefault(name, exported(form)[name])
        if name == "__all__" and form:  # `import *` takes every op, loaded or not.
            renamed = [key for key in sources if sources[key].partition(":")[0] in DEFERRED]
            return [key for key in {*namespace, *deferred, *renamed} if not key.startswith("_")]
        if name not in sources:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module, _, attribute = sources[name].partition(":")
        found = import_module(module)
        namespace[name] = getattr(found, attribute) if attribute else found
        return namespace[name]

    namespace.update(__getattr__=load, __dir__=lambda: sorted({*namespace, *sources, *deferred}))


def publish(op: Op) -> None:
    """Enter a new op in the table and put its methods and operators on Tensor."""
    is_late = getattr(op.body, "__module__", None) in DEFERRED
    is_taken = op.name in vars(ops) or (not is_late and op.name in vars(_Table))
    check(not is_taken, "{}: expected a new op name, got one that is taken", op.name)
    for announcement in _announced.pop(op.name, ()):
        op.announce_kernel(*announcement)
    for name, form in spellings(op):
        if is_late:
            form.is_built_in = True
        if name in (op.name, f"{op.name}_"):
            setattr(ops, name, form)
        if op.forms & METHOD:
            install(name, form)
    if op.operator:
        fill_slot(op.operator, op)
        if op.forms & INPLACE and op.operator not in _WITHOUT_IN_PLACE_OPERATOR:
            fill_slot(f"i{op.operator}", op.in_place)


_WITHOUT_IN_PLACE_OPERATOR = {"lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"}


def spellings(op: Op) -> list[tuple[str, Op]]:
    """Each public name of an op, with the form that it stands for."""
    names = [op.name, *op.aliases]
    found = [(name, op) for name in names]
    if op.forms & INPLACE:
        found += [(f"{name}_", op.in_place) for name in names]
    return found


def declared() -> list[Op]:
    """Every op, without the in-place forms. It imports those that load on first use."""
    for module in tuple(_waiting):
        import_module(module)
    _waiting.clear()
    return loaded()


def loaded() -> list[Op]:
    """The ops declared so far, without the in-place forms."""
    return [op for op in vars(ops).values() if op.functional is None]


def exported(form: int) -> dict[str, Op]:
    """The loaded contents of the namespace of a form: FUNCTION, NN or LINALG."""
    prefix = "linalg_" if form == LINALG else ""
    return {
        name.removeprefix(prefix): spelled
        for op in loaded()
        if op.forms & form
        for name, spelled in spellings(op)
    }


def find_op(name: str) -> Op:
    """The op with this name. Pickles call this, and may give a name that the op once had."""
    if name not in vars(ops) and name not in deferred_names(IN_TABLE):
        from c10.op._former_names import RENAMED

        if name in RENAMED:
            return find_op(RENAMED[name])
        raise ValueError(f"expected the name of an op, got {name!r}")
    return getattr(ops, name)


def find_spelling(name: str, caller: str) -> Op:
    """The op that has this name or alias, or once had the name. The error suggests another."""
    if name in vars(ops) or name in deferred_names(IN_TABLE):
        return getattr(ops, name)
    named = {spelling: form for op in declared() for spelling, form in spellings(op)}
    if name not in named:
        from difflib import get_close_matches

        from c10.op._former_names import RENAMED

        if name in RENAMED:
            return find_op(name)
        hint = "".join(f"; is it {near!r}?" for near in get_close_matches(name, named, 1))
        raise ValueError(f"{caller}: expected the name of an op, got {name!r}{hint}")
    return named[name]


def result_type_named(name: str, fields: tuple[str, ...]) -> type:
    """The named tuple that an op returns."""
    from collections import namedtuple

    name = name.removesuffix("_dim")  # the overload of max and its like that takes a dim
    if name not in _result_types:
        base = namedtuple(name, fields)  # type: ignore[misc]
        members = {
            "__slots__": (),
            "__module__": "c10.return_types",
            "__repr__": _show_results,
            "__new__": _new_results,
            "__reduce__": _reduce_results,
        }
        _result_types[name] = type(name, (base,), members)
    return _result_types[name]


def _new_results(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's class takes its fields as one sequence, and from a pickle an empty dict too."""
    is_packed = all(type(rest) is dict and not rest for rest in args[1:])
    if is_packed and args and isinstance(args[0], tuple | list) and not kwargs:
        args = tuple(args[0])
    return cls.__base__.__new__(cls, *args, **kwargs)


def _reduce_results(results: Any) -> tuple[Any, ...]:
    cls = type(results)
    if not borrowed:
        return _restore_results, (cls.__name__, cls._fields, tuple(results))
    cls.__module__, borrowed["torch.return_types"] = "torch.return_types", "c10.return_types"
    return cls, (tuple(results), {})


def _show_results(results: Any) -> str:
    fields = ",\n".join(f"{field}={value!r}" for field, value in results._asdict().items())
    return f"{Tensor.__module__}.return_types.{type(results).__name__}(\n{fields})"


def _restore_results(name: str, fields: tuple[str, ...], results: tuple[Any, ...]) -> Any:
    return result_type_named(name, fields)(*results)


def describe_signature(op: Op) -> Signature:
    """What `inspect.signature` shows for an op."""
    from inspect import Parameter, Signature

    signature = op.public_signature
    parameters = []
    for index, name in enumerate(signature.names):
        by_position = index < signature.positional
        kind = Parameter.POSITIONAL_OR_KEYWORD if by_position else Parameter.KEYWORD_ONLY
        default = signature.defaults.get(name, Parameter.empty)
        annotation = signature.annotations[index]
        parameters.append(Parameter(name, kind, default=default, annotation=annotation))
    if op.forms & OUT:
        parameters.append(Parameter("out", Parameter.KEYWORD_ONLY, default=None))
    if op.forms & FACTORY:
        parameters.append(Parameter("requires_grad", Parameter.KEYWORD_ONLY, default=False))
    return Signature(parameters)
