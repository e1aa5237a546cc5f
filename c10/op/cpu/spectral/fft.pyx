"""The CPU kernels of the Fourier transforms. See Note [Lines across lanes].

A real line of even length is transformed as half as many complex numbers. A
length with a large prime factor becomes a convolution with a chirp (Bluestein's algorithm).
"""

cimport cython
from libc.math cimport M_PI_2, cos, sin, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.stdlib cimport posix_memalign

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, share
from c10.cpu.workspace cimport KERNEL, PACKING, workspace
from c10.guts.dtype cimport FLOAT32, FLOAT64, UINT8, complex_dtype, itemsize, real_dtype
from c10.guts.geometry cimport Geometry, count_elements
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.fourier cimport (
    COLUMNS, COMPLEX_TO_COMPLEX, FROM_REAL, ROWS, TILES, TO_REAL, Direction, Radices, Side, Step,
    StepLoop, Untangling, modulate, transform_tiles, untangle, vector_bytes,
)
from c10.op.registry cimport allocate, allocate_dense, backend_of

from c10.op.cpu.backend import kernel
from c10.op.cpu.spectral._methods import choose, radices_of

cdef enum:
    CHUNK_BYTES = 1 << 16  # of lines, for one task
    LONG_BYTES = 1 << 17  # A line this long may be shared among threads...
    FEW_LINES = 8  # ...and is if there are fewer than these...
    HUGE_BYTES = 1 << 21  # ...or if it is this long, so that threads don't each keep its scratch.
    CACHE_BYTES = 32 << 20  # of tables; the latest are kept even if they are larger
    CACHE_ENTRIES = 256

cdef int VECTOR = vector_bytes()
cdef tuple NORMS = (None, "backward", "forward", "ortho")


# Tables

cdef struct Recipe:
    bint is_double
    int size  # of a real number
    int lanes
    int64_t length  # of a line, in complex numbers
    Radices first
    Radices second  # of length 0 if lines are transformed whole
    const char* by_lane
    const char* by_tile
    int64_t tile_pitch
    int64_t padded  # the length of Bluestein's convolution, or 0
    const char* chirp
    const char* response  # the spectrum of the conjugate chirp
    const char* real_roots
    int64_t scratch_bytes


cdef inline void put(char* table, int64_t index, double value, bint is_double) noexcept nogil:
    if is_double:
        (<double*>table)[index] = value
    else:
        (<float*>table)[index] = <float>value


cdef void put_root(
    const Recipe* recipe, char* table, int64_t count, int64_t index, int64_t k, int64_t n
) noexcept nogil:
    """exp(-2 pi i k / n), from an angle of at most an eighth of a circle, which is exact enough."""
    k %= n
    cdef int64_t quarters = (8 * k + n) // (2 * n)
    cdef double angle = M_PI_2 * (4 * k - quarters * n) / n, re = cos(angle), im = 0 - sin(angle)
    for _ in range(quarters):
        re, im = im, 0 - re
    put(table, index, re, recipe.is_double)
    put(table, count + index, im, recipe.is_double)


