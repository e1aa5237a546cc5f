"""The ops that a saved graph may name, with their parameters. They are public: see docs/deploy.md.

Files in use depend on every name here, so none may go or change its meaning. An op may gain a
parameter whose default keeps its old behaviour. A new op need not be listed: `jit.save` writes its
definition. List one only if that is much slower, since earlier releases can't open such a file.
"""

# An entry is some ops, a colon, and the parameters that they share. Indented lines continue it.
_LISTED = """\
abs acos acosh angle asin asinh atan atanh bitwise_not capacity ceil clamped_sqrt conj_forward cos
    cosh cube detach digamma direction erf erfc erfinv exp exp2 expm1 floor frac free_memory_ frexp
    gelu gelu_tanh geqrf hardsigmoid hardswish i0 is_allocated is_nonzero isfinite isinf isnan
    isneginf isposinf item lgamma linalg_eig linalg_eigvals log log10 log1p log2 logical_not
    logsigmoid matrix_exp max mean_square median min mish nanmedian neg nonzero pow_half
    pow_minus_half pow_minus_one reciprocal relu round rsqrt sigmoid sign signbit silu sin sinc
    sinh softsign special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0
    special_bessel_y1 special_entr special_erfcx special_i0e special_i1 special_i1e
    special_log_ndtr special_modified_bessel_k0 special_modified_bessel_k1 special_ndtr
    special_ndtri special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1
    special_spherical_bessel_j0 sqrt square sum_square t tan tanh tolist trunc variable_data
    view_as_complex view_as_real: input
abs_backward gelu_backward gelu_tanh_backward hardsigmoid_backward hardswish_backward
    logsigmoid_backward mish_backward silu_backward: outer input
adadelta_update_: param grad square square_delta step lr rho eps weight_decay maximize
adam_update_: param grad mean square peak step lr beta1 beta2 eps weight_decay decoupled maximize
add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor conjugate_dot
    copysign div div_trunc eq equal floor_divide fmax fmin fmod gcd ge gt hypot lcm ldexp le
    logaddexp logaddexp2 logical_and logical_or logical_xor lt matmul maximum minimum mul ne
    nextafter remainder special_xlog1py special_zeta sub xlogy: input other
add_scaled sub_scaled: input other alpha
addcdiv addcmul: input tensor1 tensor2 value
addmm: input mat1 mat2 beta alpha
addmv: input mat vec beta alpha
all amax amin any argmax argmin logsumexp max_dim median_dim min_dim mode nanmedian_dim
    nansum_forward: input dim keepdim
arange: start end step dtype device
argsort sort: input dim descending stable
as_strided: input size stride storage_offset
assert_within: input low high
avg_pool: input windows kernel stride padding count_padding divisor
avg_pool_backward: means sizes kernel stride padding count_padding divisor
baddbmm: input batch1 batch2 beta alpha
bartlett_window blackman_window hann_window: window_length periodic dtype device
batch_norm_inference: input mean variance weight bias eps
bce_loss bce_loss_unchecked bce_with_logits: input target
bce_loss_backward bce_with_logits_backward: grad input target
binary_search: boundaries values right
bincount: input weights minlength
bmm mm: input mat2
border_pad_nd: input pad mode
cat stack: tensors dim
cdist_backward: grad x1 x2 p result
cdist_forward: x1 x2 p
channel_norm: input weight bias groups eps
channel_norm_backward: grad input weight groups eps
check_range: input low high op
cholesky_ex linalg_cholesky: input upper
cholesky_solve: input input2 upper
clamp clamp_value: input min max
clamp_backward: outer input min max
clamp_max: input max
clamp_min: input min
clone: input memory_format
cofactors: input det
col2im: input output_size kernel_size dilation padding stride
constant_pad_nd: input pad value
convolution: image weight bias windows stride padding dilation groups
convolution_backward_weight: image response kernel stride padding dilation groups
convolution_transpose: response weight bias sizes stride padding dilation groups
copy_: input src non_blocking
count_nonzero cummax cummin logcumsumexp squeeze unbind unsqueeze: input dim
cross_entropy_loss nll_loss_forward: input target weight reduction ignore
ctc_loss_backward ctc_loss_forward: scores labels frames lengths blank
cumprod cumsum log_softmax softmax: input dim dtype
cumprod_backward log_softmax_backward softmax_backward: input grad dim
diag_embed diagonal: input offset dim1 dim2
div_backward: outer input other
dot is_set_to: input tensor
draw: size distribution first second dtype device generator
draw_given: law first second marker generator
elu: input alpha scale input_scale
elu_backward: outer input alpha scale input_scale
embedding: input weight padding_idx scale_grad_by_freq
empty: size dtype device memory_format defer
empty_like to_copy: input dtype device memory_format
empty_strided: size stride dtype device
euclidean_distances: x1 x2
expand: input size implicit
extend_: input rows growth_pct
eye: n m dtype device
fft_c2c: input dims inverse scale
fft_c2r: input n inverse scale edges
fft_fft fft_ifft fft_irfft fft_rfft: input n dim norm
fft_fftfreq fft_rfftfreq: n d dtype device
fft_r2c: input inverse scale edges onesided
flip permute: input dims
fractional_max_pool2d fractional_max_pool3d: input kernel_size output_size output_ratio
    return_indices _random_samples
from_parts: real imag
from_polar: abs angle
full: size fill_value dtype device
full_like: input fill_value dtype device memory_format
fused_attention: query key value mask causal scale
fused_attention_backward: grad query key value mask causal scale
fused_gru_cell: from_input from_hidden hidden
fused_gru_cell_backward: from_input from_hidden hidden grad
fused_lstm_cell: gates cell
fused_lstm_cell_backward: gates cell grad_hidden grad_cell
gamma_log_density: shape x
gamma_series_slope: shape x offset
gamma_slope_term: node reach x gap offset
gamma_tail: a x upper
gather: input dim index sparse_grad
grid_sample_backward: grad input grid mode padding align_corners
grid_sample_forward: input grid mode padding align_corners
gru_layer: from_input weight bias hidden
gru_layer_backward: from_input from_hidden weight hiddens grad_hiddens
hamming_window: window_length periodic alpha beta dtype device
hardshrink softshrink: input lambd
hardtanh: input min_val max_val
hardtanh_backward: outer input low high
heaviside: input values
huber_loss_backward: grad input target delta scale
huber_loss_forward: input target delta scale
im2col: input kernel_size dilation padding stride
index: input indices
index_add index_copy: input dim index source
index_by_mask: input mask
index_put: input indices values accumulate
index_select select: input dim index
inverse_cdf: weights fractions
isclose: input other rtol atol equal_nan
isin: elements test_elements assume_unique invert
kaiser_window: window_length periodic beta dtype device
kthvalue: input k dim keepdim
layer_norm: input normalized_shape weight bias eps cudnn_enable
layer_norm_backward: grad input shape weight eps centered of_parameters
leaky_relu: input negative_slope
leaky_relu_backward: outer input slope
lerp: input end weight
linalg_cross: input other dim
linalg_det linalg_slogdet: A
linalg_eigh linalg_eigvalsh: input UPLO
linalg_matrix_rank: input tol hermitian atol rtol
linalg_pinv: input rcond hermitian atol rtol
linalg_qr: A mode
linalg_svd: A full_matrices driver
linalg_svdvals: A driver
linalg_vector_norm: input ord dim keepdim dtype
linear: input weight bias
linspace: start end steps dtype device
logit: input eps
logit_backward: outer input eps
logspace: start end steps base dtype device
lstm_layer: from_input weight hidden cell
lstm_layer_backward: gates weight cells grad_hiddens grad_cells grad_gates
lstsq_forward: a b rcond
lu_factor_ex: input op
lu_solve_forward: factors swaps b adjoint
masked_fill: input mask value
masked_scatter: input mask source
max_pool max_pool_with_indices: input windows kernel stride padding dilation
max_pool_backward: values indices sizes
mean prod sum: input dim keepdim dtype
mul_no_nan: input weight
mul_scaled: input other value
mv: input vec
nan_to_num: input nan posinf neginf
narrow: input dim start length
new_empty: input size dtype device
new_full: input size fill_value dtype device
nll_loss_backward: grad logits shape target weight reduction ignore
norm_backward: outer input length
ones zeros: size dtype device
overlap_add: frames hop
pca_lowrank: A q center niter
pivots_to_permutation: pivots count
polygamma_forward: input n
pow: input exponent
quantized_linear: input codes scales columns bias outputs
relu_backward sigmoid_backward tanh_backward: outer output
repeat_interleave_indices: counts
resample: input dim sources weights size spreads
reserve_ view: input size
resize_: input size keep_data memory_format
rms_norm: input normalized_shape weight eps
rmsprop_update_: param grad square mean velocity step lr alpha eps momentum weight_decay maximize
roll: input shifts dims
round_decimals: input decimals
rrelu: input lower upper training
scalar_tensor: s dtype device
scatter scatter_add: input dim index src
scatter_reduce_forward: input dim index src reduce
segment_reduce: data reduce lengths offsets axis unsafe initial
select_scatter: input src dim index
set_: input source storage_offset size stride
sgd_update_: param grad velocity lr momentum dampening weight_decay nesterov maximize
shrink_: input rows
slice: input key
slice_scatter: input src dim start end step
softplus: input beta threshold
softplus_backward: outer input beta threshold
solve_forward: a b op
solve_triangular_forward: a b upper unit
solve_with_lu: a factors swaps b adjoint
spectral_values: input left values right
split_with_sizes: input split_sizes dim
std std_mean var var_mean: input dim correction keepdim
svd_lowrank: A q niter M
threshold: input threshold value
topk: input k dim largest sorted
transpose: input dim0 dim1
tril triu: input diagonal
tril_indices triu_indices: row col offset dtype device
unfold: input dimension size step
unique: input sorted return_inverse return_counts dim
unique_consecutive: input return_inverse return_counts dim
view_dtype: input dtype
where: condition input other
"""
SAVED_OPS = {
    name: tuple(entry.partition(":")[2].split())
    for entry in _LISTED.replace("\n ", " ").splitlines()
    for name in entry.partition(":")[0].split()
}
