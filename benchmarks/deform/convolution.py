"""`deform_conv2d`, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Annotated, Literal

import torch
from torch import Tensor

from benchmarks.deform.passes import build, check_against, run
from benchmarks.harness.checks import Deferred, WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, random_gradient
from benchmarks.harness.results import BASELINE
from benchmarks.harness.workload import (
    NOT_EMPTY,
    Builder,
    Case,
    Count,
    ImageSize,
    LayoutVariant,
    MultiRow,
    Positive,
    Variant,
    check_size,
)

# torchvision rounds positions to half precision, which moves them by up to 1/16 of a pixel on a map
# 256 wide. Many then cross a pixel, where the offset's gradient jumps.
_HALF_PEER_MIN_COSINE = 0.8


class Convolution(MultiRow, kw_only=True):
    """A modulated convolution that keeps its input's shape."""

    section = "convolution"
    position = 5.2

    images: Count
    channels: Count
    map_size: ImageSize
    kernel_size: Count = 3
    groups: Count = 1
    offset_groups: Count = 1
    spread: Positive = 2  # pixels: the offsets' standard deviation
    samples: Literal["near", "uniform"] = "near"  # the tap, or over the whole map
    rows: Annotated[tuple[LayoutVariant, ...], NOT_EMPTY] = (LayoutVariant(),)

    def __post_init__(self) -> None:
        if self.kernel_size % 2 == 0:
            raise ValueError("kernel_size: expected an odd number")
        for key in ("groups", "offset_groups"):
            if self.channels % getattr(self, key):
                raise ValueError(f"{key}: expected a divisor of channels")
        taps = {"kernel_size": (self.kernel_size, self.kernel_size)}
        check_size({"channels": (self.channels, self.channels // self.groups), **taps})
        planes = {"images": self.images, "channels": self.channels}
        check_size({**planes, "map_size": self.map_size, **taps})

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        for title, key, variant in super().variants(name):
            yield f"conv {title}", key, variant

    def generate(self, rng: torch.Generator, device: str) -> list[Tensor]:
        """Return the input, offset, weight and mask."""
        side, size = self.kernel_size, self.map_size
        taps = self.offset_groups * side**2
        maps = torch.randn(self.images, self.channels, *size, generator=rng)
        if self.samples == "uniform":
            pixels = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij"))
            shares = torch.rand(self.images, taps, 2, *size, generator=rng)
            offset = (shares * torch.tensor(size)[:, None, None] - pixels).flatten(1, 2)
        else:
            offset = self.spread * torch.randn(self.images, 2 * taps, *size, generator=rng)
        depth = self.channels // self.groups
        weight = 0.03 * torch.randn(self.channels, depth, side, side, generator=rng)
        mask = torch.rand(self.images, taps, *size, generator=rng)
        return [tensor.to(device) for tensor in (maps, offset, weight, mask)]

    def case(self, inputs: list[Tensor], variant: LayoutVariant, seed: int) -> Case:
        layout = torch.channels_last if variant.layout == "nhwc" else torch.contiguous_format
        inputs = [t.to(getattr(torch, variant.dtype), memory_format=layout) for t in inputs]
        maps = inputs[0]
        gradient = random_gradient(maps, maps.shape, seed) if variant.direction == "bwd" else None
        builders: dict[str, Builder] = {
            name: partial(build, partial(self._forward, ops), inputs, gradient)
            for name, ops in LIBRARIES.items()
        }
        reference = partial(self._forward, LIBRARIES[BASELINE])
        check = Deferred(
            lambda: check_against(run(reference, [t.double() for t in inputs], gradient), _compare)
        )
        moved = maps.nbytes + sum(t.nbytes for t in inputs) * (1 if gradient is None else 2)
        return Case("deform_conv2d", maps[:, 0].numel(), moved, check, builders)

    def _forward(
        self, ops: ModuleType, maps: Tensor, offset: Tensor, weight: Tensor, mask: Tensor
    ) -> Tensor:
        padding = self.kernel_size // 2
        output: Tensor = ops.deform_conv2d(maps, offset, weight, padding=padding, mask=mask)
        return output


def _compare(actual: Tensor, expected: Tensor, exact: bool) -> None:
    if actual.itemsize > 2:
        compare_values(actual, expected, exact, actual.dtype)
    elif exact:
        # The columns are rounded to half precision too, which leaves errors in small sums.
        worst = float((actual - expected).abs().max())
        if not worst <= torch.finfo(actual.dtype).eps * float(expected.abs().max()):
            raise WrongResultError(f"values are wrong by up to {worst:.3g}")
    else:
        cosine = float(torch.cosine_similarity(actual.double().flatten(), expected.flatten(), 0))
        if not cosine >= _HALF_PEER_MIN_COSINE:
            raise WrongResultError(f"the cosine similarity to the reference is {cosine:.2f}")
