"""Layer, RMS, group and batch normalisation, and their gradients.

With y = (x - mean) * scale and h = gradient * weight, the gradient of x is
scale * (h - mean(h) - y * mean(h * y)).

Every sum is taken of d = x - center, where the center is a rounded estimate of the mean, and then
corrected by the mean of d. So data far from zero loses no precision.
"""

from libc.math cimport sqrt
from libc.string cimport memset

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, LineBatch
from c10.op.cpu.loops.fold cimport Sum, fold_row, join_lanes
from c10.op.cpu.loops.lanes cimport at, first_lane, lanes, load_some, reals, splat, store_some
from c10.op.cpu.loops.pixel_norm cimport load_terms, normalized
from c10.op.cpu.loops.vector cimport doubles, floats, multiply_add_lanes

cdef enum:
    BLOCK = 4096  # elements summed in their own type, and taken through all passes at once
    GROUP = 16  # the most rows in a pass; several rows hide each other's latency
    FLUSH = 64  # rows whose parameter gradients are summed in their own type

cdef struct Sums:
    double d
    double dd
    double h
    double hd

ctypedef double Columns[MAX_COLUMNS]

# Some columns of a matrix, whose rows are cut into `norm.blocks`.
cdef struct Band:
    ChannelNorm* norm
    int64_t first
    int64_t width
    Columns* sums  # four for each block, as in Sums
    void* terms  # four rows: the result is (x - [0]) * [1] + [2] + grad * [3]
    bint is_double
    bint writes  # whether this pass writes the result or adds up the sums

cdef struct Statistics:
    double center
    double offset  # the mean less the center
    double variance
    double scale


cdef inline double element(reals* x, int64_t i, double otherwise) noexcept nogil:
    if x == NULL:
        return otherwise
    return (<float*>x)[i] if reals is floats else (<double*>x)[i]


cdef inline double total(reals v, int64_t n) noexcept nogil:
    return first_lane(join_lanes(<Sum*>NULL, v, n))


cdef inline double center_of(reals* x, int64_t n, double share) noexcept nogil:
    return first_lane(fold_row(<Sum*>NULL, x, n) * splat(x, share))


cdef inline void add_moments(reals* x, int64_t n, double center, Sums* sums) noexcept nogil:
    cdef reals c = splat(x, center), zero = splat(x, 0), d, e, s, t, ss, tt
    cdef int64_t width = lanes(x), i = 0, stop
    while i < n:
        s = t = ss = tt = zero
        stop = min(n, i + BLOCK)
        while i + 2 * width <= stop:
            d, e = at(x, i)[0] - c, at(x, i + width)[0] - c
            s, ss = s + d, multiply_add_lanes(d, d, ss)
            t, tt = t + e, multiply_add_lanes(e, e, tt)
            i += 2 * width
        while i < stop:
            d = load_some(at(x, i), n - i, c) - c
            s, ss = s + d, multiply_add_lanes(d, d, ss)
            i += width
        sums.d += total(s + t, n)
        sums.dd += total(ss + tt, n)


cdef inline void add_vector(
    reals* x, reals* grad, reals* weight, int64_t i, int64_t count, reals center, reals* sums
) noexcept nogil:
    cdef reals zero = splat(x, 0), d = load_some(at(x, i), count, center) - center
    cdef reals h = load_some(at(grad, i), count, zero)
    if weight != NULL:
        h = h * load_some(at(weight, i), count, zero)
    sums[0], sums[1] = sums[0] + d, multiply_add_lanes(d, d, sums[1])
    sums[2], sums[3] = sums[2] + h, multiply_add_lanes(h, d, sums[3])


cdef inline void add_products(
    reals* x, reals* grad, reals* weight, int64_t n, double center, Sums* sums
) noexcept nogil:
    cdef reals c = splat(x, center)
    cdef reals[4] part
    cdef int64_t width = lanes(x), i = 0, stop
    while i < n:
        part[0] = part[1] = part[2] = part[3] = splat(x, 0)
        stop = min(n, i + BLOCK)
        while i + width <= stop:
            add_vector(x, grad, weight, i, width, c, &part[0])
            i += width
        if i < stop:
            add_vector(x, grad, weight, i, n - i, c, &part[0])
            i = n
        sums.d += total(part[0], n)
        sums.dd += total(part[1], n)
        sums.h += total(part[2], n)
        sums.hd += total(part[3], n)


