"""The private names of `torch.utils.data` that packages use."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from c10.as_torch import distributed
from c10.utils.data import DistributedSampler
from c10.utils.data.dataloader import _Epoch, _LocalEpoch, _WorkerEpoch
from c10.utils.data.fetch import MAP, STREAM
from c10.utils.data.worker import numpy_seed

_BaseDataLoaderIter = _Epoch
_SingleProcessDataLoaderIter, _MultiProcessingDataLoaderIter = _LocalEpoch, _WorkerEpoch
_collate_fn_t = _worker_init_fn_t = Callable[..., Any]
np_str_obj_array_pattern = re.compile("[SaUO]")
_generate_state = numpy_seed


class _DatasetKind:
    Map, Iterable = MAP, STREAM


def functional_datapipe(name: str, **options: Any) -> Callable[[type], type]:
    """Leaves the class as it is: c10 has no data pipes to register it with."""
    return lambda cls: cls


def pin_memory(data: Any, device: Any = None) -> Any:
    """No backend needs its source memory locked."""
    return data


DistributedSampler._process_group = staticmethod(lambda: distributed.group.WORLD)
