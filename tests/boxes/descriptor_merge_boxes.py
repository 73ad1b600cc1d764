"""`merge_boxes` and its schema, for the suites."""

import torch

import detection_ops
from tests.boxes import reference_merge_boxes
from tests.boxes.descriptor_nms import (
    NMS_TYPES,
    NMS_VALUES,
    WRONG_METRIC,
    WRONG_METRIC_CODE,
    WRONG_THRESHOLD,
    BatchedNms,
)
from tests.support import faults
from tests.support.checks import assert_equal, assert_within, roundoff
from tests.support.descriptors import Schema

SHARED = ("boxes", "scores", "iou_threshold")


class MergeBoxes(BatchedNms):
    reference = reference_merge_boxes
    scriptable = False
    exports_to_onnx = False
    greedy_nms = False

    def __call__(self, boxes, scores, idxs=None, *, library=detection_ops):
        return library.merge_boxes(boxes, scores, idxs=idxs, **self.options)

    def arguments(self, device, spoiling=None):
        tensors = zip(("boxes", "scores", "idxs"), self.inputs(device, count=30), strict=True)
        return dict(tensors) | {"metric": "iou"} | self.options

    def compare(self, tensors, results, expected):
        (boxes, *rest), (exact, *expected_rest) = results, expected
        assert_equal(rest, expected_rest)
        assert boxes.dtype == (tensors[0].dtype if tensors[0].is_floating_point() else exact.dtype)
        if self.options["method"] == "union":
            return assert_equal(boxes.double(), exact)
        # A few roundings in float64, of offsets as long as a side, and then one to the dtype.
        size = exact.abs().amax(1, keepdim=True).nan_to_num(0, 0)
        allowance = (
            32 * roundoff(torch.float64) * size + 1.001 * roundoff(boxes.dtype) * exact.abs()
        )
        finite = exact.isfinite()
        assert_equal(boxes.double().cpu()[~finite], exact[~finite])
        assert_within(boxes.cpu()[finite], exact[finite], allowance[finite], "corners")

    def wrong_values(self):
        return (
            {name: NMS_VALUES[name] for name in SHARED}
            | {"idxs": faults.WRONG_LENGTH | faults.NOT_REAL}
            | {"metric": WRONG_METRIC, "method": faults.UNKNOWN_CHOICE}
        )

    def wrong_types(self):
        return (
            {name: NMS_TYPES[name] for name in SHARED}
            | {"idxs": {"list": [0] * 30}}
            | dict.fromkeys(["metric", "method"], faults.NOT_TEXT)
        )


MERGE_BOXES = MergeBoxes("merge_boxes", {"iou_threshold": 0.5, "method": "weighted"})


def schema_arguments(device, dtype):
    boxes, scores, idxs = MERGE_BOXES.inputs(device, dtype, count=30)
    settings = {"iou_threshold": 0.5, "metric": 0, "method": 1}
    return {"boxes": boxes, "scores": scores, "idxs": idxs} | settings


SCHEMA = Schema(
    "merge_boxes",
    schema_arguments,
    {
        "iou_threshold": WRONG_THRESHOLD,
        "metric": WRONG_METRIC_CODE,
        "method": faults.UNKNOWN_CODE | {"next": 2},
    },
)
