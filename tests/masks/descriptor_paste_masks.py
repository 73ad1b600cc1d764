"""`paste_masks` and its schema, for the suites."""

import math

import torch

from tests.masks import reference_paste_masks
from tests.support import faults
from tests.support.checks import assert_within, roundoff
from tests.support.descriptors import Descriptor, Schema
from tests.support.inputs import (
    noise,
    random_rois,
)


class PasteMasks(Descriptor):
    """Its tensors are the masks and their boxes."""

    reference = reference_paste_masks
    differentiable = 1
    exports_to_onnx = False

    def inputs(self, device, dtype=torch.float32, *, count=30, cells=(7, 6), seed=0):
        masks = noise(count, 1, *cells, seed=seed).sigmoid().to(device, dtype)
        boxes = random_rois(count, 1, self.options["image_size"], seed)[:, 1:]
        return [masks, boxes.contiguous().to(device)]

    def tiny_inputs(self, device):
        return self.inputs(device, torch.float64, count=2, cells=(3, 2))

    def compare(self, tensors, results, expected):
        (images,), (exact,), masks = results, expected, tensors[0]
        assert images.dtype == masks.dtype
        # Cells are from 0 to 1. A position among them has three roundings, on each of two axes.
        unit = roundoff(torch.promote_types(masks.dtype, torch.float32))
        before = unit * (3 * (sum(masks.shape[-2:]) + 4) + 8)
        assert_within(images, exact, before + roundoff(masks.dtype) * (exact + before), "pixels")

    def wrong_values(self):
        shapes = {
            "matrix": lambda masks: masks[:, 0, 0],
            "channels": lambda masks: masks.expand(-1, 2, -1, -1),
            "no-cells": lambda masks: masks[..., :0],
        }
        return {
            "masks": faults.NOT_FLOATING | shapes,
            "boxes": faults.WRONG_BOXES | {"fewer": faults.fewer_rows},
            "image_size": {"negative": (4, -1), "vast": 2**31, "three": (1, 2, 3)},
            "threshold": {"nan": math.nan},
        }

    def wrong_types(self):
        return {
            "masks": faults.NOT_A_TENSOR,
            "boxes": faults.NOT_A_TENSOR,
            "image_size": {"float": 2.5},
            "threshold": {"text": "0.5"},
        }


PASTE_MASKS = PasteMasks("paste_masks", {"image_size": (19, 23)})


def schema_arguments(device, dtype):
    masks, boxes = PASTE_MASKS.inputs(device, dtype, count=6)
    return {"masks": masks, "boxes": boxes, "height": 19, "width": 23, "threshold": None}


SCHEMA = Schema("paste_masks", schema_arguments, differentiable=("masks",))
