"""The private parts of `torch.optim.optimizer` that other people's optimisers call."""

from __future__ import annotations

from c10.as_torch.devices import answering
from c10.as_torch.internals import _group_tensors_by_device_and_dtype
from c10.optim import Optimizer

_default_to_fused_or_foreach = answering((False, False))

Optimizer._group_tensors_by_device_and_dtype = staticmethod(_group_tensors_by_device_and_dtype)  # type: ignore[attr-defined]
# These check for a CUDA graph that is being captured, and wrap `step` for the profiler.
for _name in "_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check":
    setattr(Optimizer, _name, answering(None))
Optimizer._patch_step_function = answering(None)  # type: ignore[attr-defined]
