"""Seeded inputs shaped like a detector's.

Boxes cluster around objects, as a detector's proposals do. Uniformly random boxes barely overlap,
which flatters or punishes an NMS for the wrong reason.

Inputs are drawn on the CPU, so that every device gets the same ones. Changing the order of the
draws changes them, and makes stored results incomparable with new ones.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness.config import (
    Boxes,
    Classes,
    Features,
    Head,
    Iou,
    Model,
    Paste,
    Pooling,
    Shape,
    Suppression,
    Workload,
)

_GIANT_EVERY = 1000  # boxes
_KEYPOINTS = 17  # of a person, as Keypoint R-CNN has by default


@dataclass(frozen=True)
class PoolingInputs:
    spec: Pooling
    features: list[Tensor]  # one map for each of spec.strides
    boxes: list[Tensor]  # xyxy, one tensor for each image

    @property
    def rois(self) -> Tensor:
        """Rows of (image, x1, y1, x2, y2)."""
        pad = torch.nn.functional.pad
        return torch.cat([pad(boxes, (1, 0), value=i) for i, boxes in enumerate(self.boxes)])

    @property
    def output_size(self) -> tuple[int, int]:
        size = self.spec.output_size
        return (size, size) if isinstance(size, int) else size

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return (sum(map(len, self.boxes)), self.features[0].shape[1], *self.output_size)


@dataclass(frozen=True)
class SuppressionInputs:
    boxes: Tensor
    scores: Tensor
    groups: Tensor | None
    iou_threshold: float
    soft: str | None = None
    peers: bool = True


@dataclass(frozen=True)
class HeadInputs:
    spec: Head
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N, C]


@dataclass(frozen=True)
class IouInputs:
    rows: Tensor
    columns: Tensor


@dataclass(frozen=True)
class PasteInputs:
    spec: Paste
    masks: Tensor
    boxes: Tensor


@dataclass(frozen=True)
class ModelInputs:
    spec: Model
    images: list[Tensor]
    targets: list[dict[str, Tensor]]  # none in inference


Inputs = PoolingInputs | SuppressionInputs | HeadInputs | IouInputs | PasteInputs | ModelInputs


class _Proposals(NamedTuple):
    boxes: Tensor
    scores: Tensor
    owners: Tensor  # the object behind each box


def generate(spec: Workload, seed: int, device: str) -> Inputs:
    """Return the float32 inputs that `spec` describes."""
    rng = torch.Generator().manual_seed(seed)
    if isinstance(spec, Pooling):
        return _pooling(spec, rng, device)
    if isinstance(spec, Head):
        return _head(spec, rng, device)
    if isinstance(spec, Iou):
        sets = (_proposals(side, spec.image_size, rng).boxes for side in (spec.rows, spec.columns))
        return IouInputs(*(boxes.to(device) for boxes in sets))
    if isinstance(spec, Paste):
        masks = torch.rand(spec.boxes.count, 1, spec.mask_size, spec.mask_size, generator=rng)
        boxes = _proposals(spec.boxes, spec.image_size, rng).boxes
        return PasteInputs(spec, masks.to(device), boxes.to(device))
    if isinstance(spec, Model):
        return _model(spec, rng, device)
    return _suppression(spec, rng, device)


def _pooling(spec: Pooling, rng: torch.Generator, device: str) -> PoolingInputs:
    height, width = spec.image_size
    maps = {
        stride: _feature_map(spec.features, spec.images, (height // stride, width // stride), rng)
        for stride in spec.features.strides
    }
    boxes = [_proposals(spec.boxes, spec.image_size, rng).boxes for _ in range(spec.images)]
    features = [maps[stride].to(device) for stride in spec.strides]
    return PoolingInputs(spec, features, [per_image.to(device) for per_image in boxes])


def _suppression(spec: Suppression, rng: torch.Generator, device: str) -> SuppressionInputs:
    groups = None
    if isinstance(spec.boxes, Boxes):
        boxes, scores, owners = _proposals(spec.boxes, spec.image_size, rng)
        if spec.classes:
            groups = _labels(spec.classes, owners, rng).to(device)
    else:
        parts = [_proposals(part, spec.image_size, rng) for part in spec.boxes]
        boxes = torch.cat([part.boxes for part in parts])
        scores = torch.cat([part.scores for part in parts])
        groups = torch.repeat_interleave(torch.tensor([p.count for p in spec.boxes])).to(device)
    boxes, scores = _in_shape(spec.shape, boxes, scores, spec.image_size)
    if spec.shape == "class-each":
        groups = torch.randperm(len(boxes), generator=rng).to(device)
    return SuppressionInputs(
        boxes.to(device), scores.to(device), groups, spec.iou_threshold, spec.soft, spec.peers
    )


def _in_shape(
    shape: Shape, boxes: Tensor, scores: Tensor, image_size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    index = torch.arange(len(boxes))
    square = torch.tensor([0.0, 0, 10, 10])
    if shape == "identical":
        boxes = square.repeat(len(boxes), 1)
    elif shape == "disjoint":
        side = math.isqrt(len(boxes))
        boxes = square + 12 * torch.stack([index % side, index // side], 1).repeat(1, 2)
    elif shape == "chain":  # a box's IoU is 2/3 with the next, and 3/7 with the one after
        boxes = square + index[:, None] * torch.tensor([2, 0, 2, 0])
        scores = torch.linspace(1, 0, len(boxes))
    elif shape == "giants":
        whole = torch.tensor([0.0, 0, *image_size[::-1]])
        boxes = torch.where(index[:, None] % _GIANT_EVERY == 0, 0.7 * whole + 0.3 * boxes, boxes)
    return boxes, scores


def _head(spec: Head, rng: torch.Generator, device: str) -> HeadInputs:
    count = spec.boxes.count
    boxes, tables = [], []
    for _ in range(spec.images):
        proposals = _proposals(spec.boxes, spec.image_size, rng)
        live = torch.rand(count, generator=rng) < spec.live
        # About one score in a hundred passes 0.001 by chance.
        table = torch.rand(count, spec.classes, generator=rng) ** 200 * 0.01
        labels = _classes_of(proposals.owners, spec.classes)
        table[torch.arange(count), labels] += proposals.scores * live * 0.99
        boxes.append(proposals.boxes)
        tables.append(table)
    return HeadInputs(spec, torch.stack(boxes).to(device), torch.stack(tables).to(device))


def _model(spec: Model, rng: torch.Generator, device: str) -> ModelInputs:
    images = [torch.rand(3, *spec.image_size, generator=rng).to(device) for _ in range(spec.images)]
    targets = [_target(spec, rng) for _ in images] if spec.mode == "training" else []
    moved = [{name: field.to(device) for name, field in target.items()} for target in targets]
    return ModelInputs(spec, images, moved)


def _target(spec: Model, rng: torch.Generator) -> dict[str, Tensor]:
    """Objects of class 1, which every model has. Each one's mask fills its box."""
    boxes = _proposals(Boxes(spec.objects, background=1), spec.image_size, rng).boxes
    target = {"boxes": boxes, "labels": torch.ones(spec.objects, dtype=torch.int64)}
    if spec.architecture.startswith("mask"):
        target["masks"] = torch.zeros(spec.objects, *spec.image_size, dtype=torch.uint8)
        for mask, (x1, y1, x2, y2) in zip(target["masks"], boxes.long().tolist(), strict=True):
            mask[y1:y2, x1:x2] = 1
    if spec.architecture.startswith("keypoint"):
        shares = torch.rand(spec.objects, _KEYPOINTS, 2, generator=rng)
        points = boxes[:, None, :2].lerp(boxes[:, None, 2:], shares)
        target["keypoints"] = torch.nn.functional.pad(points, (0, 1), value=1)
    return target


