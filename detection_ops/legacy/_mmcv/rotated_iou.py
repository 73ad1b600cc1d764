"""mmcv's IoU of rotated boxes, and the vertex sort behind its differentiable one."""

from __future__ import annotations

import math

import torch
from torch import Tensor

import detection_ops as ops
from detection_ops.legacy._checks import Checks

_METRICS = ("iou", "iof")
# Of two rectangles: their corners, which come first, then a crossing for each pair of edges.
_CORNERS, _CANDIDATES = 8, 24
_MOST_VERTICES = 8


@torch.no_grad()
def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    """`ious` is flat. A box's score may follow it, as in MMRotate's evaluation."""
    checks = Checks("box_iou_rotated")
    checks.require(mode_flag in (0, 1), "mode_flag", "0 for IoU or 1 for IoF", mode_flag)
    boxes1, boxes2 = (b[:, :5] if b.shape[1:] == (6,) else b for b in (boxes1, boxes2))
    overlaps = ops.box_iou(boxes1, boxes2, "cxcywha", metric=_METRICS[mode_flag], paired=aligned)
    checks.floats("ious", ious, (overlaps.numel(),))
    ious.copy_(overlaps.flatten())


@torch.no_grad()
def diff_iou_rotated_sort_vertices_forward(
    vertices: Tensor, mask: Tensor, num_valid: Tensor
) -> Tensor:
    """Orders the vertices of each intersection, for mmcv's shoelace formula.

    Args:
        vertices: [B, N, 24, 2] candidates, about the mean of the valid ones.
        mask: [B, N, 24]: which are valid.
        num_valid: [B, N]: how many are.

    Returns:
        [B, N, 9] int32 indices: the polygon by angle from the x axis, then its first vertex again.
        The rest name an invalid crossing, which mmcv has put at the origin so that it adds no area.
    """
    checks = Checks("diff_iou_rotated_sort_vertices_forward")
    checks.floats("vertices", vertices, (None, None, _CANDIDATES, 2))
    checks.tensor("mask", mask, vertices.shape[:3])
    checks.tensor("num_valid", num_valid, vertices.shape[:2])
    x, y = vertices.unbind(-1)
    order = y.atan2(x).remainder(math.tau).masked_fill(~mask, math.inf).argsort(stable=True)

    # Where boxes nearly coincide, several candidates stand for one vertex, and there may be too
    # many. Those nearest to the one before add least.
    places = torch.arange(_CANDIDATES, device=vertices.device)
    valid = num_valid[..., None]
    previous = order.gather(-1, (places - 1) % valid.clamp(min=1))
    dx, dy = (v.gather(-1, order) - v.gather(-1, previous) for v in (x, y))
    gaps, widest = dx.hypot(dy).masked_fill(places >= valid, 0).topk(_MOST_VERTICES)
    count = (gaps > 0).sum(-1, keepdim=True)
    polygon = order.gather(-1, widest.where(gaps > 0, _CANDIDATES - 1).sort().values)

    slots = places[: _MOST_VERTICES + 1]
    closed = polygon.gather(-1, slots % count.clamp(min=1))
    padding = mask[..., _CORNERS:].byte().argmin(-1, keepdim=True) + _CORNERS
    return closed.where((slots <= count) & (count >= 3), padding).int()
