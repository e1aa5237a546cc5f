"""The CPU kernels of complex factorisations and solvers: LAPACK, on each matrix of a batch.

The kernels in c10/op/cpu/linalg/ hand over their arguments. LAPACK stores matrices by columns.
"""

from __future__ import annotations

from ctypes import c_void_p
from typing import Any

from c10._tensor import Tensor
from c10.cpu import openblas
from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensors
from c10.op.formats import contiguous_format
from c10.op.linalg.batches import LinAlgError
from c10.op.table import ops

BY_COLUMNS = 102
# CBLAS's constants.
AS_IS, UPPER, LOWER, NOT_UNIT, UNIT, LEFT = 111, 121, 122, 131, 132, 141
NO_MEMORY = -1010
# LAPACK counts in 32 bits, and the workspace of an SVD has 5 n**2 elements.
MOST_ELEMENTS, LARGEST_SPECTRUM = 2**31 - 1, 16384
FEW_ELEMENTS = 64  # in a matrix too small for OpenBLAS to start threads
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_routines: dict[tuple[str, Any], Any] = {}

SINGULAR = "expected an invertible matrix, got a singular one: pivot {} is zero"
UNCONVERGED = "the algorithm failed to converge, with code {}"


def by_columns(matrices: Tensor) -> Tensor:
    """A private copy of each matrix's transpose."""
    return matrices.detach().mT.clone(memory_format=contiguous_format)


