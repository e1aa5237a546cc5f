# Kernels that bring groups of floats or doubles to zero mean and unit variance, then scale and
# shift them. The gradients recompute the statistics, which costs less than keeping them.

from libc.stdint cimport int64_t

from c10.cpu.pool cimport Task
from c10.guts.dtype cimport DType
from c10.op.cpu.loops.batch cimport LineLoop
from c10.op.cpu.loops.loop cimport Loop

# The `settings` of a line kernel: each line is a group, and each position has its own weight.
# Forward, the operands are the input and the result. Backward, they are the result's gradient,
# the input and the input's gradient, and the scratch holds two lines.
cdef struct LayerNorm:
    void* weight  # or NULL, as for the bias
    void* bias
    double eps
    bint centered  # False for RMS normalisation
    # Backward, or NULL: for each chunk, a line of the weight's gradient, then one of the bias's.
    # Each chunk adds to its own.
    double* sums
    bint out_of_range  # set if a variance is too large or too small; see Note [Squares in range]

cdef LineLoop layer_norm_loop(DType dtype, bint backward) noexcept nogil

# Dense arrays of runs of `n` elements, in which run r belongs to channel r % channels. A group is
# `runs` runs, `step` apart; group g starts at run g * spacing.
cdef struct ChannelNorm:
    void* input
    void* grad  # NULL for the forward pass
    void* out
    void* weight  # one for each channel, or NULL, as for the bias
    void* bias
    double eps
    bint given  # forward: use the statistics in `first` and `second`, as in inference
    bint columns  # n is 1 and a group is a channel; a chunk is at most MAX_COLUMNS of them
    int64_t n
    int64_t channels
    int64_t runs
    int64_t step
    int64_t spacing
    int64_t groups
    int64_t groups_per_chunk
    # With `columns`, how many blocks the rows are cut into. If there are several, threads share the
    # blocks, so chunks must run one after another, with 4 * MAX_COLUMNS doubles of scratch a block.
    int64_t blocks
    double* scratch
    # Forward, each group's mean and variance. Backward, each run's share of the gradients of its
    # channel's bias and weight, or with `columns` the whole of them.
    double* first
    double* second
    bint out_of_range  # as in LayerNorm

cdef Task channel_norm_task(DType dtype) noexcept nogil

# The loop of (x - center) * scale + shift, rounded as ChannelNorm rounds it. If `aux` is not NULL,
# the last three operands are single values.
cdef Loop channel_affine_loop(DType dtype) noexcept nogil

# What follows most convolutions: that loop, a residual and a clamp, with the channels last.
cdef struct PixelNorm:
    char* terms[3]  # each channel's center, scale and shift; or all NULL
    char* residual  # laid out as the result, or NULL
    int64_t channels
    double low, high

# Apply it in place to the elements of `out` from `start` up to `end`.
cdef void normalize_pixels(
    DType dtype, const PixelNorm* norm, char* out, int64_t start, int64_t end
) noexcept nogil
