"""Greedy NMS, one kept box at a time.

The decisions must be the kernels' own, so this works in their type rather than in float64:
NumPy rounds after every operation and never fuses a multiply-add. Rotated boxes are measured by
`box_iou`, whose values NMS must threshold to the bit, and which has references of its own.
"""

import math

import numpy as np
import torch

import detection_ops
from tests.boxes.rotated_inputs import ROTATED_FORMATS


def ranking(scores):
    """Return indices by descending score, then ascending index, with NaN last."""
    keys = [(True, 0.0) if math.isnan(score) else (False, -score) for score in scores.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def in_working_type(boxes):
    in_float32 = boxes.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return boxes.detach().cpu().to(torch.float32 if in_float32 else torch.float64).numpy()


@np.errstate(all="ignore")
def xyxy_or_rotated(boxes, fmt):
    boxes = in_working_type(boxes)
    if fmt in ROTATED_FORMATS:
        return boxes
    a, b, c, d = np.moveaxis(boxes, -1, 0)
    corners = {
        "xyxy": (a, b, c, d),
        "xywh": (a, b, a + c, b + d),
        "cxcywh": (a - c / 2, b - d / 2, a + c / 2, b + d / 2),
    }
    return np.stack(corners[fmt], -1)


def measurable(boxes, offset, fmt):
    return RotatedBoxes(boxes, fmt) if fmt in ROTATED_FORMATS else Boxes(boxes, offset)


class RotatedBoxes:
    def __init__(self, boxes, fmt):
        self.boxes, self.fmt = boxes, fmt

    def overlap(self, i, rest, metric="iou"):
        return detection_ops.box_iou(self.boxes[[i]], self.boxes[rest], self.fmt, metric=metric)[0]


class Boxes:
    """[N, 4] boxes, any one of which can be measured against any others."""

    @np.errstate(all="ignore")
    def __init__(self, boxes, offset):
        self.offset = boxes.dtype.type(offset)
        self.corners = x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
        width, height = x2 - x1 + self.offset, y2 - y1 + self.offset
        self.area = width * height
        self.proper = np.isfinite(boxes).all(1) & (width > 0) & (height > 0)

    @np.errstate(all="ignore")
    def overlap(self, i, rest, metric="iou"):
        """Return the metric of box `i` with the boxes `rest`, or 0 where it is not positive."""
        x1, y1, x2, y2 = self.corners
        across = np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]) + self.offset
        down = np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]) + self.offset
        inter = across.clip(min=0) * down.clip(min=0)
        if metric == "ios":
            value = inter / np.minimum(self.area[i], self.area[rest])
        else:
            value = inter / (self.area[i] + self.area[rest] - inter)
        if metric == "diou":
            dx = ((x1[i] - x1[rest]) + (x2[i] - x2[rest])) / 2
            dy = ((y1[i] - y1[rest]) + (y2[i] - y2[rest])) / 2
            width = np.maximum(x2[i], x2[rest]) - np.minimum(x1[i], x1[rest]) + self.offset
            height = np.maximum(y2[i], y2[rest]) - np.minimum(y1[i], y1[rest]) + self.offset
            value = value - (dx * dx + dy * dy) / (width * width + height * height)
        return np.where(self.proper[i] & self.proper[rest] & (value > 0), value, 0)


@np.errstate(over="ignore")
def greedy(boxes, order, iou_threshold, offset, metric, most, fmt):
    """Return the first `most` of `order` that no earlier survivor overlaps by more than allowed."""
    threshold = boxes.dtype.type(iou_threshold)
    ranked = measurable(boxes[order], offset, fmt)
    dropped = np.zeros(len(order), dtype=bool)
    kept = []
    for i in range(len(order)):
        if not dropped[i] and len(kept) != most:
            kept.append(i)
            dropped[i + 1 :] |= ranked.overlap(i, slice(i + 1, None), metric) > threshold
    return order[kept]


def batched_nms(
    boxes, scores, idxs, iou_threshold, *, max_output=None, offset=0, metric="iou", fmt="xyxy"
):
    boxes = xyxy_or_rotated(boxes, fmt)
    order, ids = ranking(scores), idxs.tolist()
    groups = {}
    for index in order:
        groups.setdefault(ids[index], []).append(index)
    kept = np.zeros(len(order), dtype=bool)
    for members in groups.values():
        winners = greedy(boxes, np.array(members), iou_threshold, offset, metric, max_output, fmt)
        kept[winners] = True
    return torch.from_numpy(order[kept[order]][:max_output])


def nms(boxes, scores, iou_threshold, **options):
    return batched_nms(boxes, scores, torch.zeros(len(boxes)), iou_threshold, **options)


def soft_nms(
    boxes,
    scores,
    idxs=None,
    *,
    method="gaussian",
    sigma=0.5,
    iou_threshold=0.3,
    score_threshold=1e-3,
    max_output=None,
    offset=0,
    fmt="xyxy",
):
    """Bodla's loop, over all groups at once. The scores come back in the working type."""
    boxes = xyxy_or_rotated(boxes, fmt)
    boxes = boxes.astype(np.float64) if scores.dtype == torch.float64 else boxes
    real = boxes.dtype.type
    scores = scores.detach().cpu().double().numpy().astype(real)
    ids = np.zeros(len(scores)) if idxs is None else idxs.cpu().numpy()
    boxes, left, chosen = measurable(boxes, offset, fmt), np.arange(len(scores)), []
    while len(left := left[scores[left] >= real(score_threshold)]) and len(chosen) != max_output:
        best = left[scores[left].argmax()]
        chosen.append(best)
        left = left[left != best]
        iou = boxes.overlap(best, left) * (ids[left] == ids[best])
        with np.errstate(invalid="ignore"):
            if method == "gaussian":
                scores[left] *= np.exp(-(iou * iou / real(sigma)))
            else:
                scores[left] *= np.where(iou > real(iou_threshold), 1 - iou, 1)
    chosen = np.array(chosen, dtype=np.int64)
    return torch.from_numpy(chosen), torch.from_numpy(scores[chosen])
