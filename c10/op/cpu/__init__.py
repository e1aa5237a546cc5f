"""CPU kernels, which importing this package registers or announces.

The kernels of the ops that `c10/op/TOPIC/FILE` declares are in `c10/op/cpu/TOPIC/FILE`.
"""

from c10.op.cpu.backend import cpu
from c10.op.deferred import DEFERRED
from c10.op.table import IN_TABLE, announce_kernel, import_topics

# The files that load when one of their kernels is first needed, with the ops of those kernels.
ON_FIRST_USE = {
    "create._in_order": "draw_given",
    "create.random": "check_range inverse_cdf",
    "elementwise._base_two": "frexp nextafter",
    "elementwise._polynomials": DEFERRED["c10.op.elementwise._polynomials"][IN_TABLE],
    "index._select": "combinations nonzero_static",
    "index.view_scatter": "as_strided_scatter",
    "linalg.contract": "linalg_cross",
    "linalg.determinant": "cofactors linalg_det linalg_slogdet",
    "linalg.distance": "cdist_backward cdist_forward euclidean_distances pdist",
    "linalg.eig_svd": "linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_svd "
    "linalg_svdvals",
    "linalg.factorize": "cholesky_ex geqrf linalg_cholesky linalg_qr lu_factor_ex "
    "linalg_householder_product linalg_ldl_factor_ex ormqr pivots_to_permutation",
    "linalg.solve": "lstsq_forward lu_solve_forward solve_forward solve_triangular_forward "
    "linalg_ldl_solve solve_with_lu",
    "nn._ctc": "ctc_loss_backward ctc_loss_forward",
    "nn._grouped": "segment_reduce",
    "nn._hinge": "multi_margin_loss multilabel_margin_loss",
    "nn._pool_variants": "fractional_argmax",
    "nn._warp": "grid_sample_backward grid_sample_forward",
    "nn.attention": "fused_attention fused_attention_backward",
    "nn.conv": "convolution convolution_backward_weight convolution_transpose",
    "nn.loss": "bce_loss",
    "nn.normalization": "batch_norm_inference channel_norm channel_norm_backward layer_norm "
    "layer_norm_backward rms_norm",
    "nn.pool": "avg_pool avg_pool_backward max_pool max_pool_backward max_pool_with_indices",
    "nn.quantized": "quantized_linear",
    "nn.resample": "resample",
    "nn.rnn": "fused_gru_cell fused_gru_cell_backward fused_lstm_cell fused_lstm_cell_backward "
    "gru_layer gru_layer_backward lstm_layer lstm_layer_backward",
    "reduce.scan": "cummax cummin cumprod cumprod_backward cumprod_tangent cumsum logcumsumexp "
    "logcumsumexp_tangent",
    "reduce.search": "binary_search bincount count_nonzero even_histogram isin unique",
    "reduce.sort": "argsort kthvalue median_dim mode nanmedian_dim sort topk",
    "shape.flip_roll": "flip",
    "shape.pad": "border_pad_nd constant_pad_nd",
    "shape.repeat": "repeat_interleave_indices",
    "shape.tril_triu": "tril tril_indices triu triu_indices",
    "spectral.fft": "fft_c2c fft_c2r fft_fft fft_ifft fft_irfft fft_r2c fft_rfft",
}

for _file, _names in ON_FIRST_USE.items():
    for _name in _names.split():
        announce_kernel(_name, cpu.type_id, f"{__name__}.{_file}")
import_topics(__name__, but=ON_FIRST_USE)
