"""Everything that detectron2 finds in its `_C`."""

from __future__ import annotations

from detection_ops._runtime.extension import _C
from detection_ops.legacy._build_info import FOLDER, cuda_version, get_compiler_version
from detection_ops.legacy._deformable_convolution import (
    deform_conv_backward_input,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)
from detection_ops.legacy._deformable_convolution import (
    deform_conv_backward_parameters as deform_conv_backward_filter,
)

__all__ = [
    "__getattr__",
    "deform_conv_backward_filter",
    "deform_conv_backward_input",
    "deform_conv_forward",
    "get_compiler_version",
    "get_cuda_version",
    "has_cuda",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]


def get_cuda_version() -> str:
    return cuda_version("CUDA ")


def has_cuda() -> bool:
    return bool(_C.has_cuda)


def __getattr__(name: str) -> str:
    if name == "__file__":  # whose GPU architectures `collect_env` lists
        return str(min(FOLDER.glob("libdetection_ops.*")))
    raise AttributeError(f"detection_ops does not supply detectron2._C.{name}")
