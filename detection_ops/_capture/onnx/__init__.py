"""Makes `torch.onnx.export` write our ops as standard ONNX operators.

The exporter functionalizes every graph before it translates it, however the graph was captured.
There, each op gives way to a function of the same arguments, which is written in PyTorch's
operations and a few ONNX nodes. So callers register nothing, and eager calls pay nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from detection_ops._capture.onnx import boxes, rois
from detection_ops._runtime.extension import library

_LOWERINGS: dict[str, Callable[..., Any]] = {
    "box_iou": boxes.box_iou,
    "multiclass_nms": boxes.multiclass_nms,
    "nms": boxes.nms,
    "paste_masks": rois.paste_masks,
    "roi_align": rois.roi_align,
    "roi_pool": rois.roi_pool,
    "soft_nms": boxes.soft_nms,
}


def _functionalize(
    lowering: Callable[..., Any], mode: Any, op: Any, types: Any, arguments: Any, keywords: Any
) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(op, types, arguments, keywords)
    with mode:
        return lowering(*arguments, **keywords)


def _register() -> None:
    try:
        from torch._subclasses.functional_tensor import FunctionalTensorMode
    except ImportError:
        return  # The name is private. Without it only ONNX export fails, and names the op.
    for name, lowering in _LOWERINGS.items():
        rule = functools.partial(_functionalize, lowering)
        torch.library.register_torch_dispatch(
            f"detection_ops::{name}", FunctionalTensorMode, rule, lib=library
        )


_register()
