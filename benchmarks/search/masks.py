"""Shapes of `paste_masks`. The canvas is the image."""

from __future__ import annotations

from functools import partial
from random import Random

import torch
from msgspec import structs

from benchmarks.harness.implementations import backward, random_gradient
from benchmarks.harness.measure import Call
from benchmarks.harness.workload import Count, Fraction
from benchmarks.masks import pasters
from benchmarks.search.shape import GROWTH, Direction, Shape, draw_canvas, size
from benchmarks.search.work import Work


class PasteMasks(Shape, kw_only=True, tag="paste_masks"):
    mask_size: Count
    aligned: bool
    direction: Direction
    threshold: Fraction | None = None

    @classmethod
    def draw(cls, random: Random) -> Shape:
        modes: list[tuple[Direction, float | None]] = [("fwd", None), ("fwd", 0.5), ("bwd", None)]
        direction, threshold = random.choice(modes)
        return cls(
            count=size(random, 1, 1000),
            **draw_canvas(random, (64, 10_000), (4, 2000)),
            mask_size=random.choice((14, 28, 28, 56, 112, 256)),
            aligned=random.random() < 0.5,
            direction=direction,
            threshold=threshold,
        )

    def grown(self) -> Shape:
        """Each mask has an image of its own, so the area stays."""
        return structs.replace(self, count=self.count * GROWTH)

    def work(self, device: str) -> Work:
        pixels = self.count * self.height * self.width
        memory = 4 * (pixels + self.count * self.mask_size**2) * self.wide_dtype.itemsize
        if not (self.aligned and device == "cuda"):
            return Work(memory, self.count * self.box_area, launches=50 * self.count)
        # Backward, the pixels that read one cell add to it in turn.
        collisions = self.box_area / self.mask_size**2 * (self.direction == "bwd")
        return Work(memory, pixels, collisions)

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        sizes = self.count, 1, self.mask_size, self.mask_size
        masks = torch.rand(sizes, generator=rng, device=rng.device).to(self.torch_dtype)
        boxes, image_size = self.draw_boxes(self.count, rng), (self.height, self.width)
        forwards = pasters(boxes, image_size, self.threshold, self.aligned)
        if self.direction == "fwd":
            return {name: partial(paste, masks) for name, paste in forwards.items()}
        gradient = random_gradient(masks, (self.count, 1, *image_size), self.seed)
        return {name: backward(paste, [masks], gradient) for name, paste in forwards.items()}
