"""`roi_align_rotated` and its schemas, for the suites."""

import torch

from tests.roi import descriptor_roi_align as upright
from tests.roi import reference_rotated
from tests.roi.descriptor_roi_align import RoiAlign
from tests.support.descriptors import Schema
from tests.support.inputs import NCHW, seeded


def turned(boxes, seed=0):
    """Rows that end in xyxy, as cxcywhr at any angle."""
    rest, low, high = boxes.split([boxes.shape[1] - 4, 2, 2], 1)
    angles = 720 * torch.rand(len(boxes), 1, generator=seeded(seed)) - 360
    return torch.cat([rest, (low + high) / 2, high - low, angles.to(boxes.device)], 1)


class RoiAlignRotated(RoiAlign):
    reference = reference_rotated
    rotated = True
    scriptable = False
    exports_to_onnx = False

    def inputs(self, *arguments, seed=0, **sizes):
        *maps, rois = super().inputs(*arguments, seed=seed, **sizes)
        return [*maps, turned(rois, seed)]

    def rows(self, values, device="cpu"):
        return turned(super().rows(values, device))

    def arguments(self, device, spoiling=None):
        return super().arguments(device) | {"fmt": "cxcywhr"}

    def wrong_values(self):
        return super().wrong_values() | {"fmt": {"upright": "xyxy", "unknown": "obb"}}

    def wrong_types(self):
        return super().wrong_types() | {"fmt": {"number": 3, "none": None}}


ROI_ALIGN_ROTATED = RoiAlignRotated("roi_align_rotated", {"sampling_ratio": -1, "aligned": True})


def rotated_schema(name, schema):
    def arguments(device, dtype, layout=NCHW, per_image=False):
        call = schema.arguments(device, dtype, layout, per_image)
        return call | {"boxes": [turned(boxes) for boxes in call["boxes"]], "box_format": 3}

    formats = {"box_format": {"upright": 0, "negative": -1, "unknown": 7}}
    return Schema(name, arguments, schema.faults | formats, schema.differentiable)


FORWARD = rotated_schema("roi_align_rotated", upright.FORWARD)
BACKWARD = rotated_schema("roi_align_rotated_backward", upright.BACKWARD)
