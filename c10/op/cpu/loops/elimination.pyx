"""Elimination on small matrices: one at a time, or one in each lane of a vector.

The code is the same for both and does the same arithmetic, so a matrix's result does not depend on
the batch that it comes in.
"""

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add
from c10.op.cpu.loops.panels cimport (
    dot, eliminate_columns, largest, reflect_columns, substitute_strips,
)
from c10.op.cpu.loops.vector cimport VECTOR_BYTES

cdef extern from * nogil:
    """
    /* A comparison of vectors gives a mask of bits, which Cython has no type for. */
    #define c10_bits(v) ((__typeof__((v) < (v)))(v))
    #define c10_if_less(a, b, yes, no) \\
        (__typeof__(a))((((a) < (b)) & c10_bits(yes)) | (~((a) < (b)) & c10_bits(no)))
    #define c10_lane_roots(v) ({ __typeof__(v) roots = v; C10_EACH(v) roots[lane] = \\
        _Generic(v[0], float: __builtin_sqrtf, double: __builtin_sqrt)(v[lane]); roots; })
    #define c10_divide(a, b) ((a) / (b))
    """
    # Declared as integers, so that Cython's fused types can tell them from float and double.
    ctypedef int floats "c10_floats"
    ctypedef long long doubles "c10_doubles"

    int c10_if_less(double a, double b, double yes, double no)
    int c10_lane_roots(double value)
    int c10_divide(double a, double b)
    int multiply_add_lanes "c10_fma_lanes"(double a, double b, double c)
    int splat "c10_splat"(double like, double value)
    float sqrtf(float)
    double sqrt(double)

ctypedef fused entry:
    float
    double
    floats
    doubles


cdef inline int lanes(const entry* kind) noexcept nogil:
    return VECTOR_BYTES // 4 if entry is floats else VECTOR_BYTES // 8 if entry is doubles else 1


cdef inline entry constant(const entry* kind, double value) noexcept nogil:
    if entry is float or entry is double:
        return <entry>value
    else:
        return splat(kind[0], value)


cdef inline entry if_less(entry a, entry b, entry yes, entry no) noexcept nogil:
    if entry is float or entry is double:
        return yes if a < b else no
    else:
        return c10_if_less(a, b, yes, no)


cdef inline entry divide(entry a, entry b) noexcept nogil:
    if entry is float or entry is double:
        return a / b
    else:
        return c10_divide(a, b)


cdef inline entry size_of(entry value) noexcept nogil:
    return if_less[entry](value, -value, -value, value)


cdef inline entry root_of(entry value) noexcept nogil:
    if entry is float:
        return sqrtf(value)
    elif entry is double:
        return sqrt(value)
    else:
        return c10_lane_roots(value)


cdef inline void subtract(entry* row, const entry* other, entry factor, int count) noexcept nogil:
    cdef int j
    for j in range(count):
        if entry is float or entry is double:
            row[j] = multiply_add(-factor, other[j], row[j])
        else:
            row[j] = multiply_add_lanes(-factor, other[j], row[j])


cdef inline void scale(entry* row, entry factor, int count) noexcept nogil:
    cdef int j
    for j in range(count):
        row[j] = row[j] * factor


cdef inline void exchange_if_less(
    entry* upper, entry* lower, entry a, entry b, int count
) noexcept nogil:
    cdef entry first, second
    cdef int j
    if entry is float or entry is double:
        if not a < b:
            return
    for j in range(count):
        first, second = upper[j], lower[j]
        upper[j] = if_less[entry](a, b, second, first)
        lower[j] = if_less[entry](a, b, first, second)


cdef inline double lane_of(const entry* value, int lane) noexcept nogil:
    if entry is float or entry is floats:
        return (<const float*>value)[lane]
    else:
        return (<const double*>value)[lane]


cdef inline void move(
    entry* rows, int width, const Matrix* matrix, int first, int count, int n, int length,
    bint upper, bint store,
) noexcept nogil:
    """Load `count` matrices into the lanes, or `store` them. `upper` loads only that triangle."""
    cdef int size = sizeof(entry) // lanes[entry](rows), i, j, lane
    cdef int64_t step = matrix.step * size
    cdef char* element
    cdef char* own
    for i in range(n):
        for j in range(i if upper and not store else 0, length):
            element = matrix.data + first * step + (i * matrix.row + j * matrix.column) * size
            own = <char*>(rows + i * width + j)
            if store and upper and j < i:
                rows[i * width + j] = constant[entry](rows, 0)
            for lane in range(count if store else lanes[entry](rows)):
                if store:
                    copy_element(element + lane * step, own + lane * size, size)
                else:
                    copy_element(own + lane * size, element + min(lane, count - 1) * step, size)


cdef inline void copy_element(char* into, const char* source, int size) noexcept nogil:
    if size == 4:
        (<float*>into)[0] = (<const float*>source)[0]
    else:
        (<double*>into)[0] = (<const double*>source)[0]


