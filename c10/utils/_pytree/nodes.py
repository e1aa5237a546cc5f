"""The classes that count as containers, and how each is taken apart and put together."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, NamedTuple

from c10.guts.tree import registered

Context = PyTree = DumpableContext = Any
FlattenFn = Callable[[Any], tuple[list[Any], Any]]
UnflattenFn = Callable[[Iterable[Any], Any], Any]
FlattenWithKeysFn = Callable[[Any], tuple[list[tuple[Any, Any]], Any]]
ToDumpableContextFn = Callable[[Any], Any]
FromDumpableContextFn = ToDumpableContextFn
FlattenFunc, UnflattenFunc, FlattenWithKeysFunc = FlattenFn, UnflattenFn, FlattenWithKeysFn
NO_SERIALIZED_TYPE_NAME_FOUND = "NO_SERIALIZED_TYPE_NAME_FOUND"


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: FlattenFn
    unflatten_fn: UnflattenFn
    flatten_with_keys_fn: FlattenWithKeysFn | None


class _SerializeNodeDef(NamedTuple):
    typ: Any
    serialized_type_name: str
    to_dumpable_context: ToDumpableContextFn | None
    from_dumpable_context: FromDumpableContextFn | None


SUPPORTED_NODES: dict[Any, NodeDef] = registered
SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerializeNodeDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, Any] = {}
CONSTANT_NODES: set[type] = set()


class _Record:
    """Compares, hashes and prints by its class and its one attribute."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        ((name, value),) = vars(self).items()
        return f"{type(self).__name__}({name}={value!r})"

    def __class_getitem__(cls, _: Any) -> type:
        return cls


class KeyEntry(_Record):
    """One step of a key path. `get(parent)` takes it, and `str` shows it as Python would."""

    def get(self, parent: Any) -> Any:
        return parent[next(iter(vars(self).values()))]

    def __str__(self) -> str:
        return repr(list(vars(self).values()))


class SequenceKey(KeyEntry):
    def __init__(self, idx: int) -> None:
        self.idx = idx


class MappingKey(KeyEntry):
    def __init__(self, key: Any) -> None:
        self.key = key


class GetAttrKey(KeyEntry):
    def __init__(self, name: str) -> None:
        self.name = name

    def get(self, parent: Any) -> Any:
        return getattr(parent, self.name)

    def __str__(self) -> str:
        return f".{self.name}"


class ConstantNode(_Record):
    def __init__(self, value: Any) -> None:
        self.value = value


KeyPath = tuple[KeyEntry, ...]


def _private_register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFn,
    unflatten_fn: UnflattenFn,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: ToDumpableContextFn | None = None,
    from_dumpable_context: FromDumpableContextFn | None = None,
    flatten_with_keys_fn: FlattenWithKeysFn | None = None,
) -> None:
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError(
            "register_pytree_node: expected both to_dumpable_context and from_dumpable_context "
            "or neither, got one"
        )
    name = serialized_type_name or NO_SERIALIZED_TYPE_NAME_FOUND
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    SUPPORTED_SERIALIZED_TYPES[cls] = _SerializeNodeDef(
        cls, name, to_dumpable_context, from_dumpable_context
    )
    if serialized_type_name:
        SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = cls


def register_pytree_node(
    cls: type, flatten_fn: FlattenFn, unflatten_fn: UnflattenFn, **options: Any
) -> None:
    """Make exactly this class a container, here and in `c10.func` and `c10.jit.trace`.

    `flatten_fn(x)` gives `(children, context)`, and `unflatten_fn(children, context)` gives `x`.
    Key paths need `flatten_with_keys_fn`. `treespec_dumps` needs `serialized_type_name`, and
    `to_dumpable_context` with `from_dumpable_context` unless the context is JSON.
    """
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls} is already registered as pytree node")
    _private_register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


def _deregister_pytree_node(cls: type) -> None:
    del SUPPORTED_NODES[cls]
    name = SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name
    SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(name, None)
    CONSTANT_NODES.discard(cls)


def _keyed(flatten: FlattenFn, key: Any, names: Callable[[Any, Any], Any]) -> FlattenWithKeysFn:
    """`flatten` with a key for each child, made of `names(container, context)`."""

    def flatten_with_keys(container: Any) -> tuple[list[tuple[Any, Any]], Any]:
        children, context = flatten(container)
        return list(zip(map(key, names(container, context)), children, strict=True)), context

    return flatten_with_keys


