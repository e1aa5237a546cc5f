"""The machine's accelerator: "cuda", else an OpenCL GPU, unless another backend's is in use."""

from c10.backend.accelerators import Accelerator as _Accelerator

globals().update(_Accelerator(None).functions())
