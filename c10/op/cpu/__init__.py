"""CPU kernels, which importing this package registers.

The kernels of the ops that `c10/op/TOPIC/FILE` declares are in `c10/op/cpu/TOPIC/FILE`.
"""

from c10.op.table import import_topics

import_topics(__name__)
