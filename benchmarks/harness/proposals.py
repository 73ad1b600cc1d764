"""Seeded boxes shaped like a detector's, for the families that need some.

They cluster around objects. Uniformly random boxes barely overlap, which flatters or punishes an
NMS for the wrong reason.
"""

from __future__ import annotations

import itertools
import math
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor

from benchmarks.harness.workload import MAX_AXIS, Count, Fraction, Spec

_Pixels = Annotated[float, Meta(gt=0, le=MAX_AXIS)]


class Boxes(Spec):
    """Proposals for one image."""

    count: Annotated[int, Meta(ge=0, le=MAX_AXIS)]
    objects: Count = 20
    side: tuple[_Pixels, _Pixels] = (16.0, 600.0)  # log-uniform
    background: Fraction = 0.3  # share of boxes that belong to no object
    jitter: Fraction = 0.15  # spread around an object, relative to its size

    def __post_init__(self) -> None:
        if self.side[0] > self.side[1]:
            raise ValueError("side: expected [low, high]")


class Proposals(NamedTuple):
    boxes: Tensor
    scores: Tensor
    owners: Tensor  # the object behind each box


def draw_proposals(spec: Boxes, image_size: tuple[int, int], rng: torch.Generator) -> Proposals:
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
    return Proposals(torch.minimum(boxes, extent.repeat(2)), scores, owners)


def turned(boxes: Tensor, owners: Tensor, rng: torch.Generator) -> Tensor:
    """Return xyxy `boxes` as cxcywhr. Those of one object share an angle, to about 6 degrees."""
    objects = int(owners.max()) + 1 if len(owners) else 0
    angles = (torch.rand(objects, generator=rng) - 0.5)[owners] * 180
    angles += math.degrees(0.1) * torch.randn(len(owners), generator=rng)
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return torch.cat([centres, sizes, angles[:, None]], 1)


def classes_of(owners: Tensor, classes: int) -> Tensor:
    # A step coprime with the number of classes spreads the objects over all of them.
    step = next(n for n in itertools.count(7) if math.gcd(n, classes) == 1)
    return owners * step % classes