cdef inline Statistics statistics(
    double center, Sums sums, double share, double eps, bint is_double, bint* out_of_range
) noexcept nogil:
    cdef double offset = sums.d * share, variance = sums.dd * share - offset * offset
    cdef double limit = 1e280 if is_double else 1e30
    variance = 0 if variance < 0 else variance
    if not 1 / limit < variance + eps < limit:
        out_of_range[0] = True
    return Statistics(center, offset, variance, 1 / sqrt(variance + eps))


cdef inline void affine_vector(
    reals* x, int64_t i, int64_t count, reals center, reals scale, reals shift, reals* weight,
    reals* bias, reals* out,
) noexcept nogil:
    cdef reals y = multiply_add_lanes(load_some(at(x, i), count, center) - center, scale, shift)
    if weight != NULL:
        y = y * load_some(at(weight, i), count, center)
    if bias != NULL:
        y = y + load_some(at(bias, i), count, center)
    store_some(at(out, i), count, y)


cdef inline void write_affine(
    reals* x, int64_t n, double center, double scale, double shift, reals* weight, reals* bias,
    reals* out,
) noexcept nogil:
    cdef reals c = splat(x, center), a = splat(x, scale), b = splat(x, shift)
    cdef int64_t i = 0
    while i + lanes(x) < n:
        affine_vector(x, i, lanes(x), c, a, b, weight, bias, out)
        i += lanes(x)
    affine_vector(x, i, n - i, c, a, b, weight, bias, out)


cdef inline void gradient_vector(
    reals* x, reals* grad, int64_t i, int64_t count, reals* terms, reals* weight, reals* out,
    reals* weight_sums, reals* bias_sums,
) noexcept nogil:
    cdef reals zero = splat(x, 0), g = load_some(at(grad, i), count, zero), h = g
    cdef reals y = multiply_add_lanes(
        load_some(at(x, i), count, zero) - terms[0], terms[1], terms[2]
    )
    if weight != NULL:
        h = g * load_some(at(weight, i), count, zero)
    store_some(at(out, i), count, multiply_add_lanes(y, terms[5], h * terms[3] + terms[4]))
    if weight_sums != NULL:
        at(weight_sums, i)[0] = multiply_add_lanes(g, y, at(weight_sums, i)[0])
        at(bias_sums, i)[0] = at(bias_sums, i)[0] + g


cdef inline void write_gradient(
    reals* x, reals* grad, int64_t n, Statistics of, Sums sums, double share, double factor,
    reals* weight, reals* out, reals* weight_sums, reals* bias_sums,
) noexcept nogil:
    """Here h is grad * factor * weight. The two lines of sums, if given, are whole vectors long."""
    cdef reals[6] terms  # y = (x - [0]) * [1] + [2], and the result is h * [3] + [4] + y * [5]
    cdef int64_t i = 0
    terms[0], terms[1] = splat(x, of.center), splat(x, of.scale)
    terms[2], terms[3] = splat(x, -of.offset * of.scale), splat(x, factor * of.scale)
    terms[4] = splat(x, -sums.h * share * of.scale)
    terms[5] = splat(x, (of.offset * sums.h - sums.hd) * share * of.scale * of.scale)
    while i + lanes(x) < n:
        gradient_vector(x, grad, i, lanes(x), &terms[0], weight, out, weight_sums, bias_sums)
        i += lanes(x)
    gradient_vector(x, grad, i, n - i, &terms[0], weight, out, weight_sums, bias_sums)


cdef inline reals* line(LineBatch* batch, int operand, int64_t row, reals* like) noexcept nogil:
    return at(<reals*>batch.data[operand], row * batch.pitch[operand])


