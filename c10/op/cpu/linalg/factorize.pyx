"""The CPU kernels of the factorisations: a batch's matrices one by one, or small ones in groups."""

from libc.stdint cimport INT32_MAX, INT64_MAX

from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, is_complex, is_differentiable, itemsize
from c10.guts.geometry cimport Geometry, count_elements
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.blas.blocked cimport (
    BAD_SWAP, BY_Q, BY_Q_TRANSPOSED, IDENTITY_BY_Q, NOT_FINITE, TOO_LARGE, apply_q,
    clear_below_diagonal, copy, factor_cholesky, factor_lu, factor_qr, new_scratch, prepare_lapack,
    release, set_diagonal, take, take_columns,
)
from c10.op.cpu.blas.lapack cimport factor_ldl
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.elimination cimport (
    CHOLESKY, GENERAL, GROUP, LU, SMALL, UPPER, Problem, eliminate_small,
)
from c10.op.cpu.loops.matrix cimport transposed
from c10.op.registry cimport allocate, allocate_dense, allocate_like, backend_of

from c10.op.cpu.backend import kernel
from c10.op.linalg.batches import LinAlgError

cdef enum:
    CHUNK_WORK = 3000  # roughly nanoseconds

SINGULAR = "expected an invertible matrix, got a singular one: pivot {} is zero"
cdef str UNCONVERGED = "the algorithm failed to converge, with code {}"


cdef object set_operand(MatrixBatch* batch, int index, Tensor tensor, int own_dims=2):
    """Add a batch of matrices, vectors or numbers. The caller must keep the returned tensor."""
    if dim_of(tensor.impl) > own_dims + 1 and not tensor.impl.contiguous:
        tensor = tensor.flatten(0, -own_dims - 1)
    cdef TensorImpl impl = tensor.impl
    cdef int i, lead = dim_of(impl) - own_dims
    cdef int64_t[2] sizes = [1, 1], strides = [1, 1]
    for i in range(own_dims):
        sizes[i] = sizes_of(impl)[lead + i]
        if sizes[i] > INT32_MAX // 8:
            raise RuntimeError(f"linalg: expected sizes that LAPACK can count, got {tensor.shape}")
        if sizes[i] > 1:
            strides[i] = strides_of(impl)[lead + i]
    batch.operands[index] = Matrix(
        data_of(impl), impl.dtype, <int>sizes[0], <int>sizes[1], strides[0], strides[1],
        sizes[0] * sizes[1] if impl.contiguous or not lead else strides_of(impl)[0],
    )
    if not impl.numel:
        batch.operands[index].data = NULL
    return tensor


