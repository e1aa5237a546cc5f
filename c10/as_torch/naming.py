"""Makes c10's classes and constants read as PyTorch's.

Packages store `cls.__module__` and `str(dtype)` in their files, and choose a backend by them.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any

import c10
from c10.as_torch.builtin_types import rename, set_mutable
from c10.guts.naming import borrowed
from c10.guts.overriding import Overridable
from c10.op.dispatch import Op

# For each package, its modules with a pattern for the classes that each defines. The first match
# counts. A class with no match has a module of its own name, as Normal has `normal`.
_HOMES = {
    "torch.nn": """
        modules.adaptive=AdaptiveLog.* modules.loss=.*Loss modules.batchnorm=.*BatchNorm.*
        modules.instancenorm=.*InstanceNorm.* modules.normalization=.*Norm|CrossMap.*
        modules.channelshuffle=ChannelShuffle modules.container=Sequential|.*List|.*Dict
        modules.conv=.*Conv.* modules.distance=Cosine.*|Pairwise.* modules.dropout=.*Dropout.*
        modules.flatten=.*latten modules.fold=Fold|Unfold modules.linear=.*inear|Identity
        modules.module=Module modules.padding=.*Pad.d modules.pixelshuffle=Pixel.*
        modules.pooling=.*ool.d modules.rnn=(RNN|GRU|LSTM).* modules.sparse=Embedding.*
        modules.transformer=Transformer.* modules.upsampling=Upsampl.*
        parameter=.*Parameter|.*Buffer modules.activation=.*
    """,
    "torch.optim": "=Adafactor|Muon adamw=AdamW nadam=NAdam radam=RAdam rmsprop=RMSprop",
    "torch.optim.lr_scheduler": "=.*",
    "torch.optim.swa_utils": "=.*",
    "torch.distributions": """
        transforms=.*Transform exp_family=ExponentialFamily fishersnedecor=Fisher.*
        lkj_cholesky=LKJ.* lowrank_multivariate_normal=LowRank.* one_hot_categorical=OneHot.*
        relaxed_categorical=RelaxedOneHot.* studentT=StudentT
    """,
    "torch.distributions.constraints": "=.*",
    "torch.utils.data": """
        dataloader=DataLoader distributed=Distributed.* sampler=.*Sampler dataset=.*set
    """,
}
_FUNCTIONS = ("torch.nn.functional", "torch.nn.init")
_HEAP_TYPE = 1 << 9


def move(value: Any, module: str) -> None:
    """Give a class or function of c10's the name of one of PyTorch's modules."""
    borrowed[module] = "c10" + module.removeprefix("torch")
    if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
        rename(value, f"{module}.{value.__name__}".encode())
    else:
        value.__module__ = module


def _reading_as_torch(show: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: show(value).replace("c10.", "torch.", 1)


def rename_core() -> None:
    """Rename the classes of `import c10`, and let programs patch Tensor."""
    types = [value for value in vars(c10).values() if isinstance(value, type(c10.FloatTensor))]
    for cls in c10.Tensor, c10.Size, c10.dtype, c10.device, c10.layout, c10.memory_format, *types:
        move(cls, "torch")
    move(c10.Generator, "torch._C")
    set_mutable(c10.Tensor, True)
    set_mutable(c10.dtype, True)
    for cls in c10.Size, c10.dtype, c10.layout, c10.memory_format:
        cls.__repr__ = _reading_as_torch(cls.__repr__)  # type: ignore[method-assign, assignment]
    c10.dtype.__module__ = "torch"  # where pickle looks an instance up
    set_mutable(c10.dtype, False)


def rename_contents(path: str) -> None:
    """Rename what c10 defines in its counterpart of PyTorch's module `path`."""
    if path not in _FUNCTIONS and path not in _HOMES:
        return
    source = import_module("c10" + path.removeprefix("torch"))
    if path in _FUNCTIONS:
        for name, value in vars(source).items():
            is_function = isinstance(value, FunctionType | Op | Overridable)
            if is_function and value.__module__ == source.__name__ and name == value.__name__:
                move(value, path)
    else:
        homes = [entry.split("=") for entry in _HOMES[path].split()]
        matching = re.compile("|".join(f"(?P<_{n}>{home[1]})" for n, home in enumerate(homes)))
        for name, cls in vars(source).items():
            if not (isinstance(cls, type) and cls.__module__.startswith(source.__name__)):
                continue
            if found := matching.fullmatch(name):
                module = homes[int(str(found.lastgroup)[1:])][0]
            else:
                module = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
            move(cls, home := f"{path}.{module}".rstrip("."))
            for member in vars(cls).values():  # An instance that holds one pickles its name.
                if isinstance(member, staticmethod) and isinstance(member.__func__, FunctionType):
                    member.__func__.__module__ = home
