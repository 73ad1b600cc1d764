"""Builds the library and `_C`. The metadata is in pyproject.toml, and the work in build_support."""

import sys
from pathlib import Path

from setuptools import Extension, setup

# Under pip, this file's folder is not on the path.
sys.path.insert(0, str(Path(__file__).resolve().parent))

from build_support.commands import BuildExtension, Develop

setup(
    ext_modules=[Extension("detection_ops._C", sources=[])],
    cmdclass={"build_ext": BuildExtension, "develop": Develop},
)
