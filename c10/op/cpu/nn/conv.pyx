"""The CPU kernels of convolution, which choose a method and stage the tensors for it."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.axis cimport load_axis
from c10.op.cpu.engine.depthwise cimport choose_depthwise, convolve_depthwise
from c10.op.cpu.engine.direct cimport convolve_directly, shares_vectors, suits_direct
from c10.op.cpu.engine.images cimport has_channels_last, room_in
from c10.op.cpu.engine.patches cimport choose_patches, convolve_patches, suits_pairs
from c10.op.cpu.engine.site cimport Epilogue, Site, finish_all
from c10.op.cpu.engine.staging cimport copy_elements, dense
from c10.op.cpu.engine.winograd cimport convolve_winograd, suits_winograd
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.tiles cimport RawMatrix, pack, panel_bytes, vector_bytes
from c10.op.cpu.loops.windows cimport (
    CHANNELS_LAST, IMAGE, NARROW_PANELS, PANELS, RESPONSE, TAPS_LAST, WEIGHT, Axis, Convolution,
    ConvTensor, span,
)

from c10.backend.settings import is_winograd_enabled
from c10.cpu.capability import features
from c10.op.cpu import nn
from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    PARALLEL_ELEMENTS = 16_000
    ADJOINT_PIXELS = 150  # that repay rearranging the weight
    ADJOINT_CHANNELS = 16
    SHORT_ROW = 32

cdef enum ConvMethod:
    DEPTHWISE
    DIRECT
    DIRECT_DEPTHWISE
    WINOGRAD
    PATCHES
    PAIRS

cdef struct PanelJob:
    DType dtype
    char* weight
    char* panels
    int64_t outputs, depth  # of one group
    int64_t row_bytes  # of a panel


cdef bint has_pairs = vector_bytes == 64 and "avx512_bf16" in features()


cdef void pack_panel(void* context, int64_t panel) noexcept nogil:
    cdef PanelJob* job = <PanelJob*>context
    cdef int64_t size = itemsize(job.dtype), width = job.row_bytes // size
    cdef int64_t panels = ceil_div(job.outputs, width), left = panel % panels * width
    cdef char* first = job.weight + (panel // panels * job.outputs + left) * job.depth * size
    pack(
        job.dtype, RawMatrix(first, size, job.depth * size), job.depth,
        min(width, job.outputs - left), job.row_bytes,
        job.panels + panel * job.depth * job.row_bytes,
    )


cdef Storage packed_in(Tensor weight, int64_t groups, int64_t row_bytes):
    cdef int dtype = arithmetic_dtype(weight.impl.dtype)
    cdef TensorImpl source = dense(weight.impl, dtype, "convolution")
    cdef int64_t outputs = sizes_of(source)[0] // groups, depth = source.numel // outputs // groups
    cdef int64_t panels = groups * ceil_div(outputs * itemsize(dtype), row_bytes)
    cdef Storage packed = new_storage(panels * depth * row_bytes, False)
    cdef PanelJob job = PanelJob(
        <DType>dtype, data_of(source), packed.data, outputs, depth, row_bytes
    )
    share(pack_panel, &job, panels, source.numel >= PARALLEL_ELEMENTS)
    return packed


def _in_panels(Tensor weight not None, int64_t groups) -> Storage:
    return packed_in(weight, groups, panel_bytes)


def _in_narrow_panels(Tensor weight not None) -> Storage:
    return packed_in(weight, 1, vector_bytes)


cdef int describe(
    Convolution* c, tuple tensors, int64_t groups, stride, padding, dilation
) except -1:
    cdef TensorImpl image = (<Tensor?>tensors[0]).impl, weight = (<Tensor?>tensors[1]).impl
    cdef TensorImpl response = (<Tensor?>tensors[2]).impl
    if not (
        dim_of(image) == dim_of(weight) == dim_of(response) == 4 and 0 < groups <= weight.numel
        and sizes_of(image)[0] == sizes_of(response)[0]
        and sizes_of(image)[1] == sizes_of(weight)[1] * groups
        and sizes_of(weight)[0] == sizes_of(response)[1] and sizes_of(weight)[0] % groups == 0
    ):
        raise RuntimeError("convolution: expected an image, a weight and a response that agree")
    c.image_last, c.response_last = has_channels_last(image), has_channels_last(response)
    c.weight_layout = CHANNELS_LAST if has_channels_last(weight) else TAPS_LAST
    c.batch, c.groups = sizes_of(image)[0], groups
    c.channels, c.outputs = sizes_of(weight)[1], sizes_of(weight)[0] // groups
    kernel_size = sizes_of(weight)[2], sizes_of(weight)[3]
    c.down = load_axis(image, response, 0, kernel_size, stride, padding, dilation)
    c.across = load_axis(image, response, 1, kernel_size, stride, padding, dilation)
    return 0


cdef bint run(
    ConvMethod method, Convolution c, tuple tensors, Storage panels, const Epilogue* epilogue
) except -1:
    """Stage the tensors in the layouts of `c`, and return whether the method gave the result."""
    cdef TensorImpl out = (<Tensor>tensors[<int>c.wanted]).impl, given, staged, result = None
    cdef char* data[3]
    cdef bint[3] lasts = [c.image_last, c.weight_layout == CHANNELS_LAST, c.response_last]
    cdef bint is_bfloat = method in (WINOGRAD, PAIRS) and out.dtype == DType.BFLOAT16
    cdef int[3] dtypes = [c.dtype, c.dtype, c.dtype]
    if is_bfloat:
        dtypes[2] = out.dtype
        dtypes[1] = c.dtype if method == PAIRS and c.wanted == WEIGHT else out.dtype
        dtypes[0] = c.dtype if method == PAIRS else out.dtype
    cdef int i
    held = []
    for i in range(3):
        if i == <int>WEIGHT and panels is not None:
            data[i] = panels.data
            c.weight_layout = NARROW_PANELS if method == WINOGRAD else PANELS
            continue
        given = (<Tensor>tensors[i]).impl
        staged = room_in(given, dtypes[i], lasts[i], "convolution")
        if i == <int>c.wanted:
            result = staged
        else:
            copy_elements(staged, given)
        data[i] = data_of(staged)
        held.append(staged)
    c.image, c.weight, c.response = data[0], data[1], data[2]
    cdef const Epilogue* own = epilogue if result is out and not is_bfloat else NULL
    if method == DEPTHWISE:
        convolve_depthwise(c, own)
    elif method in (PATCHES, PAIRS):
        convolve_patches(c, method == PAIRS, own)
    elif method != WINOGRAD:
        convolve_directly(c, method == DIRECT_DEPTHWISE, own)
    elif not convolve_winograd(&c, is_bfloat, own):
        return False
    copy_elements(out, result)
    if own != epilogue:
        with nogil:
            finish_all(epilogue, out.numel)
    return True


cdef inline Storage panels_of(Site site, weight, groups):
    cdef Storage kept = None if site is None else site.prepared(_in_panels, (weight, groups))
    return _in_panels(weight, groups) if kept is None else kept


cdef inline int64_t adjoint_padding(const Axis* axis) noexcept:
    return span(axis, 1) - 1 - axis.padding


cdef inline bint has_adjoint(const Axis* axis) noexcept:
    return axis.stride == 1 and adjoint_padding(axis) >= 0


cdef bint suits_adjoint(const Convolution* c) noexcept:
    """Whether an image's gradient is best found as the response to the reversed weight."""
    cdef bint across_groups = c.channels * c.outputs == 1 or shares_vectors(c)
    cdef int64_t channels = c.channels * (c.groups if across_groups else 1)
    if c.wanted != IMAGE or c.down.kernel * c.across.kernel == 1:
        return False
    # Of planes, only depthwise ones with short rows gain: long rows slide the reversed filter.
    if not (c.image_last or c.channels * c.outputs == 1 and c.across.size < SHORT_ROW):
        return False
    if channels < ADJOINT_CHANNELS or c.batch * c.down.size * c.across.size < ADJOINT_PIXELS:
        return False
    return has_adjoint(&c.down) and has_adjoint(&c.across)


