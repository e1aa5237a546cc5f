"""Ops and their dispatcher. Names no backend.

The modules here are the mechanism. Each topic's folder declares ops, which importing this package
publishes.
"""

from c10.op.pointwise import PointwiseKernel
from c10.op.table import FUNCTION, LINALG, NN, declared, exported, import_modules, ops

__all__ = ["FUNCTION", "LINALG", "NN", "declared", "exported", "ops"]

TOPICS = ("tensor", "create", "shape", "index", "elementwise", "reduce", "linalg", "nn")

for _topic in TOPICS:
    import_modules(f"{__name__}.{_topic}")
for _op in vars(ops).values():
    _op.is_built_in = True
ops.arange.stated_kernel_parameters = "out start step"
ops.copy_.stated_kernel_parameters = "out source"
ops.copy_.compiled_kernel_type = PointwiseKernel
ops.draw.stated_kernel_parameters = "out distribution first second generator"
for _op in ops.linalg_eigh, ops.linalg_svd, ops.linalg_qr:
    _op.stated_kernel_parameters = "out input"
