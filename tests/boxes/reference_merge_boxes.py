"""Merging boxes, one group at a time, with the means in exact fractions."""

from fractions import Fraction

import numpy as np
import torch

from tests.boxes.reference_nms import Boxes, batched_nms, in_working_type


def merge_boxes(boxes, scores, iou_threshold, idxs=None, *, metric="iou", method="union"):
    """The merged boxes come back in float64."""
    idxs = torch.zeros(len(boxes)) if idxs is None else idxs.cpu()
    kept = batched_nms(boxes, scores, idxs, iou_threshold, metric=metric)
    working, ids = in_working_type(boxes), idxs.double().numpy()
    measured, threshold = Boxes(working, 0), working.dtype.type(iou_threshold)
    boxes, scores = boxes.detach().cpu().double(), scores.detach().cpu()

    owners = np.full(len(boxes), -1)
    owners[kept.numpy()] = np.arange(len(kept))
    merged = boxes[kept]
    for index, leader in enumerate(kept.tolist()):
        overlaps = measured.overlap(leader, slice(None), metric) > threshold
        others = np.flatnonzero((owners < 0) & (ids == ids[leader]) & overlaps).tolist()
        owners[others] = index
        if others:
            rows = [leader, *others]
            merged[index] = (
                hull(boxes[rows]) if method == "union" else mean(boxes[rows], scores[rows])
            )
    return merged, scores[kept], kept, torch.from_numpy(owners)


def hull(boxes):
    return torch.cat([boxes[:, :2].amin(0), boxes[:, 2:].amax(0)])


def mean(boxes, scores):
    best, *others = scores.tolist()
    weights = [1] + [Fraction(1 if s == best else s / best if s > 0 else 0) for s in others]
    sums = [
        sum(weight * Fraction(corner) for weight, corner in zip(weights, column, strict=True))
        for column in boxes.T.tolist()
    ]
    return torch.tensor([float(total / sum(weights)) for total in sums], dtype=torch.float64)
