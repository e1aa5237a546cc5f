"""A small, fast tensor core with PyTorch's API and gradients."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

import c10.guts.compiled  # first, as it finds the compiled modules

# isort: split
import c10.backend.shipped
import c10.guts.forking
import c10.interop.former_modules
import c10.interop.thread_limits
from c10._tensor import Tensor as Tensor
from c10.autograd import enable_grad as enable_grad
from c10.autograd import inference_mode as inference_mode
from c10.autograd import is_grad_enabled as is_grad_enabled
from c10.autograd import is_inference_mode_enabled as is_inference_mode_enabled
from c10.autograd import no_grad as no_grad
from c10.autograd import set_grad_enabled as set_grad_enabled
from c10.guts.dtype import can_cast as can_cast
from c10.guts.dtype import dtype as dtype
from c10.guts.dtype import dtypes as _dtypes
from c10.guts.dtype import get_default_dtype as get_default_dtype
from c10.guts.dtype import promote_types as promote_types
from c10.guts.dtype import set_default_dtype as set_default_dtype
from c10.guts.limits import finfo as finfo
from c10.guts.limits import iinfo as iinfo
from c10.guts.size import Size as Size
from c10.guts.tensor_impl import TensorImpl as TensorImpl
from c10.guts.tensor_impl import UndefinedTensorImpl as UndefinedTensorImpl
from c10.guts.type_id import TypeId as TypeId
from c10.op.create.legacy import tensor_types as _tensor_types
from c10.op.formats import channels_last as channels_last
from c10.op.formats import channels_last_3d as channels_last_3d
from c10.op.formats import contiguous_format as contiguous_format
from c10.op.formats import layout as layout
from c10.op.formats import memory_format as memory_format
from c10.op.formats import preserve_format as preserve_format
from c10.op.formats import strided as strided
from c10.op.modes import DispatchMode as DispatchMode
from c10.op.random import Generator as Generator
from c10.op.random import default_generator as default_generator
from c10.op.registry import device as device
from c10.op.registry import get_default_device as get_default_device
from c10.op.registry import set_default_device as set_default_device
from c10.op.shapes import broadcast_shapes as broadcast_shapes
from c10.op.tensor.properties import is_tensor as is_tensor
from c10.op.tensor.storage import UntypedStorage as UntypedStorage

__version__ = "0.1.0"
newaxis = None

# Names whose modules load on first use: a submodule, or "module:name".
_ON_FIRST_USE = {
    "GradScaler": "c10.amp:GradScaler",
    "accelerator": "c10.accelerator",
    "amp": "c10.amp",
    "ao": "c10.ao",
    "array_api": "c10.array_api",
    "autocast": "c10.amp.autocast_mode:autocast",
    "get_autocast_dtype": "c10.amp.autocast_mode:get_autocast_dtype",
    "is_autocast_enabled": "c10.amp.autocast_mode:is_autocast_enabled",
    "set_autocast_dtype": "c10.amp.autocast_mode:set_autocast_dtype",
    "set_autocast_enabled": "c10.amp.autocast_mode:set_autocast_enabled",
    "are_deterministic_algorithms_enabled": (
        "c10.backend.settings:are_deterministic_algorithms_enabled"
    ),
    "binomial": "c10.distributions.counts:binomial",
    "compile": "c10.lazy.compiling:compile",
    "cpu": "c10.cpu",
    "cuda": "c10.cuda",
    "distributions": "c10.distributions",
    "export": "c10.export",
    "fake_quantize_per_channel_affine": "c10.nn.fake_quantize:fake_quantize_per_channel_affine",
    "fake_quantize_per_tensor_affine": "c10.nn.fake_quantize:fake_quantize_per_tensor_affine",
    "fft": "c10.fft",
    "from_dlpack": "c10.interop.dlpack:from_dlpack",
    "from_numpy": "c10.interop.ndarray:from_numpy",
    "frombuffer": "c10.interop.borrowing:frombuffer",
    "func": "c10.func",
    "get_float32_matmul_precision": "c10.backend.settings:get_float32_matmul_precision",
    "get_num_threads": "c10.cpu.pool:get_num_threads",
    "get_printoptions": "c10.op.tensor._text:get_printoptions",
    "get_rng_state": "c10.random:get_rng_state",
    "initial_seed": "c10.random:initial_seed",
    "ir": "c10.ir",
    "is_anomaly_enabled": "c10.autograd.anomaly:is_anomaly_enabled",
    "is_winograd_enabled": "c10.backend.settings:is_winograd_enabled",
    "jit": "c10.jit",
    "lazy": "c10.lazy",
    "library": "c10.library",
    "linalg": "c10.linalg",
    "load": "c10.serialization:load",
    "manual_seed": "c10.random:manual_seed",
    "nn": "c10.nn",
    "ops": "c10.ops",
    "onnx": "c10.onnx",
    "optim": "c10.optim",
    "overrides": "c10.overrides",
    "poisson": "c10.distributions.counts:poisson",
    "printoptions": "c10.op.tensor._text:printoptions",
    "profiler": "c10.profiler",
    "quasirandom": "c10.quasirandom",
    "qint8": "c10.ao.nn:qint8",
    "quint4x2": "c10.ao.nn:quint4x2",
    "random": "c10.random",
    "return_types": "c10.return_types",
    "save": "c10.serialization:save",
    "seed": "c10.random:seed",
    "serialization": "c10.serialization",
    "set_float32_matmul_precision": "c10.backend.settings:set_float32_matmul_precision",
    "set_num_threads": "c10.cpu.pool:set_num_threads",
    "set_printoptions": "c10.op.tensor._text:set_printoptions",
    "set_rng_state": "c10.random:set_rng_state",
    "set_winograd_enabled": "c10.backend.settings:set_winograd_enabled",
    "signal": "c10.signal",
    "special": "c10.special",
    "testing": "c10.testing",
    "to_dlpack": "c10.interop.dlpack:to_dlpack",
    "use_deterministic_algorithms": "c10.backend.settings:use_deterministic_algorithms",
    "utils": "c10.utils",
    "vmap": "c10.func:vmap",
}
_ATEN_LAYERS = """
alpha_dropout alpha_dropout_ batch_norm binary_cross_entropy_with_logits convolution
cosine_embedding_loss ctc_loss dropout_ embedding feature_alpha_dropout feature_alpha_dropout_
feature_dropout feature_dropout_ grid_sampler grid_sampler_2d grid_sampler_3d gru gru_cell
instance_norm kl_div lstm lstm_cell margin_ranking_loss native_batch_norm native_dropout
native_group_norm native_layer_norm norm_except_dim poisson_nll_loss rnn_relu rnn_relu_cell rnn_tanh
rnn_tanh_cell triplet_margin_loss
"""
_VIEWS = """
alias as_strided detach diagonal expand permute select slice split split_with_sizes squeeze t
transpose unbind unfold unsqueeze view
"""
_ON_FIRST_USE.update({f"{v}_copy": f"c10.op.shape._copies:{v}_copy" for v in _VIEWS.split()})
_ON_FIRST_USE.update({name: f"c10.nn.top_level:{name}" for name in _ATEN_LAYERS.split()})


def get_include() -> str:
    """The folder to put on a C compiler's include path, for `#include <c10/c10.h>`."""
    return f"{c10.__path__[0]}/include"


TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10._functions import *  # noqa: F403

c10.op.table.on_first_use(globals(), _ON_FIRST_USE, c10.op.FUNCTION)
c10.op.table.offer_deferred()

# From here on, names such as `bool`, `float`, `sum` and `max` are c10's own.
globals().update(c10.op.exported(c10.op.FUNCTION))
globals().update(_dtypes, **_tensor_types)
globals().update(
    short=_dtypes["int16"],
    int=_dtypes["int32"],
    long=_dtypes["int64"],
    half=_dtypes["float16"],
    float=_dtypes["float32"],
    double=_dtypes["float64"],
    cfloat=_dtypes["complex64"],
    cdouble=_dtypes["complex128"],
)
