"""Standing in for a backend's kernel by running the op on the host."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.backend.buffers import mirror, write_back
from c10.op.binding import map_tensors
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.registry import find_backend, host_device
from c10.op.roles import Copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from c10.op.dispatch import Op


def run_on_host(op: Op, args: tuple[Any, ...], device: Any) -> Any:
    """Do what `kernel(*args)` would, on mirrors of the tensors."""
    written: list[tuple[Tensor, Tensor]] = []

    def to_write(tensor: Tensor) -> Tensor:
        written.append((tensor, mirror(tensor, blank=True)))
        return written[-1][1]

    def to_read(tensor: Tensor) -> Tensor:
        return mirror(tensor, blank=False)

    writes_operands = op.mutates and not isinstance(op.role, Copy)
    operands = map_tensors(args[1:], to_write if writes_operands else to_read)
    results = _run(op, map_tensors(args[:1], to_write)[0], operands)
    if op.dynamic and results is not None:
        return map_tensors((results,), lambda result: result.to(device))[0]
    for tensor, copy in written:
        write_back(tensor, copy)
    return None


def _as_declared(operand: Tensor, annotation: str) -> Any:
    """A pointwise kernel gets even its op's numbers as tensors."""
    if annotation in ("Tensor", "Operand", "Mask"):
        return operand
    number = operand[(0,) * operand.ndim].item()
    return int(number) if annotation in ("int", "bool") else number


def _run(op: Op, out: Any, operands: tuple[Any, ...]) -> Any:
    # The host's pointwise and reduction kernels can't be called from Python, but their ops can.
    if isinstance(op.role, Copy):
        return out.copy_(*operands)
    if isinstance(op, Pointwise):
        values = tuple(map(_as_declared, operands, op.signature.annotations)) if out.numel() else ()
        return out.copy_(op.apply(values)) if values else None
    if isinstance(op, Reduction):
        given = dict(zip(op.kernel_parameters[1:], operands, strict=True))
        given.update(keepdim=True, dtype=out.dtype)
        return out.copy_(op.apply(tuple(given[name] for name in op.signature.names)))
    return op.kernel(find_backend(host_device()).type_id)(out, *operands)
