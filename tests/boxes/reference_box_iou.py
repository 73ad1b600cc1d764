"""Pairwise IoU in float64, for autograd to differentiate."""

import torch


def box_iou(boxes1, boxes2):
    a, b = boxes1.cpu().double()[..., :, None, :], boxes2.cpu().double()[..., None, :, :]
    proper = is_proper(a) & is_proper(b)
    unit = a.new_tensor([0, 0, 1, 1])
    a, b = a.where(proper[..., None], unit), b.where(proper[..., None], unit)
    shared = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    width, height = shared.relu().unbind(-1)
    inter = width * height
    return inter / (area(a) + area(b) - inter) * proper


def is_proper(boxes):
    return boxes.isfinite().all(-1) & (boxes[..., 2:] > boxes[..., :2]).all(-1)


def area(boxes):
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