cdef inline int64_t group_of(int64_t n) noexcept nogil:
    return GROUP if n <= BLOCK // GROUP else 4 if n <= BLOCK // 4 else 1


cdef inline void layer_forward(LineBatch* batch, reals* like) noexcept nogil:
    cdef LayerNorm* norm = <LayerNorm*>batch.settings
    cdef Statistics found[GROUP]
    cdef Sums sums[GROUP]
    cdef int64_t n = batch.n, top = 0, rows, row
    cdef double share = 1.0 / n
    cdef reals* x
    while top < batch.count:
        rows = min(group_of(n), batch.count - top)
        for row in range(rows):
            x = line(batch, 0, top + row, like)
            found[row].center = center_of(x, n, share) if norm.centered else 0
        for row in range(rows):
            sums[row] = Sums(0, 0, 0, 0)
            add_moments(line(batch, 0, top + row, like), n, found[row].center, &sums[row])
            sums[row].d = sums[row].d if norm.centered else 0
        for row in range(rows):
            found[row] = statistics(
                found[row].center, sums[row], share, norm.eps, reals is doubles, &norm.out_of_range
            )
        for row in range(rows):
            write_affine(
                line(batch, 0, top + row, like), n, found[row].center, found[row].scale,
                -found[row].offset * found[row].scale, <reals*>norm.weight, <reals*>norm.bias,
                line(batch, 1, top + row, like),
            )
        top += rows


cdef inline void layer_backward(LineBatch* batch, reals* like) noexcept nogil:
    cdef LayerNorm* norm = <LayerNorm*>batch.settings
    cdef Statistics found[GROUP]
    cdef Sums sums[GROUP]
    cdef int64_t n = batch.n, padded = (n + lanes(like) - 1) & -lanes(like), top = 0, rows, row, i
    cdef double share = 1.0 / n
    cdef reals* weight = <reals*>norm.weight
    cdef reals* weight_sums = <reals*>batch.scratch if norm.sums != NULL else NULL
    cdef reals* bias_sums = at(<reals*>batch.scratch, padded)
    cdef double* totals
    cdef reals* x
    while top < batch.count:
        rows = min(group_of(n), batch.count - top)
        if weight_sums != NULL and top % FLUSH == 0:
            memset(weight_sums, 0, 2 * (<char*>bias_sums - <char*>weight_sums))
        for row in range(rows):
            x = line(batch, 1, top + row, like)
            found[row].center = center_of(x, n, share) if norm.centered else 0
        for row in range(rows):
            x, sums[row] = line(batch, 1, top + row, like), Sums(0, 0, 0, 0)
            add_products(
                x, line(batch, 0, top + row, like), weight, n, found[row].center, &sums[row]
            )
            if not norm.centered:
                sums[row].d = sums[row].h = 0
        for row in range(rows):
            found[row] = statistics(
                found[row].center, sums[row], share, norm.eps, reals is doubles, &norm.out_of_range
            )
        for row in range(rows):
            write_gradient(
                line(batch, 1, top + row, like), line(batch, 0, top + row, like), n, found[row],
                sums[row], share, 1, weight, line(batch, 2, top + row, like), weight_sums,
                bias_sums,
            )
        top += rows
        if weight_sums != NULL and (top % FLUSH == 0 or top == batch.count):
            totals = norm.sums + batch.chunk * 2 * n
            for i in range(n):
                totals[i] += element(weight_sums, i, 0)
                totals[n + i] += element(bias_sums, i, 0)


cdef inline Statistics given(ChannelNorm* norm, int64_t group, double center) noexcept nogil:
    cdef double variance = norm.second[group]
    return Statistics(center, norm.first[group] - center, variance, 1 / sqrt(variance + norm.eps))


