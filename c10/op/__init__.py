"""Ops and their dispatcher. Names no backend.

Importing this package imports each module in it, which declares that module's ops.
"""

from c10.op.pointwise import PointwiseKernel
from c10.op.table import FUNCTION, LINALG, NN, declared, exported, import_modules, ops

__all__ = ["FUNCTION", "LINALG", "NN", "declared", "exported", "ops"]

import_modules(__name__)
for _op in vars(ops).values():
    _op.is_built_in = True
ops.arange.stated_kernel_parameters = "out start step"
ops.copy_.stated_kernel_parameters = "out source"
ops.copy_.compiled_kernel_type = PointwiseKernel
ops.draw.stated_kernel_parameters = "out distribution first second generator"
for _op in ops.linalg_eigh, ops.linalg_svd, ops.linalg_qr:
    _op.stated_kernel_parameters = "out input"
