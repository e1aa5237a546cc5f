"""Building a graph by calling code with proxies, which record what is done to them."""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, NoReturn

from c10 import Tensor
from c10.as_torch.fx.graph import Graph, Node, map_aggregate
from c10.as_torch.fx.patching import _Patcher
from c10.as_torch.fx.running import GraphModule
from c10.as_torch.scripting import wrapped
from c10.nn import Module, Sequential


class TraceError(ValueError):
    pass


def _record(function: Any, args: Any, kwargs: Any) -> Any:
    """A proxy for the call if any argument is one, and otherwise the call's result."""
    proxies: list[Proxy] = []
    map_aggregate((args, kwargs), lambda leaf: isinstance(leaf, Proxy) and proxies.append(leaf))  # type: ignore[func-returns-value]
    if not proxies:
        return function(*args, **kwargs)
    return proxies[0].tracer.create_proxy("call_function", function, args, kwargs)


class GraphAppendingTracer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def create_arg(self, a: Any) -> Any:
        return map_aggregate(a, lambda leaf: leaf.node if isinstance(leaf, Proxy) else leaf)

    def create_proxy(
        self, kind: str, target: Any, args: Any, kwargs: Any, name: Any = None,
        type_expr: Any = None,
    ) -> Proxy:  # fmt: skip
        given = self.create_arg(args), self.create_arg(kwargs)
        return Proxy(self.graph.create_node(kind, target, *given, name), self)


class Proxy:
    """Stands for the value of a node."""

    def __init__(self, node: Node, tracer: Any = None) -> None:
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "einsum" and isinstance(args[-1], list | tuple) and len(args) == 2:
            args = args[0], *args[1]  # Graph passes expect each operand as an argument.
        return _record(func, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Attribute(self.tracer, "call_function", getattr, (self, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Proxy]:
        """Only for `a, b = proxy`, where the bytecode has the count."""
        frame = sys._getframe(1)
        steps = [at for at in dis.get_instructions(frame.f_code) if at.offset <= frame.f_lasti]
        if steps[-1].opname != "UNPACK_SEQUENCE":
            self.__bool__()
        return (_record(operator.getitem, (self, n), {}) for n in range(steps[-1].argval))

    def __bool__(self) -> NoReturn:
        raise TraceError("symbolic tracing: a traced value can't decide a branch, loop or length")

    __len__, __hash__ = __bool__, object.__hash__


def _operator(function: Any, order: int) -> Any:
    return lambda *operands: _record(function, operands[::order], {})


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER = "eq ne lt le gt ge neg pos abs invert getitem setitem"
for _name in f"{_BINARY} {_OTHER}".split():
    setattr(Proxy, f"__{_name}__", _operator(getattr(operator, f"__{_name}__"), 1))
for _name in _BINARY.split():
    setattr(Proxy, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), -1))


class _Attribute(Proxy):
    """A proxy for `x.name`. It gets a node once its value is used; a call records a method."""

    def __init__(self, tracer: Any, kind: str, target: Any, args: Any) -> None:
        self.tracer, self._call = tracer, (kind, target, args)

    def __getattr__(self, name: str) -> Any:
        if name != "node":
            return super().__getattr__(name)
        self.node = self.tracer.create_proxy(*self._call, {}).node
        return self.node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        owner, name = self._call[2]
        return self.tracer.create_proxy("call_method", name, (owner, *args), kwargs)