cdef inline void channel_forward(ChannelNorm* norm, int64_t group, reals* like) noexcept nogil:
    cdef int64_t n = norm.n, first = group * norm.spacing, run, i
    cdef reals* x = <reals*>norm.input
    cdef double center, scale, shift
    cdef Sums sums = Sums(0, 0, 0, 0)
    cdef Statistics found
    if norm.given:
        center = first_lane(splat(x, norm.first[group]))
        found = given(norm, group, center)
    else:
        center = center_of(at(x, first * n), n, 1.0 / n)
        if norm.step == 1:
            add_moments(at(x, first * n), n * norm.runs, center, &sums)
        else:
            for i in range(norm.runs):
                add_moments(at(x, (first + i * norm.step) * n), n, center, &sums)
        found = statistics(
            center, sums, 1.0 / (n * norm.runs), norm.eps, reals is doubles, &norm.out_of_range
        )
        norm.first[group], norm.second[group] = center + found.offset, found.variance
    for i in range(norm.runs):
        run = first + i * norm.step
        scale = found.scale * element(<reals*>norm.weight, run % norm.channels, 1)
        shift = element(<reals*>norm.bias, run % norm.channels, 0) - found.offset * scale
        write_affine(
            at(x, run * n), n, center, scale, shift, like, like, at(<reals*>norm.out, run * n)
        )


cdef inline void channel_backward(ChannelNorm* norm, int64_t group, reals* like) noexcept nogil:
    cdef int64_t n = norm.n, first = group * norm.spacing, run, i
    cdef reals* x = <reals*>norm.input
    cdef reals* grad = <reals*>norm.grad
    cdef double center = center_of(at(x, first * n), n, 1.0 / n), share = 1.0 / (n * norm.runs)
    cdef double weight
    cdef Sums sums = Sums(0, 0, 0, 0), own
    for i in range(norm.runs):
        run, own = first + i * norm.step, Sums(sums.d, sums.dd, 0, 0)
        add_products(at(x, run * n), at(grad, run * n), like, n, center, &own)
        weight = element(<reals*>norm.weight, run % norm.channels, 1)
        sums = Sums(own.d, own.dd, sums.h + weight * own.h, sums.hd + weight * own.hd)
        norm.first[run], norm.second[run] = own.h, own.hd
    cdef Statistics found = statistics(
        center, sums, share, norm.eps, reals is doubles, &norm.out_of_range
    )
    for i in range(norm.runs):
        run = first + i * norm.step
        norm.second[run] = (norm.second[run] - found.offset * norm.first[run]) * found.scale
        write_gradient(
            at(x, run * n), at(grad, run * n), n, found, sums, share,
            element(<reals*>norm.weight, run % norm.channels, 1), like,
            at(<reals*>norm.out, run * n), like, like,
        )


cdef inline void add_rows(
    real* x, real* grad, int rows, int64_t pitch, int64_t width, real* center, Columns* sums
) noexcept nogil:
    """Add rows to each column's Sums. Taking several at once saves loads and stores of the sums."""
    cdef double d, first, second
    cdef int64_t j
    cdef int row
    for j in range(width):
        first, second = sums[0][j], sums[1][j]
        for row in range(rows):
            d = <double>x[row * pitch + j] - center[j]
            first, second = first + d, multiply_add(d, d, second)
        sums[0][j], sums[1][j] = first, second
    for j in range(width if grad else 0):
        first, second = sums[2][j], sums[3][j]
        for row in range(rows):
            d = <double>x[row * pitch + j] - center[j]
            first += grad[row * pitch + j]
            second = multiply_add(<double>grad[row * pitch + j], d, second)
        sums[2][j], sums[3][j] = first, second


cdef inline void sum_block(
    Band* band, int64_t start, int64_t rows, Columns* sums, real* center
) noexcept nogil:
    cdef int64_t pitch = band.norm.channels, width = band.width, count, j
    cdef real* x = <real*>band.norm.input + start
    cdef real* grad = <real*>band.norm.grad + start if band.norm.grad else <real*>NULL
    for j in range(width):
        sums[0][j] = sums[1][j] = sums[2][j] = sums[3][j] = 0
    while rows:
        count = 4 if rows >= 4 else 1
        if count == 4:
            add_rows(x, grad, 4, pitch, width, center, sums)
        else:
            add_rows(x, grad, 1, pitch, width, center, sums)
        x, grad, rows = x + count * pitch, grad + count * pitch if grad else grad, rows - count


