"""Substitutes for solves and factorisations, which ONNX has no ops for."""

from __future__ import annotations

from functools import partial
from typing import Any

from c10._tensor import Tensor
from c10.export.factorizations import DEFINITIONS, matrix_exp, qr
from c10.export.onnx.translation import SUBSTITUTES, substitute
from c10.op import ops


def _by_columns(op: Any, *args: Any) -> Any:
    """The op's rule checks and broadcasts the arguments, and gives the results' dtypes."""
    count, names = op.signature.positional, op.signature.names
    launch = op.body(*args[:count], **dict(zip(names[count:], args[count:], strict=True)))
    return DEFINITIONS[op](*launch[1:]) if type(launch) is tuple else launch


SUBSTITUTES.update({op.name: partial(_by_columns, op) for op in DEFINITIONS})
SUBSTITUTES[ops.matrix_exp.name] = matrix_exp


@substitute("linalg_qr")
def _qr(a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    q, r = qr(a, a.shape[-2] if mode == "complete" else min(a.shape[-2:]))
    return a.new_empty(0) if mode == "r" else q, r
