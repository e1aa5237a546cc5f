"""CPU kernels that find and count values."""

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport INT64, DType, arithmetic_dtype, dtype_of, is_basic, is_floating, promote
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.lines cimport sortable_dtype
from c10.op.cpu.engine.staging cimport FEW, dense, integers, is_integral
from c10.op.cpu.engine.sums cimport doubles
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.masked cimport MASK_CHUNK, MaskScan, count_mask
from c10.op.cpu.loops.ordering cimport SEARCHES, Search, run_search
from c10.op.registry cimport allocate_dense, allocate_like, backend_of

from c10.op.cpu.backend import kernel
from c10.op.reduce.search import tallied

cdef enum:
    MANY_VALUES = 1024  # Fewer are sorted sooner than they are lent to NumPy.
    AXES = 4  # the most that the kernel of histograms takes
    BINS = 1024


@kernel("binary_search", takes_unsigned=True)
def binary_search(Tensor out, Tensor boundaries, Tensor values, bint right):
    cdef DType dtype = promote(arithmetic_dtype(values.impl.dtype), INT64)
    cdef int last = dim_of(boundaries.impl) - 1
    cdef int64_t count = out.impl.numel
    cdef TensorImpl edges = dense(boundaries.impl, dtype, "searchsorted")
    cdef TensorImpl sought = dense(values.impl, dtype, "searchsorted")
    cdef Search search = Search(
        data_of(edges), data_of(sought), <int64_t*>data_of(out.impl),
        sizes_of(edges)[last], sizes_of(out.impl)[last] if last else count, count, right,
        dtype,
    )
    if count <= SEARCHES:
        run_search(&search)
        return
    with nogil:
        run_search(&search)


@kernel("count_nonzero")
def count_nonzero(Tensor input not None, dim):
    cdef int64_t one_chunk[2]
    cdef MaskScan scan
    if dim is not None or input.impl.numel > MASK_CHUNK:
        return NotImplemented
    cdef TensorImpl mask = dense(input.impl, DType.BOOL, "count_nonzero")
    cdef Tensor out = allocate_dense(backend_of(mask), DType.INT64, one_chunk, 0, "count_nonzero")
    scan.mask, scan.length, scan.starts = <unsigned char*>data_of(mask), mask.numel, one_chunk
    integers(out.impl)[0] = count_mask(&scan)
    return out


@kernel("unique")
def unique(Tensor input not None, sorted, bint return_inverse, return_counts, dim):
    """With no inverse to find, only values are sorted, which NumPy does in half the time."""
    cdef int dtype = input.impl.dtype
    if return_inverse or dim is not None or input.impl.numel < MANY_VALUES or not is_basic(dtype):
        return NotImplemented
    if results := tallied(input, False, return_counts):
        return tuple(results) if return_counts else results[0]
    values = input.detach().flatten().to(dtype_of(sortable_dtype(input.impl)), copy=True)
    values.numpy().sort()
    return values.to(input.dtype).unique_consecutive(False, return_counts)


# The kernels below leave invalid arguments to the op's definition, which raises the error. They
# check each value again as they use it, since another thread may be writing to the input.

@kernel("isin", takes_unsigned=True)
def isin(elements, test_elements, *, assume_unique, invert):
    if isinstance(elements, Tensor) and isinstance(test_elements, Tensor):
        found = look_up(elements, test_elements, invert)
        if found is not None:
            return found
    return NotImplemented


cdef Tensor look_up(Tensor elements, Tensor tests, bint invert):
    """`isin` by a table over the tests' range. None unless it is a short range of integers."""
    cdef TensorImpl sought = elements.impl, known = tests.impl
    if not (is_integral(sought) and is_integral(known) and known.numel and sought.numel > FEW):
        return None
    if sought.dense_id != known.dense_id or not dim_of(known):
        return None
    cdef int64_t i, least = tests.min().item(), most = tests.max().item()
    cdef uint64_t last = <uint64_t>most - <uint64_t>least
    if last // 16 > <uint64_t>sought.numel + known.numel:
        return None
    sought, known = dense(sought, DType.INT64, "isin"), dense(known, DType.INT64, "isin")
    cdef Storage room = new_storage(last + 2, False)  # with a place for all values out of range
    cdef uint8_t* table = <uint8_t*>memset(room.data, invert, last + 2)
    cdef const int64_t* values = integers(known)
    for i in range(known.numel):
        table[min(<uint64_t>(values[i] - least), last)] = not invert
    cdef Tensor out = allocate_like(sought, DType.BOOL, "isin")
    cdef uint8_t* found = <uint8_t*>data_of(out.impl)
    values = integers(sought)
    for i in range(sought.numel):
        found[i] = table[min(<uint64_t>(values[i] - least), last + 1)]
    return out