def register_dataclass(
    cls: type,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Register a class that is built from these attributes as keywords. None is not a child."""
    import dataclasses

    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls) if field.init]
        if field_names is None:
            field_names = fields
        elif {*field_names} != (wanted := {*fields} - {*(drop_field_names or ())}):
            raise ValueError(
                f"register_dataclass: expected the field_names {sorted(wanted)}, got {field_names}"
            )
    elif field_names is None:
        raise ValueError(f"register_dataclass: expected a dataclass or field_names, got {cls}")

    def flatten(instance: Any) -> tuple[list[Any], Any]:
        given = {name: x for name in field_names if (x := getattr(instance, name)) is not None}
        return [*given.values()], [[*given], [name for name in field_names if name not in given]]

    _private_register_pytree_node(
        cls,
        flatten,
        lambda children, names: cls(
            **_dict_unflatten(children, names[0]), **dict.fromkeys(names[1])
        ),
        serialized_type_name=serialized_type_name,
        flatten_with_keys_fn=_keyed(flatten, GetAttrKey, lambda _, names: names[0]),
    )


def register_constant(cls: type) -> None:
    """Make the instances of a class part of a tree's structure, with no leaves."""
    if cls.__eq__ is object.__eq__ or cls.__hash__ is None:  # type: ignore[comparison-overlap]
        raise TypeError(f"register_constant: expected its own __eq__ and a __hash__, got {cls}")

    def flatten(value: Any) -> tuple[list[Any], Any]:
        return [], ConstantNode(value)

    _private_register_pytree_node(
        cls, flatten, lambda _, held: held.value, flatten_with_keys_fn=flatten
    )
    CONSTANT_NODES.add(cls)


def is_constant_class(cls: Any) -> bool:
    return isinstance(cls, type) and cls in CONSTANT_NODES


def is_namedtuple_class(cls: Any) -> bool:
    has_fields = isinstance(getattr(cls, "_fields", None), tuple)
    return has_fields and isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_make")


def is_structseq_class(cls: Any) -> bool:
    is_tuple = isinstance(cls, type) and cls.__bases__ == (tuple,)
    return is_tuple and hasattr(cls, "n_sequence_fields")


def is_namedtuple_instance(obj: Any) -> bool:
    return is_namedtuple_class(type(obj))


def is_structseq_instance(obj: Any) -> bool:
    return is_structseq_class(type(obj))


def is_namedtuple(obj: Any) -> bool:
    return is_namedtuple_class(obj) or is_namedtuple_instance(obj)


def is_structseq(obj: Any) -> bool:
    return is_structseq_class(obj) or is_structseq_instance(obj)


def _get_node_type(tree: Any) -> Any:
    """The key of `SUPPORTED_NODES` for a value. All named tuples share one."""
    return namedtuple if isinstance(tree, tuple) and is_namedtuple_instance(tree) else type(tree)


# The built-in containers. Packages reuse the functions for lists and dicts, under these names.


def _list_flatten(items: Any) -> tuple[list[Any], Any]:
    return list(items), None


def _list_unflatten(children: Iterable[Any], context: Any) -> list[Any]:
    return list(children)


def _dict_flatten(mapping: Any) -> tuple[list[Any], Any]:
    return list(mapping.values()), list(mapping.keys())


def _dict_unflatten(children: Iterable[Any], context: Any) -> dict[Any, Any]:
    return dict(zip(context, children, strict=True))


def _factory_to_json(context: Any) -> dict[str, Any]:
    factory, keys = context
    return {
        "default_factory_module": factory.__module__,
        "default_factory_name": factory.__qualname__,
        "dict_context": keys,
    }


def _factory_from_json(dumped: dict[str, Any]) -> list[Any]:
    module = import_module(dumped["default_factory_module"])
    return [getattr(module, dumped["default_factory_name"]), dumped["dict_context"]]


def serialized_name(cls: Any) -> str:
    entry = SUPPORTED_SERIALIZED_TYPES.get(cls)
    if entry is None or entry.serialized_type_name == NO_SERIALIZED_TYPE_NAME_FOUND:
        raise NotImplementedError(
            f"treespec_dumps: expected a class registered with a serialized_type_name, got {cls}"
        )
    return entry.serialized_type_name


def class_named(name: str) -> Any:
    if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(f"treespec_loads: expected a registered name, got {name!r}")
    return SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _register_namedtuple(cls: Any, *, serialized_type_name: str) -> None:
    """Name a class of named tuples, so that specs which hold it can be dumped."""

    def flatten(fields: Any) -> tuple[list[Any], Any]:
        return list(fields), type(fields)

    _private_register_pytree_node(
        cls,
        flatten,
        lambda children, kind: kind._make(children),
        serialized_type_name=serialized_type_name,
        to_dumpable_context=serialized_name,
        from_dumpable_context=class_named,
        flatten_with_keys_fn=_keyed(flatten, GetAttrKey, lambda _, kind: kind._fields),
    )


def _register_builtin(cls: Any, flatten: Any, unflatten: Any, **options: Any) -> Any:
    if issubclass(cls, dict):
        with_keys = _keyed(flatten, MappingKey, lambda mapping, _: mapping)
    else:
        with_keys = _keyed(flatten, SequenceKey, lambda items, _: range(len(items)))
    name = f"{cls.__module__}.{cls.__name__}"
    register_pytree_node(
        cls, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=with_keys,
        **options,
    )  # fmt: skip
    return with_keys


_register_namedtuple(namedtuple, serialized_type_name="collections.namedtuple")
_list_flatten_with_keys = _register_builtin(list, _list_flatten, _list_unflatten)
_dict_flatten_with_keys = _register_builtin(dict, _dict_flatten, _dict_unflatten)
_register_builtin(tuple, _list_flatten, lambda children, _: tuple(children))
_register_builtin(OrderedDict, _dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts)))
_register_builtin(deque, lambda items: (list(items), items.maxlen), deque)
_register_builtin(
    defaultdict,
    lambda mapping: (list(mapping.values()), [mapping.default_factory, list(mapping)]),
    lambda children, context: defaultdict(context[0], _dict_unflatten(children, context[1])),
    to_dumpable_context=_factory_to_json,
    from_dumpable_context=_factory_from_json,
)
STANDARD_DICT_TYPES = frozenset([dict, OrderedDict, defaultdict])
BUILTIN_TYPES = frozenset(SUPPORTED_NODES)
