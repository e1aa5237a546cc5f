"""Running sums, products and extremes, evenly spaced values, and polynomials by recurrence."""

from libc.math cimport INFINITY, fabs, pow, trunc
from libc.stdint cimport int32_t

from c10.guts.dtype cimport FLOAT32, FLOAT64, INT32, INT64, Kind, itemsize
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, LineBatch, sortable
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.vector cimport doubles, lanes, load_first, splat, store_first

cdef enum:
    TILE = 512
    CHAINS = 4  # vectors of a recurrence that step together, to hide its latency

ctypedef fused summand:
    float
    double
    int64_t

ctypedef fused running:
    double
    int64_t

# The distances between lines, and along one, in the input and in the result.
cdef struct ScanSteps:
    int64_t apart, along, out_apart, out_along


cdef inline running join(running total, running value, running start) noexcept nogil:
    return total * value if start == 1 else total + value


cdef inline void scan_some(
    summand* x, summand* out, int64_t n, ScanSteps steps, int lines, running start
) noexcept nogil:
    cdef running totals[4]
    cdef summand values[4]
    cdef int line
    for line in range(lines):
        totals[line] = start
    while running is int64_t and lines == 1 and n >= 4:  # Unrolled: an add is that cheap.
        for _ in range(4):
            totals[0] = join(totals[0], <running>x[0], start)
            out[0] = <summand>totals[0]
            x, out, n = x + steps.along, out + steps.out_along, n - 1
    for _ in range(n):
        for line in range(lines):
            values[line] = x[line * steps.apart]
        for line in range(lines):
            totals[line] = join(totals[line], <running>values[line], start)
            out[line * steps.out_apart] = <summand>totals[line]
        x, out = x + steps.along, out + steps.out_along


cdef inline void scan_from(
    LineBatch* batch, summand* x, bint columns, running start
) noexcept nogil:
    cdef running totals[MAX_COLUMNS]
    cdef summand* out = <summand*>batch.data[1]
    cdef int64_t n = batch.n, count = batch.count, j
    cdef ScanSteps steps = ScanSteps(batch.pitch[0], 1, batch.pitch[1], 1)
    if columns:
        steps = ScanSteps(1, batch.pitch[0], 1, batch.pitch[1])
    if columns and count >= 8:
        for j in range(count):
            totals[j] = start
        for _ in range(n):
            for j in range(count):
                totals[j] = join(totals[j], <running>x[j], start)
                out[j] = <summand>totals[j]
            x, out = x + steps.along, out + steps.out_along
        return
    while count >= 4:  # Four lines at once hide the latency of each addition.
        scan_some(x, out, n, steps, 4, start)
        x, out, count = x + 4 * steps.apart, out + 4 * steps.out_apart, count - 4
    if count == 3:
        scan_some(x, out, n, steps, 3, start)
    elif count == 2 and columns:  # as for complex numbers, whose parts share a vector
        scan_some(x, out, n, ScanSteps(1, steps.along, 1, steps.out_along), 2, start)
    elif count == 2:
        scan_some(x, out, n, steps, 2, start)
    elif count == 1:
        scan_some(x, out, n, steps, 1, start)


cdef void scan(LineBatch* batch, summand* x, bint columns) noexcept nogil:
    cdef bint multiplies = (<bint*>batch.settings)[0]
    if summand is int64_t:
        if multiplies:
            scan_from(batch, x, columns, <int64_t>1)
        else:
            scan_from(batch, x, columns, <int64_t>0)
    elif multiplies:
        scan_from(batch, x, columns, <double>1)
    else:
        scan_from(batch, x, columns, <double>0)


cdef inline void scan_rows(LineBatch* batch, summand* like) noexcept nogil:
    scan(batch, <summand*>batch.data[0], False)


cdef inline void scan_columns(LineBatch* batch, summand* like) noexcept nogil:
    scan(batch, <summand*>batch.data[0], True)


cdef LineLoop scan_loop(DType dtype, bint columns) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>scan_columns[float] if columns else <LineLoop>scan_rows[float]
    if dtype == FLOAT64:
        return <LineLoop>scan_columns[double] if columns else <LineLoop>scan_rows[double]
    return <LineLoop>scan_columns[int64_t] if columns else <LineLoop>scan_rows[int64_t]


cdef inline void cumprod_backward_rows(LineBatch* batch, real* like) noexcept nogil:
    """The gradient of cumprod. It uses no division, so zeros in the input need no special case."""
    cdef int64_t row, i
    cdef real* x
    cdef real* grad
    cdef real* out
    cdef double before, after
    for row in range(batch.count):
        x = <real*>batch.data[0] + row * batch.pitch[0]
        grad = <real*>batch.data[1] + row * batch.pitch[1]
        out = <real*>batch.data[2] + row * batch.pitch[2]
        before, after = 1, 0
        for i in range(batch.n):
            out[i] = before
            before *= x[i]
        for i in range(batch.n - 1, -1, -1):
            after += grad[i]
            out[i] *= after
            after *= x[i]


cdef LineLoop cumprod_backward_loop(DType dtype) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>cumprod_backward_rows[float]
    return <LineLoop>cumprod_backward_rows[double]


cdef inline bint wins(sortable x, sortable best, bint largest) noexcept nogil:
    if sortable is float or sortable is double:
        return (x >= best if largest else x <= best) | (x != x)
    else:
        return x >= best if largest else x <= best