class Tracer(GraphAppendingTracer):
    """Traces down to the layers of `torch.nn`. No other thread may call modules meanwhile."""

    root: Module

    def __init__(self, autowrap_modules: Any = (), autowrap_functions: Any = ()) -> None:
        self._autowrap_search, self._functions = [*autowrap_modules], [*autowrap_functions]
        members = (value for module in autowrap_modules for value in vars(module).values())
        self._autowrap_function_ids = {*map(id, members), *map(id, self._functions)}

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        return type(m).__module__.startswith("torch.nn") and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        if id(mod) not in self._paths:
            raise NameError(f"symbolic tracing: a {type(mod).__name__} is not a submodule")
        return self._paths[id(mod)]

    def call_module(self, m: Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.is_leaf_module(m, path := self.path_of_module(m)):
            return self.create_proxy("call_module", path, args, kwargs)
        return forward(*args, **kwargs)

    def _as_attribute(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) not in self._paths:
            names = (f"_tensor_constant{n}" for n in range(sys.maxsize))
            self._paths[id(leaf)] = next(name for name in names if not hasattr(self.root, name))
            vars(self.root)[self._paths[id(leaf)]] = leaf
        return self.graph.create_node("get_attr", self._paths[id(leaf)])

    def create_arg(self, a: Any) -> Any:
        return map_aggregate(super().create_arg(a), self._as_attribute)

    def create_node(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Node:
        return self.graph.create_node(kind, target, *args, **kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: Any) -> Any:
        """`create_args_for_root` has already put proxies in the place of parameters."""
        return attr_val

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        """A function to call, during which parameters are proxies, and a list of its arguments."""
        members = *self.root.named_modules(), *self.root.named_buffers()
        self._paths: dict[int, str] = {id(member): path for path, member in members}
        args, kwargs = [self.root] * is_module, {}
        for name, given in [*inspect.signature(root_fn).parameters.items()][is_module:]:
            if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
                raise TraceError(f"symbolic tracing: expected named parameters, got {given}")
            default = () if given.default is given.empty else (given.default,)
            proxy = self.create_proxy("placeholder", name, default, {})
            proxy.node.type = None if given.annotation is given.empty else given.annotation
            value = (concrete_args or {}).get(name, proxy)
            kwargs.update({name: value}) if given.kind is given.KEYWORD_ONLY else args.append(value)

        @wraps(root_fn)
        def call(*args: Any) -> Any:
            with _Patcher() as patcher:
                for path, _ in list(self.root.named_parameters(remove_duplicate=False)):
                    owner, _, name = path.rpartition(".")
                    proxy = _Attribute(self, "get_attr", path, ())
                    patcher.patch(vars(self.root.get_submodule(owner)), name, proxy)
                return root_fn(*args, **kwargs)

        return call, args

    def trace(self, root: Any, concrete_args: dict[str, Any] | None = None) -> Graph:
        is_module = isinstance(root, Module)
        self.root, function = (root, type(root).forward) if is_module else (Module(), root)
        self.graph = Graph(tracer_cls=type(self))
        function, args = self.create_args_for_root(function, is_module, concrete_args)
        usual = Module.__call__

        def call(m: Module, *args: Any, **kwargs: Any) -> Any:
            return self.call_module(m, partial(usual, m), args, kwargs)

        with _Patcher() as patcher:
            patcher.patch_method(Module, "__call__", call)
            _patch_wrapped_functions(patcher)
            spaces = [each.__globals__ for each in self._functions]
            for space in *spaces, *(module.__dict__ for module in self._autowrap_search):
                _autowrap_check(patcher, space, self._autowrap_function_ids)
            self.graph.output(self.create_arg(function(*args)))
        return self.graph


def _record_calls(patcher: _Patcher, space: dict[str, Any], name: str) -> None:
    function = space.get(name, len if name == "len" else None)
    if inspect.isroutine(function) and not hasattr(function, "_is_recording"):

        def record(*args: Any, **kwargs: Any) -> Any:
            return _record(function, args, kwargs)

        record._is_recording = True  # type: ignore[attr-defined]
        patcher.patch(space, name, record)


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    for space, name in wrapped:
        _record_calls(patcher, space, name)


def _autowrap_check(patcher: _Patcher, frame_dict: dict[str, Any], function_ids: set[int]) -> None:
    """Record the calls of those functions in a namespace that have one of the ids."""
    for name, value in list(frame_dict.items()):
        if id(value) in function_ids and name[0] != "_":
            _record_calls(patcher, frame_dict, name)


def symbolic_trace(root: Any, concrete_args: dict[str, Any] | None = None) -> GraphModule:
    graph = (tracer := Tracer()).trace(root, concrete_args)
    return GraphModule(tracer.root, graph)
