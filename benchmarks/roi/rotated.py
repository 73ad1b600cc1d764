"""`roi_align_rotated`, forward and backward.

torchvision has no such op. Its upright ROIAlign of the same boxes, before they were turned, takes
as many samples and stands in as the peer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from benchmarks.harness.checks import Deferred
from benchmarks.harness.implementations import LIBRARIES, backward, random_gradient
from benchmarks.harness.proposals import turned
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Builder, Case, LayoutVariant, Variant
from benchmarks.roi.pooling import (
    Pooling,
    PoolingCheck,
    PoolingInputs,
    bytes_moved_forward,
)
from benchmarks.roi.rotated_reference import roi_align_rotated as reference


class RotatedPooling(Pooling, kw_only=True):
    """ROIAlign from one stride, with each box turned about its centre by an angle of its own."""

    section = "rotated_pooling"

    op: Literal["roi_align"] = "roi_align"

    def __post_init__(self) -> None:
        if len(self.strides) > 1:
            raise ValueError("pool_from: expected one stride")
        super().__post_init__()

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        for title, key, variant in super().variants(name):
            yield f"rotated {title}", key, variant

    def case(self, inputs: PoolingInputs, variant: LayoutVariant, seed: int) -> Case:
        peer = super().case(inputs, variant, seed)
        rng = torch.Generator().manual_seed(seed)
        boxes = [turned(b.cpu(), torch.arange(len(b)), rng).to(b.device) for b in inputs.boxes]
        inputs = replace(inputs, boxes=boxes).converted(variant)
        (features,) = inputs.features
        arguments = inputs.rois, self.bins, 1 / self.strides[0], self.sampling_ratio, self.aligned

        def forward(maps: Tensor) -> Tensor:
            pooled: Tensor = LIBRARIES[OURS].roi_align_rotated(maps, *arguments)
            return pooled

        builders: dict[str, Builder] = {
            OURS: lambda: partial(forward, features),
            BASELINE: peer.builders[BASELINE],
        }
        gradient, moved = None, peer.bytes_moved
        if variant.direction == "fwd":
            moved = bytes_moved_forward(inputs, reference)
        else:
            gradient = random_gradient(features, inputs.output_shape, seed)
            builders[OURS] = partial(backward, forward, [features], gradient)
        ours = Deferred(partial(PoolingCheck, inputs, reference, gradient))

        def check(results: Sequence[Tensor], exact: bool) -> None:
            (ours if exact else peer.check)(results, exact)

        return replace(
            peer, op="roi_align_rotated", bytes_moved=moved, check=check, builders=builders
        )
