"""Shapes of ROIAlign and ROIPool. The canvas is the feature map, or a pyramid's finest."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from random import Random
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from benchmarks.harness.implementations import LIBRARIES, backward, random_gradient, widened
from benchmarks.harness.measure import Call
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Count
from benchmarks.search.shape import Direction, Shape, draw_canvas, one_of, size
from benchmarks.search.work import Work

Layout = Literal["nchw", "nhwc", "cropped"]  # the last is a view of a wider NCHW map

_BINS = (
    (1, 1),
    (2, 2),
    (3, 3),
    (7, 7),
    (7, 7),
    (14, 14),
    (28, 28),
    (8, 32),
    (112, 112),
    (224, 224),
)
_MOST_DEPTH = 1000  # ROIs over the average pixel
_STRIDE = 4  # of a pyramid's finest map


class _Pooling(Shape, kw_only=True):
    """`count` is the ROIs of each image."""

    images: Count
    channels: Count
    rows: Count  # of the output
    columns: Count
    layout: Layout
    direction: Direction

    @classmethod
    def _draw(cls, random: Random, least_extent: int = 7, **fields: Any) -> Shape:
        images = size(random, 1, 64, 1, 2)
        rows, columns = random.choice(_BINS)
        return cls(
            count=max(size(random, 10, 1_000_000) // images, math.ceil(10 / images)),
            **draw_canvas(random, (least_extent, 20_000), (2, 400)),
            images=images,
            channels=size(random, 1, 2048, 1, 3, 32, 64, 256, 512, 1024, 2048),
            rows=rows,
            columns=columns,
            layout=one_of(random, Layout),
            direction=one_of(random, Direction),
            **fields,
        )

    @property
    def _depth(self) -> float:
        return self.count * self.box_area / (self.height * self.width)

    def is_plausible(self) -> bool:
        return self._depth <= _MOST_DEPTH

    def _steps_per_bin(self) -> float:
        raise NotImplementedError

    def work(self, device: str) -> Work:
        bins, steps = self.rows * self.columns, self._steps_per_bin()
        outputs = self.images * self.count * self.channels * bins
        pixels = self.images * self.channels * self.height * self.width
        # The maps and the output, and then their gradients or their float32 copies.
        memory = 2 * (pixels + outputs) * self.wide_dtype.itemsize + 100 * self.images * self.count
        # One thread takes a whole bin, and atomic sums on one pixel wait for each other.
        collisions = max(self._depth, self.crowd) * bins * steps / self.box_area
        return Work(memory, outputs * steps, 4 * steps + collisions / 4 * (self.direction == "bwd"))

    def _map(self, height: int, width: int, rng: torch.Generator) -> Tensor:
        form = torch.channels_last if self.layout == "nhwc" else torch.contiguous_format
        sizes = self.images, self.channels, height, width + (self.layout == "cropped")
        empty = torch.empty(sizes, dtype=self.torch_dtype, device=rng.device, memory_format=form)
        empty.as_strided((empty.numel(),), (1,)).normal_(
            generator=rng
        )  # in storage order, for speed
        return empty[..., :width]

    def _maps(self, rng: torch.Generator) -> list[Tensor]:
        return [self._map(self.height, self.width, rng)]

    def _pooler(self, ops: ModuleType, boxes: Tensor) -> Callable[..., Tensor]:
        """Return the function of the maps."""
        raise NotImplementedError

    def _rois(self, boxes: Tensor) -> Tensor:
        images = torch.arange(len(boxes), device=boxes.device) // self.count
        return torch.cat([images[:, None].to(boxes.dtype), boxes], 1)

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        maps, boxes = self._maps(rng), self.draw_boxes(self.count, rng, self.images)
        poolers = {name: self._pooler(LIBRARIES[name], boxes) for name in (OURS, BASELINE)}
        if self.torch_dtype != self.wide_dtype:
            poolers[BASELINE] = partial(_as_under_autocast, poolers[BASELINE])
        if self.direction == "fwd":
            return {name: partial(pool, *maps) for name, pool in poolers.items()}
        shape = len(boxes), self.channels, self.rows, self.columns
        gradient = random_gradient(maps[0], shape, self.seed)
        return {name: backward(pool, maps, gradient) for name, pool in poolers.items()}


def _as_under_autocast(pool: Callable[..., Tensor], *maps: Tensor) -> Tensor:
    """torchvision has no bfloat16 kernels, and its float16 ones need float16 boxes."""
    return pool(*map(widened, maps)).to(maps[0].dtype)


class RoiPool(_Pooling, kw_only=True, tag="roi_pool"):
    @classmethod
    def draw(cls, random: Random) -> Shape:
        return cls._draw(random)

    def _steps_per_bin(self) -> float:
        return 1 + self.box_area / (self.rows * self.columns) / 4  # a sample reads four pixels

    def _pooler(self, ops: ModuleType, boxes: Tensor) -> Callable[..., Tensor]:
        rois, bins = self._rois(boxes), (self.rows, self.columns)
        return lambda features: ops.roi_pool(features, rois, bins)


class _Sampling(_Pooling, kw_only=True):
    sampling_ratio: int

    def _steps_per_bin(self) -> float:
        adaptive = (1 + math.sqrt(self.box_area / (self.rows * self.columns))) ** 2
        return self.sampling_ratio**2 if self.sampling_ratio > 0 else adaptive


class RoiAlign(_Sampling, kw_only=True, tag="roi_align"):
    aligned: bool

    @classmethod
    def draw(cls, random: Random) -> Shape:
        ratio = random.choice((0, 0, 1, 2, 2, 4))
        return cls._draw(random, sampling_ratio=ratio, aligned=random.random() < 0.5)

    def _pooler(self, ops: ModuleType, boxes: Tensor) -> Callable[..., Tensor]:
        settings = self._rois(boxes), (self.rows, self.columns), 1.0, self.sampling_ratio
        return lambda features: ops.roi_align(features, *settings, self.aligned)


class MultilevelRoiAlign(_Sampling, kw_only=True, tag="multilevel_roi_align"):
    """Through `MultiScaleRoIAlign`, which is torchvision's only form of it."""

    levels: Count

    @classmethod
    def draw(cls, random: Random) -> Shape:
        ratio = random.choice((0, 2))
        return cls._draw(random, 32, sampling_ratio=ratio, levels=random.randint(2, 5))

    def work(self, device: str) -> Work:
        work = super().work(device)
        # Each level's output is copied into the whole.
        launches = 10 * self.levels + 4 * self.images
        return work._replace(memory=1.5 * work.memory, launches=launches)

    @property
    def _padded(self) -> tuple[int, int]:
        """The finest map's size, such that each level halves it exactly."""
        step = 2 ** (self.levels - 1)
        return math.ceil(self.height / step) * step, math.ceil(self.width / step) * step

    def _maps(self, rng: torch.Generator) -> list[Tensor]:
        height, width = self._padded
        return [self._map(height >> level, width >> level, rng) for level in range(self.levels)]

    def _pooler(self, ops: ModuleType, boxes: Tensor) -> Callable[..., Tensor]:
        names = [str(level) for level in range(self.levels)]
        pooler = ops.MultiScaleRoIAlign(names, (self.rows, self.columns), self.sampling_ratio)
        per_image = list((boxes * _STRIDE).split(self.count))
        sizes = [tuple(side * _STRIDE for side in self._padded)] * self.images
        return lambda *maps: pooler(dict(zip(names, maps, strict=True)), per_image, sizes)
