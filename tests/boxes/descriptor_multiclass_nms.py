"""`multiclass_nms` and its schema, for the suites."""

import math

import torch

from tests.boxes import reference_multiclass_nms
from tests.boxes.descriptor_nms import WRONG_METRIC, WRONG_METRIC_CODE
from tests.support import faults
from tests.support.descriptors import Descriptor, Schema
from tests.support.inputs import (
    dense_head,
)


class MulticlassNms(Descriptor):
    """Its tensors are [B, N, 4] boxes and [B, N, C] scores."""

    reference = reference_multiclass_nms
    differentiable = 2
    takes_boxes = True

    def inputs(self, device, dtype=torch.float32, *, count=300, images=2, classes=5, seed=0):
        return [x.to(device, dtype) for x in dense_head(images, count, classes, seed=seed)]

    def count_axes(self, tensors):
        return [1, 1]

    def sized_inputs(self, device, *, images, shape, count, seed=0):
        return self.inputs(device, images=images, count=count, seed=seed)

    def wrong_values(self):
        return {
            "boxes": faults.NOT_REAL
            | {"one-image": faults.fewer_axes, "five-columns": lambda b: b[..., [0, 1, 2, 3, 3]]},
            "scores": faults.WRONG_LENGTH
            | faults.NOT_FLOATING
            | {
                "fewer-boxes": faults.fewer_columns,
                "too-many": lambda scores: scores[..., :1].expand(-1, -1, 2**27),
            },
            "score_threshold": {"nan": math.nan},
            "iou_threshold": faults.NOT_ZERO_OR_MORE,
            "max_detections": {"negative": -1, "past-32-bits": 2**32 + 2},
            "pre_nms_top_k": {"negative": -1},
            "box_format": faults.UNKNOWN_CHOICE,
            "metric": WRONG_METRIC,
        }

    def wrong_types(self):
        return (
            dict.fromkeys(["boxes", "scores"], faults.NOT_A_TENSOR)
            | dict.fromkeys(["score_threshold", "iou_threshold"], faults.NOT_A_NUMBER)
            | dict.fromkeys(["class_agnostic", "multi_label"], faults.NOT_A_FLAG)
            | dict.fromkeys(["box_format", "metric"], faults.NOT_TEXT)
            | {
                "max_detections": faults.NOT_AN_INTEGER | {"none": None},
                "pre_nms_top_k": faults.NOT_AN_INTEGER,
            }
        )


MULTICLASS_NMS = MulticlassNms(
    "multiclass_nms", {"score_threshold": 0.05, "iou_threshold": 0.5, "max_detections": 400}
)


def schema_arguments(device, dtype):
    boxes, scores = MULTICLASS_NMS.inputs(device, dtype, count=30)
    choices = {"class_agnostic": False, "multi_label": True, "box_format": 0, "metric": 0}
    tensors = {"boxes": boxes, "scores": scores}
    return tensors | MULTICLASS_NMS.options | {"pre_nms_top_k": None} | choices


SCHEMA = Schema(
    "multiclass_nms",
    schema_arguments,
    (
        {
            "boxes": {"other-classes": lambda boxes: boxes[:, :, None].expand(-1, -1, 4, -1)},
            "box_format": faults.UNKNOWN_CODE,
            "metric": WRONG_METRIC_CODE,
        }
    ),
    differentiable=("boxes", "scores"),
)
