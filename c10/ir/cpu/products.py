"""Matrix products that are one call of the CPU's routine, with no copy."""

from __future__ import annotations

from c10.ir.cpu.members import FLOATS
from c10.ir.cpu.steps import Multiply
from c10.ir.node import Node, Number
from c10.op.roles import Product


def as_product(node: Node) -> Multiply | None:
    if not isinstance(role := node.role, Product):
        return None
    left, right, addend, beta, alpha = role.operands(node.op, node.args)
    out = node.fresh[0]
    if out.dtype not in FLOATS or Number in (type(alpha), type(beta)):
        return None
    product = Multiply(out, left, right, addend if beta else None, role.transposes, alpha, beta)
    # Where one right matrix serves a batch, the eager kernel may copy `left` to make one product.
    return None if product.batch_dims and len(right.shape) == 2 else product
