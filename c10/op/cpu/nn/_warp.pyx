"""The CPU kernels of `grid_sample`."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.warp cimport BLOCK, MAX_PIXELS, Warp, warp_block

from c10.op.cpu.backend import kernel

cdef enum:
    CHUNK = 4096  # points


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Warp* warp = <Warp*>context
    cdef int64_t image = chunk // warp.chunks, first = chunk % warp.chunks * CHUNK
    cdef int64_t end = warp.points if warp.chunks == 1 else min(first + CHUNK, warp.points)
    while first < end:
        warp_block(warp, image, first)
        first += BLOCK


cdef object run(Tensor grad, Tensor input, Tensor grid, mode, padding, bint align_corners):
    cdef Warp warp
    cdef Tensor response, of_input, of_grid
    cdef int d, dims = dim_of(input.impl) - 2, dtype = input.impl.dtype
    warp.taps = 2 if mode == "bilinear" else 4 if mode == "bicubic" else 1
    if dims not in (2, 3) or dim_of(grid.impl) != dims + 2 or warp.taps * dims > 8:
        return NotImplemented
    cdef const int64_t* sizes = sizes_of(input.impl)
    shape = (sizes[0], sizes[1], *grid.shape[1:dims + 1])
    if (
        dtype not in (DType.FLOAT32, DType.FLOAT64) or not (input.impl.numel and grid.impl.numel)
        or sizes_of(grid.impl)[0] != sizes[0] or sizes_of(grid.impl)[dims + 1] != dims
        or grid.impl.dense_id != input.impl.dense_id or grid.impl.dtype != dtype
        or grad is not None and (grad.shape != shape or grad.impl.dense_id != input.impl.dense_id)
    ):
        return NotImplemented
    if input.impl.numel // (sizes[0] * sizes[1]) >= MAX_PIXELS:
        return NotImplemented
    cdef TensorImpl images = dense(input.impl, dtype, "grid_sample")
    cdef TensorImpl points = dense(grid.impl, dtype, "grid_sample"), responses
    warp.dtype, warp.dims, warp.align_corners = dtype, dims, align_corners
    warp.padding = ("zeros", "border", "reflection").index(padding)
    for d in range(dims):
        warp.sizes[d] = sizes[dims + 1 - d]
    warp.channels, warp.pixels = sizes[1], images.numel // (sizes[0] * sizes[1])
    warp.points = points.numel // (sizes[0] * dims)
    warp.input, warp.grid = data_of(images), data_of(points)
    if grad is None:
        results = response = input.new_empty(shape)
        responses, warp.chunks, warp.of_input = response.impl, (warp.points - 1) // CHUNK + 1, NULL
    else:  # One chunk takes a whole image, as any of its points may add to any pixel.
        results = of_input, of_grid = input.new_zeros(input.shape), grid.new_empty(grid.shape)
        responses, warp.chunks = dense(grad.impl, dtype, "grid_sample"), 1
        warp.of_input, warp.of_grid = data_of(of_input.impl), data_of(of_grid.impl)
    warp.response = data_of(responses)
    share(run_chunk, &warp, sizes[0] * warp.chunks, responses.numel > 2 * CHUNK)
    return results


@kernel("grid_sample_forward")
def forward(input, grid, mode, padding, align_corners):
    return run(None, input, grid, mode, padding, align_corners)


@kernel("grid_sample_backward")
def backward(grad, input, grid, mode, padding, align_corners):
    return run(grad, input, grid, mode, padding, align_corners)
