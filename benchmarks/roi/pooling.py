"""ROIAlign and ROIPool, forward and backward.

torchvision's float32 results will not do as the reference: their geometry moves samples and
ROIPool's bin edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Annotated, Literal

import torch
import torchvision
from msgspec import Meta
from torch import Tensor

from benchmarks.harness import onnx_peer, openvino_peer, peers
from benchmarks.harness.checks import Deferred, WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, autocast_for, backward, random_gradient
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import ONNX_RUNTIME, OPENVINO
from benchmarks.harness.workload import (
    NOT_EMPTY,
    Builder,
    Case,
    Count,
    ImageSize,
    LayoutVariant,
    MultiRow,
    Spec,
    check_size,
)
from benchmarks.roi import pool_reference

_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
_SAMPLED_CHANNELS = 16

_Strides = Annotated[tuple[Count, ...], NOT_EMPTY]
_Bins = Annotated[int, Meta(gt=0, le=32768)]
# Not tuple[_Bins, _Bins]: in a union with a bounded int, msgspec 0.23 misreads that and can crash.
_BinPair = Annotated[tuple[_Bins, ...], Meta(min_length=2, max_length=2)]


class Features(Spec):
    """A backbone's output: one map per stride."""

    channels: Count
    strides: _Strides
    values: Literal["normal", "binary"] = "normal"


class Scattered(Spec):
    """ROIs spread evenly over all the images, as cells are over a slide."""

    count: Count  # in all
    side: tuple[Count, Count]  # pixels; the width and the height are each uniform

    def __post_init__(self) -> None:
        if self.side[0] > self.side[1]:
            raise ValueError("side: expected [low, high]")