cdef inline void triangulate(
    entry* rows, int n, int width, entry* swaps, bint keeps_lower
) noexcept nogil:
    """Gaussian elimination with partial pivoting. Row k is exchanged with row k + swaps[k]."""
    cdef entry zero = constant[entry](rows, 0), one = constant[entry](rows, 1)
    cdef entry best, size, pivot, at
    cdef entry* pivot_row
    cdef entry* row
    cdef int i, k, back
    for k in range(n):
        pivot_row, back = rows + k * width + k, k * keeps_lower
        best, at = size_of[entry](pivot_row[0]), zero
        for i in range(1, n - k):
            size = size_of[entry](pivot_row[i * width])
            at = if_less[entry](best, size, constant[entry](rows, i), at)
            best = if_less[entry](best, size, size, best)
        swaps[k] = at
        for i in range(1, n - k):
            row = pivot_row - back
            size = size_of[entry](at - constant[entry](rows, i))
            exchange_if_less[entry](row, row + i * width, size, one, width - k + back)
        # Below a zero pivot all is zero already. Dividing, not multiplying by a reciprocal, keeps a
        # singular matrix exactly singular.
        pivot = pivot_row[0] + if_less[entry](zero, best, zero, one)
        for i in range(1, n - k):
            row = pivot_row + i * width
            row[0] = divide[entry](row[0], pivot)
            subtract[entry](row + 1, pivot_row + 1, row[0], width - k - 1)


cdef inline void substitute(entry* rows, int n, int width, bint unit) noexcept nogil:
    cdef entry one = constant[entry](rows, 1)
    cdef entry* solved
    cdef int i, k
    for k in range(n - 1, -1, -1):
        solved = rows + k * width + n
        if not unit:
            scale[entry](solved, divide[entry](one, rows[k * width + k]), width - n)
        for i in range(k):
            subtract[entry](rows + i * width + n, solved, rows[i * width + k], width - n)


cdef inline void factor_symmetric(entry* rows, int n) noexcept nogil:
    """Cholesky. A leading minor that is not positive leaves a diagonal element <= 0 or NaN."""
    cdef entry one = constant[entry](rows, 1)
    cdef entry* row
    cdef int i, k
    for k in range(n):
        row = rows + k * n + k
        row[0] = root_of[entry](row[0])
        scale[entry](row + 1, divide[entry](one, row[0]), n - k - 1)
        for i in range(1, n - k):
            subtract[entry](row + i * n + i, row + i, row[i], n - k - i)


cdef void run_group(entry* kind, const Problem* problem, int first, int count) noexcept nogil:
    cdef entry space[2 * SMALL * SMALL]  # each row of the matrix, then that of the right side
    cdef entry* rows = &space[0]
    cdef entry swaps[SMALL]
    cdef int n = problem.a.n, width = n + problem.k, i, j, lane, swap
    cdef double pivot
    move[entry](rows, width, problem.a, first, count, n, n, problem.form != GENERAL, False)
    if problem.goal == SOLVE and problem.b.data != NULL:
        move[entry](rows + n, width, problem.b, first, count, n, problem.k, False, False)
    elif problem.goal == SOLVE:
        for i in range(n):
            for j in range(n):
                rows[i * width + n + j] = constant[entry](rows, i == j)
    if problem.goal == CHOLESKY:
        factor_symmetric[entry](rows, n)
    elif problem.form == GENERAL:
        triangulate[entry](rows, n, width, &swaps[0], problem.goal == LU)

    for lane in range(count):
        problem.infos[first + lane] = 0
        for i in range(n - 1, -1, -1):
            pivot = lane_of[entry](rows + i * width + i, lane)
            if problem.goal == PIVOTS:
                swap = <int>lane_of[entry](&swaps[i], lane)
                problem.pivots[(first + lane) * n + i] = -pivot if swap else pivot
            elif problem.goal == LU:
                swap = <int>lane_of[entry](&swaps[i], lane)
                (<int*>problem.b.data)[(first + lane) * n + i] = i + swap + 1
            if pivot == 0 or problem.goal == CHOLESKY and not pivot > 0:
                problem.infos[first + lane] = i + 1
    if problem.goal == SOLVE:
        substitute[entry](rows, n, width, problem.form == UNIT_UPPER)
        move[entry](rows + n, width, problem.out, first, count, n, problem.k, False, True)
    elif problem.goal != PIVOTS:
        move[entry](rows, width, problem.out, first, count, n, n, problem.goal == CHOLESKY, True)


cdef void eliminate_small(const Problem* problem) noexcept nogil:
    cdef bint single = problem.a.dtype == DType.FLOAT32
    cdef int count, first = 0, width = VECTOR_BYTES // (4 if single else 8)
    while first < problem.count:
        count = min(problem.count - first, width)
        if 4 * count <= width or count == 1:
            count = 1
            if single:
                run_group[float](NULL, problem, first, 1)
            else:
                run_group[double](NULL, problem, first, 1)
        elif single:
            run_group[floats](NULL, problem, first, count)
        else:
            run_group[doubles](NULL, problem, first, count)
        first += count


cdef void substitute_rows(Matrix a, Matrix x, bint unit) noexcept nogil:
    if a.dtype == DType.FLOAT32:
        substitute_strips(<float*>a.data, a, x, unit)
    else:
        substitute_strips(<double*>a.data, a, x, unit)


cdef void eliminate_panel(Matrix a, int* swaps) noexcept nogil:
    if a.dtype == DType.FLOAT32:
        eliminate_columns(<float*>a.data, a, swaps)
    else:
        eliminate_columns(<double*>a.data, a, swaps)


cdef void reflect_panel(Matrix a, Matrix scales) noexcept nogil:
    if a.dtype == DType.FLOAT32:
        reflect_columns(<float*>a.data, a, <float*>scales.data)
    else:
        reflect_columns(<double*>a.data, a, <double*>scales.data)


cdef double squared_norm(Matrix column) noexcept nogil:
    if column.dtype == DType.FLOAT32:
        return dot(<float*>column.data, <float*>column.data, column.m)
    return dot(<double*>column.data, <double*>column.data, column.m)


cdef double largest_size(Matrix column) noexcept nogil:
    if column.dtype == DType.FLOAT32:
        return largest(<float*>column.data, column.m)
    return largest(<double*>column.data, column.m)
