"""Where the names of each PyTorch module come from.

A source is a module, or "module:attribute" for a namespace in one; a leading dot means this
package. The first source that has a name wins. The last one is always c10's module of the same
path, if there is one, so a module that needs no other source is not listed.
"""

from __future__ import annotations

import os
from functools import cache
from importlib.util import find_spec

import c10
from c10.guts.compiled import COMPILED


@cache
def counterpart(path: str) -> str | None:
    """c10's module of the same path as one of PyTorch's. This imports nothing."""
    top, *rest = path.split(".")
    folder = os.path.join(c10.__path__[0], *rest[:-1])
    if top != "torch" or not os.path.isdir(folder):
        return None
    stems = {file.partition(".")[0] for file in os.listdir(folder)}
    name = ".".join(["c10", *rest])
    return name if not rest or rest[-1] in stems or name in COMPILED else None


def _each(parent: str, children: str, *sources: str) -> dict[str, tuple[str, ...]]:
    return {f"{parent}.{child}": sources for child in children.split()}


_NN = (".layers", "c10.nn", "c10.nn.module", "c10.nn.parameter", "c10.nn.lazy")
_NN += ("c10.nn.hooks", "c10.nn.state")  # type: ignore[assignment]
_DATA = (".loading", "c10.utils.data", "c10.utils.data.collate", "c10.utils.data.worker")
_DISTRIBUTIONS = ("c10.distributions", ".distribution_tools")

_WRITER = ".tensorboard" if find_spec("tensorboardX") or not find_spec("tensorboard") else ".events"
_TOP = "amp scripting assertions legacy transforms storages"

# Modules that their parents hide behind a function of the same name.
NAMED_AS_FUNCTIONS = frozenset([
    "torch.autograd.gradcheck", "torch.multiprocessing.spawn", "torch.nn.utils.spectral_norm",
    "torch.nn.utils.weight_norm",
])  # fmt: skip

# What PyTorch's modules import for themselves, and programs import from them in turn. By the start
# of a module's path, each name with the place that has it.
REEXPORTED = {
    "torch.": {"torch": "torch", "Tensor": "torch:Tensor", "inf": "torch:inf"},
    "torch.nn.modules.": {"F": "torch.nn.functional", "init": "torch.nn.init"},
    "torch.nn.functional": {
        "_VF": "torch._VF",
        "grad": "torch.nn.grad",
        "handle_torch_function": "torch.overrides:handle_torch_function",
        **{
            name: f"torch.overrides:{name}"
            for name in (f"has_torch_function{end}" for end in ("", "_unary", "_variadic"))
        },
    },
    "torch.nn.modules.loss": {"_Reduction": "torch.nn._reduction"},
    "torch.optim.": {"Optimizer": "torch.optim:Optimizer"},
}

