"""`ms_deform_attn`, forward and backward.

torchvision has no such op. The `grid_sample` form that models fall back on stands in as the peer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import grid_sample

from benchmarks.deform.passes import build, check_against, run
from benchmarks.harness.checks import Deferred, compare_values
from benchmarks.harness.implementations import LIBRARIES, autocast_for, random_gradient
from benchmarks.harness.results import BASELINE, DEFORMOPS, OURS
from benchmarks.harness.workload import (
    Builder,
    Case,
    Count,
    ImageSize,
    MultiRow,
    Positive,
    Variant,
    check_size,
)


class AttentionInputs(NamedTuple):
    value: Tensor  # [B, S, M, D]
    locations: Tensor  # [B, Q, M, L, P, 2]
    weights: Tensor  # [B, Q, M, L, P]


class Attention(MultiRow):
    """An encoder has a query for each pixel, which looks around itself. A decoder's have boxes."""

    section = "attention"
    position = 5.1

    images: Count
    levels: Annotated[tuple[ImageSize, ...], Meta(min_length=1, max_length=16)]
    queries: Count | None = None  # a decoder's
    heads: Count = 8
    channels: Count = 32  # of a head
    points: Count = 4  # on each level
    spread: Positive = 3  # pixels: the standard deviation around an encoder's query
    samples: Literal["near", "uniform"] = "near"  # the query, or over the whole map

    @property
    def length(self) -> int:
        return sum(height * width for height, width in self.levels)

    def __post_init__(self) -> None:
        heads = {"images": self.images, "heads": self.heads}
        queries = {"queries": self.queries or self.length}
        check_size({**heads, "levels": self.length, "channels": self.channels})
        check_size({**heads, **queries, "channels": self.channels})
        check_size({**heads, **queries, "levels": len(self.levels), "points": self.points})

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        for title, key, variant in super().variants(name):
            yield f"attention {title}", key, variant

    def generate(self, rng: torch.Generator, device: str) -> AttentionInputs:
        queries = self.queries or self.length
        shape = (self.images, queries, self.heads, len(self.levels), self.points)
        if self.samples == "uniform":
            locations = torch.rand(*shape, 2, generator=rng)
        else:
            centres, spread = self._boxes(rng) if self.queries else self._pixels()
            locations = centres + spread * torch.randn(*shape, 2, generator=rng)
        weights = torch.randn(shape, generator=rng).flatten(3).softmax(3).view(shape)
        value = torch.randn(self.images, self.length, self.heads, self.channels, generator=rng)
        return AttentionInputs(value.to(device), locations.to(device), weights.to(device))

    def _pixels(self) -> tuple[Tensor, Tensor]:
        axes = [[(torch.arange(n) + 0.5) / n for n in level] for level in self.levels]
        centres = torch.cat([torch.cartesian_prod(*level).flip(1) for level in axes])
        return centres[:, None, None, None], self.spread / _sizes(self.levels)

    def _boxes(self, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        assert self.queries
        centres = torch.rand(self.images, self.queries, 1, 1, 1, 2, generator=rng)
        return centres, 0.25 * (0.05 + 0.45 * torch.rand(centres.shape, generator=rng))

    def case(self, inputs: AttentionInputs, variant: Variant, seed: int) -> Case:
        value = inputs.value.to(getattr(torch, variant.dtype))
        # As under autocast, locations and weights stay float32 beside half-precision values.
        wide = torch.promote_types(value.dtype, torch.float32)
        inputs = AttentionInputs(value, inputs.locations.to(wide), inputs.weights.to(wide))
        shape = (*inputs.weights.shape[:2], self.heads * self.channels)
        gradient = random_gradient(value, shape, seed) if variant.direction == "bwd" else None
        levels = list(self.levels)

        def ours(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
            output: Tensor = LIBRARIES[OURS].ms_deform_attn(value, levels, locations, weights)
            return output

        def fallback(*tensors: Tensor) -> Tensor:
            with autocast_for(value):
                return _by_grid_sample(levels, *tensors)

        builders: dict[str, Builder] = {
            OURS: partial(build, ours, inputs, gradient),
            BASELINE: partial(build, fallback, inputs, gradient),
        }
        if find_spec(DEFORMOPS):
            builders[DEFORMOPS] = partial(_build_deformops, levels, inputs, gradient)

        def compare(actual: Tensor, expected: Tensor, exact: bool) -> None:
            compare_values(actual, expected, exact, actual.dtype if exact else value.dtype)

        check = Deferred(lambda: check_against(_reference(levels, inputs, gradient), compare))
        read = sum(tensor.nbytes for tensor in inputs)
        moved = value.itemsize * torch.Size(shape).numel() + read * (1 if gradient is None else 2)
        return Case("ms_deform_attn", shape[0] * shape[1], moved, check, builders)


def _sizes(levels: Sequence[ImageSize]) -> Tensor:
    """[L, 1, 2], as (width, height): what a location is a share of."""
    return torch.tensor(levels).flip(1)[:, None]


def _by_grid_sample(
    levels: Sequence[ImageSize], value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        grid_sample(maps.unflatten(2, size), grid, align_corners=False)
        for maps, size, grid in zip(planes, levels, grids, strict=True)
    ]
    weights = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    sums = (torch.cat(samples, 3) * weights).sum(3)  # [B * M, D, Q]
    return sums.view(len(value), -1, sums.shape[2]).transpose(1, 2).contiguous()


def _build_deformops(
    levels: Sequence[ImageSize], inputs: AttentionInputs, gradient: Tensor | None
) -> Callable[[], Sequence[Tensor]]:
    msda = import_module("deformops.registry").msda
    shapes = torch.tensor(levels, device=inputs.value.device)
    starts = shapes.prod(1).cumsum(0) - shapes.prod(1)

    def forward(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        output: Tensor = msda(value, shapes, starts, locations, weights)
        return output

    # It takes weights only in the values' type. They are cast off the clock.
    return build(forward, inputs._replace(weights=inputs.weights.to(inputs.value.dtype)), gradient)


def _reference(
    levels: Sequence[ImageSize], inputs: AttentionInputs, gradient: Tensor | None
) -> list[Tensor]:
    """Return float64 results. One head at a time, as `grid_sample` keeps every sample."""
    # A location's gradient jumps at each pixel. So positions are rounded as in the locations' own
    # type, and those that land on a pixel are kept to its right.
    sizes = _sizes(levels).to(inputs.locations.device)
    locations = ((inputs.locations * sizes - 0.5).double() + 0.5 + 1e-12) / sizes
    tensors = (inputs.value.double(), locations, inputs.weights.double())
    heads = inputs.value.shape[2]
    gradients = [None] * heads if gradient is None else gradient.chunk(heads, 2)
    results = [
        run(partial(_by_grid_sample, levels), [t[:, :, m : m + 1] for t in tensors], gradients[m])
        for m in range(heads)
    ]
    return [torch.cat(parts, 2) for parts in zip(*results, strict=True)]