def _feature_map(
    spec: Features, images: int, size: tuple[int, int], rng: torch.Generator
) -> Tensor:
    shape = (images, spec.channels, *size)
    if spec.values == "binary":
        return (torch.rand(shape, generator=rng) > 0.5).float()
    return torch.randn(shape, generator=rng)


def _proposals(spec: Boxes, image_size: tuple[int, int], rng: torch.Generator) -> _Proposals:
    extent = torch.tensor(image_size[::-1], dtype=torch.float32)
    smallest, largest = spec.side

    def scatter(count: int) -> tuple[Tensor, Tensor]:
        centres = torch.rand(count, 2, generator=rng) * extent
        sides = smallest * (largest / smallest) ** torch.rand(count, 1, generator=rng)
        aspects = torch.exp((torch.rand(count, 1, generator=rng) - 0.5) * math.log(2))
        return centres, torch.cat([sides * aspects, sides / aspects], 1)

    object_centres, object_sizes = scatter(spec.objects)
    owners = torch.randint(spec.objects, (spec.count,), generator=rng)
    noise = torch.randn(spec.count, 4, generator=rng) * spec.jitter
    centres = object_centres[owners] + noise[:, :2] * object_sizes[owners]
    sizes = object_sizes[owners] * noise[:, 2:].exp()
    # The better a box fits its object, the higher it tends to score.
    scores = torch.sigmoid(2 - 6 * noise.norm(dim=1) + torch.randn(spec.count, generator=rng))

    stray = torch.rand(spec.count, generator=rng) < spec.background
    stray_centres, stray_sizes = scatter(spec.count)
    centres[stray], sizes[stray] = stray_centres[stray], stray_sizes[stray]
    scores[stray] *= 0.3

    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(min=0)
    return _Proposals(torch.minimum(boxes, extent.repeat(2)), scores, owners)


def _labels(spec: Classes, owners: Tensor, rng: torch.Generator) -> Tensor:
    confused = torch.rand(len(owners), generator=rng) < spec.confusion
    guesses = torch.randint(spec.count, (len(owners),), generator=rng)
    return torch.where(confused, guesses, _classes_of(owners, spec.count))


def _classes_of(owners: Tensor, classes: int) -> Tensor:
    # A step coprime with the number of classes spreads the objects over all of them.
    step = next(n for n in itertools.count(7) if math.gcd(n, classes) == 1)
    return owners * step % classes
