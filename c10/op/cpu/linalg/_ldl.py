"""The CPU kernels of the L D L^T factorisation and its solver, by LAPACK."""

from __future__ import annotations

from ctypes import c_void_p
from itertools import groupby
from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.op.cpu.backend import kernel
from c10.op.cpu.complex._lapack import by_columns, call_each, store_infos
from c10.op.linalg.shape_rules import check_matrices

INT32 = dtypes["int32"]


def _routine(a: Tensor, hermitian: bool, step: str) -> str:
    return f"LAPACKE_?{'he' if hermitian and a.is_complex() else 'sy'}{step}_work"


@kernel("linalg_ldl_factor_ex", takes_complex=True)
def _(input: Tensor, *, hermitian: bool, check_errors: bool) -> Any:
    check_matrices(input, "linalg.ldl_factor", True)
    if input.itemsize < 4 or not input.numel():
        return NotImplemented
    shape, work = input.shape, by_columns(input)
    n, pivots = shape[-1], input.new_empty(shape[:-1], dtype=INT32)
    room = input.new_empty(64 * n)
    spare = c_void_p(room.data_ptr()), 64 * n
    infos = call_each(_routine(input, hermitian, "trf"), input, "L", n, work, n, pivots, *spare)
    if check_errors and any(infos):
        return NotImplemented  # The definition raises.
    info = pivots.new_empty(shape[:-2])
    store_infos(info, infos)
    return work.mT.tril(), pivots, info


def _are_valid(pivots: list[int]) -> bool:
    """Whether LAPACK would stay inside the matrix: negative pivots must come in pairs."""
    if 0 in pivots or max(map(abs, pivots)) > len(pivots):
        return False
    return min(pivots) > 0 or not any(p < 0 and len([*run]) % 2 for p, run in groupby(pivots))


@kernel("linalg_ldl_solve", takes_complex=True)
def _(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool) -> Any:
    check_matrices(LD, "linalg.ldl_solve", True)
    if not (
        LD.itemsize >= 4 and B.dtype is LD.dtype and pivots.dtype is INT32 and B.numel()
        and pivots.shape == LD.shape[:-1] == B.shape[:-1] and pivots.device == B.device == LD.device
    ):  # fmt: skip
        return NotImplemented
    n, columns = B.shape[-2:]
    pivots = pivots.reshape(-1, n).contiguous().clone()  # Another thread may write to the original.
    if not all(map(_are_valid, pivots.tolist())):
        return NotImplemented
    x = by_columns(B)
    call_each(_routine(LD, hermitian, "trs"), B, "L", n, columns, by_columns(LD), n, pivots, x, n)
    return x.mT.contiguous()
