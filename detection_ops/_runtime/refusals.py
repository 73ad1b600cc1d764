"""Kernels for the tensors that no twin takes. The dispatcher's own error is pages long."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from detection_ops._runtime.nested import leaves


def refuse_cuda(*_arguments: object) -> NoReturn:
    if torch.version.hip:
        raise RuntimeError(
            "detection_ops has no kernels for ROCm, but got a GPU tensor: move it to the CPU"
        )
    raise RuntimeError(
        "detection_ops was built without CUDA, but got a CUDA tensor. Install a CUDA toolkit, set "
        "CUDA_HOME to it, and rebuild: FORCE_CUDA=1 python setup.py build develop"
    )


def refuse_backend(op: str, parameters: Sequence[str], *arguments: Any) -> NoReturn:
    op, given = _as_called(op, dict(zip(parameters, arguments, strict=False)))
    for name, value in given.items():
        for tensor in leaves(value):
            if isinstance(tensor, Tensor) and (fault := _fault(tensor)):
                raise ValueError(f"{op}: {name} must be {fault}")
    raise ValueError(f"{op}: tensors must be on the CPU or a CUDA device, got another backend")


def require_dense(op: str, name: str, tensor: Tensor) -> None:
    """For a tensor that PyTorch's operations meet before the op does."""
    if fault := _storage_fault(tensor):
        raise ValueError(f"{op}: {name} must be {fault}")


def _as_called(op: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Some schemas serve two functions each. Messages use the names that the caller knows."""
    if op == "nms" and given["idxs"] is not None:
        return "batched_nms", given
    if op in ("roi_align", "roi_align_rotated"):
        if given["canonical_scale"] is not None:
            return "multilevel_roi_align", given
        return op, {"input": given.pop("features"), **given}
    return "box_iou" if op == "box_iou_rotated" else op, given


def _storage_fault(tensor: Tensor) -> str | None:
    if tensor.is_quantized:
        return f"dequantized first, got a quantized tensor of {tensor.dtype}"
    if tensor.layout != torch.strided:
        return f"a dense tensor, got {tensor.layout}"
    return None


def _fault(tensor: Tensor) -> str | None:
    if fault := _storage_fault(tensor):
        return fault
    if tensor.device.type not in ("cpu", "cuda"):
        return f"on the CPU or a CUDA device, got {tensor.device}"
    return None
