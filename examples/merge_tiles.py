"""Detects objects in a large image a tile at a time, and merges the detections.

An object on a tile's border is found whole in one tile and in part in the next, and either may
score higher. NMS by IoU keeps both if the part is small. NMS by intersection over the smaller area
keeps one, which may be the part. `merge_boxes` keeps the box around both.

    python examples/merge_tiles.py
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

import detection_ops as ops

IMAGE, TILE, OVERLAP = 4096, 512, 128  # pixels; the overlap is more than any object's side


def make_scene(rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return the boxes and labels of objects that lie apart from each other."""
    cells = torch.cartesian_prod(*[torch.arange(0.0, IMAGE - 150, 150)] * 2)
    corners = cells + 50 * torch.rand(cells.shape, generator=rng)
    sizes = 30 + 60 * torch.rand(cells.shape, generator=rng)
    return torch.cat([corners, corners + sizes], 1), torch.randint(5, [len(cells)], generator=rng)


def detect(objects: Tensor, labels: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Stands in for a model: finds what a tile shows, and is as sure of a part as of the whole."""
    boxes = objects.clamp(0, TILE)
    visible = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (objects[:, 2:] - objects[:, :2]).prod(1)
    scores = 0.5 + 0.5 * torch.rand(len(boxes), generator=rng)
    seen = visible > 0.1
    return boxes[seen], scores[seen], labels[seen]


def merge(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    # Two parts at a tile's corner may hardly overlap. They join once one has grown to the whole.
    for _ in range(2):
        merged = ops.merge_boxes(boxes, scores, 0.5, labels, metric="ios")
        boxes, scores, labels = merged.boxes, merged.scores, labels[merged.indices]
    return boxes


def main() -> None:
    rng = torch.Generator().manual_seed(0)
    objects, object_labels = make_scene(rng)
    found = []
    for x, y in itertools.product(range(0, IMAGE - OVERLAP, TILE - OVERLAP), repeat=2):
        origin = torch.tensor([x, y, x, y])
        boxes, scores, labels = detect(objects - origin, object_labels, rng)
        found.append((boxes + origin, scores, labels))
    boxes, scores, labels = (torch.cat(column) for column in zip(*found, strict=True))

    print(f"{len(objects)} objects, {len(boxes)} detections in {len(found)} tiles")
    results = {
        "NMS by IoU": boxes[ops.batched_nms(boxes, scores, labels, 0.5)],
        "NMS by IoS": boxes[ops.batched_nms(boxes, scores, labels, 0.5, metric="ios")],
        "merge_boxes": merge(boxes, scores, labels),
    }
    for name, result in results.items():
        whole = int((ops.box_iou(objects, result).amax(1) > 0.99).sum())
        print(f"{name:12} gives {len(result)} boxes, with {whole} objects whole")


if __name__ == "__main__":
    main()
