"""Triangular solves, LU, Cholesky and QR, cut into blocks so that most work is matrix products.

The products run on c10's thread pool, whereas LAPACK would use one thread. Block sizes depend only
on the shape. Complex matrices go to LAPACK, whole.
"""

from libc.math cimport isnan
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport free, malloc
from libc.string cimport memmove, memset

from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, is_complex, itemsize
from c10.op.cpu.blas.gemm cimport multiply
from c10.op.cpu.blas.routines cimport (
    GEQRF, GETRF, POTRF, ROUTINES, TRSM, UNGQR, UNMQR, Geqrf, Getrf, Potrf, Trsm, Ungqr, Unmqr,
    flag,
)
from c10.op.cpu.engine.driver cimport copy_strided
from c10.op.cpu.loops.elimination cimport (
    CHOLESKY, SMALL, UPPER, Problem, eliminate_panel, eliminate_small, reflect_panel,
    substitute_rows,
)
from c10.op.cpu.loops.matrix cimport (
    TRIANGLE_ROWS, backwards, beyond, component, element, element_size, get, part, put, transposed,
    upside_down,
)
from c10.op.cpu.loops.tiles cimport RawMatrix

cdef enum:
    SCRATCH_BYTES = 8 << 20  # Only the pages that are used take memory.
    LINE = 64
    PANEL = 16  # columns
    REFLECTORS = 64  # Householder reflectors applied at once
    STRIP_BYTES = 256  # the width of the right-hand side that one thread solves
    STRIP_ROWS = 192
    NARROW = 8  # columns

cdef void* routines[4][<int>ROUTINES]
cdef int (*blas_threads)() noexcept
cdef object openblas = None


cdef int prepare_lapack() except -1:
    global openblas, blas_threads
    if blas_threads == NULL:
        from c10.cpu import openblas  # Imported late, because ctypes would slow the first tensor.
        names = "getrf potrf trsm geqrf ungqr unmqr sytrf hetrf sytrs hetrs hetrd stedc gebrd"
        real = names.replace("un", "or").replace("he", "sy") + " bdsdc"
        for i, letter in enumerate("sdcz"):
            for j, name in enumerate((real if i < 2 else names).split()):
                routines[i][j] = <void*><size_t>openblas.address(f"{letter}{name}_")
        blas_threads = <int (*)() noexcept><size_t>openblas.address("openblas_get_num_threads")
    if blas_threads() != 1:
        openblas.use_one_thread()
    return 0


cdef void* routine(Routine which, int dtype) noexcept nogil:
    cdef bint is_double = dtype == DType.FLOAT64 or dtype == DType.COMPLEX128
    return routines[2 * is_complex(dtype) + is_double][<int>which]


# Temporary matrices

cdef Scratch new_scratch() noexcept nogil:
    cdef char* kept = workspace(KERNEL, SCRATCH_BYTES)
    return Scratch(kept, SCRATCH_BYTES * (kept != NULL), NULL, False)


cdef inline Scratch within(const Scratch* outer) noexcept nogil:
    """A nested scope of `outer`: releasing it frees only what was taken from it."""
    return Scratch(outer.next, outer.left, NULL, False)


cdef void release(Scratch* scratch) noexcept nogil:
    cdef void* block
    while scratch.blocks != NULL:
        block, scratch.blocks = scratch.blocks, (<void**>scratch.blocks)[0]
        free(block)