@cython.final
@cython.no_gc
cdef class Tables:
    """Owns the memory of a recipe."""

    cdef Recipe recipe
    cdef void* blocks[9]
    cdef int count
    cdef int64_t nbytes

    def __dealloc__(self):
        for i in range(self.count):
            free(self.blocks[i])

    cdef char* room(self, int64_t nbytes) except NULL:
        """Zeros, and a vector more, which the loops may read."""
        if posix_memalign(&self.blocks[self.count], 64, nbytes + VECTOR):
            raise MemoryError(f"fft: no memory for a table of {nbytes} bytes")
        self.count, self.nbytes = self.count + 1, self.nbytes + nbytes
        return <char*>memset(self.blocks[self.count - 1], 0, nbytes + VECTOR)

    cdef char* roots(
        self, int64_t n, int64_t rows, int64_t columns, int64_t step, int64_t row=0
    ) except NULL:
        """The powers i * j * step of the n-th root, for `rows` values of i from `row`."""
        cdef char* table = self.room(2 * rows * columns * self.recipe.size)
        cdef int64_t i, j, count = rows * columns
        for i in range(rows):
            for j in range(columns):
                put_root(&self.recipe, table, count, i * columns + j, (row + i) * j * step, n)
        return table

    cdef int set_radices(self, Radices* radices, int64_t n) except -1:
        cdef int32_t* places = <int32_t*>self.room(8 * n)
        cdef int64_t k, span = n, done = 1, radix
        radices.length, radices.roots, radices.places = n, self.roots(n, 1, n, 1, 1), places
        for radix in radices_of(n):
            radices.radix[radices.levels] = <unsigned char>radix
            radices.levels, span = radices.levels + 1, span // radix
            for k in range(done, done * radix):
                places[k] = <int32_t>(places[k - done] + span)
            done *= radix
        for k in range(n, 2 * n):
            places[k] = <int32_t>k
        return 0

    cdef int set_chirp(self) except -1:
        """j k = (j**2 + k**2 - (k - j)**2) / 2, so the transform is a convolution."""
        cdef Recipe* recipe = &self.recipe
        cdef int64_t k, square = 0, n = recipe.length, padded = recipe.padded
        cdef char* chirp = self.room(2 * n * recipe.size)
        cdef char* response = self.room(2 * padded * recipe.size)
        # The response is taken in float64, whatever the precision of its table.
        cdef Tables exact = new_tables(padded, True, choose(padded, 1, VECTOR // 8, False), False)
        cdef double* pairs = <double*>exact.room(16 * padded)
        cdef Job job = new_job(exact, <char*>pairs, <char*>pairs, 1, False, 1.0 / padded)
        for k in range(n):
            put_root(&exact.recipe, <char*>(pairs + 2 * k), 1, 0, square, 2 * n)
            put(chirp, k, pairs[2 * k], recipe.is_double)
            put(chirp, n + k, pairs[2 * k + 1], recipe.is_double)
            pairs[2 * k + 1] *= -1
            pairs[2 * (padded - k) % (2 * padded)] = pairs[2 * k]
            pairs[2 * (padded - k) % (2 * padded) + 1] = pairs[2 * k + 1]
            square = (square + 2 * k + 1) % (2 * n)
        job.is_long, job.scratch = True, exact.room(exact.recipe.scratch_bytes)
        share(run_rows, &job, 1, True)
        check(&job)
        for k in range(2 * padded):
            put(response, k // 2 + k % 2 * padded, pairs[k], recipe.is_double)
        recipe.chirp, recipe.response = chirp, response
        return 0


cdef Tables new_tables(int64_t n, bint is_double, tuple method, bint is_real):
    cdef Tables tables = Tables.__new__(Tables)
    cdef Recipe* recipe = &tables.recipe
    cdef int64_t first, second, tiles
    first, second, recipe.padded = method
    recipe.is_double, recipe.size, recipe.length = is_double, 8 if is_double else 4, n
    recipe.lanes = VECTOR // recipe.size
    tables.set_radices(&recipe.first, first)
    if second:
        tiles = ceil_div(second, recipe.lanes)
        tables.set_radices(&recipe.second, second)
        recipe.by_lane = tables.roots(first * second, first, recipe.lanes, 1)
        recipe.by_tile = tables.roots(first * second, tiles, first, recipe.lanes)
        # One position more keeps the tiles out of each other's cache sets.
        recipe.tile_pitch = (tiles * recipe.lanes + 1) * 2 * VECTOR
        recipe.scratch_bytes = ceil_div(first, recipe.lanes) * recipe.tile_pitch
        recipe.scratch_bytes += 2 * recipe.padded * recipe.size
    if recipe.padded:
        tables.set_chirp()
    if is_real:
        recipe.real_roots = tables.roots(2 * n, 1, n // 2 + 1, 1, 1)
    return tables


cdef dict cache = {}  # oldest first


cdef Tables tables_for(int64_t n, int dtype, int64_t lines, bint in_columns, bint is_real):
    """None if columns had better be copied into rows."""
    cdef int lanes = VECTOR // (8 if dtype == FLOAT64 else 4)
    cdef int64_t kept = 0, tile_lines = min(lines, <int64_t>lanes)
    key = n, tile_lines << 3 | (dtype == FLOAT64) << 2 | in_columns << 1 | is_real
    found = cache.get(key, cache)
    if found is cache:
        method = choose(n, tile_lines, lanes, in_columns)
        found = None if method is None else new_tables(n, dtype == FLOAT64, method, is_real)
        cache[key] = found
        for age, (old, tables) in enumerate(reversed(list(cache.items()))):
            kept += 0 if tables is None else (<Tables>tables).nbytes
            if age >= CACHE_ENTRIES or age > 1 and kept > CACHE_BYTES:
                cache.pop(old, None)
    return <Tables>found


# Running

cdef struct Job:
    const Recipe* recipe
    Step step  # what all its steps share, with the rows or columns of the whole tensors
    Untangling real
    bint is_odd  # Real lines of odd length are copied into complex ones.
    int64_t lines
    int64_t lines_per_chunk
    int64_t matrices  # of columns
    bint is_long  # Lines go one by one, and each step of a line is shared among threads.
    char* scratch  # for those lines
    bint failed


cdef struct SharedStep:
    Job* job
    StepLoop loop
    const Step* step
    int64_t units
    int64_t chunks


cdef Job new_job(
    Tables tables, char* source, char* target, int64_t lines, bint inverse, double scale
) noexcept:
    cdef Job job
    memset(&job, 0, sizeof(job))
    cdef int64_t pitch = 2 * tables.recipe.length * tables.recipe.size
    job.recipe, job.lines, job.lines_per_chunk = &tables.recipe, lines, lines
    job.step.is_double, job.step.inverse, job.step.scale = tables.recipe.is_double, inverse, scale
    job.step.source, job.step.target = Side(source, ROWS, pitch), Side(target, ROWS, pitch)
    job.step.radices = &tables.recipe.first
    return job


cdef int check(const Job* job) except -1:
    if job.failed:
        raise MemoryError("fft: no memory is left for scratch space")
    return 0


cdef void run_units(
    Job* job, StepLoop loop, const Step* step, int64_t begin, int64_t end
) noexcept nogil:
    cdef char* tile = NULL
    cdef int64_t rows = (job.recipe.first.length << step.real.mirrors) + 1
    if loop == transform_tiles:
        tile = workspace(PACKING, (rows + job.recipe.lanes) * 2 * VECTOR)
        if tile == NULL:
            job.failed = True
            return
    loop(step, begin, end, tile)


cdef void run_share(void* context, int64_t chunk) noexcept nogil:
    cdef SharedStep* shared = <SharedStep*>context
    run_units(
        shared.job, shared.loop, shared.step, shared.units * chunk // shared.chunks,
        shared.units * (chunk + 1) // shared.chunks,
    )


cdef void run_step(Job* job, StepLoop loop, const Step* step, int64_t count) noexcept nogil:
    """A step over `count` lines or numbers."""
    cdef int64_t units = ceil_div(count, job.recipe.lanes)
    cdef SharedStep shared = SharedStep(job, loop, step, units, min(units, <int64_t>32))
    if job.is_long:
        parallel_for(run_share, &shared, shared.chunks)
    else:
        run_units(job, loop, step, 0, units)


cdef void four_step(
    Job* job, char* source, char* target, char* scratch, bint inverse, double scale
) noexcept nogil:
    cdef const Recipe* recipe = job.recipe
    cdef int64_t first = recipe.first.length, second = recipe.second.length
    cdef Step step = job.step
    step.inverse, step.scale, step.count = inverse, scale, second
    step.table, step.tile_table = recipe.by_lane, recipe.by_tile
    step.source = Side(source, COLUMNS, 2 * second * recipe.size)
    step.target = Side(scratch, TILES, recipe.tile_pitch)
    run_step(job, transform_tiles, &step, second)
    step.source, step.radices, step.count = step.target, &recipe.second, first
    step.target = Side(target, COLUMNS, 2 * first * recipe.size)
    run_step(job, transform_tiles, &step, first)


cdef void multiply(
    Job* job, char* source, char* target, const char* table, int64_t count, bint inverse,
    double scale,
) noexcept nogil:
    cdef Step step = job.step
    step.source.data, step.target.data, step.table = source, target, table
    step.count, step.inverse, step.scale = count, inverse, scale
    run_step(job, modulate, &step, count)


cdef void convolve(
    Job* job, char* source, char* target, char* scratch, bint inverse, double scale
) noexcept nogil:
    """The conjugate chirp is symmetric, so an inverse needs only the conjugates of the tables."""
    cdef const Recipe* recipe = job.recipe
    cdef int64_t n = recipe.length, padded = recipe.padded, pair = 2 * recipe.size
    cdef char* line = scratch + recipe.scratch_bytes - padded * pair
    multiply(job, source, line, recipe.chirp, n, inverse, 1)
    memset(line + n * pair, 0, (padded - n) * pair)
    four_step(job, line, line, scratch, False, 1)
    multiply(job, line, line, recipe.response, padded, inverse, 1)
    four_step(job, line, line, scratch, True, 1)
    multiply(job, line, target, recipe.chirp, n, inverse, scale)


cdef void transform_group(Job* job, Step* step, char* scratch) noexcept nogil:
    """Rows that are transformed whole, or else one row."""
    cdef const Recipe* recipe = job.recipe
    if not recipe.second.length:
        run_units(job, transform_tiles, step, 0, ceil_div(step.count, recipe.lanes))
        return
    step.count = recipe.length
    if step.real.direction == TO_REAL:
        run_step(job, untangle, step, recipe.length // 2)
        step.source = step.target
    if recipe.padded:
        convolve(job, step.source.data, step.target.data, scratch, step.inverse, step.scale)
    else:
        four_step(job, step.source.data, step.target.data, scratch, step.inverse, step.scale)
    if step.real.direction == FROM_REAL:
        step.source = step.target
        run_step(job, untangle, step, recipe.length // 2)


cdef void transform_odd(Job* job, const Step* step, char* scratch, real* pairs) noexcept nogil:
    cdef int64_t row, k, n = job.recipe.length
    cdef Step inner = step[0]
    cdef real* line
    cdef real* wide
    for row in range(step.count):
        line, wide = <real*>(step.source.data + row * step.source.pitch), pairs + 2 * n * row
        if job.real.direction == FROM_REAL:
            for k in range(n):
                wide[2 * k], wide[2 * k + 1] = line[k], 0
        else:
            wide[0], wide[1] = line[0] * <real>job.real.edges, 0
            for k in range(1, n // 2 + 1):
                wide[2 * k] = wide[2 * (n - k)] = line[2 * k]
                wide[2 * k + 1], wide[2 * (n - k) + 1] = line[2 * k + 1], -line[2 * k + 1]
    inner.source = inner.target = Side(<char*>pairs, ROWS, 2 * n * sizeof(real))
    transform_group(job, &inner, scratch)
    for row in range(step.count):
        line, wide = <real*>(step.target.data + row * step.target.pitch), pairs + 2 * n * row
        if job.real.direction == FROM_REAL:
            memcpy(line, wide, step.target.pitch)
            line[0], line[1] = wide[0] * <real>job.real.edges, 0
        else:
            for k in range(n):
                line[k] = wide[2 * k]


cdef inline int64_t group_size(const Recipe* recipe) noexcept nogil:
    return 1 if recipe.second.length else recipe.lanes


cdef inline int64_t scratch_bytes(const Job* job) noexcept nogil:
    cdef const Recipe* recipe = job.recipe
    return recipe.scratch_bytes + job.is_odd * group_size(recipe) * 2 * recipe.length * recipe.size


cdef void run_rows(void* context, int64_t chunk) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t row = chunk * job.lines_per_chunk, end = min(row + job.lines_per_chunk, job.lines)
    cdef Step step
    cdef bint is_staged = job.is_odd or job.recipe.second.length  # by groups, in the scratch
    cdef char* scratch = job.scratch if job.is_long else workspace(KERNEL, scratch_bytes(job))
    if scratch == NULL:
        job.failed = True
        return
    while row < end:
        step = job.step
        step.count = min(end - row, group_size(job.recipe)) if is_staged else end - row
        step.source.data += row * step.source.pitch
        step.target.data += row * step.target.pitch
        row += step.count
        if not job.is_odd:
            step.real = job.real
            transform_group(job, &step, scratch)
        elif step.is_double:
            transform_odd(job, &step, scratch, <double*>(scratch + job.recipe.scratch_bytes))
        else:
            transform_odd(job, &step, scratch, <float*>(scratch + job.recipe.scratch_bytes))


cdef int transform_rows(Job* job, TensorImpl like) except -1:
    cdef const Recipe* recipe = job.recipe
    cdef int64_t nbytes = 2 * max(recipe.length, 2 * recipe.padded) * recipe.size
    cdef int64_t group = group_size(recipe), room = scratch_bytes(job) + 64
    cdef Tensor scratch
    job.is_long = nbytes >= (LONG_BYTES if job.lines < FEW_LINES else HUGE_BYTES)
    if job.is_long:
        scratch = allocate_dense(backend_of(like), UINT8, &room, 1, "fft")
        job.scratch = data_of(scratch.impl) + (-<size_t>data_of(scratch.impl) & 63)
    else:
        job.lines_per_chunk = group * ceil_div(CHUNK_BYTES, group * nbytes)
    cdef int64_t chunks = ceil_div(job.lines, job.lines_per_chunk)
    share(run_rows, job, chunks, job.is_long or chunks > 1)
    return check(job)


cdef void run_columns(void* context, int64_t chunk) noexcept nogil:
    """Here `lines_per_chunk` counts tiles."""
    cdef Job* job = <Job*>context
    cdef Step step = job.step
    cdef int64_t tiles = ceil_div(step.count, job.recipe.lanes), skipped, stop
    cdef int64_t at = chunk * job.lines_per_chunk
    cdef int64_t end = min(at + job.lines_per_chunk, job.matrices * tiles)
    while at < end:
        skipped, stop = at // tiles * job.recipe.length * step.source.pitch, at // tiles * tiles
        step.source.data = job.step.source.data + skipped
        step.target.data = job.step.target.data + skipped
        run_units(job, transform_tiles, &step, at - stop, min(end - stop, tiles))
        at = stop + tiles


cdef int transform_along(Tensor out, Tensor input, int dim, bint inverse, double scale) except -1:
    cdef TensorImpl source = dense(input.impl, input.impl.dtype, "fft")
    cdef int64_t n = sizes_of(source)[dim], matrices = count_elements(sizes_of(source), dim)
    cdef int64_t columns = source.numel // (2 * n * matrices), tiles
    cdef Tables tables = tables_for(
        n, source.dtype, columns if columns > 1 else matrices, columns > 1, False
    )
    cdef Job job
    cdef Tensor rows
    if tables is None:
        rows = input.movedim(dim, -2).contiguous()
        rows = rows.clone() if data_of(rows.impl) == data_of(input.impl) else rows
        transform_along(rows, rows, dim_of(source) - 2, inverse, scale)
        out.copy_(rows.movedim(-2, dim))
        return 0
    job = new_job(tables, data_of(source), data_of(out.impl), matrices, inverse, scale)
    if columns == 1:
        return transform_rows(&job, source)
    job.step.source.layout = job.step.target.layout = COLUMNS
    job.step.source.pitch = job.step.target.pitch = 2 * columns * tables.recipe.size
    job.step.count, job.matrices = columns, matrices
    job.lines_per_chunk = ceil_div(CHUNK_BYTES, 2 * n * VECTOR)
    tiles = matrices * ceil_div(columns, tables.recipe.lanes)
    share(run_columns, &job, ceil_div(tiles, job.lines_per_chunk), tiles > job.lines_per_chunk)
    return check(&job)


@kernel("fft_c2c")
def fft_c2c(Tensor out not None, Tensor input not None, tuple dims, bint inverse, double scale):
    if out.impl.numel:
        for dim in reversed(dims):
            transform_along(out, input, dim, inverse, scale)
            input, scale = out, 1


cdef int transform_real(
    TensorImpl out, TensorImpl input, Direction direction, bint inverse, double scale, double edges
) except -1:
    """The spectrum is a complex tensor, or a real one of pairs."""
    cdef TensorImpl signal = out if direction == TO_REAL else input
    cdef int64_t n = sizes_of(signal)[dim_of(signal) - 1], lines = signal.numel // n
    if not lines:
        return 0
    cdef TensorImpl source = dense(input, input.dtype, "fft")
    cdef Tables tables = tables_for(n if n % 2 else n // 2, signal.dtype, lines, False, not n % 2)
    cdef Job job = new_job(tables, data_of(source), data_of(out), lines, inverse, scale)
    job.step.source.pitch = source.numel // lines * itemsize(source.dtype)
    job.step.target.pitch = out.numel // lines * itemsize(out.dtype)
    cdef bint mirrors = job.step.target.pitch > (n + 2) * tables.recipe.size
    job.real = Untangling(direction, inverse, mirrors, scale, edges, tables.recipe.real_roots)
    job.is_odd = n % 2
    if not job.is_odd:  # Untangling does the scaling and conjugating.
        job.step.inverse, job.step.scale = direction == TO_REAL, 1
    return transform_rows(&job, source)


@kernel("fft_r2c")
def fft_r2c(
    Tensor out not None, Tensor input not None, bint inverse, double scale, double edges, onesided
):
    transform_real(out.impl, input.impl, FROM_REAL, inverse, scale, edges)


@kernel("fft_c2r")
def fft_c2r(
    Tensor out not None, Tensor input not None, n, bint inverse, double scale, double edges
):
    transform_real(out.impl, input.impl, TO_REAL, inverse, scale, edges)


cdef object transform_plainly(
    TensorImpl x, n, int64_t dim, norm, bint inverse, Direction direction
):
    """A public transform of dense rows that need no resizing, which skips its steps in Python."""
    cdef Geometry shape
    cdef int dtype = real_dtype(x.dtype), last = dim_of(x) - 1
    cdef bint is_complex = dtype != x.dtype
    if not (x.contiguous and x.numel and 0 <= last < MAX_DIMS - 1 and dim in (-1, last)):
        return NotImplemented
    if dtype not in (FLOAT32, FLOAT64) or direction == (FROM_REAL if is_complex else TO_REAL):
        return NotImplemented
    load_geometry(&shape, x)
    cdef int64_t given = shape.sizes[last], length = given
    if direction == TO_REAL:
        length = 2 * given - 2 + (n == 2 * given - 1)
    if not length or n is not None and n != length or norm not in NORMS:
        return NotImplemented
    cdef double scale = 1.0 / length if inverse != (norm == "forward") else 1
    scale = 1 / sqrt(length) if norm == "ortho" else scale
    shape.sizes[last] = length // 2 + 1 if direction == FROM_REAL else length
    cdef Tensor out = allocate(
        backend_of(x), dtype if direction == TO_REAL else complex_dtype(dtype), &shape, "fft"
    )
    if direction == TO_REAL or not is_complex:
        transform_real(out.impl, x, TO_REAL if is_complex else FROM_REAL, inverse, scale, 1)
        return out
    cdef Tables tables = tables_for(length, dtype, x.numel // length, False, False)
    cdef Job job = new_job(tables, data_of(x), data_of(out.impl), x.numel // length, inverse, scale)
    transform_rows(&job, x)
    return out


def register_plain(str stem, bint inverse, Direction direction):
    @kernel(f"fft_{stem}")
    def along_one(Tensor input not None, n, dim, norm):
        return transform_plainly(input.impl, n, dim, norm, inverse, direction)


register_plain("fft", False, COMPLEX_TO_COMPLEX)
register_plain("ifft", True, COMPLEX_TO_COMPLEX)
register_plain("rfft", False, FROM_REAL)
register_plain("irfft", True, TO_REAL)
