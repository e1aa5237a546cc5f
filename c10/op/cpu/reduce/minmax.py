"""CPU kernels of the largest and smallest elements, and of their positions."""

from c10.op.cpu.backend import kernel
from c10.op.cpu.engine.reducer import FoldKernel

for name in "max", "min":
    kernel(name)(FoldKernel(name))
    kernel(f"a{name}")(FoldKernel(name))
    kernel(f"arg{name}")(FoldKernel(f"arg{name}"))
    kernel(f"{name}_dim")(FoldKernel(f"arg{name}"))
