"""Trains a small box classifier on generated shapes, with DistributedDataParallel.

    torchrun --standalone --nproc-per-node 2 examples/train_distributed.py

Some scenes are empty, so now and then a rank has no ROIs. That needs no special case and no
`find_unused_parameters`: pooling no boxes gives the backbone a gradient of zero.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import detection_ops as ops

IMAGE = 96  # pixels a side: a grid of four cells, each of which may hold a shape
IMAGES_PER_RANK, PROPOSALS_PER_SHAPE, EMPTY_SHARE = 2, 4, 0.4
SHAPES = {"diamond": 1.0, "disc": 2.0, "square": torch.inf}  # the unit balls of these norms


class Batch(NamedTuple):
    images: Tensor
    proposals: list[Tensor]  # [L, 4] for each image
    labels: Tensor


def make_scene(rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Return an image, rough boxes around its shapes, and the boxes' labels."""
    count = 0 if torch.rand((), generator=rng) < EMPTY_SHARE else 4
    cells = torch.tensor([[1.0, 1], [1, 3], [3, 1], [3, 3]])[:count] * IMAGE / 4
    centres = cells + 8 * torch.rand(count, 2, generator=rng) - 4
    radii = 8 + 12 * torch.rand(count, 1, generator=rng)
    labels = torch.randint(len(SHAPES), [count], generator=rng)

    image = 0.1 * torch.randn(IMAGE, IMAGE, generator=rng)
    pixels = torch.stack(torch.meshgrid([torch.arange(IMAGE) + 0.5] * 2, indexing="xy"), -1)
    for centre, radius, label in zip(centres, radii, labels, strict=True):
        image += torch.linalg.vector_norm(pixels - centre, [*SHAPES.values()][label], -1) < radius

    boxes = torch.cat([centres - radii, centres + radii], 1).repeat(PROPOSALS_PER_SHAPE, 1)
    boxes += torch.randn(boxes.shape, generator=rng)
    return image[None], boxes, labels.repeat(PROPOSALS_PER_SHAPE)


def make_batch(rng: torch.Generator, device: torch.device) -> Batch:
    images, boxes, labels = zip(*(make_scene(rng) for _ in range(IMAGES_PER_RANK)), strict=True)
    return Batch(
        torch.stack(images).to(device), [b.to(device) for b in boxes], torch.cat(labels).to(device)
    )


class BoxClassifier(nn.Module):
    def __init__(self, channels: int = 8, bins: int = 5) -> None:
        super().__init__()
        self.bins = bins
        self.fine = nn.Conv2d(1, channels, 4, stride=2, padding=1)
        self.coarse = nn.Conv2d(channels, channels, 4, stride=2, padding=1)
        self.head = nn.Linear(channels * bins * bins, len(SHAPES))

    def forward(self, images: Tensor, proposals: list[Tensor]) -> Tensor:
        fine = self.fine(images).tanh()
        coarse = self.coarse(fine).tanh()
        # Boxes of 28 pixels or more go to level 2, the coarse map.
        pooled = ops.multilevel_roi_align(
            [fine, coarse],
            proposals,
            self.bins,
            [1 / 2, 1 / 4],
            aligned=True,
            canonical_scale=28,
            canonical_level=2,
        )
        return self.head(pooled.flatten(1))


def make_model(device: torch.device) -> tuple[BoxClassifier, torch.optim.Optimizer]:
    torch.manual_seed(0)
    model = BoxClassifier().to(device)
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)


def train(steps: int, device: torch.device) -> BoxClassifier:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    model, optimizer = make_model(device)
    replica = DistributedDataParallel(model)
    rng = torch.Generator().manual_seed(rank)
    for step in range(steps):
        batch = make_batch(rng, device)
        logits = replica(batch.images, batch.proposals)
        # A mean over no ROIs is NaN. So each rank sums, and divides by the count over all ranks.
        loss = functional.cross_entropy(logits, batch.labels, reduction="sum")
        tally = torch.zeros(2, ranks, device=device)
        tally[0, rank], tally[1, rank] = len(batch.labels), loss.detach()
        distributed.all_reduce(tally)
        counts, losses = tally
        total = counts.sum().clamp(min=1)

        optimizer.zero_grad()
        (loss * ranks / total).backward()  # DDP then divides the gradients by the number of ranks
        optimizer.step()
        if rank == 0:
            print(f"step {step:3}  ROIs {counts.int().tolist()}  loss {losses.sum() / total:.3f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", help="by default, gloo for cpu and nccl for cuda")
    parser.add_argument("--save", type=Path, help="a file for the trained weights")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")

    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    distributed.init_process_group(options.backend or {"cpu": "gloo", "cuda": "nccl"}[device.type])
    try:
        model = train(options.steps, device)
        if options.save and distributed.get_rank() == 0:
            torch.save(model.state_dict(), options.save)
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
