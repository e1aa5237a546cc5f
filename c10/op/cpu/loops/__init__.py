"""Inner loops over raw pointers, built once for each instruction set.

Each build sits in a folder of its own. Putting the chosen folder on the package's path lets other
modules `cimport` a loop as if there were one build.
"""

import os

from c10.cpu.capability import capability

__path__.append(os.path.join(__path__[0], capability()))
