"""The CPU kernel of the vector norms of order 1 and 2."""

from c10.op.cpu.backend import kernel
from c10.op.cpu.engine.reducer import NormKernel

kernel("linalg_vector_norm")(NormKernel("norm", root=True))
