"""Anchors, cut for every level from one grid."""

from __future__ import annotations

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from detection_ops._models.host import upload
from detection_ops._models.part import EagerModule, is_stock
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedAnchorGenerator(EagerModule, AnchorGenerator):
    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        anchors: list[Tensor]
        if len(feature_maps) != len(self.cell_anchors) or not is_stock(self.grid_anchors):
            anchors = super().forward(image_list, feature_maps)
            return anchors

        device = feature_maps[0].device
        self.set_cell_anchors(feature_maps[0].dtype, device)
        height, width = image_list.tensors.shape[-2:]
        sizes = [maps.shape[-2:] for maps in feature_maps]
        strides = [[width // columns, height // rows] * 2 for rows, columns in sizes]
        grid = _grid(max(size[0] for size in sizes), max(size[1] for size in sizes), device)
        anchors = [
            (grid[:rows, :columns] * stride + cell).view(-1, 4)
            for (rows, columns), stride, cell in zip(
                sizes, upload(strides, torch.int32, device), self.cell_anchors, strict=True
            )
        ]
        images = len(image_list.image_sizes)
        return list(torch.cat(anchors * images).view(images, -1, 4))


def _grid(rows: int, columns: int, device: torch.device) -> Tensor:
    """[rows, columns, 1, 4], holding (x, y, x, y)."""
    steps = torch.arange(max(rows, columns), dtype=torch.int32, device=device)
    y, x = torch.meshgrid(steps[:rows], steps[:columns], indexing="ij")
    return torch.stack([x, y, x, y], -1)[:, :, None]