SOURCES: dict[str, tuple[str, ...]] = {
    "torch": (".settings", *(f".{file}:top_level" for file in _TOP.split())),
    **_each("torch", "version torch_version", ".version"),
    **_each("torch", "functional", "c10"),
    **_each("torch", "_VF", "c10", ".legacy:top_level"),
    **_each("torch", "_tensor storage", "c10", ".storages:top_level", ".pickles:functions"),
    **_each("torch", "_tensor_str", ".legacy:tensor_str", "c10.op.tensor._text"),
    **_each("torch", "types", ".legacy:types"),
    **_each("torch", "serialization", ".legacy:serialization", ".pickles:functions"),
    **_each("torch", "profiler profiler.profiler", ".profiling"),
    **_each("torch.autograd", "profiler profiler_util", ".profiling"),
    **_each("torch", "hub utils.model_zoo", ".hub"),
    **_each("torch", "sparse", ".sparse"),
    **_each("torch", "futures", ".futures"),
    **_each("torch", "ops", ".aten"),
    **_each(
        "torch",
        "_C",
        ".internals:extension",
        ".transforms:extension",
        "c10.overrides",
        ".engine:extension",
    ),
    **_each("torch", "_C._nn", ".internals:extension_nn", "c10.nn.functional"),
    **_each("torch", "_utils", ".internals:private_tools", ".pickles:functions"),
    **_each("torch", "__config__", ".internals:configuration"),
    **_each("torch", "__future__", ".internals:future_flags"),
    # Processes
    **_each("torch", "multiprocessing multiprocessing.spawn", ".processes", "multiprocessing"),
    **_each("torch", "distributed distributed.distributed_c10d", ".distributed"),
    **_each("torch.distributed", "constants", ".distributed"),
    **_each("torch.distributed", "nn nn.functional", ".distributed:differentiable"),
    **_each("torch.distributed", "rpc autograd", ".distributed:absent"),
    # Devices and flags
    **_each("torch", "cuda cuda.random cuda.memory cuda.streams", "c10.cuda", ".devices:cuda"),
    **_each("torch", "cuda.nvtx", ".devices:nvtx"),
    **_each("torch", "mps xpu mtia", ".devices:absent"),
    **_each("torch", "cpu", ".devices:cpu"),
    **_each("torch", "backends", ".devices:backends"),
    **_each("torch.backends", "cpu", ".devices:cpu_flags"),
    **_each("torch.backends", "cudnn", ".devices:cudnn"),
    **_each("torch.backends", "cuda", ".devices:cuda_flags"),
    **_each("torch.backends", "mha", ".devices:attention_flags"),
    **_each("torch.backends", "quantized", ".devices:quantized"),
    **_each("torch.backends", "mkldnn nnpack", ".devices:convolution_library"),
    **_each("torch.backends", "mps mkl openmp opt_einsum xnnpack", ".devices:absent_library"),
    **_each("torch", "amp amp.autocast_mode amp.grad_scaler", ".amp"),
    **_each("torch.cuda", "amp amp.autocast_mode amp.grad_scaler", ".amp:for_cuda"),
    **_each("torch.cpu", "amp", ".amp:for_cpu"),
    # Compilers
    "torch.jit": (".scripting:jit", ".layers:scripted"),
    "torch.jit.annotations": (".scripting:annotation_names",),
    "torch._jit_internal": (".scripting:jit", ".scripting:annotation_names"),
    **_each(
        "torch",
        "compiler _dynamo _dynamo.decorators _dynamo.eval_frame _dynamo.utils _C._dynamo "
        "_C._dynamo.eval_frame",
        ".scripting:compiler",
    ),
    **_each(
        "torch", "compiler.config _dynamo.config _inductor.config", ".scripting:compiler_settings"
    ),
    **_each(
        "torch", "_guards _subclasses.fake_tensor utils._python_dispatch", ".scripting:dispatching"
    ),
    **_each("torch", "onnx onnx.symbolic_helper", ".scripting:onnx"),
    **_each("torch", "fx", ".scripting:fx", ".fx"),
    **_each("torch.fx", "graph graph_module interpreter node proxy", ".fx"),
    **_each("torch.fx", "_symbolic_trace _compatibility", ".fx", ".fx.patching"),
    **_each("torch", "fx.experimental"),
    "torch.fx.experimental.symbolic_shapes": (".assertions:symbolic_shapes",),
    # Function transforms
    "functorch": (".transforms", "c10.func"),
    "functorch.experimental": (".transforms", "c10.func"),
    "torch.func": (".transforms:public",),
    "torch._vmap_internals": (".transforms:older",),
    "torch._C._functorch": (".transforms",),
    "torch._functorch.make_functional": (".transforms",),
    "torch._functorch.vmap": (".transforms", "c10.utils._pytree"),
    # Autograd
    "torch.autograd": (".legacy:autograd", "c10.autograd", ".engine", "c10"),
    "torch.autograd.function": (".legacy:function", "c10.autograd.function", "c10.autograd"),
    **_each("torch.autograd", "grad_mode anomaly_mode gradcheck", "c10.autograd", "c10"),
    "torch.autograd.forward_ad": (".engine:forward_mode",),
    "torch._C._autograd": (".engine:extension_autograd",),
    "torch.autograd.variable": (".legacy:autograd",),
    # Modules
    **_each("torch", "nn nn.modules", *_NN),
    **_each("torch.nn", "parameter parallel parallel.data_parallel parallel.distributed", *_NN),
    **_each("torch.nn", "common_types", ".layers"),
    **_each(
        "torch.nn.modules",
        "activation adaptive batchnorm channelshuffle container conv distance dropout flatten "
        "fold instancenorm lazy linear loss module normalization padding pixelshuffle pooling "
        "sparse upsampling utils",
        *_NN,
    ),
    "torch.nn.modules.rnn": (*_NN, "c10.nn.utils.rnn"),
    "torch.nn.modules.transformer": (*_NN, "c10.nn.transformer"),
    "torch.nn.functional": ("c10.nn.functional", ".functional_tools"),
    "torch.nn._reduction": (".functional_tools:_Reduction",),
    "torch.nn.init": ("c10.nn.init", ".layers:old_init"),
    "torch.nn.utils": ("c10.nn.utils", ".layers:old_utils"),
    "torch.nn.utils.stateless": ("c10.func",),
    **_each(
        "torch.nn.utils",
        "clip_grad convert_parameters spectral_norm weight_norm",
        "c10.nn.utils",
        "c10.nn.utils.norm_hooks",
    ),
    "torch.nn.utils._named_member_accessor": (".layers",),
    "torch.nn.utils._per_sample_grad": (".per_sample",),
    "torch.nn.attention": (".layers:attention",),
    **_each("torch", "quantization ao.quantization.qconfig", "c10.ao.quantization"),
    # Optimisers
    **_each("torch", "optim optim.optimizer", ".optimizing"),
    **_each("torch.optim", "_functional adam adamw sgd", "c10.optim", ".optimizing:updates"),
    **_each(
        "torch.optim", "adadelta adagrad adamax asgd lbfgs nadam radam rmsprop rprop", "c10.optim"
    ),
    # Distributions
    "torch.distributions": (".distribution_tools:top_level",),
    "torch.distributions.transforms": ("c10.distributions.transforms", ".distribution_tools"),
    **_each(
        "torch.distributions",
        "bernoulli beta binomial categorical cauchy chi2 dirichlet distribution exponential gamma "
        "geometric gumbel half_cauchy half_normal independent kl laplace log_normal "
        "mixture_same_family multinomial multivariate_normal negative_binomial normal "
        "one_hot_categorical poisson relaxed_bernoulli relaxed_categorical studentT "
        "transformed_distribution uniform weibull continuous_bernoulli exp_family fishersnedecor "
        "generalized_pareto inverse_gamma kumaraswamy lkj_cholesky logistic_normal "
        "lowrank_multivariate_normal pareto von_mises wishart",
        *_DISTRIBUTIONS,
    ),
    "torch.distributions.utils": (".distribution_tools",),
    # Tools
    "torch.testing": ("c10.testing", ".assertions:testing"),
    "torch.utils": (".internals:tools",),
    **_each("torch.utils", "_contextlib _foreach_utils weak", ".internals"),
    **_each("torch.utils", "data data._utils", *_DATA),
    **_each("torch.utils.data._utils", "collate pin_memory worker", *_DATA),
    **_each("torch.utils.data", "dataloader dataset distributed sampler", *_DATA),
    "torch.utils.checkpoint": (".devices:checkpointing", ".aten:checkpointing"),
    "torch.utils.flop_counter": (".flops",),
    "torch.utils._pytree": (".trees",),
    "torch.utils.hooks": ("c10.nn.hooks",),
    "torch.utils.dlpack": ("c10",),
    **_each("torch.utils", "tensorboard tensorboard.writer", _WRITER),
    "torch.utils.tensorboard.summary": (f"{_WRITER}:summary",),
}
