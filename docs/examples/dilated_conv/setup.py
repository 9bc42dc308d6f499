"""Build the example in this folder, with `python setup.py build_ext -i`."""

from Cython.Build import cythonize
from setuptools import setup

import interop

setup(ext_modules=cythonize("dilated_conv.pyx", include_path=[interop.get_include()], language_level=3))
