"""Loads the compiled extension, which registers the ops with PyTorch."""

import importlib
import importlib.util
import os
from typing import NoReturn

import torch

if importlib.util.find_spec("detection_ops._C") is None:
    raise ImportError(
        "detection_ops is not built for this Python: "
        "run `python setup.py build develop` in its checkout"
    )
# `import torch` has loaded the libraries that this links to.
_C = importlib.import_module("detection_ops._C")

if _forced_path := os.environ.get("DETECTION_OPS_SIMD"):
    _C._set_simd_path(_forced_path)

# Holds the Python side's registrations, which last as long as it does.
library = torch.library.Library("detection_ops", "FRAGMENT")


def _refuse_cuda(*_arguments: object) -> NoReturn:
    raise RuntimeError(
        "detection_ops was built without CUDA, but got a CUDA tensor. Install a CUDA toolkit, set "
        "CUDA_HOME to it, and rebuild: FORCE_CUDA=1 python setup.py build develop"
    )


if not _C.has_cuda:
    for _name in torch._C._dispatch_get_all_op_names():
        if _name.startswith("detection_ops::"):
            library.impl(_name, _refuse_cuda, "CUDA")


def simd_path() -> str:
    """Names the CPU kernels in use: "avx512", "avx2", "sse2", "neon" or "portable".

    The widest that the CPU runs is chosen, unless DETECTION_OPS_SIMD names another at import.
    """
    return str(_C._simd_path())