cdef Matrix take(Scratch* scratch, int dtype, int m, int n) noexcept nogil:
    cdef int64_t size = itemsize(dtype), pitch = max(n, 1) * size
    if pitch > LINE:  # An odd pitch, in cache lines, spreads the rows over all cache sets.
        pitch = (pitch + LINE - 1) & -LINE | LINE
    cdef int64_t nbytes = (m * pitch + LINE - 1) & -LINE
    cdef char* data = scratch.next
    if nbytes < scratch.left:
        scratch.next, scratch.left = data + nbytes, scratch.left - nbytes
    elif (data := <char*>malloc(nbytes + LINE)) == NULL:
        scratch.failed = True
    else:
        (<void**>data)[0], scratch.blocks = scratch.blocks, data
        data += LINE - <size_t>data % LINE
    return Matrix(data, dtype, m, n, pitch // size, 1, 0)


cdef Matrix take_work(Scratch* scratch, int dtype, int n) noexcept nogil:
    return take(scratch, dtype, 1, max(n, 64 * min(n, 1 << 20)) + 65 * 64)


cdef Matrix by_columns(Scratch* scratch, Matrix a) noexcept nogil:
    """The matrix if LAPACK can take it as it is, or else a copy. Check `scratch.failed`."""
    if a.row == 1 and a.m <= a.column <= INT32_MAX:
        return a
    cdef Matrix columns = take_columns(scratch, a.dtype, a.m, a.n)
    copy(columns, a)
    return columns


cdef void copy(Matrix into, Matrix source) noexcept nogil:
    cdef int64_t[2] sizes = [into.m, into.n]
    cdef int i, j
    if into.data == NULL:
        return
    if sizes[0] * sizes[1] > (0 if is_complex(into.dtype) else 100):
        copy_strided(
            into.data, into.dtype, &into.row, source.data, source.dtype, &source.row, sizes, 2
        )
        return
    source.dtype = into.dtype  # so that the compiler emits one loop for each dtype
    for i in range(into.m if into.n else 0):
        for j in range(into.n):
            put(into, i, j, get(source, i, j))


cdef inline void clear(Matrix a, int i, int j, int count) noexcept nogil:
    if count > 0:
        memset(element(a, i, j), 0, <size_t>count * element_size(a))


cdef void set_diagonal(Matrix a, double value) noexcept nogil:
    cdef int i
    if a.column != 1:
        a = transposed(a)
    if a.row == a.n:
        memset(a.data, 0, <size_t>a.m * a.n * element_size(a))
    for i in range(0 if a.row == a.n else a.m):
        clear(a, i, 0, a.n)
    if is_complex(a.dtype):
        a = component(a, False)
    for i in range(min(a.m, a.n)):
        put(a, i, i, value)


cdef void clear_below_diagonal(Matrix a) noexcept nogil:
    cdef int i
    if a.column == 1:
        for i in range(a.m):
            clear(a, i, 0, min(i, a.n))
    else:
        for i in range(a.n):
            clear(a, i + 1, i, a.m - i - 1)


cdef void conjugate(Matrix a) noexcept nogil:
    cdef int i, j
    if is_complex(a.dtype):
        a = component(a if a.column == 1 else transposed(a), True)
        for i in range(a.m):
            for j in range(a.n):
                put(a, i, j, -get(a, i, j))


cdef inline RawMatrix raw(Matrix a) noexcept nogil:
    return RawMatrix(a.data, a.row * element_size(a), a.column * element_size(a))


cdef bint product_on(int threads, Matrix out, Matrix a, Matrix b, bint subtracts) noexcept nogil:
    cdef RawMatrix addend = raw(out) if subtracts else RawMatrix(NULL, 0, 0)
    return subtracts and a.n == 0 or multiply(
        <DType>out.dtype, threads, out.m, out.n, a.n, -1 if subtracts else 1, raw(a),
        raw(b), addend, raw(out),
    )


cdef bint product(Matrix out, Matrix a, Matrix b, bint subtracts) noexcept nogil:
    return product_on(thread_count(), out, a, b, subtracts)


cdef inline int first_half(int n) noexcept nogil:
    return (n // 2 + PANEL - 1) & -PANEL


# Triangular systems

cdef struct TriangularSolve:
    Matrix a, x
    bint lower, unit, failed


cdef void solve_strip(void* context, int64_t index) noexcept nogil:
    cdef TriangularSolve* whole = <TriangularSolve*>context
    cdef int width = STRIP_BYTES // element_size(whole.x), j = <int>index * width
    cdef Matrix strip = part(whole.x, 0, j, whole.x.m, min(width, whole.x.n - j))
    if not solve_halves(1, whole.a, strip, whole.lower, whole.unit):
        whole.failed = True


cdef bint solve_by_blas(Matrix a, Matrix x, bint lower, bint unit) noexcept nogil:
    """BLAS solves the transposed system from the right. A narrow `x` is quicker from the left."""
    cdef Scratch scratch = Scratch(NULL, 0, NULL, False)
    cdef bint flipped = a.row != 1, left = x.n <= NARROW and x.m > SMALL
    cdef float[2] one = [1, 0]
    cdef double[2] wide_one = [1, 0]
    cdef Matrix found = by_columns(&scratch, x) if left else transposed(x)
    a = by_columns(&scratch, transposed(a) if flipped else a)
    cdef int pitch = pitch_of(a), found_pitch = pitch_of(found)
    if not scratch.failed:
        (<Trsm>routine(TRSM, x.dtype))(
            <flag>"L" if left else <flag>"R", <flag>"U" if lower == flipped else <flag>"L",
            <flag>"T" if flipped == left else <flag>"N", <flag>"U" if unit else <flag>"N", &found.m,
            &found.n, <void*>one if x.dtype == DType.COMPLEX64 else <void*>wide_one, a.data, &pitch,
            found.data, &found_pitch, 1, 1, 1, 1,
        )
        if found.data != x.data:
            copy(x, found)
    release(&scratch)
    return not scratch.failed


cdef bint solve_halves(int threads, Matrix a, Matrix x, bint lower, bint unit) noexcept nogil:
    cdef int64_t strips = (<int64_t>x.n * element_size(x) - 1) // STRIP_BYTES + 1
    cdef TriangularSolve whole
    if strips > 1 and x.m <= STRIP_ROWS and <int64_t>x.m * x.m * strips > 8192:
        whole.a, whole.x, whole.lower, whole.unit, whole.failed = a, x, lower, unit, False
        parallel_for(solve_strip, &whole, strips)
        return not whole.failed
    if is_complex(x.dtype):
        return solve_by_blas(a, x, lower, unit)
    if x.m <= TRIANGLE_ROWS:
        substitute_rows(a if lower else backwards(a), x if lower else upside_down(x), unit)
        return True
    cdef int count = first_half(x.m), rest = x.m - count
    cdef int first = 0 if lower else rest, second = count if lower else 0
    cdef Matrix solved = part(x, first, 0, count, x.n), unsolved = part(x, second, 0, rest, x.n)
    return (
        solve_halves(threads, part(a, first, first, count, count), solved, lower, unit)
        and product_on(threads, unsolved, part(a, second, first, rest, count), solved, True)
        and solve_halves(threads, part(a, second, second, rest, rest), unsolved, lower, unit)
    )


cdef bint solve_triangle(Matrix a, Matrix x, bint lower, bint unit) noexcept nogil:
    return not (x.m and x.n) or solve_halves(
        thread_count(), part(a, 0, 0, x.m, x.m), x, lower, unit
    )


# LU

cdef void swap_rows(Matrix a, int i, int other) noexcept nogil:
    cdef char held[16384]  # If it were small, GCC would copy with a slow `rep movs`.
    cdef int width = sizeof(held) // element_size(a), j = 0
    cdef size_t nbytes
    while j < a.n and i != other:
        nbytes = min(a.n - j, width) * element_size(a)
        memmove(held, element(a, i, j), nbytes)
        memmove(element(a, i, j), element(a, other, j), nbytes)
        memmove(element(a, other, j), held, nbytes)
        j += width


cdef bint eliminate(Matrix a, int j, int count, int32_t* swaps, Matrix room) noexcept nogil:
    """Factor `count` columns from column j, given the earlier ones. Whole rows are swapped."""
    cdef Matrix block = part(a, j, j, a.m - j, count), panel, top, left
    cdef int i, half = first_half(count)
    if count > PANEL:
        top = part(block, 0, half, half, count - half)
        left = part(block, half, 0, block.m - half, half)
        return (
            eliminate(a, j, half, swaps, room)
            and solve_triangle(block, top, True, True)
            and product(beyond(block, half, half), left, top, True)
            and eliminate(a, j + half, count - half, swaps, room)
        )
    panel = part(room, 0, 0, block.m, count)
    copy(panel, block)
    eliminate_panel(panel, <int*>swaps + j)
    for i in range(j, j + count):
        if count < a.n:
            swap_rows(a, i, swaps[i] + j)
        swaps[i] += j + 1
    copy(block, panel)
    return True


cdef int lu_by_lapack(Scratch* scratch, Matrix a, int32_t* swaps) noexcept nogil:
    cdef Matrix columns = by_columns(scratch, a)
    cdef int info, pitch = pitch_of(columns)
    if scratch.failed:
        return NO_MEMORY
    (<Getrf>routine(GETRF, a.dtype))(&a.m, &a.n, columns.data, &pitch, swaps, &info)
    if columns.data != a.data:
        copy(a, columns)
    return info


cdef int factor_lu(Scratch* scratch, Matrix a, int32_t* swaps) noexcept nogil:
    if is_complex(a.dtype):
        return lu_by_lapack(scratch, a, swaps)
    cdef int i, k = min(a.m, a.n)
    cdef Matrix room = take_columns(scratch, a.dtype, a.m, min(k, PANEL))
    if scratch.failed or not (
        eliminate(a, 0, k, swaps, room) and solve_triangle(a, beyond(a, 0, k), True, True)
    ):
        return NO_MEMORY
    for i in range(k):
        if get(a, i, i) == 0:
            return i + 1
    return 0


cdef bint solve_lu(Matrix factors, const int32_t* swaps, Matrix x, bint adjoint) noexcept nogil:
    cdef int i
    if adjoint:
        factors = transposed(factors)
    for i in range(0 if adjoint else x.m):
        swap_rows(x, i, swaps[i] - 1)
    if not (
        solve_triangle(factors, x, True, not adjoint) and solve_triangle(factors, x, False, adjoint)
    ):
        return False
    for i in reversed(range(x.m if adjoint else 0)):
        swap_rows(x, i, swaps[i] - 1)
    return True


# Cholesky

cdef int cholesky_by_lapack(Matrix a) noexcept nogil:
    cdef int i, info, pitch = pitch_of(transposed(a))
    (<Potrf>routine(POTRF, a.dtype))("L", &a.n, a.data, &pitch, &info, 1)
    for i in range(0 if info else a.n):  # Some builds of LAPACK let a NaN through.
        if isnan(get(component(a, False), i, i)):
            return i + 1
    return info


cdef int factor_cholesky(Matrix a) noexcept nogil:
    """Compute the first `a.m` rows of the upper factor; a real `a` may be wider than it is tall."""
    if is_complex(a.dtype):
        return cholesky_by_lapack(a)
    cdef int step = 128 if a.m > 256 else 2 * SMALL if a.m > 2 * SMALL else SMALL, i = 0, info = 0
    cdef Matrix rows = part(a, 0, 0, a.m, a.m), above
    cdef Problem problem
    if a.m <= SMALL:
        problem = Problem(CHOLESKY, UPPER, 0, 1, &rows, NULL, &rows, NULL, &info)
        eliminate_small(&problem)
        if not info and not solve_triangle(transposed(rows), beyond(a, 0, a.m), True, False):
            return NO_MEMORY
        return info
    while i < a.m:
        rows, above = part(a, i, i, min(step, a.m - i), a.n - i), part(a, 0, i, i, a.n - i)
        if not product(rows, transposed(above), above, True):
            return NO_MEMORY
        if (info := factor_cholesky(rows)) != 0:
            return info if info < 0 else i + info
        i += step
    return 0


# QR

cdef bint reflect(
    const Scratch* outer, Matrix reflectors, Matrix scales, Matrix x, bint backward
) noexcept nogil:
    """Apply a block of reflectors to `x`.

    Their product is I - V T V^T, where T^-1 is the upper triangle of V^T V with 1 / scales on its
    diagonal.
    """
    cdef Scratch scratch = within(outer)
    cdef int i, count = reflectors.n
    cdef Matrix v = take_columns(&scratch, x.dtype, x.m, count)
    cdef Matrix inverse = take(&scratch, x.dtype, count, count)
    cdef Matrix along = take(&scratch, x.dtype, count, x.n)
    cdef bint done = not scratch.failed
    if done:
        copy(v, reflectors)
        for i in range(count):
            clear(v, 0, i, i)
            put(v, i, i, 1)
        done = product(inverse, transposed(v), v, False) and product(along, transposed(v), x, False)
    if done:
        for i in range(count):
            put(inverse, i, i, 1 / get(scales, i, 0))
        done = solve_triangle(inverse, along, backward, False) and product(x, v, along, True)
    release(&scratch)
    return done


cdef bint qr_by_lapack(Scratch* scratch, Matrix a, Matrix scales) noexcept nogil:
    cdef Matrix work = take_work(scratch, a.dtype, a.n)
    cdef int info, pitch = pitch_of(a)
    if not scratch.failed:
        (<Geqrf>routine(GEQRF, a.dtype))(
            &a.m, &a.n, a.data, &pitch, scales.data, work.data, &work.n, &info
        )
    return not scratch.failed


cdef bint factor_qr(Scratch* scratch, Matrix a, Matrix scales) noexcept nogil:
    if is_complex(a.dtype):
        return qr_by_lapack(scratch, a, scales)
    # `reflect_panel` passes over the panel once for each column, so the panel must fit the cache.
    if a.n <= 4 or a.n <= PANEL and a.m <= 4096:
        reflect_panel(a, scales)
        return True
    cdef int step = REFLECTORS if a.n > 4 * REFLECTORS else PANEL if a.n > PANEL else 4
    cdef int j = 0, k = min(a.m, a.n)
    cdef Matrix panel, own
    while j < k:
        panel, own = part(a, j, j, a.m - j, min(step, k - j)), beyond(scales, j, 0)
        if not factor_qr(scratch, panel, own) or j + panel.n < a.n and not reflect(
            scratch, panel, own, beyond(a, j, j + panel.n), True
        ):
            return False
        j += step
    return True


cdef bint q_by_lapack(
    Scratch* scratch, Matrix reflectors, Matrix scales, Matrix x, QProduct how
) noexcept nogil:
    """The reflectors are always copied, because LAPACK writes to their diagonal meanwhile."""
    cdef int info, k = min(reflectors.m, reflectors.n)
    if not (k and x.n):
        return True
    cdef Matrix v = take_columns(scratch, x.dtype, x.m, x.n if how == IDENTITY_BY_Q else k)
    cdef Matrix found = v if how == IDENTITY_BY_Q else by_columns(scratch, x)
    cdef Matrix work = take_work(scratch, x.dtype, x.n)
    cdef int pitch = pitch_of(v), found_pitch = pitch_of(found)
    scales = by_columns(scratch, part(scales, 0, 0, k, 1))
    if scratch.failed:
        return False
    copy(part(v, 0, 0, x.m, k), reflectors)
    if how == IDENTITY_BY_Q:
        (<Ungqr>routine(UNGQR, x.dtype))(
            &x.m, &x.n, &k, v.data, &pitch, scales.data, work.data, &work.n, &info
        )
    else:
        (<Unmqr>routine(UNMQR, x.dtype))(
            "L", <flag>"N" if how == BY_Q else <flag>"C", &x.m, &x.n, &k, v.data, &pitch,
            scales.data, found.data, &found_pitch, work.data, &work.n, &info, 1, 1,
        )
    if found.data != x.data:
        copy(x, found)
    return True


cdef bint apply_q(
    Scratch* scratch, Matrix reflectors, Matrix scales, Matrix x, QProduct how
) noexcept nogil:
    if is_complex(x.dtype):
        return q_by_lapack(scratch, reflectors, scales, x, how)
    cdef Matrix columns = x
    if x.n <= NARROW and x.m > 8 * NARROW:  # Rows so short would leave most lanes of a vector idle.
        columns = by_columns(scratch, x)
    if scratch.failed or not reflect_blocks(scratch, reflectors, scales, columns, how):
        return False
    if columns.data != x.data:
        copy(x, columns)
    return True


cdef bint reflect_blocks(
    Scratch* scratch, Matrix reflectors, Matrix scales, Matrix x, QProduct how
) noexcept nogil:
    cdef int step = REFLECTORS if x.n > 4 * REFLECTORS else 2 * PANEL if x.n > PANEL else PANEL
    cdef int k = min(reflectors.m, reflectors.n), blocks = (k + step - 1) // step, block, j
    for block in range(blocks if x.n else 0):
        j = step * (block if how == BY_Q_TRANSPOSED else blocks - 1 - block)
        if not reflect(
            scratch, part(reflectors, j, j, x.m - j, min(step, k - j)), beyond(scales, j, 0),
            beyond(x, j, j if how == IDENTITY_BY_Q else 0), how == BY_Q_TRANSPOSED,
        ):
            return False
    return True
