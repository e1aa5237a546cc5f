# The functions are the methods of `c10.backend.accelerators.Accelerator`.
from typing import Any

def __getattr__(name: str) -> Any: ...
