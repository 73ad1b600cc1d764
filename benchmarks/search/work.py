"""Bound a shape's work by an estimate of torchvision's time and memory.

The estimate uses fixed rates and no clock, so a seed gives the same shapes on every machine.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

# Past 2^31 elements, which is this many bytes of float32, torchvision's CUDA indices overflow.
_MOST_BYTES = 1 << 33


class Work(NamedTuple):
    """What torchvision does in one call."""

    memory: float  # bytes that it holds, each of which is written or read about once
    steps: float = 0  # of about one bilinear sample, which a GPU takes in parallel
    chain: float = 0  # steps that must follow one another
    launches: float = 0  # PyTorch operations


# Seconds for one of each, to a small factor, on an H100 and on one x86 core.
_COSTS = {"cuda": Work(1e-12, 2e-11, 1e-7, 8e-6), "cpu": Work(3e-10, 1e-8, 0, 4e-6)}
# Seconds and bytes. On CUDA, they admit 200,000 ROIs from 32 channels of a slide.
_LIMITS = {"cuda": (0.035, 6 << 30), "cpu": (0.25, 1 << 29)}
_LARGE_SECONDS = 1e-3  # enough for the kernels, and not the launches, to set the time


@dataclass(frozen=True)
class Bound:
    device: str
    scale: float = 1

    @property
    def seconds(self) -> float:
        return _LIMITS[self.device][0] * self.scale

    def holds(self, work: Work) -> bool:
        return work.memory <= min(_LIMITS[self.device][1] * self.scale, _MOST_BYTES)

    def admits(self, work: Work, large: bool) -> bool:
        seconds = sum(count * cost for count, cost in zip(work, _COSTS[self.device], strict=True))
        least = min(_LARGE_SECONDS, self.seconds / 10) if large else 0
        return least <= seconds <= self.seconds and self.holds(work)
