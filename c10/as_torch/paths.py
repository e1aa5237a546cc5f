"""Where the names of each PyTorch module come from.

A source is a module, or "module:attribute" for a namespace in one; a leading dot means this
package. The first source that has a name wins.
"""

from __future__ import annotations


def _each(parent: str, children: str, *sources: str) -> dict[str, tuple[str, ...]]:
    return {f"{parent}.{child}": sources for child in children.split()}


_NN = (".layers", "c10.nn", "c10.nn.module")
_DATA = ("c10.utils.data",)
_DISTRIBUTIONS = ("c10.distributions", "c10.distributions.distribution")

SOURCES: dict[str, tuple[str, ...]] = {
    "torch": (".settings", ".amp:top_level", ".scripting:top_level", ".legacy:top_level", "c10"),
    **_each("torch", "version torch_version", ".version"),
    **_each("torch", "functional _tensor _VF", "c10"),
    "torch.random": ("c10.random",),
    **_each("torch", "_tensor_str", ".legacy:tensor_str", "c10.op.tensor._text"),
    **_each("torch", "_C", ".legacy:extension"),
    **_each("torch", "types", ".legacy:types"),
    **_each("torch", "multiprocessing", "multiprocessing"),
    **{f"torch.{name}": (f"c10.{name}",) for name in ("func", "linalg", "library", "testing")},
    "torch.serialization": ("c10.serialization",),
    "torch.return_types": ("c10.return_types",),
    "torch.special": ("c10.special",),
    **_each("torch", "profiler autograd.profiler", ".profiling"),
    # Devices and flags
    **_each("torch", "cuda", "c10.cuda", ".devices:cuda"),
    **_each("torch", "mps xpu mtia", ".devices:absent"),
    **_each("torch", "accelerator", "c10.accelerator"),
    **_each("torch", "cpu", ".devices:cpu"),
    **_each("torch", "distributed", ".devices:distributed"),
    **_each("torch", "backends"),
    **_each("torch.backends", "cudnn", ".devices:cudnn"),
    **_each("torch.backends", "cuda", ".devices:cuda_flags"),
    **_each("torch.backends", "mps mkl mkldnn openmp opt_einsum", ".devices:absent_library"),
    **_each("torch", "amp amp.autocast_mode amp.grad_scaler", ".amp"),
    "torch.cuda.amp": (".amp:for_cuda",),
    "torch.cpu.amp": (".amp:for_cpu",),
    # Compilers
    "torch.jit": (".scripting:jit", "c10.jit", ".layers:scripted"),
    **_each("torch", "compiler _dynamo _inductor", ".scripting:compiler"),
    **_each("torch", "onnx", ".scripting:onnx"),
    **_each("torch", "_dynamo.config _inductor.config"),
    # Autograd
    "torch.autograd": (".legacy:autograd", "c10.autograd", "c10"),
    "torch.autograd.function": ("c10.autograd.function", "c10.autograd"),
    **_each("torch.autograd", "grad_mode anomaly_mode gradcheck", "c10.autograd", "c10"),
    "torch.autograd.variable": (".legacy:autograd",),
    "torch.autograd.forward_ad": ("c10.autograd.forward_ad",),
    "torch.autograd.functional": ("c10.autograd.functional",),
    # Modules
    **_each("torch", "nn nn.modules", *_NN),
    **_each("torch.nn", "parameter parallel parallel.data_parallel parallel.distributed", *_NN),
    **_each("torch.nn", "common_types", ".layers"),
    **_each(
        "torch.nn.modules",
        "activation adaptive batchnorm channelshuffle container conv distance dropout flatten "
        "fold instancenorm linear loss module normalization padding pixelshuffle pooling sparse "
        "upsampling utils",
        *_NN,
    ),
    "torch.nn.modules.rnn": (*_NN, "c10.nn.utils.rnn"),
    "torch.nn.modules.transformer": (*_NN, "c10.nn.transformer"),
    "torch.nn.functional": ("c10.nn.functional",),
    "torch.nn.init": ("c10.nn.init", ".layers:old_init"),
    "torch.nn.utils": ("c10.nn.utils", ".layers:old_utils"),
    "torch.nn.utils.stateless": ("c10.func",),
    **_each(
        "torch.nn.utils", "clip_grad convert_parameters spectral_norm weight_norm", "c10.nn.utils"
    ),
    **{
        f"torch.nn.utils.{name}": (f"c10.nn.utils.{name}",)
        for name in ("fusion", "init", "parametrizations", "parametrize", "rnn")
    },
    "torch.nn.attention": (".layers:attention",),
    # Optimisers
    "torch.optim": ("c10.optim",),
    **_each(
        "torch.optim",
        "adadelta adagrad adam adamax adamw asgd lbfgs nadam radam rmsprop rprop sgd",
        "c10.optim",
    ),
    "torch.optim.optimizer": ("c10.optim.optimizer",),
    "torch.optim.swa_utils": ("c10.optim.swa_utils",),
    "torch.optim.lr_scheduler": ("c10.optim.lr_scheduler",),
    # Distributions
    "torch.distributions": _DISTRIBUTIONS,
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
    "torch.distributions.constraint_registry": ("c10.distributions.constraint_registry",),
    "torch.distributions.constraints": ("c10.distributions.constraints",),
    "torch.distributions.transforms": ("c10.distributions.transforms",),
    "torch.distributions.utils": (
        ".legacy:distribution_tools",
        "c10.distributions.distribution",
        "c10.distributions.discrete",
    ),
    # Tools
    "torch.utils": (),
    **_each("torch.utils", "data data._utils data._utils.collate", *_DATA),
    **_each("torch.utils.data", "dataloader dataset distributed sampler", *_DATA),
    "torch.utils.checkpoint": (".layers",),
    "torch.utils._pytree": (".pytree",),
    "torch.utils.hooks": ("c10.nn.hooks",),
    "torch.utils.dlpack": ("c10",),
    "torch.utils.tensorboard": (".tensorboard",),
    "torch.utils.tensorboard.writer": (".tensorboard",),
    "torch.utils.tensorboard.summary": (".tensorboard:summary",),
}
