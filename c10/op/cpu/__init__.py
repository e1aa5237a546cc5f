"""CPU kernels. Importing this package imports each module in it, which registers its kernels."""

from c10.op.table import import_modules

import_modules(__name__)
