# The public names. The rest are for c10 itself.
from typing import Any

import numpy as np

from c10._tensor import Tensor

def from_numpy(ndarray: np.ndarray[Any, Any], /) -> Tensor: ...
def __getattr__(name: str) -> Any: ...
