from setuptools import Extension, setup

import c10

setup(ext_modules=[Extension("c10_keeper", ["c10_keeper.c"], include_dirs=[c10.get_include()])])
