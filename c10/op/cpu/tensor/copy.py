"""The CPU kernel of `copy_`, which also serves every cast and fill."""

from c10.op.cpu.backend import kernel
from c10.op.cpu.engine.pointwise import CopyKernel

kernel("copy_")(CopyKernel())