class Pooling(MultiRow, kw_only=True):
    """ROIAlign or ROIPool. Pooling from several strides goes through `MultiScaleRoIAlign`."""

    section = "pooling"
    position = 1

    op: Literal["roi_align", "roi_pool"]
    images: Count
    image_size: ImageSize
    features: Features
    boxes: Boxes | None = None
    scattered: Scattered | None = None  # in place of `boxes`
    output_size: _Bins | _BinPair
    sampling_ratio: Annotated[int, Meta(gt=-(2**31), lt=2**31)] = 0
    aligned: bool = False
    pool_from: _Strides | None = None  # default: every stride
    rows: Annotated[tuple[LayoutVariant, ...], NOT_EMPTY] = (LayoutVariant(),)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.pool_from or self.features.strides

    @property
    def bins(self) -> tuple[int, int]:
        size = self.output_size
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    def __post_init__(self) -> None:
        if (self.boxes is None) == (self.scattered is None):
            raise ValueError("boxes: expected either this key or scattered")
        if self.scattered and self.scattered.side[1] > min(self.image_size):
            raise ValueError("scattered.side: a side is larger than the image")
        if max(self.features.strides) > min(self.image_size):
            raise ValueError("features.strides: a stride is larger than the image")
        if not set(self.strides) <= set(self.features.strides):
            raise ValueError("pool_from: expected strides that features.strides lists")
        if self.op == "roi_pool" and (self.aligned or self.sampling_ratio):
            key = "aligned" if self.aligned else "sampling_ratio"
            raise ValueError(f"{key}: only roi_align takes this key")
        if len(self.strides) > 1:
            self._check_pyramid()
        planes = {"images": self.images, "features.channels": self.features.channels}
        finest = [side // min(self.features.strides) for side in self.image_size]
        check_size({**planes, "image_size": finest})
        if self.boxes:
            check_size({**planes, "boxes.count": self.boxes.count, "output_size": self.bins})
        if self.scattered:
            rois = {
                "features.channels": self.features.channels,
                "scattered.count": self.scattered.count,
            }
            check_size({**rois, "output_size": self.bins})

    def _check_pyramid(self) -> None:
        key = "pool_from" if self.pool_from else "features.strides"
        if self.op == "roi_pool":
            raise ValueError(f"{key}: roi_pool pools from one stride")
        first = self.strides[0].bit_length() - 1
        if self.strides != tuple(2 ** (first + i) for i in range(len(self.strides))):
            raise ValueError(f"{key}: expected successive powers of two, such as [4, 8, 16]")
        if self.aligned:
            raise ValueError("aligned: torchvision cannot align when it pools from a pyramid")

    def generate(self, rng: torch.Generator, device: str) -> PoolingInputs:
        size = self.image_size
        if self.scattered:
            boxes = _scatter(self.scattered, self.images, size, rng)
            # A CPU takes seconds to draw a slide, and no time depends on its exact values.
            maps = self._maps(torch.Generator(device).manual_seed(rng.initial_seed() + 1))
        else:
            assert self.boxes
            maps = self._maps(rng)
            boxes = [draw_proposals(self.boxes, size, rng).boxes for _ in range(self.images)]
        features = [maps[stride].to(device) for stride in self.strides]
        return PoolingInputs(self, features, [per_image.to(device) for per_image in boxes])

    def _maps(self, rng: torch.Generator) -> dict[int, Tensor]:
        height, width = self.image_size
        return {
            stride: _feature_map(
                self.features, self.images, (height // stride, width // stride), rng
            )
            for stride in self.features.strides
        }

    def case(self, inputs: PoolingInputs, variant: LayoutVariant, seed: int) -> Case:
        inputs = inputs.converted(variant)
        return _forward(inputs, variant) if variant.direction == "fwd" else _backward(inputs, seed)


@dataclass(frozen=True)
class PoolingInputs:
    spec: Pooling
    features: list[Tensor]  # one map for each of spec.strides
    boxes: list[Tensor]  # one tensor for each image

    def converted(self, variant: LayoutVariant) -> PoolingInputs:
        dtype, layout = getattr(torch, variant.dtype), _LAYOUTS[variant.layout]
        features = [f.to(dtype).contiguous(memory_format=layout) for f in self.features]
        # Boxes stay float32 beside half-precision features, as they do in a detector.
        boxes = [b.to(torch.promote_types(dtype, torch.float32)) for b in self.boxes]
        return replace(self, features=features, boxes=boxes)

    @property
    def rois(self) -> Tensor:
        """Rows of an image and a box."""
        pad = torch.nn.functional.pad
        return torch.cat([pad(boxes, (1, 0), value=i) for i, boxes in enumerate(self.boxes)])

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return (sum(map(len, self.boxes)), self.features[0].shape[1], *self.spec.bins)


# Pools float64 inputs, differentiably.
Reference = Callable[[PoolingInputs], Tensor]


def _feature_map(
    spec: Features, images: int, size: tuple[int, int], rng: torch.Generator
) -> Tensor:
    shape = (images, spec.channels, *size)
    if spec.values == "binary":
        return (torch.rand(shape, generator=rng, device=rng.device) > 0.5).float()
    return torch.randn(shape, generator=rng, device=rng.device)


def _scatter(
    spec: Scattered, images: int, image_size: tuple[int, int], rng: torch.Generator
) -> Sequence[Tensor]:
    low, high = spec.side
    sizes = low + torch.rand(spec.count, 2, generator=rng) * (high - low)
    corners = torch.rand(spec.count, 2, generator=rng) * (torch.tensor(image_size[::-1]) - sizes)
    counts = torch.randint(images, (spec.count,), generator=rng).bincount(minlength=images)
    return torch.cat([corners, corners + sizes], 1).split(counts.tolist())


def _forward(inputs: PoolingInputs, variant: LayoutVariant) -> Case:
    builders: dict[str, Builder] = {
        name: partial(_call, ops, inputs) for name, ops in LIBRARIES.items()
    }
    first = inputs.features[0]
    plain = len(inputs.features) == 1 and (variant.layout, variant.dtype) == ("nchw", "float32")
    if plain and first.is_cpu:
        builders |= peers.if_installed(
            {ONNX_RUNTIME: partial(_onnx_call, inputs), OPENVINO: partial(_openvino_call, inputs)}
        )
    rois, moved = inputs.output_shape[0], bytes_moved_forward(inputs, _reference)
    check = Deferred(partial(PoolingCheck, inputs, _reference, gradient=None))
    return Case(inputs.spec.op, rois, moved, check, builders, partial(autocast_for, first))


def _backward(inputs: PoolingInputs, seed: int) -> Case:
    gradient = random_gradient(inputs.features[0], inputs.output_shape, seed)

    def forward(ops: ModuleType, *features: Tensor) -> Tensor:
        with autocast_for(features[0]):
            return _call(ops, replace(inputs, features=list(features)))()

    builders = {
        name: partial(backward, partial(forward, ops), inputs.features, gradient)
        for name, ops in LIBRARIES.items()
    }
    moved = gradient.nbytes + sum(features.nbytes for features in inputs.features)
    check = Deferred(partial(PoolingCheck, inputs, _reference, gradient))
    return Case(inputs.spec.op, len(gradient), moved, check, builders)


def _call(ops: ModuleType, inputs: PoolingInputs) -> Callable[[], Tensor]:
    spec, size = inputs.spec, inputs.spec.bins
    if len(inputs.features) > 1:
        maps = {str(level): features for level, features in enumerate(inputs.features)}
        pooler = ops.MultiScaleRoIAlign(list(maps), size, spec.sampling_ratio)
        boxes, image_sizes = inputs.boxes, [spec.image_size] * spec.images
        return lambda: pooler(maps, boxes, image_sizes)
    features, rois, scale = inputs.features[0], inputs.rois, 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return lambda: ops.roi_pool(features, rois, size, scale)
    return lambda: ops.roi_align(features, rois, size, scale, spec.sampling_ratio, spec.aligned)


def _onnx_call(inputs: PoolingInputs) -> Callable[[], Tensor]:
    """Pool from one float32 NCHW map, which is all that ONNX's ops take."""
    spec, rois = inputs.spec, inputs.rois
    (features,) = inputs.features
    scale = 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return onnx_peer.node_call(
            "MaxRoiPool", [features, rois], pooled_shape=inputs.spec.bins, spatial_scale=scale
        )
    return onnx_peer.node_call(
        "RoiAlign",
        [features, rois[:, 1:], rois[:, 0].long()],
        output_height=inputs.spec.bins[0],
        output_width=inputs.spec.bins[1],
        spatial_scale=scale,
        sampling_ratio=max(spec.sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if spec.aligned else "output_half_pixel",
    )


def _openvino_call(inputs: PoolingInputs) -> Callable[[], Tensor]:
    """Pool from one float32 NCHW map."""
    ops = openvino_peer.opset()
    spec, rois = inputs.spec, inputs.rois
    (features,) = inputs.features
    size, scale = inputs.spec.bins, 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return openvino_peer.node_call(
            lambda *nodes: ops.roi_pooling(*nodes, size, scale), [features, rois]
        )
    pixel_model = "half_pixel_for_nn" if spec.aligned else "asymmetric"
    settings = (*size, max(spec.sampling_ratio, 0), scale, "avg", pixel_model)
    return openvino_peer.node_call(
        lambda *nodes: ops.roi_align(*nodes, *settings), [features, rois[:, 1:], rois[:, 0].int()]
    )


class PoolingCheck:
    """Compares an output, or given `gradient` the features' gradients, with float64 values.

    It covers every ROI and pixel of a sample of channels, always with the first and the last.
    """

    def __init__(
        self, inputs: PoolingInputs, reference: Reference, gradient: Tensor | None
    ) -> None:
        count = inputs.features[0].shape[1]
        drawn = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        self._channels = sorted({0, count - 1, *drawn[: _SAMPLED_CHANNELS - 2].tolist()})
        self._dtype = inputs.features[0].dtype
        sample = _in_float64(inputs, self._channels)
        self._expected: Sequence[Tensor]
        if gradient is None:
            self._shapes = [list(inputs.output_shape)]
            self._expected = [reference(sample)]
        else:
            self._shapes = [list(features.shape) for features in inputs.features]
            sampled = gradient[:, self._channels]
            self._expected = _gradients(sample, reference, sampled)

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        shapes = [list(result.shape) for result in results]
        if shapes != self._shapes:
            raise WrongResultError(f"shapes are {shapes}, expected {self._shapes}")
        if exact and any(result.dtype != self._dtype for result in results):
            raise WrongResultError(f"the result is not {self._dtype}")

        actual = torch.cat([result[:, self._channels].flatten() for result in results])
        expected = torch.cat([values.flatten() for values in self._expected])
        compare_values(actual, expected, exact, self._dtype)


def _in_float64(inputs: PoolingInputs, channels: list[int]) -> PoolingInputs:
    """Return some of the channels, which are pooled independently, in float64."""
    features = [level[:, channels].double().contiguous() for level in inputs.features]
    return replace(inputs, features=features, boxes=[boxes.double() for boxes in inputs.boxes])


def _reference(inputs: PoolingInputs) -> Tensor:
    if inputs.spec.op == "roi_pool":
        scale = 1 / inputs.spec.strides[0]
        return pool_reference.roi_pool(inputs.features[0], inputs.rois, inputs.spec.bins, scale)
    return _call(torchvision.ops, inputs)()


def _gradients(inputs: PoolingInputs, reference: Reference, gradient: Tensor) -> Sequence[Tensor]:
    def forward(*features: Tensor) -> Tensor:
        return reference(replace(inputs, features=list(features)))

    return backward(forward, inputs.features, gradient)()


def bytes_moved_forward(inputs: PoolingInputs, reference: Reference) -> int:
    read = _pixels_read(inputs, reference) * inputs.output_shape[1]
    return (read + math.prod(inputs.output_shape)) * inputs.features[0].itemsize


def _pixels_read(inputs: PoolingInputs, reference: Reference) -> int:
    """Count the feature pixels on which the output depends."""
    inputs = _in_float64(inputs, [0])
    if inputs.spec.op == "roi_pool":
        scale = 1 / inputs.spec.strides[0]
        return pool_reference.pixels_covered(inputs.features[0], inputs.rois, scale)
    # No interpolation weight is negative, so exactly the pixels read get a gradient.
    ones = inputs.features[0].new_ones(inputs.output_shape)
    gradients = _gradients(inputs, reference, ones)
    return sum(int(gradient.count_nonzero()) for gradient in gradients)
