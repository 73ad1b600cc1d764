"""Greedy NMS, one kept box at a time.

The decisions must be the kernels' own, so this works in their type rather than in float64:
NumPy rounds after every operation and never fuses a multiply-add.
"""

import math

import numpy as np
import torch


def ranking(scores):
    """Return indices by descending score, then ascending index, with NaN last."""
    keys = [(True, 0.0) if math.isnan(score) else (False, -score) for score in scores.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


@np.errstate(all="ignore")
def greedy(boxes, order, iou_threshold, offset):
    """Return the members of `order` that no earlier survivor overlaps by more than allowed."""
    real = boxes.dtype.type
    threshold, offset = real(iou_threshold), real(offset)
    x1, y1, x2, y2 = np.ascontiguousarray(boxes[order].T)
    width, height = x2 - x1 + offset, y2 - y1 + offset
    area = width * height
    proper = np.isfinite(boxes[order]).all(1) & (width > 0) & (height > 0)
    dropped = np.zeros(len(order), dtype=bool)
    for i in range(len(order)):
        if dropped[i] or not proper[i]:
            continue
        rest = slice(i + 1, None)
        across = np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]) + offset
        down = np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]) + offset
        inter = across.clip(min=0) * down.clip(min=0)
        dropped[rest] |= proper[rest] & (inter / (area[i] + area[rest] - inter) > threshold)
    return order[~dropped]


def batched_nms(boxes, scores, idxs, iou_threshold, *, max_output=None, offset=0):
    in_float32 = boxes.dtype in (torch.float16, torch.bfloat16, torch.float32)
    boxes = boxes.detach().cpu().to(torch.float32 if in_float32 else torch.float64).numpy()
    order, ids = ranking(scores), idxs.tolist()
    groups = {}
    for index in order:
        groups.setdefault(ids[index], []).append(index)
    kept = np.zeros(len(order), dtype=bool)
    for members in groups.values():
        kept[greedy(boxes, np.array(members), iou_threshold, offset)] = True
    return torch.from_numpy(order[kept[order]][:max_output])


def nms(boxes, scores, iou_threshold, **options):
    return batched_nms(boxes, scores, torch.zeros(len(boxes)), iou_threshold, **options)