cdef inline void extreme_rows(LineBatch* batch, sortable* like) noexcept nogil:
    cdef bint largest = (<bint*>batch.settings)[0]
    cdef int64_t n = batch.n, row, i, position
    cdef sortable* x
    cdef sortable* values
    cdef int64_t* positions
    cdef sortable best
    for row in range(batch.count):
        x = <sortable*>batch.data[0] + row * batch.pitch[0]
        positions = <int64_t*>batch.data[1] + row * batch.pitch[1]
        values = <sortable*>batch.data[2] + row * batch.pitch[2]
        best, position = x[0], 0
        for i in range(n):
            if wins(x[i], best, largest):
                best, position = x[i], i
            values[i], positions[i] = best, position


cdef inline void extreme_columns(LineBatch* batch, sortable* like) noexcept nogil:
    cdef sortable bests[MAX_COLUMNS]
    cdef int64_t places[MAX_COLUMNS]
    cdef bint largest = (<bint*>batch.settings)[0], won
    cdef int64_t width = batch.count, row, j
    cdef sortable* x = <sortable*>batch.data[0]
    cdef sortable* values
    cdef int64_t* positions
    for j in range(width):
        bests[j], places[j] = x[j], 0
    for row in range(batch.n):
        x = <sortable*>batch.data[0] + row * batch.pitch[0]
        positions = <int64_t*>batch.data[1] + row * batch.pitch[1]
        values = <sortable*>batch.data[2] + row * batch.pitch[2]
        for j in range(width):
            won = wins(x[j], bests[j], largest)
            bests[j], places[j] = x[j] if won else bests[j], row if won else places[j]
            values[j], positions[j] = bests[j], places[j]


cdef inline LineLoop extreme_loop(sortable* like, bint columns) noexcept nogil:
    return <LineLoop>extreme_columns[sortable] if columns else <LineLoop>extreme_rows[sortable]


cdef LineLoop running_extreme_loop(DType dtype, bint columns) noexcept nogil:
    if dtype == FLOAT32:
        return extreme_loop(<float*>NULL, columns)
    if dtype == FLOAT64:
        return extreme_loop(<double*>NULL, columns)
    if dtype == INT32:
        return extreme_loop(<int32_t*>NULL, columns)
    return extreme_loop(<int64_t*>NULL, columns)


cdef inline void count_up(const Range* job, int64_t first, int count, summand* out) noexcept nogil:
    cdef int64_t value = job.start.integer + first * job.step.integer, stride = job.step.integer
    cdef double start = job.start.real, step = job.step.real, offset = first - job.origin
    cdef int i
    for i in range(count):
        if summand is int64_t:
            out[i] = value
            value += stride
        else:
            out[i] = <summand>(start + (offset + i) * step)


cdef void range_task(void* context, int64_t chunk) noexcept nogil:
    cdef const Range* job = <Range*>context
    cdef bint whole = job.start.kind != Kind.FLOATING and job.step.kind != Kind.FLOATING
    cdef int64_t tile[TILE]
    cdef int64_t first = chunk * RANGE_CHUNK, end = min(job.count, first + RANGE_CHUNK)
    cdef int dtype = INT64 if whole else FLOAT32 if job.dtype == FLOAT32 else FLOAT64, count
    cdef char* out
    cdef char* room
    while first < end:
        count, out = min(end - first, <int64_t>TILE), job.out + first * itemsize(job.dtype)
        room = out if dtype == job.dtype else <char*>tile
        if dtype == INT64:
            count_up(job, first, count, <int64_t*>room)
        elif dtype == FLOAT32:
            count_up(job, first, count, <float*>room)
        else:
            count_up(job, first, count, <double*>room)
        if room != out:
            convert(out, job.dtype, 1, room, dtype, 1, count)
        first += count


cdef inline double at(Line line, double x) noexcept nogil:
    return line.slope * x + line.offset


cdef inline doubles at_each(Line line, doubles x) noexcept nogil:
    return splat(&x, line.slope) * x + splat(&x, line.offset)


cdef inline void recur_some(
    const Family* f, double degree, const double* inputs, double* out, int64_t count, int chains
) noexcept nogil:
    cdef doubles[CHAINS] x, p, before
    cdef doubles a, b, c, share
    cdef int64_t width = lanes(x)
    cdef double k = 0
    cdef int i
    for i in range(chains):
        a = load_first(x, <char*>(inputs + i * width), width if chains > 1 else count)
        x[i] = at_each(f.argument, a)
        p[i], before[i] = splat(x, degree > -1), at_each(f.start, x[i])
    while k + 1 <= degree:
        share = splat(x, 1 / at(f.d, k) if f.d.slope else 1)
        a, b, c, k = splat(x, at(f.a, k)), splat(x, at(f.b, k)), splat(x, at(f.c, k)), k + 1
        for i in range(chains):
            before[i], p[i] = p[i], ((a * x[i] + b) * p[i] - c * before[i]) * share
    for i in range(chains):
        store_first(p[i], <char*>(out + i * width), width if chains > 1 else count)


cdef void recur(
    const Family* family, double degree, const double* inputs, double* out, int64_t count
) noexcept nogil:
    cdef Family f = family[0]  # A local copy can't alias the stores.
    cdef int64_t i = 0, width = lanes(<doubles*>NULL), infinities = 0
    while i + CHAINS * width <= count:
        recur_some(&f, degree, inputs + i, out + i, 0, CHAINS)
        i += CHAINS * width
    while i < count:
        recur_some(&f, degree, inputs + i, out + i, min(count - i, width), 1)
        i += width
    for i in range(count):
        infinities += fabs(at(f.argument, inputs[i])) == INFINITY
    for i in range(count if infinities and degree >= 1 else 0):
        if fabs(at(f.argument, inputs[i])) == INFINITY:
            out[i] = pow(f.a.offset * at(f.argument, inputs[i]), trunc(degree))
