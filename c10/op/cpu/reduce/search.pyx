"""CPU kernels that find and count values."""

from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport INT64, DType, arithmetic_dtype, dtype_of, is_basic, promote
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.lines cimport sortable_dtype
from c10.op.cpu.engine.staging cimport FEW, dense, integers, is_integral
from c10.op.cpu.loops.masked cimport MASK_CHUNK, MaskScan, count_mask
from c10.op.cpu.loops.ordering cimport SEARCHES, Search, run_search
from c10.op.registry cimport allocate_dense, allocate_like, backend_of

from c10.op.cpu.backend import kernel
from c10.op.reduce.search import tallied

cdef enum:
    MANY_VALUES = 1024  # Fewer are sorted sooner than they are lent to NumPy.


@kernel("binary_search")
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

@kernel("isin")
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
