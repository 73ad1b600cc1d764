"""`box_iou` of rotated boxes, and its two schemas, for the suites."""

import pytest
import torch

from tests.boxes.descriptor_box_iou import BoxIou
from tests.boxes.rotated_inputs import rotated_clusters, written_as
from tests.support import faults
from tests.support.checks import assert_within, roundoff
from tests.support.descriptors import Schema
from tests.support.inputs import each_dtype

# The contract's, by the result's type.
TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}

METRICS = ("iou", "ios", "iof", "probiou")

each_iou_metric = pytest.mark.parametrize("metric", METRICS)
each_precision = each_dtype(dtypes=list(TOLERANCE))


class PairedRotatedIou(BoxIou):
    form = "rotated-paired"
    rotated = True
    backward_kernel = True
    second_derivative = False
    exports_to_onnx = False

    def inputs(self, device, dtype=torch.float32, *, count=100, seed=0):
        boxes = self.crowd(2 * count, device, dtype, seed)
        return [boxes[:count], boxes[count:]]

    def crowd(self, count, device, dtype, seed):
        """Around one object, or around several if there are over 200."""
        boxes = rotated_clusters(count, per_object=max(201, count // 3), seed=seed)[0]
        return written_as(boxes, self.options["fmt"], dtype).to(device)

    def differentiated(self, tensors):
        return 2 if all(tensor.is_floating_point() for tensor in tensors) else 0

    def compare(self, tensors, results, expected):
        (iou, *gradients), (exact, *exact_gradients) = results, expected
        wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        assert iou.dtype == (torch.float64 if wide else torch.float32)
        assert_within(iou, exact, TOLERANCE[iou.dtype], "IoU")
        for boxes, gradient, exact in zip(tensors, gradients, exact_gradients, strict=False):
            assert gradient.dtype == boxes.dtype
            # It is computed in float64, and rounded once.
            subnormal = torch.finfo(boxes.dtype).smallest_normal
            rounding = roundoff(boxes.dtype) * exact.abs().clamp(min=subnormal)
            assert_within(gradient, exact, TOLERANCE[torch.float64] + rounding, "gradient")


class RotatedIou(PairedRotatedIou):
    """`count` boxes against a few, as every pair has a gradient to compute."""

    form = "rotated"
    needs_scratch = True

    def inputs(self, device, dtype=torch.float32, *, count=30, seed=0):
        boxes = self.crowd(count + 23, device, dtype, seed)
        return [boxes[:count], boxes[count:]]

    def count_axes(self, tensors):
        return [0, None]


ROTATED_IOU = RotatedIou("box_iou", {"fmt": "cxcywhr"})
PAIRED_ROTATED_IOU = PairedRotatedIou("box_iou", {"fmt": "cxcywha", "paired": True})


def forward_arguments(device, dtype):
    boxes1, boxes2 = ROTATED_IOU.inputs(device, dtype)
    return {"boxes1": boxes1, "boxes2": boxes2, "metric": 0, "paired": False, "box_format": 3}


def backward_arguments(device, dtype):
    grad = ROTATED_IOU.upstream(ROTATED_IOU.inputs(device, dtype))
    return {"grad": grad} | forward_arguments(device, dtype) | {"by_second": True}


SHARED_FAULTS = dict.fromkeys(["boxes1", "boxes2"], faults.WRONG_BOXES) | {
    "metric": faults.UNKNOWN_CODE | {"upright": 2, "next": 5},
    "box_format": faults.UNKNOWN_CODE | {"upright": 0, "of-other-length": 5},
    "paired": {"of-unequal-sets": True},
}
WRONG_GRAD = faults.WRONG_LENGTH | faults.NOT_FLOATING | {"transposed": torch.t}

FORWARD = Schema(
    "box_iou_rotated", forward_arguments, SHARED_FAULTS, differentiable=("boxes1", "boxes2")
)
BACKWARD = Schema(
    "box_iou_rotated_backward", backward_arguments, SHARED_FAULTS | {"grad": WRONG_GRAD}
)
