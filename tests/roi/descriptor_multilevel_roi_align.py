"""`multilevel_roi_align`, for the suites. Its schemas are `roi_align`'s."""

import math

import torch

import detection_ops
from tests.roi import reference_multilevel
from tests.roi.faults import (
    RATIO_VALUES,
    ROI_TYPES,
    ROI_VALUES,
    SAMPLING_TYPES,
    SCALE_VALUES,
)
from tests.roi.roi_op import RoiOp
from tests.support import faults
from tests.support.faults import each_item, last


class Multilevel(RoiOp):
    reference = reference_multilevel

    def __call__(self, *tensors, library=detection_ops):
        *maps, boxes = tensors
        function = library.multilevel_roi_align
        return function(maps, boxes, self.size, list(self.scales), **self.options)

    def arguments(self, device, spoiling=None):
        *maps, rois = self.inputs(device, count=6)
        pyramid = {"features": maps, "boxes": rois, "spatial_scales": list(self.scales)}
        levels = torch.arange(6, device=device) % 3 if spoiling == "levels" else None
        return (
            pyramid
            | self.options
            | {"levels": levels, "aligned": False, "output_size": 2, "fmt": "xyxy"}
        )

    def tensor_faults(self, label, spoil):
        pyramid = {"features": each_item(last, {label: spoil}), "levels": {label: spoil}}
        return super().tensor_faults(label, spoil) | pyramid

    def wrong_values(self):
        return (
            ROI_VALUES
            | RATIO_VALUES
            | {
                "features": each_item(last, faults.WRONG_MAPS)
                | {
                    "empty": [],
                    "fewer-images": last(faults.fewer_rows),
                    "fewer-channels": last(faults.fewer_columns),
                    "too-many": lambda maps: maps[:1] * 17,
                },
                "spatial_scales": each_item(last, SCALE_VALUES)
                | {"shorter": [0.5, 0.25], "longer": [0.5] * 40, "increasing": [0.125, 0.25, 0.5]},
                "levels": faults.WRONG_LENGTH | {"floating": faults.to(torch.float32)},
                "canonical_scale": faults.NOT_POSITIVE_AND_FINITE,
                "canonical_level": {"nan": math.nan},
                "fmt": {"unknown": "obb"},
            }
        )

    def wrong_types(self):
        return (
            ROI_TYPES
            | SAMPLING_TYPES
            | {
                "features": each_item(last, faults.NOT_A_TENSOR)
                | {"one-tensor": lambda maps: maps[0], "dict": lambda maps: dict(enumerate(maps))},
                "spatial_scales": each_item(last, faults.NOT_A_NUMBER) | {"one-number": 0.5},
                "levels": {"list": [0] * 6},
                "canonical_scale": faults.NOT_A_NUMBER,
                "canonical_level": faults.NOT_A_NUMBER,
                "fmt": {"number": 3},
            }
        )


# Its levels change at sides 16 and 32, so the default ROIs use all three.
MULTILEVEL = Multilevel(
    "multilevel_roi_align",
    scales=(0.5, 0.25, 0.125),
    options={"sampling_ratio": 2, "canonical_scale": 16, "canonical_level": 2},
)
