"""One description per op, so that a test can be written once for all of them.

Every op here has `inputs(device, ...)`, which returns a list of tensors; `results(tensors)`,
which returns the output and any gradients; and `check(tensors)`, which compares those with
the reference and returns them.
"""

import dataclasses
import math

import pytest
import torch

import detection_ops
from tests import reference
from tests.support.checks import assert_equal, assert_within, rounding_allowance
from tests.support.inputs import NCHW, clustered_boxes, noise, random_groups, random_rois


@dataclasses.dataclass(frozen=True)
class RoiOp:
    """Its tensors are the feature maps, finest first, and then the ROIs."""

    name: str
    scales: tuple = (0.5,)
    size: tuple = (3, 4)
    options: dict = dataclasses.field(default_factory=dict)

    def but(self, **changes):
        fields = {name: changes.pop(name) for name in ("size", "scales") if name in changes}
        return dataclasses.replace(self, **fields, options=self.options | changes)

    def inputs(
        self,
        device,
        dtype=torch.float32,
        layout=NCHW,
        *,
        images=2,
        channels=5,
        shape=(21, 27),
        count=24,
        seed=0,
    ):
        image_size = [side / self.scales[0] for side in shape]
        maps = []
        for level, scale in enumerate(self.scales):
            sides = [math.ceil(side * scale) for side in image_size]
            values = noise(images, channels, *sides, dtype=dtype, device=device, seed=seed + level)
            maps.append(values.contiguous(memory_format=layout))
        return [*maps, random_rois(count, max(images, 1), image_size, seed).to(device)]

    def __call__(self, *tensors, library=detection_ops):
        *maps, boxes = tensors
        function = getattr(library, self.name)
        if self.name == "multilevel_roi_align":
            return function(maps, boxes, self.size, list(self.scales), **self.options)
        return function(maps[0], boxes, self.size, self.scales[0], **self.options)

    def upstream(self, tensors):
        """Return a gradient for the output."""
        first, boxes = tensors[0], tensors[-1]
        count = len(boxes) if isinstance(boxes, torch.Tensor) else sum(map(len, boxes))
        shape = (count, first.shape[1], *self.size)
        return noise(*shape, dtype=first.dtype, device=first.device, seed=99)

    def results(self, tensors, grad=None, library=detection_ops):
        grad = self.upstream(tensors) if grad is None else grad
        maps = [feature.detach().requires_grad_() for feature in tensors[:-1]]
        output = self(*maps, tensors[-1], library=library)
        return [output.detach(), *torch.autograd.grad(output, maps, grad)]

    def expected(self, tensors, grad):
        """Return the exact results, and how far rounding may move each element."""
        *maps, boxes = tensors
        wide = [feature.detach().cpu().double().requires_grad_() for feature in maps]
        grad = grad.cpu().double()
        output = self(*wide, boxes, library=reference)
        exact = [output.detach(), *torch.autograd.grad(output, wide, grad, retain_graph=True)]
        magnitudes = torch.autograd.grad(output, wide, grad.abs())

        all_double = all(feature.dtype == torch.float64 for feature in maps)
        bounds = {
            "sum_dtype": torch.float64 if all_double else torch.float32,
            "extent": 4 * max(*maps[0].shape[2:], 16),  # ROIs reach past the map
        }
        if self.name == "roi_pool":  # selects, so nothing is rounded
            allowances = [0.0]
        else:
            magnitude = self(*(x.detach().abs() for x in wide), boxes, library=reference)
            allowances = [rounding_allowance(exact[0], magnitude, maps[0].dtype, **bounds)]
        for feature, gradient, magnitude in zip(maps, exact[1:], magnitudes, strict=True):
            allowances.append(rounding_allowance(gradient, magnitude, feature.dtype, **bounds))
        return exact, allowances

    def check(self, tensors, grad=None):
        grad = self.upstream(tensors) if grad is None else grad
        results = self.results(tensors, grad)
        exact, allowances = self.expected(tensors, grad)
        for i, like in enumerate([tensors[0], *tensors[:-1]]):
            assert (results[i].dtype, results[i].device) == (like.dtype, like.device)
            what = f"gradient of level {i - 1}" if i else "output"
            assert_within(results[i], exact[i], allowances[i], what)
        return results


@dataclasses.dataclass(frozen=True)
class NmsOp:
    """Its tensors are the boxes, the scores and, for `batched_nms`, the groups."""

    name: str
    options: dict = dataclasses.field(default_factory=lambda: {"iou_threshold": 0.5})

    def but(self, **options):
        return NmsOp(self.name, self.options | options)

    def tensors(self, device, boxes, scores, groups=3):
        tensors = [boxes, scores]
        if self.name == "batched_nms":
            tensors.append(random_groups(len(boxes), groups))
        return [tensor.to(device) for tensor in tensors]

    def inputs(self, device, dtype=torch.float32, *, count=300, seed=0):
        boxes, scores = clustered_boxes(count, seed=seed)
        return self.tensors(device, boxes.to(dtype), scores.to(dtype))

    def __call__(self, *tensors, library=detection_ops):
        return getattr(library, self.name)(*tensors, **self.options)

    def results(self, tensors):
        return [self(*tensors)]

    def check(self, tensors):
        kept = self(*tensors)
        assert kept.device == tensors[0].device
        assert_equal(kept, self(*tensors, library=reference))
        return [kept]


ROI_ALIGN = RoiOp("roi_align", options={"sampling_ratio": -1, "aligned": True})
ROI_POOL = RoiOp("roi_pool")
# Its levels change at sides 16 and 32, so the default ROIs use all three.
MULTILEVEL = RoiOp(
    "multilevel_roi_align",
    scales=(0.5, 0.25, 0.125),
    options={"sampling_ratio": 2, "canonical_scale": 16, "canonical_level": 2},
)
NMS = NmsOp("nms")
BATCHED_NMS = NmsOp("batched_nms")


def each_of(*ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


each_align_op = each_of(ROI_ALIGN, MULTILEVEL)
each_roi_op = each_of(ROI_ALIGN, ROI_POOL, MULTILEVEL)
each_nms_op = each_of(NMS, BATCHED_NMS)
each_op = each_of(ROI_ALIGN, ROI_POOL, MULTILEVEL, NMS, BATCHED_NMS)