cdef object begin(MatrixBatch* batch, Tensor a):
    batch.count = count_elements(sizes_of(a.impl), dim_of(a.impl) - 2)
    batch.columns, batch.infos, batch.some = 0, NULL, NULL
    for i in range(1, OPERANDS):
        batch.operands[i].data = NULL
    return set_operand(batch, 0, a)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef MatrixBatch* batch = <MatrixBatch*>context
    cdef Matrix matrices[OPERANDS]
    cdef Scratch scratch
    cdef int infos[GROUP]
    cdef int i, count, group = 1 if batch.some == NULL else GROUP
    cdef int64_t size = ((batch.count - 1) // (batch.chunks * group) + 1) * group
    cdef int64_t at = chunk * size, end = min(at + size, batch.count)
    batch.failures[chunk] = INT64_MAX
    while at < end:
        for i in range(OPERANDS):
            matrices[i] = batch.operands[i]
            if matrices[i].data != NULL:
                matrices[i].data += at * matrices[i].step * itemsize(matrices[i].dtype)
        count = min(end - at, <int64_t>group)
        if batch.some == NULL:
            scratch = new_scratch()
            infos[0] = batch.one(batch, &scratch, matrices)
            release(&scratch)
        else:
            batch.some(batch, matrices, count, infos)
        for i in range(count):
            if batch.infos != NULL:
                batch.infos[at + i] = infos[i]
            if infos[i] < 0 or infos[i] and batch.failures[chunk] == INT64_MAX:
                batch.failures[chunk], batch.reasons[chunk] = at + i, infos[i]
            if infos[i] < 0:
                return
        at += count


cdef int run(MatrixBatch* batch, str op, str failure, double overhead=200) except -1:
    """Run the batch. `failure` is the message for a positive `info`, or None if that's no error."""
    cdef Matrix a = batch.operands[0]
    if a.data == NULL and (batch.some == NULL or batch.operands[1].data == NULL):
        if batch.infos != NULL:
            for i in range(batch.count):
                batch.infos[i] = 0
        return 0
    if max(a.n, batch.columns) > SMALL or is_complex(a.dtype):
        batch.some = NULL
    cdef double each = <double>a.m * a.n * (min(a.m, a.n) + batch.columns + 16) / 16
    if is_complex(a.dtype):
        prepare_lapack()
        each *= 4
    cdef double chunks = batch.count * (each + overhead * (batch.some == NULL)) / CHUNK_WORK
    batch.chunks = <int64_t>min(chunks + 1, <double>min(batch.count, <int64_t>MAX_CHUNKS))
    share(run_chunk, batch, batch.chunks, chunks >= 1)
    for chunk in range(batch.chunks):
        if batch.failures[chunk] != INT64_MAX:
            report(batch, batch.failures[chunk], batch.reasons[chunk], op, failure)
    return 0


cdef int run_lapack(MatrixBatch* batch, str op) except -1:
    prepare_lapack()
    return run(batch, op, UNCONVERGED, 2000)


cdef int report(MatrixBatch* batch, int64_t at, int info, str op, str failure) except -1:
    where = f" (batch element {at})" if batch.count > 1 else ""
    sizes = f"{batch.operands[0].m} x {batch.operands[0].n}"
    if info == NO_MEMORY:
        raise MemoryError(f"{op}: no memory for the workspace of a {sizes} matrix")
    if info == TOO_LARGE:
        raise RuntimeError(f"{op}: expected sizes that LAPACK can count, got {sizes}")
    if info == BAD_SWAP:
        raise RuntimeError(f"{op}: expected pivots that count rows of {sizes} from 1{where}")
    if info == NOT_FINITE:
        raise LinAlgError(f"{op}: expected finite values, got a matrix with others{where}")
    if failure is not None:
        raise LinAlgError(f"{op}: {failure.format(info)}{where}")
    return 0


cdef int factor_copy(Scratch* scratch, Matrix a, Matrix* factors, int32_t** swaps) noexcept nogil:
    factors[0] = take(scratch, a.dtype, a.n, a.n)
    if is_complex(a.dtype):  # as LAPACK wants it
        factors[0] = transposed(factors[0])
    swaps[0] = <int32_t*>take(scratch, DType.INT32, 1, a.n).data
    if scratch.failed:
        return NO_MEMORY
    copy(factors[0], a)
    return factor_lu(scratch, factors[0], swaps[0])


# Factorisations

cdef int cholesky_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef Matrix upper = take(scratch, m.dtype, m.n, m.n)
    if scratch.failed:
        return NO_MEMORY
    copy(upper, m[0])
    cdef int info = factor_cholesky(upper)
    clear_below_diagonal(upper)
    copy(m[1], upper)
    return info


cdef void cholesky_some(
    const MatrixBatch* batch, const Matrix* m, int count, int* infos
) noexcept nogil:
    cdef Problem problem = Problem(CHOLESKY, UPPER, 0, count, m, NULL, m + 1, NULL, infos)
    eliminate_small(&problem)


def cholesky(out, Tensor a not None, bint upper):
    cdef MatrixBatch batch
    failure = "expected a positive-definite matrix, got one whose leading minor of order {} is not"
    a = begin(&batch, a)
    batch.one, batch.some = cholesky_one, cholesky_some
    if type(out) is tuple:
        batch.infos, out, failure = <int32_t*>data_of((<Tensor?>out[1]).impl), out[0], None
    set_operand(&batch, 1, out)
    for i in range(0 if upper else 2):
        batch.operands[i] = transposed(batch.operands[i])
    run(&batch, "linalg.cholesky", failure)


kernel("linalg_cholesky")(cholesky)
kernel("cholesky_ex")(cholesky)


cdef int lu_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    copy(m[1], m[0])
    return factor_lu(scratch, m[1], <int32_t*>m[2].data)


cdef void lu_some(const MatrixBatch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Problem problem = Problem(LU, GENERAL, 0, count, m, m + 2, m + 1, NULL, infos)
    eliminate_small(&problem)


@kernel("lu_factor_ex")
def lu(tuple out not None, Tensor a not None, str op):
    cdef MatrixBatch batch
    a = begin(&batch, a)
    batch.one, batch.infos = lu_one, <int32_t*>data_of((<Tensor?>out[2]).impl)
    if batch.operands[0].m == batch.operands[0].n:
        batch.some = lu_some
    set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1], 1)
    run(&batch, op or "linalg.lu_factor", None if op is None else SINGULAR)


