"""Loads the compiled extension, which registers the ops with PyTorch."""

import sys
from typing import NoReturn

from detection_ops._runtime.loader import ARGUMENT_COUNTS, load_extension

try:
    _C = load_extension()
except Exception as error:
    # `python -m` imports the package before it runs `__main__`, which is now out of reach.
    if sys.argv == ["-m", "doctor"] and sys.orig_argv[-2].endswith("detection_ops"):
        from detection_ops._cli import doctor as _doctor

        sys.exit(_doctor.run(load_error=error))
    raise

import torch

# Holds the Python side's registrations, which last as long as it does.
library = torch.library.Library("detection_ops", "FRAGMENT")


def _refuse_cuda(*_arguments: object) -> NoReturn:
    raise RuntimeError(
        "detection_ops was built without CUDA, but got a CUDA tensor. Install a CUDA toolkit, set "
        "CUDA_HOME to it, and rebuild: FORCE_CUDA=1 python setup.py build develop"
    )


if not _C.has_cuda:
    for _name in ARGUMENT_COUNTS:
        library.impl(_name, _refuse_cuda, "CUDA")


def simd_path() -> str:
    """Names the CPU kernels in use: "avx512", "avx2", "sse2", "neon" or "portable".

    The widest that the CPU runs is chosen, unless DETECTION_OPS_SIMD names another at import.
    """
    return str(_C._simd_path())
