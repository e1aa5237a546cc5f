"""Softmax, log-softmax and log-sum-exp along rows or columns, and the gradients of the first two.

Short rows are packed together before the exponential, so that it always runs on full vectors.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, LineBatch
from c10.op.cpu.loops.elementary cimport exp, exp_nonpositive, log, magnitude
from c10.op.cpu.loops.fold cimport Max, Peak, Sum, fold_row, join_lanes
from c10.op.cpu.loops.lanes cimport (
    at, first_lane, lanes, load_some, reals, splat, store_some,
)
from c10.op.cpu.loops.vector cimport doubles, floats

cdef enum:
    PACKED = 2048  # elements of short rows taken at once, and of a long row's segment
    GROUP = 64  # the most rows packed together
    SHORT = 256
    BAND = 32  # rows of columns that are summed in their own type


cdef inline void exp_shifted(real* x, real shift, real* out, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[i] = exp_nonpositive(x[i] - shift)


cdef inline bint keeps_powers(Form form) noexcept nogil:
    return form == SOFTMAX or form == CROSS_ENTROPY_BACKWARD


cdef inline void finish_totals(Form form, real* peaks, real* totals, int64_t n) noexcept nogil:
    """Turn each sum of exponentials into the factor or the term that the results need."""
    cdef int64_t i
    cdef real total
    if keeps_powers(form):
        for i in range(n):
            totals[i] = <real>1 / totals[i]
        return
    for i in range(n):
        totals[i] = log(totals[i])
    if form == LOGSUMEXP:
        for i in range(n):
            total = peaks[i] + totals[i]
            totals[i] = peaks[i] if magnitude(peaks[i]) == <real>INFINITY else total


cdef inline void subtract(reals* x, double a, double b, reals* out, int64_t n) noexcept nogil:
    cdef reals first = splat(x, a), second = splat(x, b)
    cdef int64_t i = 0
    while i + lanes(x) < n:
        at(out, i)[0] = at(x, i)[0] - first - second
        i += lanes(x)
    store_some(at(out, i), n - i, load_some(at(x, i), n - i, first) - first - second)


cdef inline void scale(reals* x, double by, reals* out, int64_t n) noexcept nogil:
    cdef reals factor = splat(x, by)
    cdef int64_t i = 0
    while i + lanes(x) < n:
        at(out, i)[0] = at(x, i)[0] * factor
        i += lanes(x)
    store_some(at(out, i), n - i, load_some(at(x, i), n - i, factor) * factor)


cdef inline void forward_rows(LineBatch* batch, reals* like, real* data) noexcept nogil:
    cdef real packed[PACKED + 16]
    cdef real peaks[GROUP]
    cdef real totals[GROUP]
    cdef Form form = (<Form*>batch.settings)[0]
    cdef int64_t n = batch.n, top = 0, rows, row, i, length
    cdef int64_t group = 1 if n > SHORT else GROUP if n <= PACKED // GROUP else PACKED // n
    cdef real* x
    cdef real* out
    cdef real* powers = packed
    cdef int last = 2 if form >= CROSS_ENTROPY else 1
    cdef reals* line
    cdef double* label
    cdef double total
    while top < batch.count:
        rows = min(group, batch.count - top)
        x, out = data + top * batch.pitch[0], <real*>batch.data[last] + top * batch.pitch[last]
        for row in range(rows):
            line = <reals*>(x + row * batch.pitch[0])
            if form == LOGSUMEXP:  # Otherwise a NaN shows in the sum.
                peaks[row] = first_lane(fold_row(<Max*>NULL, line, n))
            else:
                peaks[row] = first_lane(fold_row(<Peak*>NULL, line, n))
        if n <= SHORT:
            for row in range(rows):
                line = <reals*>(x + row * batch.pitch[0])
                subtract(line, peaks[row], 0, <reals*>(powers + row * n), n)
            (<reals*>(powers + rows * n))[0] = splat(like, 0)
            exp_shifted(powers, 0, powers, (rows * n + lanes(like) - 1) & -lanes(like))
            for row in range(rows):
                totals[row] = first_lane(fold_row(<Sum*>NULL, <reals*>(powers + row * n), n))
        else:
            i, total = 0, 0
            while i < n:
                length = min(n - i, PACKED)
                powers = out + i if keeps_powers(form) else <real*>packed
                exp_shifted(x + i, peaks[0], powers, length)
                total += first_lane(fold_row(<Sum*>NULL, <reals*>powers, length))
                i += length
            totals[0], powers = total, out
        finish_totals(form, <real*>peaks, <real*>totals, rows)
        for row in range(rows):
            if form == SOFTMAX:
                scale(<reals*>(powers + row * n), totals[row], <reals*>out, n)
            elif form == LOG_SOFTMAX:
                subtract(<reals*>x, peaks[row], totals[row], <reals*>out, n)
            elif form == LOGSUMEXP:
                out[0] = totals[row]
            else:
                label = <double*>batch.data[1] + (top + row) * batch.pitch[1]
                i = <int64_t>label[0]
                if form == CROSS_ENTROPY:
                    out[0] = totals[row] - (x[i] - peaks[row])
                elif label[1] == 0:  # An ignored row may hold anything.
                    memset(out, 0, n * sizeof(real))
                else:
                    total = (powers[row * n + i] * totals[row] - 1) * label[1]
                    scale(<reals*>(powers + row * n), totals[row] * label[1], <reals*>out, n)
                    out[i] = total
            x, out = x + batch.pitch[0], out + batch.pitch[last]
        top += rows


cdef inline void forward_columns(LineBatch* batch, real* data) noexcept nogil:
    cdef real peaks[MAX_COLUMNS]
    cdef real totals[MAX_COLUMNS]
    cdef real powers[MAX_COLUMNS]
    cdef double sums[MAX_COLUMNS]
    cdef Form form = (<Form*>batch.settings)[0]
    cdef int64_t width = batch.count, row, j
    cdef real* x
    cdef real* out
    cdef real value
    for j in range(width):
        peaks[j], totals[j], sums[j] = data[j], 0, 0
    for row in range(1, batch.n):
        x = data + row * batch.pitch[0]
        for j in range(width):
            peaks[j] = x[j] if (x[j] > peaks[j]) | (x[j] != x[j]) else peaks[j]
    for row in range(batch.n):
        x = data + row * batch.pitch[0]
        out = <real*>batch.data[1] + row * batch.pitch[1] if form == SOFTMAX else <real*>powers
        for j in range(width):
            value = exp_nonpositive(x[j] - peaks[j])
            out[j] = value
            totals[j] += value
        if row % BAND == BAND - 1:
            for j in range(width):
                sums[j], totals[j] = sums[j] + totals[j], 0
    for j in range(width):
        totals[j] = sums[j] + totals[j]
    finish_totals(form, <real*>peaks, <real*>totals, width)
    for row in range(1 if form == LOGSUMEXP else batch.n):
        x, out = data + row * batch.pitch[0], <real*>batch.data[1] + row * batch.pitch[1]
        if form == SOFTMAX:
            for j in range(width):
                out[j] *= totals[j]
        elif form == LOG_SOFTMAX:
            for j in range(width):
                out[j] = x[j] - peaks[j] - totals[j]
        else:
            for j in range(width):
                out[j] = totals[j]


cdef inline void exp_all(real* x, real* out, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[i] = exp(x[i])


cdef inline reals dot_row(reals* x, reals* y, int64_t n) noexcept nogil:
    """The sum of products, in the first n lanes."""
    cdef reals zero = splat(x, 0), total = zero, even, odd
    cdef int64_t width = lanes(x), i = 0, stop
    while n - i >= 2 * width:
        even, odd, stop = zero, zero, min(n, i + 128 * width) - 2 * width
        while i <= stop:
            even = even + at(x, i)[0] * at(y, i)[0]
            odd = odd + at(x, i + width)[0] * at(y, i + width)[0]
            i += 2 * width
        total = total + (even + odd)
    while i < n:
        total = total + load_some(at(x, i), n - i, zero) * load_some(at(y, i), n - i, zero)
        i += width
    return join_lanes(<Sum*>NULL, total, n)


cdef inline reals gradient(bint logarithmic, reals g, reals p, reals total) noexcept nogil:
    return g - p * total if logarithmic else p * (g - total)


cdef inline void backward_rows(LineBatch* batch, reals* like, real* data) noexcept nogil:
    """y * (g - sum(g * y)) for softmax, and g - exp(y) * sum(g) for its logarithm."""
    cdef real packed[PACKED + 16]
    cdef bint logarithmic = (<Form*>batch.settings)[0] == LOG_SOFTMAX_BACKWARD
    cdef bint packs = logarithmic and batch.n <= SHORT and batch.pitch[1] == batch.n
    cdef int64_t n = batch.n, group = PACKED // n if packs else 1, left = 0, row, i
    cdef reals* g
    cdef reals* y
    cdef reals* out
    cdef real* powers = NULL
    cdef reals total, a, b
    for row in range(batch.count):
        g = <reals*>(data + row * batch.pitch[0])
        y = at(<reals*>batch.data[1], row * batch.pitch[1])
        out = at(<reals*>batch.data[2], row * batch.pitch[2])
        if logarithmic:
            if left == 0:
                left = min(group, batch.count - row)
                powers = <real*>packed if packs else <real*>out
                exp_all(<real*>y, powers, left * n)
            y, powers, left = <reals*>powers, powers + n, left - 1
            total = fold_row(<Sum*>NULL, g, n)
        else:
            total = dot_row(g, y, n)
        i = 0
        while i + lanes(like) < n:
            at(out, i)[0] = gradient(logarithmic, at(g, i)[0], at(y, i)[0], total)
            i += lanes(like)
        a, b = load_some(at(g, i), n - i, total), load_some(at(y, i), n - i, total)
        store_some(at(out, i), n - i, gradient(logarithmic, a, b, total))


cdef inline void backward_columns(LineBatch* batch, real* data) noexcept nogil:
    cdef double sums[MAX_COLUMNS]
    cdef real totals[MAX_COLUMNS]
    cdef bint logarithmic = (<Form*>batch.settings)[0] == LOG_SOFTMAX_BACKWARD
    cdef int64_t width = batch.count, row, j
    cdef real* g
    cdef real* y
    cdef real* out
    for j in range(width):
        sums[j] = 0
    for row in range(batch.n):
        g, y = data + row * batch.pitch[0], <real*>batch.data[1] + row * batch.pitch[1]
        for j in range(width):
            sums[j] += g[j] if logarithmic else g[j] * y[j]
    for j in range(width):
        totals[j] = sums[j]
    for row in range(batch.n):
        g, y = data + row * batch.pitch[0], <real*>batch.data[1] + row * batch.pitch[1]
        out = <real*>batch.data[2] + row * batch.pitch[2]
        if logarithmic:
            for j in range(width):
                out[j] = g[j] - exp(y[j]) * totals[j]
        else:
            for j in range(width):
                out[j] = y[j] * (g[j] - totals[j])


cdef inline void by_rows(LineBatch* batch, real* like) noexcept nogil:
    cdef bint backward = (<Form*>batch.settings)[0] >= SOFTMAX_BACKWARD
    cdef real* data = <real*>batch.data[0]
    if real is float:
        if backward:
            backward_rows(batch, <floats*>NULL, data)
        else:
            forward_rows(batch, <floats*>NULL, data)
    elif backward:
        backward_rows(batch, <doubles*>NULL, data)
    else:
        forward_rows(batch, <doubles*>NULL, data)


cdef inline void by_columns(LineBatch* batch, real* like) noexcept nogil:
    if (<Form*>batch.settings)[0] >= SOFTMAX_BACKWARD:
        backward_columns(batch, <real*>batch.data[0])
    else:
        forward_columns(batch, <real*>batch.data[0])


cdef LineLoop softmax_loop(DType dtype, bint columns) noexcept nogil:
    if columns:
        return <LineLoop>by_columns[float] if dtype == FLOAT32 else <LineLoop>by_columns[double]
    return <LineLoop>by_rows[float] if dtype == FLOAT32 else <LineLoop>by_rows[double]