cdef int qr_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef Matrix a = take_columns(scratch, m.dtype, m.m, m.n), q = m[1], r = m[2]
    cdef Matrix scales = take_columns(scratch, m.dtype, min(m.m, m.n), 1)
    if scratch.failed:
        return NO_MEMORY
    copy(a, m[0])
    if not factor_qr(scratch, a, scales):
        return NO_MEMORY
    copy(r, a)
    clear_below_diagonal(r)
    if q.data == NULL:
        return 0
    set_diagonal(q, 1)
    return unless_out_of_memory(apply_q(scratch, a, scales, q, IDENTITY_BY_Q))


@kernel("linalg_qr")
def qr(tuple out not None, Tensor a not None):
    cdef MatrixBatch batch
    a = begin(&batch, a)
    batch.one = qr_one
    if out[0].numel():
        set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1])
    run(&batch, "linalg.qr", None, 600)


cdef int geqrf_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    copy(m[1], m[0])
    return unless_out_of_memory(factor_qr(scratch, m[1], m[2]))


cdef bint holds_matrices(TensorImpl a) noexcept:
    return dim_of(a) >= 2 and a.numel and is_differentiable(a.dtype) and itemsize(a.dtype) >= 4


@kernel("geqrf", takes_complex=True)
def geqrf(Tensor a not None):
    cdef MatrixBatch batch
    if not holds_matrices(a.impl):
        return NotImplemented
    *outer, rows, columns = a.shape
    packed, scales = a.new_empty(*outer, columns, rows).mT, a.new_empty(*outer, min(rows, columns))
    a = begin(&batch, a)
    batch.one = geqrf_one
    set_operand(&batch, 1, packed)
    set_operand(&batch, 2, scales, 1)
    run(&batch, "geqrf", None, 600)
    return packed, scales


cdef int ldl_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return factor_ldl(scratch, m[0], batch.flipped, m[1], <int32_t*>m[2].data)


@kernel("linalg_ldl_factor_ex", takes_complex=True)
def ldl(Tensor a not None, *, bint hermitian, bint check_errors):
    cdef MatrixBatch batch
    cdef TensorImpl impl = a.impl
    cdef int dim = dim_of(impl)
    if not holds_matrices(impl) or sizes_of(impl)[dim - 1] != sizes_of(impl)[dim - 2]:
        return NotImplemented
    op = "linalg.ldl_factor"
    cdef Tensor packed = allocate_like(impl, impl.dtype, op)
    cdef Tensor pivots = allocate_dense(backend_of(impl), DType.INT32, sizes_of(impl), dim - 1, op)
    cdef Tensor info = allocate_dense(backend_of(impl), DType.INT32, sizes_of(impl), dim - 2, op)
    a = begin(&batch, a)
    batch.one, batch.flipped, batch.infos = ldl_one, hermitian, <int32_t*>data_of(info.impl)
    set_operand(&batch, 1, packed)
    set_operand(&batch, 2, pivots, 1)
    prepare_lapack()
    run(&batch, op, "expected an invertible matrix, got a zero in D" if check_errors else None)
    return packed, pivots, info


