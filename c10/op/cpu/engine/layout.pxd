# Several strided operands over one shape: put the dimensions in memory order, merge those that can
# be, and walk the offsets. Dimension 0 is the innermost. Strides may be in any unit.

from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from c10.guts.small_vector cimport MAX_DIMS

cdef enum:
    MAX_OPERANDS = 16

cdef struct Layout:
    int dim
    int operands
    int64_t sizes[MAX_DIMS]
    int64_t strides[MAX_DIMS][MAX_OPERANDS]

# A position in the dimensions from `first` outwards, and each operand's offset there.
cdef struct Cursor:
    int first
    int64_t offsets[MAX_OPERANDS]
    int64_t index[MAX_DIMS]


cdef inline void begin_layout(Layout* layout, const int64_t* sizes, int dim) noexcept nogil:
    """The sizes come outermost first, as a tensor has them."""
    cdef int d
    layout.dim, layout.operands = dim, 0
    for d in range(dim):
        layout.sizes[d] = sizes[dim - 1 - d]


cdef inline void add_strides(
    Layout* layout, const int64_t* sizes, const int64_t* strides, int dim
) noexcept nogil:
    """Add an operand whose sizes broadcast to the layout's."""
    cdef int d, own
    for d in range(layout.dim):
        own = dim - 1 - d
        layout.strides[d][layout.operands] = strides[own] if own >= 0 and sizes[own] != 1 else 0
    layout.operands += 1


cdef inline void swap_dims(Layout* layout, int a, int b) noexcept nogil:
    cdef int i
    layout.sizes[a], layout.sizes[b] = layout.sizes[b], layout.sizes[a]
    for i in range(layout.operands):
        layout.strides[a][i], layout.strides[b][i] = layout.strides[b][i], layout.strides[a][i]


cdef inline bint lies_inside(const Layout* layout, int a, int b) noexcept nogil:
    """Whether dimension a takes shorter steps than b, in the first operand where they differ."""
    cdef int64_t step_a, step_b
    cdef int i
    for i in range(layout.operands):
        step_a, step_b = llabs(layout.strides[a][i]), llabs(layout.strides[b][i])
        if step_a and step_b and step_a != step_b:
            return step_a < step_b
    return False


cdef inline bint continues(const Layout* layout, int inner, int outer) noexcept nogil:
    cdef int i
    for i in range(layout.operands):
        if layout.strides[outer][i] != layout.strides[inner][i] * layout.sizes[inner]:
            return False
    return True


cdef inline void pad_dims(Layout* layout, int dim) noexcept nogil:
    """Add outer dimensions of size 1 until there are at least `dim`."""
    cdef int i
    while layout.dim < dim:
        layout.sizes[layout.dim] = 1
        for i in range(layout.operands):
            layout.strides[layout.dim][i] = 0
        layout.dim += 1


cdef inline void coalesce(Layout* layout) noexcept nogil:
    """Use the fewest dimensions, but at least one, that visit the elements in the same order."""
    cdef int d, kept = 0
    for d in range(layout.dim):
        if layout.sizes[d] == 1:
            continue
        if kept and continues(layout, kept - 1, d):
            layout.sizes[kept - 1] *= layout.sizes[d]
        else:
            if kept != d:
                swap_dims(layout, kept, d)
            kept += 1
    layout.dim = kept
    pad_dims(layout, 1)


cdef inline void simplify(Layout* layout) noexcept nogil:
    """Sort the dimensions into the operands' memory order, and coalesce them."""
    cdef bint moved = False
    cdef int d, at
    coalesce(layout)
    for d in range(1, layout.dim):
        at = d
        while at and lies_inside(layout, at, at - 1):
            swap_dims(layout, at, at - 1)
            at, moved = at - 1, True
    if moved:
        coalesce(layout)


cdef inline int64_t positions(const Layout* layout, int first) noexcept nogil:
    """The product of the sizes from dimension `first` outwards."""
    cdef int64_t product = 1
    cdef int d
    for d in range(first, layout.dim):
        product *= layout.sizes[d]
    return product


cdef inline void seek(
    Cursor* cursor, const Layout* layout, int first, int64_t position
) noexcept nogil:
    """Go to one of `positions(layout, first)`."""
    cdef int d, i
    cursor.first = first
    for i in range(layout.operands):
        cursor.offsets[i] = 0
    for d in range(first, layout.dim):
        cursor.index[d] = 0
        if position:
            cursor.index[d], position = position % layout.sizes[d], position // layout.sizes[d]
            for i in range(layout.operands):
                cursor.offsets[i] += cursor.index[d] * layout.strides[d][i]


cdef inline void advance(Cursor* cursor, const Layout* layout) noexcept nogil:
    """Go to the next position, or from the last to the first."""
    cdef int d, i
    for d in range(cursor.first, layout.dim):
        if cursor.index[d] + 1 < layout.sizes[d]:
            cursor.index[d] += 1
            for i in range(layout.operands):
                cursor.offsets[i] += layout.strides[d][i]
            return
        for i in range(layout.operands):
            cursor.offsets[i] -= cursor.index[d] * layout.strides[d][i]
        cursor.index[d] = 0
