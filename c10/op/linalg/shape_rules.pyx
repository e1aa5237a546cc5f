"""The checks and allocations of the factorisations and solvers, compiled for small matrices."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, real_dtype
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.registry cimport allocate_dense, allocate_like, backend_of
from c10.op.shapes cimport broadcast_sizes

from c10.op.declare import ops

# Up to this size, backward factors again, which is cheaper than saving the factors.
cdef int64_t FACTORS_KEPT = 16


cpdef int check_matrices(Tensor a, str op, bint square=True, bint floating=True) except -1:
    """Raise unless the tensor is a matrix or a batch of them."""
    cdef int dim = dim_of(a.impl)
    if dim < 2 or square and sizes_of(a.impl)[dim - 1] != sizes_of(a.impl)[dim - 2]:
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{op}: expected {kind}, got shape {shape_of(a.impl)}")
    if floating and real_dtype(a.impl.dtype) not in (DType.FLOAT32, DType.FLOAT64):
        raise RuntimeError(f"{op}: expected float32, float64 or a complex dtype, got {a.dtype}")
    return 0


cdef inline int64_t size_at(TensorImpl impl, int from_end) noexcept:
    return sizes_of(impl)[dim_of(impl) - from_end]


cdef Tensor per_matrix(TensorImpl a, int64_t rows, int64_t columns, int dtype=-1):
    """Allocate a result with the batch shape of `a`. A negative size omits that dimension."""
    cdef Geometry geometry
    load_geometry(&geometry, a)
    geometry.sizes[geometry.dim - 2], geometry.sizes[geometry.dim - 1] = rows, columns
    geometry.dim -= (rows < 0) + (columns < 0)
    dtype = a.dtype if dtype < 0 else dtype
    return allocate_dense(backend_of(a), dtype, geometry.sizes, geometry.dim, "linalg")


cdef Tensor real_per_matrix(TensorImpl a, int64_t count):
    """Allocate `count` real numbers for each matrix, or one if that is negative."""
    return per_matrix(a, count, -1, real_dtype(a.dtype))


cdef Tensor with_batch(Tensor matrices, Geometry* batch):
    if dim_of(matrices.impl) == batch.dim + 2:
        for i in range(batch.dim):
            if sizes_of(matrices.impl)[i] != batch.sizes[i]:
                break
        else:
            return matrices
    return matrices.expand(int_tuple(batch.sizes, batch.dim) + (-1, -1))


cdef int check_right_side(Tensor a, Tensor b, str op) except -1:
    cdef bint fits = dim_of(b.impl) >= 2 and size_at(b.impl, 2) == size_at(a.impl, 2)
    if not fits or a.impl.dtype != b.impl.dtype:
        raise RuntimeError(
            f"{op}: expected a right side of {a.dtype} that fits {shape_of(a.impl)}, "
            f"got {b.dtype} of {shape_of(b.impl)}"
        )
    return 0


cpdef tuple common_batch(Tensor a, Tensor b, str op):
    """The two sides of a system, checked and expanded to one batch."""
    cdef Geometry batch
    check_matrices(a, op)
    check_right_side(a, b, op)
    load_geometry(&batch, a.impl)
    batch.dim -= 2
    broadcast_sizes(&batch, sizes_of(b.impl), dim_of(b.impl) - 2, op)
    return with_batch(a, &batch), with_batch(b, &batch)


cdef tuple launch_system(Tensor a, Tensor b, str op):
    a, b = common_batch(a, b, op)
    return allocate_like(b.impl, b.impl.dtype, op), a, b


cpdef bint is_vectors_for(Tensor b, Tensor a) except -1:
    """Whether a right side is one vector for each matrix, rather than matrices."""
    cdef int dim = dim_of(b.impl)
    return dim == 1 or dim == dim_of(a.impl) - 1 and shape_of(b.impl) == shape_of(a.impl)[:dim]


def solved(Tensor a not None, Tensor b not None, bint left, str op, tuple factored=None):
    """`solve_forward` for a right side of vectors or of matrices, from either side.

    `factored` is `lu_factor_ex(a)`, if the caller has it.
    """
    cdef bint vectors = is_vectors_for(b, a)
    if vectors and not left:
        raise RuntimeError("linalg.solve: expected matrices with left=False, got vectors")
    b = b.unsqueeze(-1) if vectors else b if left else b.mT
    expanded, b = common_batch(a, b, "linalg.solve")
    # Factor once, and reuse the factors for each right-hand side and in the backward pass.
    if size_at(a.impl, 1) > FACTORS_KEPT and backend_of(a.impl).is_host:
        factors, swaps, _ = factored or ops.lu_factor_ex(a.detach(), op)
        x = ops.solve_with_lu(a, factors, swaps, b, not left)
    else:
        x = ops.solve_forward(expanded if left else expanded.mT, b, op)
    return x.squeeze(-1) if vectors else x if left else x.mT


cdef Tensor as_lower(Tensor a, str triangle, str op):
    check_matrices(a, op)
    if triangle.upper() not in ("L", "U"):
        raise RuntimeError(f"{op}: expected UPLO to be 'L' or 'U', got {triangle!r}")
    return a if triangle.upper() == "L" else a.mH


cdef Tensor orthogonal(TensorImpl a, int64_t rows, int64_t columns):
    """Allocate an orthogonal factor. For an empty matrix it is set to the identity here."""
    cdef Tensor factor = per_matrix(a, rows, columns)
    if factor.impl.numel and not a.numel:
        factor.zero_().diagonal(0, -2, -1).fill_(1)
    return factor


def cholesky_rule(Tensor input not None, upper):
    check_matrices(input, "linalg.cholesky")
    return allocate_like(input.impl, input.impl.dtype, "linalg.cholesky"), input, upper


def cholesky_ex_rule(Tensor input not None, upper):
    check_matrices(input, "linalg.cholesky_ex")
    factor = allocate_like(input.impl, input.impl.dtype, "linalg.cholesky_ex")
    return (factor, per_matrix(input.impl, -1, -1, DType.INT32)), input, upper


def lu_factor_ex_rule(Tensor input not None, op):
    cdef TensorImpl a = input.impl
    check_matrices(input, "linalg.lu_factor", False)
    swaps = per_matrix(a, min(size_at(a, 1), size_at(a, 2)), -1, DType.INT32)
    info = per_matrix(a, -1, -1, DType.INT32)
    return (allocate_like(a, a.dtype, "linalg"), swaps, info), input, op


def qr_rule(Tensor A not None, str mode not None):
    cdef TensorImpl a = A.impl
    check_matrices(A, "linalg.qr", False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: expected mode 'reduced', 'complete' or 'r', got {mode!r}")
    cdef int64_t m = size_at(a, 2), n = size_at(a, 1), rank = m if mode == "complete" else min(m, n)
    return (A.new_empty(0) if mode == "r" else orthogonal(a, m, rank), per_matrix(a, rank, n)), A


def eigh_rule(Tensor input not None, str UPLO not None):
    input = as_lower(input, UPLO, "linalg.eigh")
    values = real_per_matrix(input.impl, size_at(input.impl, 1))
    return (values, allocate_like(input.impl, input.impl.dtype, "linalg.eigh")), input


def svd_rule(Tensor A not None, full_matrices):
    cdef TensorImpl a = A.impl
    check_matrices(A, "linalg.svd", False)
    cdef int64_t m = size_at(a, 2), n = size_at(a, 1), k = min(m, n)
    u, vh = orthogonal(a, m, m if full_matrices else k), orthogonal(a, n if full_matrices else k, n)
    return (u, real_per_matrix(a, k), vh), A


def eigvalsh_rule(Tensor input not None, str UPLO not None):
    input = as_lower(input, UPLO, "linalg.eigvalsh")
    return real_per_matrix(input.impl, size_at(input.impl, 1)), input


def svdvals_rule(Tensor A not None):
    check_matrices(A, "linalg.svdvals", False)
    return real_per_matrix(A.impl, min(size_at(A.impl, 1), size_at(A.impl, 2))), A


def det_rule(Tensor A not None):
    check_matrices(A, "linalg.det")
    return per_matrix(A.impl, -1, -1), A


def slogdet_rule(Tensor A not None):
    check_matrices(A, "linalg.slogdet")
    return (per_matrix(A.impl, -1, -1), real_per_matrix(A.impl, -1)), A


def solve_forward_rule(Tensor a not None, Tensor b, op):
    if b is not None:
        return launch_system(a, b, op or "linalg.solve") + (op,)
    check_matrices(a, op or "linalg.inv")
    return allocate_like(a.impl, a.impl.dtype, "linalg.inv"), a, None, op


def solve_triangular_forward_rule(Tensor a not None, Tensor b not None, upper, unit):
    return launch_system(a, b, "linalg.solve_triangular") + (upper, unit)


def lu_solve_forward_rule(
    Tensor factors not None, Tensor swaps not None, Tensor b not None, adjoint
):
    op = "linalg.lu_solve"
    out, expanded, b = launch_system(factors, b, op)
    if swaps.impl.dtype != DType.INT32 or shape_of(swaps.impl) != factors.shape[:-1]:
        raise RuntimeError(
            f"{op}: expected int32 pivots for each row of {shape_of(factors.impl)}, "
            f"got {swaps.dtype} of {shape_of(swaps.impl)}"
        )
    swaps = swaps if expanded is factors else swaps.expand(expanded.shape[:-1])
    return out, expanded, swaps, b, adjoint


def lstsq_forward_rule(Tensor a not None, Tensor b not None, rcond):
    op = "linalg.lstsq"
    check_matrices(a, op, False)
    check_right_side(a, b, op)
    if a.shape[:-2] != b.shape[:-2] or not (a.impl.numel and b.impl.numel):
        raise RuntimeError(f"{op}: expected one batch with elements, got {a.shape} and {b.shape}")
    solution = per_matrix(a.impl, size_at(a.impl, 1), size_at(b.impl, 1))
    return (solution, per_matrix(a.impl, -1, -1, DType.INT64)), a, b, rcond