cdef int reflect_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    """The operands are the reflections, their factors, the result, and a matrix or the identity."""
    cdef Matrix vectors = m[0], scales = m[1]
    vectors.n = scales.m
    if m[3].data == NULL:
        set_diagonal(m[2], 1)
        return unless_out_of_memory(apply_q(scratch, vectors, scales, m[2], IDENTITY_BY_Q))
    copy(m[2], m[3])
    return unless_out_of_memory(
        apply_q(scratch, vectors, scales, m[2], BY_Q_TRANSPOSED if batch.flipped else BY_Q)
    )


cdef object times_q(Tensor packed, Tensor tau, Tensor other, bint transposes):
    """Invalid arguments go to the op's definition, which raises the error."""
    cdef MatrixBatch batch
    cdef Tensor each, like = packed if other is None else other
    cdef int d, last = dim_of(packed.impl) - 1
    if not (holds_matrices(packed.impl) and dim_of(like.impl) - 1 == last == dim_of(tau.impl)):
        return NotImplemented
    cdef const int64_t* sizes = sizes_of(packed.impl)
    for each in tau, like:
        if (each.impl.dtype, each.impl.dense_id) != (packed.impl.dtype, packed.impl.dense_id):
            return NotImplemented
        for d in range(last - (each is tau)):
            if sizes_of(each.impl)[d] != sizes[d]:
                return NotImplemented
    if not 0 < sizes_of(tau.impl)[last - 1] <= min(sizes[last - 1], sizes[last]):
        return NotImplemented
    if not like.impl.numel or other is None and sizes[last - 1] < sizes[last]:
        return NotImplemented
    cdef Tensor out = allocate_like(like.impl, like.impl.dtype, "ormqr")
    packed = begin(&batch, packed)
    tau = set_operand(&batch, 1, tau, 1)
    set_operand(&batch, 2, out)
    if other is not None:
        other = set_operand(&batch, 3, other)
        batch.columns = batch.operands[3].n
    batch.one, batch.flipped = reflect_one, transposes
    run(&batch, "ormqr", None, 600)
    return out


@kernel("linalg_householder_product", takes_complex=True)
def householder_product(Tensor packed not None, Tensor tau not None):
    return times_q(packed, tau, None, False)


@kernel("ormqr", takes_complex=True)
def ormqr(Tensor packed not None, Tensor tau not None, Tensor other not None, left, transpose):
    if left or dim_of(other.impl) < 2:
        return times_q(packed, tau, other, transpose)
    product = times_q(packed, tau, other.mH, not transpose)
    return product if product is NotImplemented else product.mH


@kernel("pivots_to_permutation")
def pivots_to_permutation(Tensor pivots not None, int64_t count):
    """Invalid arguments go to the op's definition, which raises the error."""
    cdef Geometry shape
    load_geometry(&shape, pivots.impl)
    if not (shape.dim and 0 < shape.sizes[shape.dim - 1] <= count):
        return NotImplemented
    cdef int64_t line, row, other, length = shape.sizes[shape.dim - 1]
    cdef TensorImpl source = dense(pivots.impl, DType.INT64, "lu_unpack")
    shape.sizes[shape.dim - 1] = count
    cdef Tensor out = allocate(backend_of(source), DType.INT64, &shape, "lu_unpack")
    cdef int64_t* order = <int64_t*>data_of(out.impl)
    cdef const int64_t* others = <int64_t*>data_of(source)
    for line in range(source.numel // length):
        for row in range(count):
            order[row] = row
        for row in range(length):
            other = others[line * length + row] - 1
            if not 0 <= other < count:
                return NotImplemented
            order[row], order[other] = order[other], order[row]
        order += count
    return out
