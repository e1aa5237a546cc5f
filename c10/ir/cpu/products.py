"""The nodes that can use prepared weights and take an epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from c10.ir.cpu.members import FLOATS
from c10.ir.cpu.producers import CallKernel, Multiply
from c10.ir.node import Node, Number, Value
from c10.op.cpu.backend import cpu
from c10.op.roles import Product


class Producer(Node):
    """An op, and the nodes that have become its epilogue. See Note [Epilogues]."""

    __slots__ = ("make", "out", "stages", "takes_stages")

    def __init__(self, node: Node, make: Callable[..., Any], takes_stages: bool) -> None:
        super().__init__(node.op, args=node.args, outputs=node.outputs, fresh=node.fresh)
        self.parts, self.out, self.make = [node], node.fresh[0], make
        self.stages: list[Any] = []
        self.takes_stages = takes_stages and self.out.dtype in FLOATS

    @property
    def addressed(self) -> Sequence[Value]:
        """The inputs that its step uses by address. A kernel is given tensors."""
        if isinstance(self.parts[0].role, Product):
            return self.inputs
        return [o.value for stage in self.stages for o in stage.operands if o.value is not None]

    def step(self, is_weight: Callable[[Value], bool], place: Any) -> Any:
        return self.make(self.out, self.stages, is_weight, place)


def as_producer(node: Node) -> Producer | None:
    if node.written or len(node.outputs) != 1:
        return None
    if product := _as_product(node):
        return Producer(node, product.step, not product.batch_dims)
    kernel = node.op.kernel(cpu.type_id) if node.is_built_in else None
    if not (getattr(kernel, "takes_site", False) and node.op.is_replaceable(cpu.type_id)):
        return None
    if not all(v.dtype.is_basic and not v.dtype.is_complex for v in (*node.inputs, *node.fresh)):
        return None
    return Producer(node, partial(CallKernel, node, kernel), not node.may_raise)


def _as_product(node: Node) -> Multiply | None:
    """A matrix product that is one call of the CPU's routine, with no copy."""
    if not isinstance(role := node.role, Product):
        return None
    left, right, addend, beta, alpha = role.operands(node.op, node.args)
    out = node.fresh[0]
    if out.dtype not in FLOATS or Number in (type(alpha), type(beta)):
        return None
    product = Multiply(out, left, right, addend if beta else None, role.transposes, alpha, beta)
    # Where one right matrix serves a batch, the eager kernel may copy `left` to make one product.
    return None if product.batch_dims and len(right.shape) == 2 else product
