"""Ops and their dispatcher. Names no backend.

Importing this package imports each module in it, which declares that module's ops.
"""

from c10.op.table import FUNCTION, LINALG, NN, declared, exported, import_modules, ops

__all__ = ["FUNCTION", "LINALG", "NN", "declared", "exported", "ops"]

import_modules(__name__)
