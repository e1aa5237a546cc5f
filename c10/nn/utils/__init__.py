"""Functions over a model's parameters and gradients, and over batches of sequences."""

from c10.nn.utils import parametrizations as parametrizations
from c10.nn.utils import parametrize as parametrize
from c10.nn.utils import rnn as rnn
from c10.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from c10.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from c10.nn.utils.clip_grad import clip_grads_with_norm_ as clip_grads_with_norm_
from c10.nn.utils.clip_grad import get_total_norm as get_total_norm
from c10.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from c10.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters
from c10.nn.utils.fusion import fuse_conv_bn_eval as fuse_conv_bn_eval
from c10.nn.utils.fusion import fuse_conv_bn_weights as fuse_conv_bn_weights
from c10.nn.utils.fusion import fuse_linear_bn_eval as fuse_linear_bn_eval
from c10.nn.utils.fusion import fuse_linear_bn_weights as fuse_linear_bn_weights
from c10.nn.utils.init import skip_init as skip_init
from c10.nn.utils.norm_hooks import remove_spectral_norm as remove_spectral_norm
from c10.nn.utils.norm_hooks import remove_weight_norm as remove_weight_norm
from c10.nn.utils.norm_hooks import spectral_norm as spectral_norm
from c10.nn.utils.norm_hooks import weight_norm as weight_norm
