"""Finds the set positions of a mask, without branching on its elements."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from c10.cpu.pool cimport parallel_for
from c10.op.cpu.loops.moves cimport Rows, copy_rows

cdef extern from * nogil:
    """
    typedef int64_t c10_eight __attribute__((vector_size(64), aligned(8)));
    #define c10_add_eight(out, values, term) (*(c10_eight*)(out) = *(c10_eight*)(values) + (term))
    """
    void add_eight "c10_add_eight" (int64_t* out, const int64_t* values, int64_t term)
    int popcount "__builtin_popcount" (unsigned int bits)

cdef enum:
    TILE = 512

cdef int64_t SET_BITS[256][8]  # for each byte, the numbers of its set bits


cdef void tabulate() noexcept nogil:
    cdef int byte, bit
    for byte in range(256):
        for bit in range(8):
            if byte >> bit & 1:
                SET_BITS[byte][popcount(byte & ((1 << bit) - 1))] = bit


tabulate()


cdef inline int find_set(
    const uint8_t* mask, int64_t start, int length, int64_t* positions
) noexcept nogil:
    """List the set positions of a tile. `positions` has room for 8 more than `length`."""
    cdef uint64_t flags[TILE >> 3]
    cdef uint64_t seen = 0
    cdef int i, found = 0, bits
    flags[(length - 1) // 8] = 0
    for i in range(length):
        (<uint8_t*>flags)[i] = mask[start + i] != 0
    for i in range((length + 7) // 8):
        seen |= flags[i]
    for i in range((length + 7) // 8 if seen else 0):
        bits = flags[i] * 0x0102040810204080ULL >> 56  # gathers a bit from each byte
        add_eight(positions + found, SET_BITS[bits], start + 8 * i)
        found += popcount(bits)
    return found


cdef inline void unravel(
    MaskScan* scan, int64_t* positions, int count, int64_t* out
) noexcept nogil:
    cdef int64_t quotients[TILE]
    cdef int64_t size
    cdef double inverse
    cdef int dim = scan.dim, d, i
    if dim == 1:
        memcpy(out, positions, 8 * count)
        return
    for d in range(dim - 1, 0, -1):
        size = scan.sizes[d]
        # Exact for positions below 2**51, and several times as fast as dividing.
        inverse = 1.0 / size
        for i in range(count):
            quotients[i] = <int64_t>((positions[i] + 0.5) * inverse)
        if dim == 2:
            for i in range(count):
                out[2 * i], out[2 * i + 1] = quotients[i], positions[i] - quotients[i] * size
            return
        for i in range(count):
            out[i * dim + d] = positions[i] - quotients[i] * size
            positions[i] = quotients[i]
    for i in range(count if dim else 0):
        out[i * dim] = positions[i]


cdef void count_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef MaskScan* scan = <MaskScan*>context
    cdef const uint8_t* mask = scan.mask + chunk * MASK_CHUNK
    cdef int length = <int>min(scan.length - chunk * MASK_CHUNK, MASK_CHUNK), i, lane
    cdef int total = 0
    cdef uint8_t counts[128]  # each counts MASK_CHUNK / 128 at most
    if length >= 128:
        memset(counts, 0, 128)
        for i in range(length // 128):
            for lane in range(128):
                counts[lane] += mask[128 * i + lane] != 0
        for lane in range(128):
            total += counts[lane]
    for i in range(length & -128, length):
        total += mask[i] != 0
    scan.starts[chunk + 1] = total


cdef void visit_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef MaskScan* scan = <MaskScan*>context
    cdef int64_t start = chunk * MASK_CHUNK, end = min(start + MASK_CHUNK, scan.length)
    cdef int64_t left = scan.starts[chunk + 1] - scan.starts[chunk], step = scan.source_step
    cdef int64_t positions[TILE + 8]
    cdef int i
    cdef Rows rows
    rows.plain, rows.step = scan.out + scan.starts[chunk] * scan.row_bytes, scan.row_bytes
    rows.indexed, rows.offsets, rows.length = scan.source, positions, scan.row_bytes
    rows.indexed_step = rows.plain_step = 1
    while start < end and left:
        rows.count = find_set(scan.mask, start, <int>min(end - start, TILE), positions)
        rows.count = <int>min(rows.count, left)
        if scan.source == NULL:
            unravel(scan, positions, rows.count, <int64_t*>rows.plain)
        else:
            for i in range(rows.count):
                positions[i] *= step
            copy_rows(&rows, True, 1)
        rows.plain += rows.count * rows.step
        left -= rows.count
        start += TILE
    if left:
        memset(rows.plain, 0, left * rows.step)


cdef inline int64_t each_chunk(
    void (*task)(void*, int64_t) noexcept nogil, MaskScan* scan
) noexcept nogil:
    cdef int64_t chunks = (scan.length + MASK_CHUNK - 1) // MASK_CHUNK
    if chunks == 1:
        task(scan, 0)
    elif chunks:
        parallel_for(task, scan, chunks)
    return chunks


cdef int64_t count_mask(MaskScan* scan) noexcept nogil:
    cdef int64_t chunk, chunks = each_chunk(count_chunk, scan)
    scan.starts[0] = 0
    for chunk in range(chunks):
        scan.starts[chunk + 1] += scan.starts[chunk]
    return scan.starts[chunks]


cdef void visit_mask(MaskScan* scan) noexcept nogil:
    each_chunk(visit_chunk, scan)
