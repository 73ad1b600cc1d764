"""Everything that detectron2 finds in its `_C`."""

from __future__ import annotations

from pathlib import Path

from detection_ops._cli.doctor.record import Record, read_record
from detection_ops._runtime.extension import _C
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

_FOLDER = Path(str(_C.__file__)).parent
_BUILD = read_record(_FOLDER) or Record()


def get_compiler_version() -> str:
    return f"detection_ops, by {_BUILD.compiler}"


def get_cuda_version() -> str:
    return "CUDA " + ".".join(map(str, _BUILD.toolkit)) if has_cuda() else "not available"


def has_cuda() -> bool:
    return bool(_C.has_cuda)


def __getattr__(name: str) -> str:
    if name == "__file__":  # whose GPU architectures `collect_env` lists
        return str(min(_FOLDER.glob("libdetection_ops.*")))
    raise AttributeError(f"detection_ops does not supply detectron2._C.{name}")
