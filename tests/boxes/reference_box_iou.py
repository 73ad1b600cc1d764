"""IoU and its relatives in float64, for autograd to differentiate."""

import torch

from tests.boxes import reference_rotated_iou


def box_iou(boxes1, boxes2, fmt="xyxy", *, metric="iou", paired=False):
    a, b = boxes1.cpu().double(), boxes2.cpu().double()
    if not paired:
        a, b = a[..., :, None, :], b[..., None, :, :]
    if fmt != "xyxy":
        return reference_rotated_iou.overlap(a, b, fmt, metric)
    proper = is_proper(a) & is_proper(b)
    unit = a.new_tensor([0, 0, 1, 1])
    a, b = a.where(proper[..., None], unit), b.where(proper[..., None], unit)
    shared = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    width, height = shared.relu().unbind(-1)
    inter = width * height
    divisors = {"ios": torch.minimum(area(a), area(b)), "iof": area(a)}
    value = inter / divisors.get(metric, area(a) + area(b) - inter)
    if metric == "diou":
        offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
        diagonal = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
        value = value - offset.square().sum(-1) / diagonal.square().sum(-1)
    return value * proper


def is_proper(boxes):
    return boxes.isfinite().all(-1) & (boxes[..., 2:] > boxes[..., :2]).all(-1)


def area(boxes):
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