def call_each(routine: str, a: Tensor, *args: Any) -> list[int]:
    """Call a routine, with "?" for the dtype's letter, for each matrix of `a`. Return the infos.

    A tensor among `args` is dense, and has a part for each matrix.
    """
    shape = a.shape
    if (size := shape[-2] * shape[-1]) > MOST_ELEMENTS:
        raise RuntimeError(f"linalg: expected sizes that LAPACK can count, got {shape}")
    if not (count := size and a.numel() // size):
        return [0] * shape[:-2].numel()
    if (function := _routines.get((routine, a.dtype))) is None:
        name = routine.replace("?", LETTERS[a.dtype.name])
        function = _routines[routine, a.dtype] = getattr(openblas.library(), f"scipy_{name}")
    if size > FEW_ELEMENTS:
        openblas.use_one_thread()
    values, moving = [*args], []
    for at, arg in enumerate(args):
        if type(arg) is str:
            values[at] = ord(arg)
        elif isinstance(arg, Tensor):
            values[at] = pointer = c_void_p(arg.data_ptr())
            if count > 1:
                moving.append((pointer, arg.nbytes // count))
    infos = [function(BY_COLUMNS, *values)]
    for _ in range(1, count):
        for pointer, step in moving:
            pointer.value = (pointer.value or 0) + step
        infos.append(function(BY_COLUMNS, *values))
    return infos


def _report(infos: list[int], op: str, failure: str) -> None:
    for at, info in enumerate(infos):
        if info == NO_MEMORY:
            raise MemoryError(f"{op}: no memory for LAPACK's workspace")
        if info:
            where = f" (batch element {at})" if len(infos) > 1 else ""
            raise LinAlgError(f"{op}: {failure.format(info)}{where}")


def store_infos(out: Tensor, infos: list[int]) -> None:
    if any(infos):
        out.copy_(ops.tensor(infos, dtype=out.dtype, device=out.device).view(out.shape))
    else:
        out.zero_()


def cholesky(out: Tensor | Tensors, a: Tensor, upper: bool) -> None:
    work, n = by_columns(a), a.shape[-1]
    infos = call_each("LAPACKE_?potrf_work", a, "U" if upper else "L", n, work, n)
    # Some builds of LAPACK let a NaN through.
    is_nan = work.diagonal(0, -2, -1).isnan().reshape(len(infos), n).tolist()
    for at, row in enumerate(is_nan):
        infos[at] = infos[at] or (row.index(True) + 1 if True in row else 0)
    if isinstance(out, Tensor):
        failure = "expected a positive-definite matrix, got one whose leading minor of order {}"
        _report(infos, "linalg.cholesky", f"{failure} is not")
    else:
        store_infos(out[1], infos)
        out = out[0]
    out.copy_(work.mT.triu() if upper else work.mT.tril())


def _factored(a: Tensor, op: str | None) -> tuple[Tensor, Tensor, list[int]]:
    work, (m, n) = by_columns(a), a.shape[-2:]
    swaps = a.new_empty((*a.shape[:-2], min(m, n)), dtype=dtypes["int32"])
    infos = call_each("LAPACKE_?getrf_work", a, m, n, work, m, swaps)
    if op is not None:
        _report(infos, op, SINGULAR)
    return work, swaps, infos


def lu(out: Tensors, a: Tensor, op: str | None) -> None:
    work, swaps, infos = _factored(a, op)
    out[0].copy_(work.mT)
    out[1].copy_(swaps)
    store_infos(out[2], infos)


def determinant(out: Tensor | Tensors, a: Tensor) -> None:
    work, swaps, _ = _factored(a, None)
    pivots = work.diagonal(0, -2, -1).cdouble()
    stays = swaps == ops.arange(1, a.shape[-1] + 1, device=a.device)
    pivots = ops.where(stays, pivots, -pivots)
    if isinstance(out, Tensor):
        out.copy_(pivots.prod(-1))
    else:
        out[0].copy_(pivots.sgn().prod(-1))
        out[1].copy_(pivots.abs().log().sum(-1))


def solve(out: Tensor, a: Tensor, b: Tensor | None, op: str | None) -> None:
    if out.numel():
        n, (work, swaps, _) = a.shape[-1], _factored(a, op)
        x = by_columns(ops.eye(n, dtype=a.dtype, device=a.device).expand_as(a) if b is None else b)
        call_each("LAPACKE_?getrs_work", out, "N", n, out.shape[-1], work, n, swaps, x, n)
        out.copy_(x.mT)


def solve_triangle(out: Tensor, a: Tensor, b: Tensor, upper: bool, unit: bool) -> None:
    x, (n, columns), ones = by_columns(b), out.shape[-2:], a.new_ones(a.shape[:-2])
    form = LEFT, UPPER if upper else LOWER, AS_IS, UNIT if unit else NOT_UNIT
    call_each("cblas_?trsm", out, *form, n, columns, ones, by_columns(a), n, x, n)
    out.copy_(x.mT)


def _call_with_room(routine: str, a: Tensor, length: int, *args: Any) -> None:
    """`call_each`, for a routine whose last arguments are a workspace and its length."""
    room = a.new_empty(length)
    call_each(routine, a, *args, c_void_p(room.data_ptr()), length)


def geqrf(a: Tensor) -> Tensors:
    work, (*batch, m, n) = by_columns(a), a.shape
    scales = a.new_empty((*batch, min(m, n)))
    _call_with_room("LAPACKE_?geqrf_work", a, 32 * n, m, n, work, m, scales)
    return work.mT, scales


def times_q(packed: Tensor, tau: Tensor, other: Tensor | None, transposes: bool) -> Tensor:
    """Q or its conjugate transpose times `other`; or with no `other`, Q's first columns."""
    work, tau, k = by_columns(packed), tau.contiguous(), tau.shape[-1]
    *_, m, n = (packed if other is None else other).shape
    if other is None:
        _call_with_room("LAPACKE_?ungqr_work", packed, 32 * n, m, n, k, work, m, tau)
        return work.mT
    x, form = by_columns(other), ("L", "C" if transposes else "N")
    _call_with_room("LAPACKE_?unmqr_work", other, 32 * n + 4160, *form, m, n, k, work, m, tau, x, m)
    return x.mT


def qr(out: Tensors, a: Tensor) -> None:
    if not a.numel():
        return
    (q, r), (packed, scales) = out, geqrf(a)
    columns, extra = r.shape[-2], r.shape[-2] - a.shape[-1]
    ops.triu(packed.narrow(-2, 0, columns), out=r)
    if q.numel():
        basis = ops.constant_pad_nd(packed, (0, extra)) if extra else packed
        q.copy_(times_q(basis, scales, None, False))


def _check_spectrum(a: Tensor, op: str) -> None:
    message = "{}: expected sizes that LAPACK can count, got {}"
    check(min(a.shape[-2:]) <= LARGEST_SPECTRUM, message, op, tuple(a.shape))
    message = "{}: expected finite values, got a matrix with others"
    check(a.isfinite().all(), message, op, error=LinAlgError)


def eigh(out: Tensor | Tensors, a: Tensor) -> None:
    values, vectors = (out, None) if isinstance(out, Tensor) else out
    work, n = by_columns(a.detach().tril()), a.shape[-1]
    _check_spectrum(work, "linalg.eigh")
    infos = call_each("LAPACKE_?heevd", a, "N" if vectors is None else "V", "L", n, work, n, values)
    _report(infos, "linalg.eigh", UNCONVERGED)
    if vectors is not None:
        vectors.copy_(work.mT)


def svd(out: Tensor | Tensors, a: Tensor) -> None:
    # LAPACK sees the transpose, whose factors by columns are Vh and U by rows.
    work, (m, n) = by_columns(a.mT), a.shape[-2:]
    _check_spectrum(work, "linalg.svd")
    if isinstance(out, Tensor):
        infos = call_each("LAPACKE_?gesdd", a, "N", n, m, work, n, out, None, 1, None, 1)
    else:
        u, values, vh = out
        job = "A" if (u.shape[-1], vh.shape[-2]) == (m, n) else "S"
        infos = call_each("LAPACKE_?gesdd", a, job, n, m, work, n, values, vh, n, u, u.shape[-1])
    _report(infos, "linalg.svd", UNCONVERGED)
