"""The code that a trace can account for without watching it: c10's core, and pure C code.

"Pure" means that a call depends only on its arguments, and changes nothing but them.
"""

from __future__ import annotations

import sys
from enum import Enum
from functools import lru_cache

from c10.guts.naming import own_module


class Origin(Enum):
    CORE = "c10 code whose every effect reaches the tracer, as an op or an announcement"
    MODELS = "c10's Python over ops, which keeps its state where a program would"
    SERVICES = "the rest of c10, such as backends and file readers"
    STANDARD = "the standard library, and NumPy"
    PROGRAM = "anything else"


_CORE = frozenset([
    "_tensor", "amp.autocast_mode", "autograd", "func", "guts", "interop.ndarray", "ir", "jit",
    "lazy.compiling", "lazy.deferring", "linalg", "op", "overrides", "return_types", "special",
])  # fmt: skip
_MODELS = frozenset(["as_torch", "distributions", "nn", "optim", "random", "utils"])


@lru_cache(maxsize=4096)
def origin_of(module: str) -> Origin:
    """Whose code the module of this name holds."""
    package, *rest = own_module(module).split(".")
    if package != "c10":
        is_standard = package in sys.stdlib_module_names or package == "numpy"
        is_standard |= package.startswith("namedtuple_")  # the globals of a generated method
        return Origin.STANDARD if is_standard else Origin.PROGRAM
    if not rest or rest[0] in _CORE or ".".join(rest[:2]) in _CORE:
        return Origin.CORE
    return Origin.MODELS if rest[0] in _MODELS else Origin.SERVICES


def _qualified(names: dict[str, str]) -> frozenset[str]:
    return frozenset(f"{module}.{name}" for module, text in names.items() for name in text.split())


# Every function and class that these modules define in C is pure.
_PURE_MODULES = frozenset([
    "_bisect", "_functools", "_heapq", "_operator", "_typing", "cmath", "functools", "itertools",
    "math", "math.integer", "operator", "typing",
])  # fmt: skip
_PURE = _qualified({
    "builtins": """
        abs all any ascii bin callable chr divmod format hash hex isinstance issubclass iter len
        locals max min next oct ord pow repr round sorted sum
        NoneType NotImplementedType bool bytearray bytes cell classmethod code complex dict
        dict_items dict_keys dict_values ellipsis enumerate filter float frozendict frozenset
        function int list map mappingproxy memoryview method module object property range reversed
        sentinel set slice staticmethod str super tuple type zip builtin_function_or_method
        classmethod_descriptor getset_descriptor member_descriptor method-wrapper method_descriptor
        wrapper_descriptor
    """,
    "_abc": "_abc_data _abc_instancecheck _abc_subclasscheck",
    "_collections": "_count_elements _tuplegetter",
    "_contextvars": "ContextVar",
    "_thread": "_local",
    "array": "array",
    "collections": "OrderedDict _tuplegetter defaultdict deque",
    "re": "Pattern",
    "sys": "intern version_info",
    "types": "GenericAlias SimpleNamespace UnionType",
    "weakref": "ReferenceType",
    "numpy": """
        _ArrayFunctionDispatcher _DTypeMeta arange array asanyarray asarray ascontiguousarray dtype
        empty ndarray promote_types ufunc zeros
    """,
})  # fmt: skip


def is_pure(module: str, name: str) -> bool:
    """Whether the function or class of this name, written in C, is known to be pure."""
    return (
        f"{module}.{name}" in _PURE
        or module in _PURE_MODULES
        or module == "numpy.dtypes"
        or origin_of(module) is Origin.CORE
    )


# Attributes of pure classes, and functions of the core, that are the exception: they lead to state
# that no namespace shows, or change it with no op.
UNACCOUNTED_NAMES = frozenset([
    "__builtins__", "__closure__", "__globals__", "__subclasses__", "ag_frame", "cr_frame",
    "gi_frame", "tb_frame", "cache_clear", "cache_info",
    "ctypes", "dump", "tofile",
    "_grad", "_grad_fn", "output_nr",
    "_base", "_version", "get_impl", "grad_fn", "release_impl", "untyped_storage",
    "use_count", "draw_count", "initial_seed", "get_printoptions", "printoptions",
    "set_printoptions",
])  # fmt: skip
# Code that uses one of these may read or write attributes whose names it does not spell out.
REFLECTIVE_NAMES = frozenset([
    "__delattr__", "__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__",
    "__setattr__", "attrgetter", "format", "format_map", "methodcaller",
])  # fmt: skip
