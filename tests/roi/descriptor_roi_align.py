"""`roi_align` and its schemas, for the suites."""

import math

import torch

from tests.roi import descriptor_roi_pool as pool
from tests.roi import reference_single_level
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.faults import (
    BINS,
    BOXES,
    RATIO_VALUES,
    SAMPLING_TYPES,
    SCALE,
    SINGLE_LEVEL_TYPES,
    SINGLE_LEVEL_VALUES,
    WRONG_GRAD,
)
from tests.roi.roi_op import RoiOp, schema_problem
from tests.support import faults
from tests.support.descriptors import Schema
from tests.support.faults import each_item, first, last
from tests.support.inputs import (
    NCHW,
    NHWC,
)


class RoiAlign(RoiOp):
    reference = reference_single_level

    def arguments(self, device, spoiling=None):
        return super().arguments(device) | {"sampling_ratio": 2, "aligned": False}

    def wrong_values(self):
        return SINGLE_LEVEL_VALUES | RATIO_VALUES

    def wrong_types(self):
        return SINGLE_LEVEL_TYPES | SAMPLING_TYPES


ROI_ALIGN = RoiAlign("roi_align", {"sampling_ratio": -1, "aligned": True})


def sampling(boxes, per_image):
    return {
        "boxes": boxes,
        "levels": None,
        "per_image": per_image,
        "spatial_scales": list(MULTILEVEL.scales),
        "sampling_ratio": 2,
        "aligned": False,
        "canonical_scale": 16.0,
        "canonical_level": 2.0,
    }


def forward_arguments(device, dtype, layout=NCHW, per_image=False):
    maps, boxes, bins, _ = schema_problem(MULTILEVEL, device, dtype, layout, per_image)
    return {"features": maps} | bins | sampling(boxes, per_image)


def backward_arguments(device, dtype, layout=NCHW, per_image=False):
    maps, boxes, _, grad = schema_problem(MULTILEVEL, device, dtype, layout, per_image)
    return {
        "grad": grad,
        "batch_size": 2,
        "heights": [feature.shape[2] for feature in maps],
        "widths": [feature.shape[3] for feature in maps],
        "channels_last": [int(layout == NHWC)] * len(maps),
    } | sampling(boxes, per_image)


SAMPLING = BOXES | {
    "levels": {"empty": torch.zeros(0, dtype=torch.int64)},
    "spatial_scales": each_item(first, faults.NOT_POSITIVE_AND_FINITE)
    | {"empty": [], "longer": [0.5] * 40},
    "sampling_ratio": {"past-32-bits": 2**32 + 2},
    "canonical_scale": faults.NOT_POSITIVE_AND_FINITE | {"none": None},
    "canonical_level": {"nan": math.nan, "inf": math.inf},
}
SIZE_LIST = each_item(last, faults.WRONG_SIZE) | {"empty": [], "shorter": [4], "longer": [4] * 40}

FORWARD = Schema(
    "roi_align",
    forward_arguments,
    (
        SAMPLING
        | BINS
        | {
            "features": each_item(last, faults.WRONG_MAPS)
            | {
                "empty": [],
                "too-many": lambda maps: maps * 6,
                "fewer-images": last(faults.fewer_rows),
                "fewer-channels": last(faults.fewer_columns),
                "mixed-dtypes": last(faults.to(torch.float16)),
            }
        }
    ),
    differentiable=("features",),
)
BACKWARD = Schema(
    "roi_align_backward",
    backward_arguments,
    (
        SAMPLING
        | {
            "grad": WRONG_GRAD | {"no-bins": lambda grad: grad[:, :, :0]},
            "batch_size": faults.WRONG_SIZE,
            "heights": SIZE_LIST,
            "widths": SIZE_LIST,
            "channels_last": {"shorter": [0]},
        }
    ),
    differentiable=("grad",),
)
ANY_BACKWARD = Schema("_roi_align_any_backward", backward_arguments, fast_path=True)
ONE = pool.one_map_schema(
    "_roi_align_one",
    pool.forward_arguments,
    BINS | SCALE | {"input": faults.WRONG_MAPS, "boxes": faults.WRONG_BOXES},
)
ONE_BACKWARD = pool.one_map_schema(
    "_roi_align_one_backward",
    pool.backward_arguments,
    {"grad": WRONG_GRAD, "height": faults.WRONG_SIZE},
)
