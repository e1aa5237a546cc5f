"""`torch.utils.tensorboard`, through tensorboardX."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from c10 import Tensor

try:
    import tensorboardX
    from tensorboardX import FileWriter, RecordWriter, summary
except ImportError as error:
    raise ImportError(
        "under c10, torch.utils.tensorboard needs tensorboardX: pip install tensorboardX"
    ) from error

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter", "summary"]


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    return {key: _as_arrays(item) for key, item in value.items()} if type(value) is dict else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """tensorboardX knows tensors by the name of their class, so it is given arrays."""

    @functools.wraps(method)
    def convert_and_call(*args: Any, **kwargs: Any) -> Any:
        return method(*map(_as_arrays, args), **_as_arrays(kwargs))

    return convert_and_call


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes events for TensorBoard."""

    def __init__(self, log_dir: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(log_dir and str(log_dir), *args, **kwargs)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        return self.logdir


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
