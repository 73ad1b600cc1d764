"""`soft_nms` and its schema, for the suites."""

import torch

from tests.boxes.descriptor_nms import NMS_TYPES, NMS_VALUES, WRONG_FORMAT_CODE, BatchedNms
from tests.support import faults
from tests.support.checks import assert_equal, assert_within, roundoff
from tests.support.descriptors import Schema


class SoftNms(BatchedNms):
    scriptable = False
    exports_to_onnx = False
    greedy_nms = False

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

    def wrong_values(self):
        return NMS_VALUES | {
            "idxs": faults.WRONG_LENGTH | faults.NOT_REAL,
            "method": faults.UNKNOWN_CHOICE,
            "sigma": faults.NOT_ZERO_OR_MORE | {"zero": 0},
            "score_threshold": faults.NOT_ZERO_OR_MORE,
        }

    def wrong_types(self):
        return (
            NMS_TYPES
            | {"idxs": {"list": [0] * 30}, "method": faults.NOT_TEXT}
            | dict.fromkeys(["sigma", "score_threshold"], faults.NOT_A_NUMBER)
        )


SOFT_NMS = SoftNms("soft_nms")


def schema_arguments(device, dtype):
    boxes, scores, idxs = SOFT_NMS.inputs(device, dtype, count=30)
    decay = {"method": 1, "sigma": 0.5, "iou_threshold": 0.3, "score_threshold": 0.01}
    tensors = {"boxes": boxes, "scores": scores, "idxs": idxs}
    return tensors | decay | {"max_output": None, "offset": 0, "box_format": 0}


SCHEMA = Schema(
    "soft_nms",
    schema_arguments,
    {"method": faults.UNKNOWN_CODE | {"next": 2}, "box_format": WRONG_FORMAT_CODE},
)
