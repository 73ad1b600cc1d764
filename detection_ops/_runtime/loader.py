"""Imports `_C`, or says why that failed and what to do."""

import importlib
import importlib.util
import os
from pathlib import Path
from types import ModuleType

BUILD = "run `python setup.py build develop` or `pip install .` in its checkout"


def load_extension() -> ModuleType:
    # First, since it loads the libraries that `_C` links to. It is inside the function so that
    # `doctor` can report its failure.
    import torch

    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 10):
        raise ImportError(
            f"detection_ops needs PyTorch 2.10 or later, found {torch.__version__}: "
            "pip install --upgrade torch"
        )
    if importlib.util.find_spec("detection_ops._C") is None:
        raise ImportError(
            f"detection_ops is not built for this Python in {Path(__file__).parents[1]}: "
            f"{BUILD}. "
            "If it is installed already, leave the checkout, which hides the installed copy"
        )
    try:
        extension = importlib.import_module("detection_ops._C")
    except ImportError as error:
        message = f"detection_ops._C cannot be loaded: {error}. {_remedy(str(error))}"
        raise ImportError(message) from error
    if forced_path := os.environ.get("DETECTION_OPS_SIMD"):
        extension._set_simd_path(forced_path)
    return extension


def _remedy(error: str) -> str:
    if "GLIBCXX" in error or "CXXABI" in error:
        return (
            "Its compiler is newer than the C++ library that this Python loads: upgrade that "
            "(`conda install -c conda-forge libstdcxx`), or set CXX to an older one and rebuild"
        )
    return f"It is damaged, or was built for another system: delete build/, then {BUILD}"
