"""CPU kernels of variances and standard deviations."""

from c10.op.cpu.backend import kernel
from c10.op.cpu.engine.reducer import VarianceKernel

for name in "var", "var_mean", "std", "std_mean":
    kernel(name)(VarianceKernel("moments", root=name.startswith("std")))