cdef int convolve_adjoint(const Convolution* c, tuple tensors, Tensor bias) except -1:
    grouped = tensors[1].unflatten(0, (c.groups, -1))
    weight = grouped.transpose(1, 2).flip(3, 4).flatten(0, 1)
    padding = adjoint_padding(&c.down), adjoint_padding(&c.across)
    cdef tuple settings = (None, (1, 1), padding, (c.down.dilation, c.across.dilation), c.groups)
    return convolve(RESPONSE, (tensors[2], weight, tensors[0]), bias, settings, None)


cdef double share_inside(const Axis* axis) noexcept:
    """Of all the taps of all windows, for a stride of 1."""
    cdef int64_t inside = 0, shift, tap
    for tap in range(axis.kernel):
        shift = tap * axis.dilation - axis.padding
        inside += max(min(axis.windows, axis.size - shift) - max(-shift, 0), 0)
    return <double>inside / axis.kernel / axis.windows


cdef bint suits_taps(const Convolution* c, tuple tensors, bint in_pairs) except -1:
    """Whether skipping the padding saves more than a product for each tap costs."""
    if max(c.down.dilation, c.across.dilation) == 1 or max(c.down.stride, c.across.stride) > 1:
        return False
    cdef double pairs = <double>c.channels * c.outputs
    cdef double windows = <double>c.batch * c.down.windows * c.across.windows
    # In multiply-adds, for each tap: moving pixels, moving the weight, and calling ops.
    cdef double cost = windows * (pairs + 12 * (c.channels + c.outputs))
    cost = cost * share_inside(&c.down) * share_inside(&c.across) + 24 * pairs + 1e6
    if c.groups > 1 or cost * (1 + in_pairs) > windows * pairs:
        return False
    # What meets the padding's zeros must be finite, or it would give NaN.
    other = tensors[<int>WEIGHT if c.wanted == RESPONSE else <int>RESPONSE]
    return c.wanted == IMAGE or other.sum().isfinite().item()


