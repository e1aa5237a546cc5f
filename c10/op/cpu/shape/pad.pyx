"""CPU kernels of padding."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport Element, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport CHUNK_BYTES, copy_region, dense
from c10.op.cpu.loops.moves cimport copy_bytes

from c10.op.cpu.backend import kernel


@kernel("constant_pad_nd", takes_complex=True)
def constant_pad_nd(Tensor out not None, Tensor input not None, tuple widths not None, value):
    cdef TensorImpl result = out.impl, source = input.impl
    cdef Geometry region
    cdef Scalar scalar
    cdef Element element
    cdef int64_t before, after, start
    cdef int d
    if not result.numel:
        return
    unpack_scalar(value, &scalar)
    store_scalar(&element, result.dtype, scalar)
    load_geometry(&region, result)
    # Fill the two borders of each dimension in turn, and narrow the region to what lies between.
    for d in range(region.dim):
        before, after = widths[d]
        start = region.offset
        if before:
            region.sizes[d] = before
            copy_region(result, &region, <char*>&element, result.dtype, NULL, 0)
        if after:
            region.sizes[d] = after
            region.offset += (before + sizes_of(source)[d]) * region.strides[d]
            copy_region(result, &region, <char*>&element, result.dtype, NULL, 0)
        region.offset, region.sizes[d] = start + before * region.strides[d], sizes_of(source)[d]
        if not region.sizes[d]:
            return
    copy_region(result, &region, data_of(source), source.dtype, strides_of(source), region.dim)


# A dimension that is padded with copies of its own slices. Numbering the input's slices from 0, the
# slice at -1 - i is a copy of `start + i * turn`, and that at `size + i` of `end - i * turn`.
cdef struct Border:
    int64_t size, before, after
    int64_t start, end, turn
    int64_t step, source_step  # in bytes

cdef struct Padding:
    char* out
    const char* source
    int64_t blocks, blocks_per_chunk
    int dim
    Border borders[MAX_DIMS + 1]  # the first has the steps between blocks


cdef inline void fill_border(const Border* border, char* inside, int64_t step) noexcept nogil:
    cdef int64_t i
    for i in range(border.before):
        copy_bytes(inside - (1 + i) * step, inside + (border.start + i * border.turn) * step, step)
    for i in range(border.after):
        copy_bytes(
            inside + (border.size + i) * step, inside + (border.end - i * border.turn) * step, step
        )


cdef void pad_blocks(
    const Border* outer, int dims, char* out, const char* source, int64_t count
) noexcept nogil:
    cdef Border border = outer[1]
    cdef char* inside = out + border.before * border.step
    for _ in range(count):
        if dims > 1:
            pad_blocks(outer + 1, dims - 1, inside, source, border.size)
        else:
            copy_bytes(inside, source, border.size * border.step)
        if border.step == 4:
            fill_border(&border, inside, 4)
        else:
            fill_border(&border, inside, border.step)
        inside, source = inside + outer.step, source + outer.source_step


cdef void pad_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Padding* job = <Padding*>context
    cdef int64_t first = chunk * job.blocks_per_chunk
    pad_blocks(
        job.borders, job.dim, job.out + first * job.borders[0].step,
        job.source + first * job.borders[0].source_step,
        min(job.blocks_per_chunk, job.blocks - first),
    )


@kernel("border_pad_nd", takes_complex=True)
def border_pad_nd(Tensor out not None, Tensor input not None, tuple pad not None, str mode):
    if not out.impl.numel:
        return
    cdef TensorImpl source = dense(input.impl, input.impl.dtype, "pad")
    cdef int64_t step = itemsize(source.dtype), source_step = step, size
    cdef Padding job
    cdef Border* border
    cdef int i
    job.out, job.source, job.dim = data_of(out.impl), data_of(source), len(pad) // 2
    for i in range(job.dim):
        border, size = &job.borders[job.dim - i], sizes_of(source)[dim_of(source) - 1 - i]
        border[0] = Border(size, pad[2 * i], pad[2 * i + 1], 0, size - 1, 0, step, source_step)
        if mode == "reflect":
            border.start, border.end, border.turn = 1, size - 2, 1
        elif mode == "circular":
            border.start, border.end, border.turn = size - 1, 0, -1
        step, source_step = step * (border.before + size + border.after), source_step * size
    job.borders[0].step, job.borders[0].source_step = step, source_step
    job.blocks = out.impl.numel * itemsize(source.dtype) // step
    job.blocks_per_chunk = CHUNK_BYTES // 4 // step + 1
    if job.blocks * step <= CHUNK_BYTES // 2:
        pad_blocks(job.borders, job.dim, job.out, job.source, job.blocks)
    else:
        with nogil:
            parallel_for(pad_chunk, &job, (job.blocks - 1) // job.blocks_per_chunk + 1)
