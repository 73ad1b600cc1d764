"""Faults in the arguments that several ROI ops take."""

import torch

from tests.support import faults
from tests.support.faults import each_item, first

# Of the public functions.
ROI_VALUES = {
    "boxes": faults.WRONG_BOXES
    | {
        "five-columns-in-a-list": lambda rois: [rois[:, 1:], rois],
        "one-axis-in-a-list": lambda rois: [rois[0, 1:]],
    },
    "output_size": faults.WRONG_SIDE
    | {"past-64-bits": 2**70, "zero-width": (2, 0), "no-sides": (), "three-sides": (2, 2, 2)},
}
SCALE_VALUES = faults.NOT_POSITIVE_AND_FINITE | {"past-float64": 10**400}
SINGLE_LEVEL_VALUES = ROI_VALUES | {"input": faults.WRONG_MAPS, "spatial_scale": SCALE_VALUES}
RATIO_VALUES = {"sampling_ratio": {"past-32-bits": 2**32 + 2, "past-64-bits": 2**70}}
ROI_TYPES = {
    "boxes": faults.NOT_A_TENSOR | {"nested-lists": lambda rois: rois.tolist()},
    "output_size": faults.NOT_AN_INTEGER | {"none": None, "fractions": (2.5, 2.5)},
}
SINGLE_LEVEL_TYPES = ROI_TYPES | {
    "input": faults.NOT_A_TENSOR,
    "spatial_scale": faults.NOT_A_NUMBER,
}
SAMPLING_TYPES = {
    "sampling_ratio": faults.NOT_AN_INTEGER | {"none": None},
    "aligned": faults.NOT_A_FLAG,
}

# Of the schemas.
WRONG_GRAD = faults.WRONG_MAPS | {"fewer-rows": faults.fewer_rows}
WRONG_ARGMAX = faults.WRONG_LENGTH | {
    "fewer-channels": faults.fewer_columns,
    "int64": faults.to(torch.int64),
    "int8": faults.to(torch.int8),
    "floating": faults.to(torch.float32),
}
BOXES = {
    "boxes": each_item(first, faults.WRONG_BOXES) | {"none": [], "two": lambda boxes: boxes * 2},
    "per_image": {"five-columns": True},
}
BINS = {"height": faults.WRONG_SIDE, "width": faults.WRONG_SIDE}
SCALE = {"spatial_scale": faults.NOT_POSITIVE_AND_FINITE}
