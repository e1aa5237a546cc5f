"""Functions over a model's parameters and gradients, and over batches of sequences."""

from c10.nn.utils import rnn
from c10.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from c10.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from c10.nn.utils.reparametrize import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
