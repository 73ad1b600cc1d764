"""maskrcnn-benchmark's five `_C` functions, over the same ops. `_C` forwards to these.

Results are contiguous and have no autograd. This is imported while `_C` loads, so it binds no op.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detection_ops._runtime import arguments as check
from detection_ops._runtime.torch_private import FAST_PATH, below_autograd

_ops = torch.ops.detection_ops
_without_autograd = below_autograd if FAST_PATH.works else torch.no_grad


def _call(op: Any, *arguments: Any) -> Any:
    with _without_autograd():
        return op.default(*arguments)


def _check_grad(name: str, grad: Tensor, *row: int) -> None:
    if check.tensor(name, "grad", grad).shape[1:] != row:
        raise ValueError(
            f"{name}: grad must be of shape [K, channels, pooled_height, pooled_width] = "
            f"[*, {', '.join(map(str, row))}], got {list(grad.shape)}"
        )


def nms(dets: Tensor, scores: Tensor, threshold: float) -> Tensor:
    kept: Tensor = _ops.nms.default(
        check.without_scores("nms", dets),
        check.tensor("nms", "scores", scores),
        None,
        threshold,
        None,
        1,
    )
    return kept.sort().values


def roi_align_forward(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling_ratio: int
) -> Any:
    features = [check.tensor("roi_align_forward", "input", input)]
    sampling = _sampling("roi_align_forward", rois, scale, sampling_ratio)
    return _call(_ops.roi_align, features, height, width, False, *sampling)


def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    pooled_height: int,
    pooled_width: int,
    batch_size: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
) -> Any:
    name = "roi_align_backward"
    _check_grad(name, grad, channels, pooled_height, pooled_width)
    sampling = _sampling(name, rois, scale, sampling_ratio)
    return _call(_ops.roi_align_backward, grad, batch_size, [height], [width], [0], *sampling)[0]


def _sampling(name: str, rois: Tensor, scale: float, sampling_ratio: int) -> tuple[Any, ...]:
    """One level, one [K, 5] tensor, and not aligned."""
    return [check.tensor(name, "rois", rois)], None, False, [scale], sampling_ratio, False, None, 0


def roi_pool_forward(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    name = "roi_pool_forward"
    maps, boxes = check.tensor(name, "input", input), [check.tensor(name, "rois", rois)]
    pooled, argmax = _call(_ops.roi_pool, maps, height, width, False, boxes, False, scale, True)
    return pooled, argmax.contiguous()


def roi_pool_backward(
    grad: Tensor,
    unused_input: Tensor,
    rois: Tensor,
    argmax: Tensor,
    scale: float,
    pooled_height: int,
    pooled_width: int,
    batch_size: int,
    channels: int,
    height: int,
    width: int,
) -> Any:
    name = "roi_pool_backward"
    _check_grad(name, grad, channels, pooled_height, pooled_width)
    argmax, boxes = check.tensor(name, "argmax", argmax), [check.tensor(name, "rois", rois)]
    maps = (batch_size, height, width, False)
    return _call(_ops.roi_pool_backward, grad, argmax, *maps, boxes, False, scale)
