"""Running a graph."""

from __future__ import annotations

from operator import attrgetter, itemgetter
from typing import Any

from c10 import Tensor
from c10.as_torch.fx.graph import Graph, Node, map_arg
from c10.nn import Module, Parameter


def _assign(module: Module, target: str, value: Any) -> None:
    *path, name = target.split(".")
    for step in path:
        if not hasattr(module, step):
            module.add_module(step, Module())
        module = getattr(module, step)
    if getattr(module, name, None) is value:
        return
    if isinstance(value, Tensor) and not isinstance(value, Parameter):
        module.register_buffer(name, value)
    else:
        setattr(module, name, value)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    _assign(to_module, target, attrgetter(target)(from_module))


class GraphModule(Module):
    """Runs `graph`, with the modules and tensors that it names taken from `root`."""

    def __init__(self, root: Any, graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        self.graph, self.training = graph, getattr(root, "training", True)
        self.meta: dict[str, Any] = {}
        for node in graph.nodes:
            if node.op in ("get_attr", "call_module"):
                take = itemgetter if isinstance(root, dict) else attrgetter
                _assign(self, node.target, take(node.target)(root))

    def recompile(self) -> None:
        """Each call reads the graph afresh."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return Interpreter(self).run(*args, **kwargs)


class Interpreter:
    """Runs a GraphModule node by node. A subclass overrides `run_node` or the method of an op."""

    def __init__(self, module: Any, garbage_collect_values: bool = True, graph: Any = None) -> None:
        self.module, self.graph = module, module.graph if graph is None else graph
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self.env, self.args_iter, self._keywords = {}, iter(args), kwargs
        nodes = self.graph._nodes
        inputs = [node.target for node in nodes if node.op == "placeholder"]
        if len(args) > len(inputs) or kwargs.keys() - inputs[len(args) :]:
            raise TypeError(f"forward: expected {inputs}, got {len(args)} values and {[*kwargs]}")
        self._uses_left = {node: len(node.users) for node in nodes}
        for node in nodes:
            self.env[node] = self.run_node(node)
            if node.op == "output":
                return self.env[node]
            for given in node.all_input_nodes if self.garbage_collect_values else ():
                self._uses_left[given] -= 1
                if not self._uses_left[given]:
                    del self.env[given]
        return None

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Any, Any]:
        value = self.env.__getitem__
        return tuple(map_arg(n.args, value)), map_arg(n.kwargs, value) if n.kwargs else {}

    def fetch_attr(self, target: str) -> Any:
        return attrgetter(target)(self.module)

    def placeholder(self, target: str, args: Any, kwargs: Any) -> Any:
        for value in self.args_iter:
            return value
        if not (args or target in self._keywords):
            raise TypeError(f"forward: expected a value for {target}")
        return self._keywords.get(target, *args)

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: str, args: Any, kwargs: Any) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: str, args: Any, kwargs: Any) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: str, args: Any, kwargs: Any) -> Any:
        return args[0]
