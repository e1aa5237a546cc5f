from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import c10

# The .pxd files lie beside c10's modules.
packages = str(Path(c10.__file__).parents[1])
setup(ext_modules=cythonize("c10_magnitude.pyx", include_path=[packages], build_dir="build"))