cdef int convolve_pairs(Convolution c, tuple tensors, const Epilogue* epilogue) except -1:
    image, weight, response = tensors
    c.image_last, c.response_last, c.weight_layout = False, False, TAPS_LAST
    if c.wanted == IMAGE:
        weight = weight.reshape(c.groups, c.outputs, -1).mT
    elif c.wanted == RESPONSE and c.channels * c.down.kernel * c.across.kernel % 2:
        weight = ops.constant_pad_nd(weight.flatten(1), (0, 1))
    return run(PAIRS, c, (image, weight, response), None, epilogue)


cdef int convolve(
    ConvTensor wanted, tuple tensors, Tensor bias, tuple settings, Site site
) except -1:
    """Compute one of `tensors`, which are in the order of ConvTensor, from the other two."""
    cdef TensorImpl out = (<Tensor?>tensors[<int>wanted]).impl, dense_bias
    cdef const Epilogue* epilogue = NULL
    cdef Convolution c
    _, stride, padding, dilation, groups = settings
    describe(&c, tensors, groups, stride, padding, dilation)
    c.dtype, c.wanted, c.bias = <DType>arithmetic_dtype(out.dtype), wanted, NULL
    if bias is not None:
        dense_bias = dense(bias.impl, c.dtype, "convolution")
        if dense_bias.numel != sizes_of(out)[1]:
            raise RuntimeError("convolution: expected a bias for each channel of the result")
        c.bias = data_of(dense_bias)
    cdef bint in_pairs = has_pairs and out.dtype == DType.BFLOAT16 and suits_pairs(&c)
    if suits_taps(&c, tensors, in_pairs):
        nn.by_taps.convolve(tensors[<int>wanted], tensors, bias, padding, dilation)
        return 0
    if site is not None:
        epilogue = site.take_epilogue()
    cdef bint is_winograd = suits_winograd(&c) and is_winograd_enabled()
    if suits_adjoint(&c) and not is_winograd:
        return convolve_adjoint(&c, tensors, bias)
    if choose_depthwise(&c):
        if wanted == RESPONSE and c.response_last:
            return run(DIRECT_DEPTHWISE, c, tensors, panels_of(site, tensors[1], 1), epilogue)
        return run(DEPTHWISE, c, tensors, None, epilogue)
    if wanted == RESPONSE and c.response_last and shares_vectors(&c):
        c.image_last = True
        return run(DIRECT_DEPTHWISE, c, tensors, panels_of(site, tensors[1], 1), epilogue)
    if is_winograd:
        panels = None if site is None else site.prepared(_in_narrow_panels, tensors[1:2])
        if run(WINOGRAD, c, tensors, panels, epilogue):
            return 0
    if in_pairs:
        return convolve_pairs(c, tensors, epilogue)
    if suits_direct(&c, site is not None and site.kept is not None):
        return run(DIRECT, c, tensors, panels_of(site, tensors[1], groups), epilogue)
    choose_patches(&c)
    return run(PATCHES, c, tensors, None, epilogue)


cdef inline bint has_loops(Tensor out, Tensor first, Tensor second) noexcept:
    return is_floating(out.impl.dtype) and out.impl.numel and first.impl.numel and second.impl.numel


@kernel("convolution", takes_site=True)
def _response(
    Tensor out not None, Tensor image not None, Tensor weight not None, bias, *rest, Site site=None
):
    if not has_loops(out, image, weight):
        return NotImplemented if out.impl.numel else None
    if dim_of(out.impl) == 5:
        return nn.volumes.convolution(out, image, weight, bias, *rest)
    convolve(RESPONSE, (image, weight, out), bias, rest, site)


@kernel("convolution_transpose")
def _image(Tensor out not None, Tensor response not None, Tensor weight not None, bias, *rest):
    if not has_loops(out, response, weight):
        return NotImplemented if out.impl.numel else None
    if dim_of(out.impl) == 5:
        return nn.volumes.convolution_transpose(out, response, weight, bias, *rest)
    convolve(IMAGE, (out, weight, response), bias, rest, None)


@kernel("convolution_backward_weight")
def _weight(Tensor out not None, Tensor image not None, Tensor response not None, *rest):
    if not has_loops(out, image, response):
        return NotImplemented if out.impl.numel else None
    if dim_of(out.impl) == 5:
        return nn.volumes.convolution_backward_weight(out, image, response, *rest)
    convolve(WEIGHT, (image, out, response), None, rest, None)