@kernel("bincount")
def bincount(Tensor input not None, weights, int64_t minlength):
    cdef TensorImpl source = input.impl
    if weights is not None or minlength < 0 or dim_of(source) != 1 or not is_integral(source):
        return NotImplemented
    source = dense(source, DType.INT64, "bincount")
    cdef const int64_t* bins = integers(source)
    cdef int64_t i, count = source.numel, most = input.max().item() if count > FEW else -1
    for i in range(0 if count > FEW else count):
        most = max(most, bins[i])
    cdef int64_t length = max(most, minlength - 1) + 1
    if length <= 0:
        return NotImplemented
    cdef Tensor out = allocate_dense(backend_of(source), DType.INT64, &length, 1, "bincount")
    cdef int64_t* tallies = <int64_t*>memset(integers(out.impl), 0, length * sizeof(int64_t))
    cdef uint64_t place
    for i in range(count):
        place = bins[i]
        if place >= <uint64_t>length:
            return NotImplemented
        tallies[place] += 1
    return out


cdef inline double rounded(double x, int dtype) noexcept:
    return x if dtype == DType.FLOAT64 else <float>x


cdef Tensor even_edges(
    TensorImpl like, const double* x, int64_t count, int axes, int64_t bins, double* edges
):
    """Edges over the range of one coordinate, rounded as the op's definition rounds them."""
    cdef double low = INFINITY, high = -INFINITY, width
    cdef int dtype = like.dtype
    cdef int64_t i, length = bins + 1
    for i in range(count):
        if not isfinite(x[i * axes]):
            return None
        low, high = min(low, x[i * axes]), max(high, x[i * axes])
    if low == high:
        low, high = rounded(low - 0.5, dtype), rounded(high + 0.5, dtype)
    width = rounded(rounded(high / bins, dtype) - rounded(low / bins, dtype), dtype)
    for i in range(length):
        edges[i] = low if 2 * i < bins else high
        edges[i] += rounded((i if 2 * i < bins else i - bins) * width, dtype)
        edges[i] = rounded(edges[i], dtype)
    cdef Tensor out = allocate_dense(backend_of(like), dtype, &length, 1, "histogram")
    convert(data_of(out.impl), dtype, 1, edges, DType.FLOAT64, 1, length)
    convert(edges, DType.FLOAT64, 1, data_of(out.impl), dtype, 1, length)
    return out if isfinite(edges[bins] - edges[0]) else None


@kernel("even_histogram")
def even_histogram(Tensor tensor not None, int64_t bins, op):
    cdef TensorImpl input = tensor.impl
    cdef int64_t axes = sizes_of(input)[1] if dim_of(input) == 2 else 0, axis, place, cell
    if not (is_floating(input.dtype) and input.numel and 0 < axes <= AXES and 0 < bins <= BINS):
        return NotImplemented
    cdef int64_t count = input.numel // axes
    cdef TensorImpl points = dense(input, DType.FLOAT64, "histogram")
    cdef const double* x = <double*>data_of(points)
    cdef Storage room = doubles(axes * (bins + 1))
    cdef double* edges
    cdef double scales[AXES]
    cdef int64_t sizes[AXES]
    cdef double value
    found = []
    for axis in range(axes):
        edges = <double*>room.data + axis * (bins + 1)
        if (own := even_edges(input, x + axis, count, axes, bins, edges)) is None:
            return NotImplemented
        found.append(own)
        sizes[axis], scales[axis] = bins, bins / (edges[bins] - edges[0])
    cdef Tensor counts = allocate_dense(backend_of(input), INT64, sizes, axes, "histogram")
    cdef int64_t* tallies = <int64_t*>memset(integers(counts.impl), 0, counts.impl.numel * 8)
    for _ in range(count):
        cell, edges = 0, <double*>room.data
        for axis in range(axes):
            # Arithmetic gives the bin or a neighbour, and the edges decide.
            value = (x[axis] - edges[0]) * scales[axis]
            place = <int64_t>value if 0 <= value < bins else bins - 1
            while x[axis] < edges[place] and place:
                place -= 1
            while x[axis] >= edges[place + 1] and place < bins - 1:
                place += 1
            cell = cell * bins + place
            edges += bins + 1
        tallies[cell] += 1
        x += axes
    return counts.to(tensor.dtype), *found
