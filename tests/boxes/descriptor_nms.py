"""`nms`, `batched_nms` and their schema, for the suites."""

import math

import pytest
import torch

from tests.boxes import reference_nms
from tests.support import faults
from tests.support.descriptors import Descriptor, Schema
from tests.support.inputs import (
    clustered_boxes,
    random_groups,
)

NMS_VALUES = {
    "boxes": faults.WRONG_BOXES | {"five-columns": lambda boxes: boxes[:, [0, 1, 2, 3, 3]]},
    "scores": faults.WRONG_LENGTH | faults.NOT_FLOATING | {"column": lambda s: s[:, None]},
    "iou_threshold": faults.NOT_ZERO_OR_MORE,
    "max_output": {"negative": -1},
    "offset": {"negative": -1, "two": 2, "past-32-bits": 2**32},
    "fmt": faults.UNKNOWN_CHOICE,
}
# Unlike the ops that return scores, these two take integer ones.
RANKING_VALUES = NMS_VALUES | {
    "scores": {label: f for label, f in NMS_VALUES["scores"].items() if label != "integer"}
}
NMS_TYPES = {
    "boxes": faults.NOT_A_TENSOR,
    "scores": faults.NOT_A_TENSOR,
    "iou_threshold": faults.NOT_A_NUMBER,
    "max_output": faults.NOT_AN_INTEGER,
    "offset": faults.NOT_AN_INTEGER | {"none": None},
    "fmt": faults.NOT_TEXT,
}
WRONG_METRIC = faults.UNKNOWN_CHOICE | {"asymmetric": "iof", "rotated": "probiou"}
WRONG_METRIC_CODE = faults.UNKNOWN_CODE | {"asymmetric": 4, "rotated": 3}
# Python converts the other upright formats.
WRONG_FORMAT_CODE = faults.UNKNOWN_CODE | {"xywh": 1, "cxcywh": 2}
WRONG_THRESHOLD = {"negative": -1.0, "nan": math.nan}

each_metric = pytest.mark.parametrize("metric", ["iou", "ios", "diou"])


class Nms(Descriptor):
    """Its tensors are the boxes, the scores and, if it is `grouped`, the groups."""

    reference = reference_nms
    variable_length = True
    scriptable = True
    takes_boxes = True
    greedy_nms = True
    grouped = False

    def tensors(self, device, boxes, scores, groups=3):
        tensors = [boxes, scores]
        if self.grouped:
            tensors.append(random_groups(len(boxes), groups))
        return [tensor.to(device) for tensor in tensors]

    def inputs(self, device, dtype=torch.float32, *, count=300, seed=0):
        boxes, scores = clustered_boxes(count, seed=seed)
        return self.tensors(device, boxes.to(dtype), scores.to(dtype))

    def wrong_values(self):
        return RANKING_VALUES | {"metric": WRONG_METRIC}

    def wrong_types(self):
        return NMS_TYPES | {"metric": faults.NOT_TEXT}


class BatchedNms(Nms):
    grouped = True

    def wrong_values(self):
        return RANKING_VALUES | {"idxs": faults.WRONG_LENGTH | faults.NOT_REAL}

    def wrong_types(self):
        return NMS_TYPES | {"idxs": faults.NOT_A_TENSOR}


NMS = Nms("nms", {"iou_threshold": 0.5})
BATCHED_NMS = BatchedNms("batched_nms", {"iou_threshold": 0.5})


def schema_arguments(device, dtype):
    boxes, scores, idxs = BATCHED_NMS.inputs(device, dtype, count=30)
    settings = {"iou_threshold": 0.5, "max_output": None, "offset": 0, "metric": 0, "box_format": 0}
    return {"boxes": boxes, "scores": scores, "idxs": idxs} | settings


SCHEMA = Schema(
    "nms",
    schema_arguments,
    (
        {
            "boxes": faults.WRONG_BOXES,
            "scores": faults.WRONG_LENGTH | faults.NOT_FLOATING,
            "idxs": faults.WRONG_LENGTH | faults.NOT_REAL,
            "iou_threshold": WRONG_THRESHOLD,
            "max_output": {"negative": -1},
            "offset": {"two": 2},
            "metric": WRONG_METRIC_CODE,
            "box_format": WRONG_FORMAT_CODE,
        }
    ),
)
