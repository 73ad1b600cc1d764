"""A shape is all that sets one call's inputs. This is what the shapes of every op share."""

from __future__ import annotations

import math
from random import Random
from typing import Any, Literal, get_args

import torch
from msgspec import structs
from torch import Tensor

from benchmarks.harness.measure import Call
from benchmarks.harness.workload import Count, Positive, Spec
from benchmarks.search.work import Work

GROWTH = 10

DType = Literal["float16", "bfloat16", "float32", "float64"]
Direction = Literal["fwd", "bwd"]

_JITTER = 0.15  # of a box around its object, relative to its size


class Shape(Spec, kw_only=True, tag_field="op"):
    """Boxes over a canvas, to which each op adds its own settings. A subclass's tag is its op."""

    count: Count  # of boxes
    height: Count
    width: Count
    side: Positive  # of a typical box: the root of its area
    aspect: Positive  # its width over its height
    crowd: Count  # boxes around each object; 1 scatters them evenly
    dtype: DType
    seed: int

    @classmethod
    def draw(cls, random: Random) -> Shape:
        raise NotImplementedError

    def work(self, device: str) -> Work:
        raise NotImplementedError

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        """Draw the inputs on the generator's device, and return our call and torchvision's."""
        raise NotImplementedError

    def grown(self) -> Shape:
        """Return ten times the boxes over ten times the area, which keeps their density."""
        height, width = (round(side * math.sqrt(GROWTH)) for side in (self.height, self.width))
        return structs.replace(self, count=self.count * GROWTH, height=height, width=width)

    def is_plausible(self) -> bool:
        return True

    def __str__(self) -> str:
        values = structs.asdict(self).items()
        return " ".join(
            [self.op, *(f"{key}={value}" for key, value in values if value is not None)]
        )

    @property
    def op(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def wide_dtype(self) -> torch.dtype:
        return torch.promote_types(self.torch_dtype, torch.float32)

    @property
    def box_area(self) -> float:
        stretch = math.sqrt(self.aspect)
        return min(self.side * stretch, self.width) * min(self.side / stretch, self.height)

    def draw_boxes(self, count: int, rng: torch.Generator, images: int = 1) -> Tensor:
        """Return [images * count, 4] boxes within the canvas, at half to twice the typical side."""
        options: dict[str, Any] = {"generator": rng, "device": rng.device, "dtype": self.wide_dtype}
        objects, stretch = math.ceil(count / self.crowd), math.sqrt(self.aspect)
        places = torch.rand(images, objects, 3, **options)
        places = places[:, torch.randperm(count, generator=rng, device=rng.device) % objects]
        extent = places.new_tensor([self.width, self.height])
        sizes = places.new_tensor([stretch, 1 / stretch]) * self.side * 4 ** (places[..., 2:] - 0.5)
        noise = torch.randn(images, count, 4, **options) * _JITTER
        centres = places[..., :2] * extent + noise[..., :2] * sizes
        sizes = (sizes * noise[..., 2:].exp()).minimum(extent)
        corners = (centres - sizes / 2).minimum(extent - sizes).clamp(min=0)
        return torch.cat([corners, corners + sizes], 2).flatten(0, 1)


def log_uniform(random: Random, low: float, high: float) -> float:
    """To three digits, so that a shape is short to write."""
    return float(f"{low * (high / low) ** random.random():.3g}")


def size(random: Random, low: int, high: int, *usual: int) -> int:
    """One of the `usual` sizes half of the time, and otherwise any in the range."""
    if usual and random.random() < 0.5:
        return random.choice(usual)
    return min(max(round(log_uniform(random, low, high)), low), high)


def one_of(random: Random, literal: Any) -> Any:
    return random.choice(get_args(literal))


def draw_canvas(
    random: Random, extent: tuple[int, int], side: tuple[int, int], longest: float = 30
) -> dict[str, Any]:
    """Draw the fields of `Shape` but `count`. A third have boxes up to `longest` times as long."""
    height = size(random, *extent)
    width = round(height * log_uniform(random, 0.5, 2))
    elongated = random.random() < 1 / 3
    return {
        "height": height,
        "width": width,
        "side": log_uniform(random, side[0], max(min(side[1], height / 2, width / 2), side[0])),
        "aspect": log_uniform(random, 1 / longest, longest) if elongated else 1.0,
        "crowd": size(random, 1, 200, 1),
        "dtype": one_of(random, DType),
        "seed": random.randrange(1000),
    }
