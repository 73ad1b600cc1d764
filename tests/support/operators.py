"""One description per op, so that a test can be written once for all of them.

Every op here has `inputs(device, ...)`, which returns a list of tensors; `results(tensors)`,
which returns the outputs and then the gradients of the first `differentiated(tensors)`; and
`check(tensors)`, which compares those with the reference and returns them.
"""

import dataclasses
import math

import pytest
import torch

import detection_ops
from tests import reference
from tests.support.checks import assert_equal, assert_within, rounding_allowance, roundoff
from tests.support.inputs import (
    NCHW,
    clustered_boxes,
    dense_head,
    noise,
    random_groups,
    random_rois,
)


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

    def differentiated(self, tensors):
        return len(tensors) - 1

    def box_axes(self, tensors):
        """For each tensor, the axis that counts boxes."""
        return [None] * (len(tensors) - 1) + [0]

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
class BoxOp:
    """What the ops on boxes alone have in common. The reference's results are the exact ones."""

    name: str
    options: dict = dataclasses.field(default_factory=dict)

    def but(self, **options):
        return type(self)(self.name, self.options | options)

    def __call__(self, *tensors, library=detection_ops):
        return getattr(library, self.name)(*tensors, **self.options)

    def differentiated(self, tensors):
        return 0

    def box_axes(self, tensors):
        return [0] * len(tensors)

    def results(self, tensors, library=detection_ops):
        results = self(*tensors, library=library)
        return [results] if isinstance(results, torch.Tensor) else list(results)

    def check(self, tensors):
        results = self.results(tensors)
        assert all(result.device == tensors[0].device for result in results)
        self.compare(tensors, results, self.results(tensors, reference))
        return results

    def compare(self, tensors, results, expected):
        assert_equal(results, expected)


class NmsOp(BoxOp):
    """Its tensors are the boxes, the scores and, but for `nms`, the groups."""

    def tensors(self, device, boxes, scores, groups=3):
        tensors = [boxes, scores]
        if self.name != "nms":
            tensors.append(random_groups(len(boxes), groups))
        return [tensor.to(device) for tensor in tensors]

    def inputs(self, device, dtype=torch.float32, *, count=300, seed=0):
        boxes, scores = clustered_boxes(count, seed=seed)
        return self.tensors(device, boxes.to(dtype), scores.to(dtype))


class SoftNmsOp(NmsOp):
    def compare(self, tensors, results, expected):
        (kept, scores), (expected_kept, exact) = results, expected
        assert_equal(kept, expected_kept)
        assert scores.dtype == tensors[1].dtype
        if self.options.get("method") == "linear":
            assert_equal(scores, exact.to(scores.dtype))
            return
        # Each exp may be off by two places in the kernel and in the reference, with a product each.
        # The products are few: the weights of more would take a score below the threshold.
        before = 64 * roundoff(exact.dtype) * exact.double()
        subnormal = torch.finfo(scores.dtype).smallest_normal
        allowance = before + roundoff(scores.dtype) * exact.double().clamp(min=subnormal)
        assert_within(scores, exact, allowance, "scores")


class MulticlassOp(BoxOp):
    """Its tensors are [B, N, 4] boxes and [B, N, C] scores."""

    def inputs(self, device, dtype=torch.float32, *, count=300, images=2, classes=5, seed=0):
        return [x.to(device, dtype) for x in dense_head(images, count, classes, seed=seed)]

    def box_axes(self, tensors):
        return [1, 1]


class BoxIouOp(BoxOp):
    """Its tensors are two sets of boxes."""

    def inputs(self, device, dtype=torch.float32, *, count=300, seed=0):
        boxes = clustered_boxes(2 * count, per_object=100, seed=seed)[0].to(device, dtype)
        return [boxes[:count], boxes[count:]]

    def compare(self, tensors, results, expected):
        (iou,), (exact,) = results, expected
        wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        assert iou.dtype == (torch.float64 if wide else torch.float32)
        # Three roundings in each of three areas, whose errors the union can triple.
        assert_within(iou, exact, 24 * roundoff(iou.dtype) * exact, "IoU")


class PasteOp(BoxOp):
    """Its tensors are the masks and their boxes."""

    def inputs(self, device, dtype=torch.float32, *, count=30, cells=(7, 6), seed=0):
        masks = noise(count, 1, *cells, seed=seed).sigmoid().to(device, dtype)
        boxes = random_rois(count, 1, self.options["image_size"], seed)[:, 1:]
        return [masks, boxes.contiguous().to(device)]

    def compare(self, tensors, results, expected):
        (images,), (exact,), masks = results, expected, tensors[0]
        assert images.dtype == masks.dtype
        # Cells are from 0 to 1. A position among them has three roundings, on each of two axes.
        unit = roundoff(torch.promote_types(masks.dtype, torch.float32))
        before = unit * (3 * (sum(masks.shape[-2:]) + 4) + 8)
        assert_within(images, exact, before + roundoff(masks.dtype) * (exact + before), "pixels")


ROI_ALIGN = RoiOp("roi_align", options={"sampling_ratio": -1, "aligned": True})
ROI_POOL = RoiOp("roi_pool")
# Its levels change at sides 16 and 32, so the default ROIs use all three.
MULTILEVEL = RoiOp(
    "multilevel_roi_align",
    scales=(0.5, 0.25, 0.125),
    options={"sampling_ratio": 2, "canonical_scale": 16, "canonical_level": 2},
)
NMS = NmsOp("nms", {"iou_threshold": 0.5})
BATCHED_NMS = NmsOp("batched_nms", {"iou_threshold": 0.5})
SOFT_NMS = SoftNmsOp("soft_nms")
MULTICLASS_NMS = MulticlassOp(
    "multiclass_nms", {"score_threshold": 0.05, "iou_threshold": 0.5, "max_detections": 400}
)
BOX_IOU = BoxIouOp("box_iou")
PASTE_MASKS = PasteOp("paste_masks", {"image_size": (19, 23)})
BOX_OPS = NMS, BATCHED_NMS, SOFT_NMS, MULTICLASS_NMS, BOX_IOU


def each_of(*ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


each_align_op = each_of(ROI_ALIGN, MULTILEVEL)
each_roi_op = each_of(ROI_ALIGN, ROI_POOL, MULTILEVEL)
each_nms_op = each_of(NMS, BATCHED_NMS)
each_variable_length_op = each_of(NMS, BATCHED_NMS, SOFT_NMS)
each_fixed_shape_box_op = each_of(MULTICLASS_NMS, BOX_IOU)
each_box_op = each_of(*BOX_OPS)
each_op = each_of(ROI_ALIGN, ROI_POOL, MULTILEVEL, *BOX_OPS, PASTE_MASKS)
each_metric = pytest.mark.parametrize("metric", ["iou", "ios", "diou"])