cdef inline void write_columns(
    reals* x, reals* grad, reals* out, int64_t i, int64_t count, reals* terms
) noexcept nogil:
    cdef reals zero = splat(x, 0), d = load_some(at(x, i), count, zero) - terms[0]
    cdef reals y = multiply_add_lanes(d, at(terms, MAX_COLUMNS)[0], at(terms, 2 * MAX_COLUMNS)[0])
    if grad != NULL:
        y = y + load_some(at(grad, i), count, zero) * at(terms, 3 * MAX_COLUMNS)[0]
    store_some(at(out, i), count, y)


cdef inline void write_block(Band* band, int64_t start, int64_t rows, reals* terms) noexcept nogil:
    cdef reals* x = <reals*>band.norm.input
    cdef reals* grad = <reals*>band.norm.grad
    cdef reals* out = <reals*>band.norm.out
    cdef int64_t pitch = band.norm.channels, width = band.width, j
    for _ in range(rows):
        j = 0
        while j + lanes(x) < width:
            write_columns(x, grad, out, start + j, lanes(x), at(terms, j))
            j += lanes(x)
        write_columns(x, grad, out, start + j, width - j, at(terms, j))
        start += pitch


cdef void run_block(void* context, int64_t block) noexcept nogil:
    cdef Band* band = <Band*>context
    cdef int64_t rows = (band.norm.runs - 1) // band.norm.blocks + 1
    cdef int64_t start = block * rows * band.norm.channels + band.first
    rows = min(rows, band.norm.runs - block * rows)
    if band.writes and band.is_double:
        write_block(band, start, rows, <doubles*>band.terms)
    elif band.writes:
        write_block(band, start, rows, <floats*>band.terms)
    elif band.is_double:
        sum_block(band, start, rows, band.sums + 4 * block, <double*>band.terms)
    else:
        sum_block(band, start, rows, band.sums + 4 * block, <float*>band.terms)


cdef inline void run_blocks(Band* band, bint writes) noexcept nogil:
    band.writes = writes
    if band.norm.blocks == 1:
        run_block(band, 0)
    else:
        parallel_for(run_block, band, band.norm.blocks)


cdef inline void channel_columns(ChannelNorm* norm, int64_t chunk, real* x) noexcept nogil:
    """Forward or backward over a band of a matrix's columns."""
    cdef double[4][MAX_COLUMNS] own_sums
    cdef real[4][MAX_COLUMNS] terms
    cdef int64_t first = chunk * norm.groups_per_chunk, row, j, i
    cdef int64_t width = min(norm.groups_per_chunk, norm.groups - first)
    cdef Columns* sums = own_sums
    cdef double share = 1.0 / norm.runs, bias, weight, along
    cdef Statistics found
    if norm.blocks > 1:
        sums = <Columns*>norm.scratch
    cdef Band band = Band(norm, first, width, sums, <void*>terms, real is double, False)
    for row in range(4):  # The last vector reads past `width`, where a subnormal would slow it.
        memset(&terms[row][(width - 1) & -16], 0, 16 * sizeof(real))
    for j in range(width):
        terms[0][j] = <real>norm.first[first + j] if norm.given else x[first + j]
    if not norm.given:
        run_blocks(&band, False)
        for row in range(4, 4 * norm.blocks):
            for j in range(width):
                sums[row % 4][j] += sums[row][j]
    for j in range(width):
        i = first + j
        if norm.given:
            found = given(norm, i, terms[0][j])
        else:
            found = statistics(
                terms[0][j], Sums(sums[0][j], sums[1][j], 0, 0), share, norm.eps, real is double,
                &norm.out_of_range,
            )
        weight = found.scale * (1 if norm.weight == NULL else (<real*>norm.weight)[i])
        if norm.grad == NULL:
            bias = 0 if norm.bias == NULL else (<real*>norm.bias)[i]
            terms[1][j], terms[2][j] = weight, bias - found.offset * weight
            if not norm.given:
                norm.first[i], norm.second[i] = terms[0][j] + found.offset, found.variance
        else:
            norm.first[i] = sums[2][j]
            norm.second[i] = (sums[3][j] - found.offset * sums[2][j]) * found.scale
            along = -norm.second[i] * share * found.scale * weight
            terms[1][j], terms[3][j] = along, weight
            terms[2][j] = -sums[2][j] * share * weight - found.offset * along
    run_blocks(&band, True)


