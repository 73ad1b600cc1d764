"""`box_iou` and its schema, for the suites."""

import torch

from tests.boxes import reference_box_iou
from tests.support import faults
from tests.support.checks import assert_within, roundoff
from tests.support.descriptors import Descriptor, Schema
from tests.support.inputs import (
    clustered_boxes,
)

WRONG_SET = faults.NOT_REAL | {
    "one-axis": faults.fewer_axes,
    "fewer-columns": faults.fewer_columns,
    "too-many": faults.too_many_rows,
}


class BoxIou(Descriptor):
    """Its tensors are two sets of boxes."""

    reference = reference_box_iou
    differentiable = 2
    needs_scratch = False
    scriptable = True
    takes_boxes = True

    def inputs(self, device, dtype=torch.float32, *, count=300, seed=0):
        boxes = clustered_boxes(2 * count, per_object=100, seed=seed)[0].to(device, dtype)
        return [boxes[:count], boxes[count:]]

    def compare(self, tensors, results, expected):
        (iou,), (exact,) = results, expected
        wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        assert iou.dtype == (torch.float64 if wide else torch.float32)
        # Three roundings in each of three areas, whose errors the union can triple.
        # DIoU's two terms, each under 1, may cancel.
        magnitude = 1 if self.options.get("metric") == "diou" else exact
        assert_within(iou, exact, 24 * roundoff(iou.dtype) * magnitude, "IoU")

    def wrong_values(self):
        first = WRONG_SET | {"one-axis": torch.flatten}  # one box of four numbers is accepted
        return {
            "boxes1": first,
            "boxes2": WRONG_SET
            | ({"shorter": faults.fewer_rows} if self.options.get("paired") else {}),
            "fmt": faults.UNKNOWN_CHOICE,
            "metric": faults.UNKNOWN_CHOICE
            | {"other-geometry": "diou" if self.rotated else "probiou"},
        }

    def wrong_types(self):
        return {
            "boxes1": faults.NOT_A_TENSOR,
            "boxes2": faults.NOT_A_TENSOR,
            "fmt": faults.NOT_TEXT,
            "metric": faults.NOT_TEXT,
            "paired": faults.NOT_A_FLAG,
        }


class PairedIou(BoxIou):
    form = "paired"


BOX_IOU = BoxIou("box_iou")
PAIRED_IOU = PairedIou("box_iou", {"metric": "diou", "paired": True})


def schema_arguments(device, dtype):
    boxes1, boxes2 = BOX_IOU.inputs(device, dtype, count=30)
    return {"boxes1": boxes1, "boxes2": boxes2, "metric": 0, "paired": False}


SCHEMA = Schema(
    "box_iou",
    schema_arguments,
    dict.fromkeys(["boxes1", "boxes2"], faults.WRONG_BOXES)
    | {"metric": faults.UNKNOWN_CODE | {"rotated": 3, "next": 5}},
    differentiable=("boxes1", "boxes2"),
)
