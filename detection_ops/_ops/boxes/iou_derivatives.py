"""The derivatives of the overlap of upright boxes, in operations that have their own."""

from __future__ import annotations

import torch
from torch import Tensor

from detection_ops._ops.boxes.formats import area, widened


class Partials:
    """The partial derivatives of each pair's overlap by the corners, as [..., N, M] planes.

    As in torchvision, boxes with an edge in common share its derivative.
    """

    def __init__(self, boxes1: Tensor, boxes2: Tensor, metric: str) -> None:
        rows, rows_valid = _valid(boxes1.unsqueeze(-2))
        columns, columns_valid = _valid(boxes2.unsqueeze(-3))
        self._corners = list(zip(rows.unbind(-1), columns.unbind(-1), strict=True))
        x1, y1, x2, y2 = self._corners
        width = torch.minimum(*x2) - torch.maximum(*x1)
        height = torch.minimum(*y2) - torch.maximum(*y1)
        row_area, column_area = area(rows), area(columns)
        areas = row_area + column_area
        # The other pairs have no derivative. They are selected out, as 0 * inf would be NaN.
        meet = (width > 0) & (height > 0) & rows_valid & columns_valid & areas.isfinite()
        width, height = width.where(meet, 0), height.where(meet, 0)
        intersection = width * height

        # The overlap falls by `_by_areas` for each unit of the row's area, and of the column's.
        if metric in ("iou", "diou"):
            areas = areas.where(meet, 1)
            union = areas - intersection
            by_intersection = areas / union / union
            self._by_areas = (intersection / union / union,) * 2
        else:
            ios = metric == "ios"
            divisor = torch.minimum(row_area, column_area) if ios else row_area
            by_intersection = 1 / divisor.where(meet, 1)
            by_divisor = intersection * by_intersection * by_intersection
            of_row = ((column_area - row_area).sign() + 1) / 2 if ios else 1
            self._by_areas = by_divisor * of_row, by_divisor * (1 - of_row)
        self._by_side = by_intersection * height, by_intersection * width
        # Of each box's own area, by its corners: [..., N, 1, 4] and [..., 1, M, 4].
        self._area_gradients = _area_gradients(rows), _area_gradients(columns)

        self._penalty, self._varies = None, meet
        if metric == "diou":
            self._penalty = DistancePenalty(boxes1.unsqueeze(-2), boxes2.unsqueeze(-3))
            self._varies = meet | self._penalty.applies

    def vjp(self, grad: Tensor, sides: list[int]) -> dict[int, Tensor]:
        """The gradients by `boxes1` (side 0) and `boxes2` (side 1)."""
        grad = grad.where(self._varies, 0)
        axes = {side: -1 - side for side in sides}  # that each sums over
        edges = [
            {side: (grad * parts[side]).sum(axis) for side, axis in axes.items()}
            for parts in map(self._by_edge, range(4))
        ]
        return {
            side: torch.stack([edge[side] for edge in edges], -1)
            - (grad * self._by_areas[side]).sum(axis)[..., None]
            * self._area_gradients[side].squeeze(axis - 1)
            for side, axis in axes.items()
        }

    def jvp(self, first: Tensor, second: Tensor) -> Tensor:
        """The change for these tangents of `boxes1` and `boxes2`."""
        first, second = first.unsqueeze(-2), second.unsqueeze(-3)
        of_first, of_second = self._area_gradients
        change = -self._by_areas[0] * (of_first * first).sum(-1)
        change = change - self._by_areas[1] * (of_second * second).sum(-1)
        for corner in range(4):
            of_first, of_second = self._by_edge(corner)
            change = change + of_first * first[..., corner] + of_second * second[..., corner]
        return change.where(self._varies, 0)

    def _by_edge(self, corner: int) -> tuple[Tensor, Tensor]:
        """The partial derivatives by one edge of the row and of the column, areas apart."""
        row, column = self._corners[corner]
        half = self._by_side[corner % 2] * (0.5 if corner >= 2 else -0.5)
        shift = half * (column - row if corner >= 2 else row - column).sign()
        if self._penalty is None:
            return half + shift, half - shift
        by_row, by_column = self._penalty.by_corner(corner)
        return half + shift - by_row, half - shift - by_column


def _valid(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes, and which can overlap at all. A unit square replaces the others."""
    boxes = widened(boxes)
    size = area(boxes)
    valid = (boxes[..., 2] > boxes[..., 0]) & (size > 0) & size.isfinite()
    unit = torch.arange(4, device=boxes.device) // 2
    return boxes.where(valid[..., None], unit), valid


def _area_gradients(boxes: Tensor) -> Tensor:
    height_and_width = (boxes[..., 2:] - boxes[..., :2]).flip(-1)
    return torch.cat([-height_and_width, height_and_width], -1)


class DistancePenalty:
    """DIoU's, for boxes that broadcast together. It is 0 with a box that overlaps nothing."""

    def __init__(self, rows: Tensor, columns: Tensor) -> None:
        (rows, rows_valid), (columns, columns_valid) = _valid(rows), _valid(columns)
        self._apart = rows - columns
        hull = torch.maximum(rows, columns)[..., 2:] - torch.minimum(rows, columns)[..., :2]
        self.applies = rows_valid & columns_valid & _squared_length(hull).isfinite()
        offset = (self._apart[..., :2] + self._apart[..., 2:]) / 2
        self._offset = offset.where(self.applies[..., None], 0)
        self._hull = hull.where(self.applies[..., None], 1)
        self._diagonal = _squared_length(self._hull)
        self.value = _squared_length(self._offset) / self._diagonal

    def by_corner(self, corner: int) -> tuple[Tensor, Tensor]:
        """The partial derivatives by that corner of the row, and of the column."""
        by_offset = self._offset[..., corner % 2] / self._diagonal
        half = self.value * self._hull[..., corner % 2] / self._diagonal
        shift = half * self._apart[..., corner].sign()
        half = -half if corner >= 2 else half
        return half - shift + by_offset, half + shift - by_offset


def _squared_length(vectors: Tensor) -> Tensor:
    return vectors[..., 0] * vectors[..., 0] + vectors[..., 1] * vectors[..., 1]
