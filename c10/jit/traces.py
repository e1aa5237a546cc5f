"""A recorded graph, with what its replay has to know beyond the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled
from c10.guts.checks import InternalError
from c10.ir.graph import Graph
from c10.ir.guards import Guard
from c10.ir.node import Node, Value

# From the inputs and the values of the Numbers to the outputs.
Run = Callable[[list[Tensor], tuple[Any, ...]], list[Tensor]]


class Untraceable(Exception):
    """Why a call can't be replayed."""


class Transient(Untraceable):
    """This call can't be replayed, but the next may well be: it made an optimiser's state, say."""


class Unsettled(Untraceable):
    """The call changed state outside itself, and the next will probably do so too."""


class NeedsOps(Exception):
    """A plan would not do what the trace's ops do, so they have to run one by one."""


class Undone(Exception):
    """An op raised during a replay. Its writes have been undone, so the call can run eagerly."""


def is_repeatable_error(error: Exception) -> bool:
    """Whether running the same ops again, eagerly, would meet the error again.

    A device that runs ahead raises an earlier op's error, once, at the next read. It marks that
    error as `deferred`. A fault in c10's own planning must not pass unseen either.
    """
    is_fault = isinstance(error, (InternalError, RecursionError))
    return not (is_fault or getattr(error, "deferred", False))


class PythonCall:
    """A Python function in the place of a node's op."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function

    def apply(self, args: tuple[Any, ...]) -> Any:
        return self.function(*args)


SET_REQUIRES_GRAD = PythonCall("requires_grad_", Tensor.requires_grad_)
DETACH_IN_PLACE = PythonCall("detach_", Tensor.detach_)


def is_function(node: Node) -> bool:
    """Whether it is a call of a custom Function. Its parts are the ops of the forward."""
    return type(node.op) is PythonCall and node.op not in (SET_REQUIRES_GRAD, DETACH_IN_PLACE)


def with_parts(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if node.parts:
            yield from with_parts(node.parts)


class Trace(Graph):
    """`requires_grad` is set on the inputs that required it at the start, and on the outputs that
    a gradient can flow back from."""

    inputs: list[Value]

    def __init__(self) -> None:
        super().__init__([], [], [])
        self.grad_mode = is_grad_enabled()
        self.guards: list[Guard] = []
        self.spent: set[Value] = set()  # outputs whose history a backward pass inside it freed
        self.needs_ops = False  # no plan can repeat it, so it replays op by op
        self.needs_offsets = False  # it depends on where its inputs lie in their storages
        self.catches_errors = False  # an op that data can make raise runs where it may be caught
        # It ran a backward pass or a custom Function, so its ops may not give the function's
        # gradient for an input that did not require one.
        self.hides_gradients = False
        # For each output that has a history, a number that it shares with those whose histories
        # share saved tensors with it. See Note [Segments].
        self.gradient_groups: dict[Value, int] = {}
        self.with_history: set[Value] = set()  # the values that autograd recorded the making of

    @property
    def needs_gradient(self) -> bool:
        return bool(self.gradient_groups)

    def replace_nodes(self, nodes: list[Node]) -> None:
        """Take these nodes, which may have fewer guards."""
        self.nodes = nodes
        kept = {node.guard for node in with_parts(nodes)}
        self.guards = [guard for guard in self.guards if guard in kept]
        for index, guard in enumerate(self.guards):
            guard.index = index

    def written_inputs(self, nodes: Iterable[Node] | None = None) -> list[int]:
        """The positions of the inputs that the nodes, by default all, write to."""
        every = with_parts(self.nodes if nodes is None else nodes)
        written = {value.buffer for node in every for value in node.written}
        return [at for at, value in enumerate(self.inputs) if value.buffer in written]

    def switches(self, nodes: Iterable[Node]) -> list[tuple[int, bool]]:
        """Each `requires_grad_` of an input among the nodes: the input's position, and the flag."""
        positions = {value: at for at, value in enumerate(self.inputs)}
        calls = [node.args for node in nodes if node.op is SET_REQUIRES_GRAD]
        return [(positions[value], flag) for value, flag in calls if value in positions]

    def draws(self) -> bool:
        """Whether it draws random numbers."""
        return any(node.is_random for node in with_parts(self.nodes))
