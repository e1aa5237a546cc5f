"""CPU kernels that look through a tensor's values: masks, tallies and comparisons."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, is_floating, itemsize
from c10.guts.geometry cimport Geometry, add_overflows, insert_dim, remove_dim
from c10.guts.scalar cimport load_scalar
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport (
    TensorImpl, data_of, dim_of, load_geometry, same_sizes, sizes_of, strides_of,
)
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.masked cimport MASK_CHUNK, MaskScan, count_mask, visit_mask
from c10.op.cpu.staging cimport dense
from c10.op.registry cimport allocate, allocate_dense, allocate_like, backend_of

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    FEW = 256  # elements for which a plain loop is sooner done than a vector one is set up


cdef Tensor scanned(MaskScan* scan, TensorImpl mask, Geometry* row, int dtype, str op):
    """A tensor with a row of the given sizes for each set position, filled as `scan` says."""
    cdef int64_t one_chunk[2]
    cdef int64_t count
    cdef Storage starts
    mask = dense(mask, DType.BOOL, op)
    scan.mask, scan.length, scan.starts = <unsigned char*>data_of(mask), mask.numel, one_chunk
    if scan.length <= MASK_CHUNK:
        count = count_mask(scan)
    else:
        starts = new_storage((scan.length // MASK_CHUNK + 2) * sizeof(int64_t), False)
        scan.starts = <int64_t*>starts.data
        with nogil:
            count = count_mask(scan)
    insert_dim(row, 0, count, 0)
    cdef Tensor out = allocate(backend_of(mask), dtype, row, op)
    scan.out, scan.row_bytes = data_of(out.impl), row.strides[0] * itemsize(dtype)
    if not out.impl.numel:
        return out
    if scan.length <= MASK_CHUNK:
        visit_mask(scan)
    else:
        with nogil:
            visit_mask(scan)
    return out


@kernel("nonzero")
def nonzero(out, Tensor input not None):
    cdef MaskScan scan
    cdef Geometry row
    scan.source, scan.dim, scan.sizes = NULL, dim_of(input.impl), sizes_of(input.impl)
    row.dim, row.sizes[0] = 1, scan.dim
    return scanned(&scan, input.impl, &row, DType.INT64, "nonzero")


cdef inline Tensor select_few(TensorImpl source, TensorImpl mask, int size):
    """Of dense elements. Each is copied to the next place, which moves on if it is kept."""
    cdef int64_t kept[FEW]
    cdef const char* values = data_of(source)
    cdef const uint8_t* flags = <uint8_t*>data_of(mask)
    cdef int64_t i, count = 0
    for i in range(source.numel):
        memcpy(<char*>kept + count * size, values + i * size, size)
        count += flags[i] != 0
    cdef Tensor out = allocate_dense(backend_of(source), source.dtype, &count, 1, "index")
    if count:
        memcpy(data_of(out.impl), kept, count * size)
    return out


@kernel("select_masked")
def select_masked(out, Tensor input not None, Tensor mask not None):
    cdef TensorImpl source = input.impl
    cdef MaskScan scan
    cdef Geometry row
    cdef int covered = dim_of(mask.impl), size = itemsize(source.dtype)
    if covered == dim_of(source) and 0 < source.numel <= FEW and size >= 4:
        if source.contiguous and mask.impl.contiguous:
            if size == 4:
                return select_few(source, mask.impl, 4)
            return select_few(source, mask.impl, 8)
    if dim_of(source) > covered and (not source.contiguous or source.numel > 64 * mask.impl.numel):
        return ops.select_masked.definition(input, mask)  # few or long rows are better shared out
    if dim_of(source) > 1:
        source = dense(source, source.dtype, "index")
    load_geometry(&row, source)
    for _ in range(covered):
        remove_dim(&row, 0)
    scan.source = data_of(source)
    scan.source_step = strides_of(source)[0] * size
    if source.contiguous and source.numel:
        scan.source_step = source.numel // mask.impl.numel * size
    return scanned(&scan, mask.impl, &row, source.dtype, "index")


cdef inline int64_t* integers(TensorImpl impl) except? NULL:
    return <int64_t*>data_of(impl)


@kernel("count_nonzero")
def count_nonzero(Tensor input not None, dim):
    cdef int64_t one_chunk[2]
    cdef MaskScan scan
    if dim is not None or input.impl.numel > MASK_CHUNK:
        return ops.count_nonzero.definition(input, dim)
    cdef TensorImpl mask = dense(input.impl, DType.BOOL, "count_nonzero")
    cdef Tensor out = allocate_dense(backend_of(mask), DType.INT64, one_chunk, 0, "count_nonzero")
    scan.mask, scan.length, scan.starts = <unsigned char*>data_of(mask), mask.numel, one_chunk
    integers(out.impl)[0] = count_mask(&scan)
    return out


cdef inline bint is_integral(TensorImpl impl) noexcept:
    return impl.dtype != DType.BOOL and not is_floating(impl.dtype)


@kernel("equal")
def equal(Tensor input not None, Tensor other not None):
    cdef TensorImpl a = input.impl, b = other.impl
    cdef int64_t i
    if a.dtype != b.dtype or a.dense_id != b.dense_id or not same_sizes(a, b) or not a.numel:
        return ops.equal.definition(input, other)
    # Tensors that differ mostly differ everywhere.
    if load_scalar(data_of(a), a.dtype).real != load_scalar(data_of(b), b.dtype).real:
        return False
    if is_integral(a) and (a.numel <= FEW or a.contiguous and b.contiguous and a.numel < 1 << 16):
        a, b = dense(a, a.dtype, "equal"), dense(b, b.dtype, "equal")
        return memcmp(data_of(a), data_of(b), a.numel * itemsize(a.dtype)) == 0
    if a.numel > FEW:
        return ops.equal.definition(input, other)
    a, b = dense(a, DType.FLOAT64, "equal"), dense(b, DType.FLOAT64, "equal")
    cdef const double* ours = <double*>data_of(a)
    cdef const double* theirs = <double*>data_of(b)
    for i in range(a.numel):
        if ours[i] != theirs[i]:
            return False
    return True


cdef int check_within(Tensor tensor, double low, double high, op) except -1:
    cdef double few[FEW]
    cdef TensorImpl impl = tensor.impl
    cdef int64_t i = 0
    if 0 < impl.numel <= FEW and backend_of(impl).is_host:
        impl = dense(impl, impl.dtype, op)
        convert(few, DType.FLOAT64, 1, data_of(impl), impl.dtype, 1, impl.numel)
        while i < impl.numel and low <= few[i] <= high:
            i += 1
    if i < impl.numel:
        least, most = tensor.min().item(), tensor.max().item()
        if not low <= least <= most <= high:
            raise RuntimeError(
                f"{op}: expected elements from {low:g} to {high:g}, got from {least} to {most}"
            )
    return 0


@kernel("within")
def within(Tensor input not None, double low, double high, op):
    check_within(input, low, high, op)
    return input.clone()


@kernel("probability_loss")
def probability_loss(Tensor input not None, Tensor target not None):
    check_within(input, 0, 1, "binary_cross_entropy")
    check_within(target, 0, 1, "binary_cross_entropy")
    return ops.bernoulli_loss(input, target)


# The rest leave refusals to the definition. They check each value again as they use it, since
# another thread may be writing to the input.

@kernel("isin")
def isin(elements, test_elements, *, assume_unique, invert):
    if isinstance(elements, Tensor) and isinstance(test_elements, Tensor):
        found = look_up(elements, test_elements, invert)
        if found is not None:
            return found
    return ops.isin.definition(elements, test_elements, assume_unique=assume_unique, invert=invert)


cdef Tensor look_up(Tensor elements, Tensor tests, bint invert):
    """`isin` by a table over the tests' range. None unless that is a short one of integers."""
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
        return ops.bincount.definition(input, weights, minlength)
    source = dense(source, DType.INT64, "bincount")
    cdef const int64_t* bins = integers(source)
    cdef int64_t i, count = source.numel, most = input.max().item() if count > FEW else -1
    for i in range(0 if count > FEW else count):
        most = max(most, bins[i])
    cdef int64_t length = max(most, minlength - 1) + 1
    if length <= 0:
        return ops.bincount.definition(input, weights, minlength)
    cdef Tensor out = allocate_dense(backend_of(source), DType.INT64, &length, 1, "bincount")
    cdef int64_t* tallies = <int64_t*>memset(integers(out.impl), 0, length * sizeof(int64_t))
    cdef uint64_t place
    for i in range(count):
        place = bins[i]
        if place >= <uint64_t>length:
            return ops.bincount.definition(input, weights, minlength)
        tallies[place] += 1
    return out


@kernel("repeated_positions")
def repeated_positions(Tensor counts not None):
    if dim_of(counts.impl) != 1:
        return ops.repeated_positions.definition(counts)
    cdef TensorImpl source = dense(counts.impl, DType.INT64, "repeat_interleave")
    cdef const int64_t* times = integers(source)
    cdef int64_t i, end, at = 0, total = 0
    for i in range(source.numel):
        if times[i] < 0 or add_overflows(total, times[i], &total):
            return ops.repeated_positions.definition(counts)
    out = allocate_dense(backend_of(source), DType.INT64, &total, 1, "repeat_interleave")
    cdef int64_t* positions = integers(out.impl)
    for i in range(source.numel):
        end = at + max(0, min(times[i], total - at))
        if at + 4 <= total:  # Most counts are small, and a loop's end would be mispredicted.
            positions[at] = positions[at + 1] = positions[at + 2] = positions[at + 3] = i
            at += 4
        while at < end:
            positions[at] = i
            at += 1
        at = end
    return out
