"""Loads the compiled extension, which registers the ops with PyTorch."""

from detection_ops._runtime.loader import load_extension
from detection_ops._runtime.naming import public

_C = load_extension()


@public
def simd_path() -> str:
    """Names the CPU kernels in use: "avx512", "avx2", "sse2", "neon" or "portable".

    The widest that the CPU runs is chosen, unless DETECTION_OPS_SIMD names another at import.
    """
    return str(_C._simd_path())
