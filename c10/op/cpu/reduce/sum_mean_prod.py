"""CPU kernels of sums, means, products and logical reductions."""

from c10.op.cpu.backend import kernel
from c10.op.cpu.engine.reducer import FoldKernel

kernel("sum")(FoldKernel("sum"))
kernel("nansum_forward")(FoldKernel("nansum"))
kernel("mean")(FoldKernel("sum", mean=True))
kernel("prod")(FoldKernel("prod"))
kernel("any")(FoldKernel("max", logical=True))
kernel("all")(FoldKernel("min", logical=True))
kernel("sum_square")(FoldKernel("squares"))
kernel("mean_square")(FoldKernel("squares", mean=True))