cdef inline void run_channels(ChannelNorm* norm, int64_t chunk, reals* like) noexcept nogil:
    cdef int64_t group, first = chunk * norm.groups_per_chunk
    if norm.columns:
        if reals is floats:
            channel_columns(norm, chunk, <float*>norm.input)
        else:
            channel_columns(norm, chunk, <double*>norm.input)
        return
    for group in range(first, min(norm.groups, first + norm.groups_per_chunk)):
        if norm.grad == NULL:
            channel_forward(norm, group, like)
        else:
            channel_backward(norm, group, like)


cdef void float_channels(void* norm, int64_t chunk) noexcept nogil:
    run_channels(<ChannelNorm*>norm, chunk, <floats*>NULL)


cdef void double_channels(void* norm, int64_t chunk) noexcept nogil:
    run_channels(<ChannelNorm*>norm, chunk, <doubles*>NULL)


cdef Task channel_norm_task(DType dtype) noexcept nogil:
    return float_channels if dtype == FLOAT32 else double_channels


cdef LineLoop layer_norm_loop(DType dtype, bint backward) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>layer_backward[floats] if backward else <LineLoop>layer_forward[floats]
    return <LineLoop>layer_backward[doubles] if backward else <LineLoop>layer_forward[doubles]


cdef inline void channel_affine(reals** data, int64_t n, bint single) noexcept nogil:
    cdef reals* like = NULL
    cdef reals* x = data[1]
    cdef reals* out = data[0]
    cdef reals[3] terms
    cdef int64_t i = 0, count
    cdef int j
    if single:
        write_affine(
            x, n, element(data[2], 0, 0), element(data[3], 0, 0), element(data[4], 0, 0), like,
            like, out,
        )
        return
    while i < n:
        count = min(n - i, lanes(x))
        for j in range(3):
            terms[j] = load_some(at(data[2 + j], i), count, splat(x, 0))
        affine_vector(x, i, count, terms[0], terms[1], terms[2], like, like, out)
        i += count


cdef void float_affine(char** data, int64_t n, void* aux) noexcept nogil:
    channel_affine[floats](<floats**>data, n, aux != NULL)


cdef void double_affine(char** data, int64_t n, void* aux) noexcept nogil:
    channel_affine[doubles](<doubles**>data, n, aux != NULL)


cdef Loop channel_affine_loop(DType dtype) noexcept nogil:
    if dtype == FLOAT32:
        return float_affine
    return double_affine


cdef inline void normalize_vector(
    const PixelNorm* norm, reals* out, int64_t i, int64_t channel, int64_t count
) noexcept nogil:
    cdef reals x = load_some(at(out, i), count, splat(out, 0))
    cdef reals[5] terms
    load_terms(norm, terms, channel, count)
    x = normalized(x, terms, norm.residual, <char*>at(out, i) - <char*>out, count)
    store_some(at(out, i), count, x)


cdef inline void normalize_run(PixelNorm norm, reals* out, int64_t i, int64_t end) noexcept nogil:
    cdef int64_t channel = i % norm.channels, stop
    while i < end:
        stop = min(i + norm.channels - channel, end)
        while i + lanes(out) <= stop:
            normalize_vector(&norm, out, i, channel, lanes(out))
            i, channel = i + lanes(out), channel + lanes(out)
        if i < stop:
            normalize_vector(&norm, out, i, channel, stop - i)
        i, channel = stop, 0


cdef void normalize_pixels(
    DType dtype, const PixelNorm* norm, char* out, int64_t start, int64_t end
) noexcept nogil:
    if dtype == FLOAT32:
        normalize_run(norm[0], <floats*>out, start, end)
    else:
        normalize_run(norm[0], <doubles*>out, start, end)
