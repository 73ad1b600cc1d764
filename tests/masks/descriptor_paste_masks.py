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
    backward_kernel = True
    exports_to_onnx = False

    def inputs(self, device, dtype=torch.float32, *, count=30, cells=(7, 6), seed=0):
        masks = noise(count, 1, *cells, seed=seed).sigmoid().to(device, dtype)
        boxes = random_rois(count, 1, self.options["image_size"], seed)[:, 1:]
        return [masks, boxes.contiguous().to(device)]

    def tiny_inputs(self, device):
        return self.inputs(device, torch.float64, count=2, cells=(3, 2))

    def differentiated(self, tensors):
        return int(self.options.get("threshold") is None)

    def compare(self, tensors, results, expected):
        (images, gradient), (exact, exact_gradient), masks = results, expected, tensors[0]
        assert images.dtype == masks.dtype
        # Cells are from 0 to 1. A position among them has three roundings, on each of two axes.
        unit = roundoff(torch.promote_types(masks.dtype, torch.float32))
        before = unit * (3 * (sum(masks.shape[-2:]) + 4) + 8)
        assert_within(images, exact, before + roundoff(masks.dtype) * (exact + before), "pixels")
        # Each pixel that a cell's weight reaches, or nearly does, adds that error times its grad.
        grad = self.upstream(tensors).cpu().double().abs()
        reach = self.reference_results(tensors, grad)[1]
        reach = 16 * torch.nn.functional.max_pool2d(reach, 3, 1, 1) + grad.amax((-2, -1), True)
        allowance = before * reach + roundoff(masks.dtype) * (exact_gradient.abs() + before * reach)
        subnormal = torch.finfo(masks.dtype).tiny * roundoff(masks.dtype)
        assert gradient.dtype == masks.dtype
        assert_within(gradient, exact_gradient, allowance + subnormal, "gradient")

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
            "aligned": {"text": "yes"},
        }


PASTE_MASKS = PasteMasks("paste_masks", {"image_size": (19, 23)})


def schema_arguments(device, dtype):
    masks, boxes = PASTE_MASKS.inputs(device, dtype, count=6)
    settings = {"height": 19, "width": 23, "threshold": None, "aligned": True}
    return {"masks": masks, "boxes": boxes} | settings


def backward_arguments(device, dtype):
    tensors = PASTE_MASKS.inputs(device, dtype, count=6)
    settings = {"height": 7, "width": 6, "aligned": False}
    return {"grad": PASTE_MASKS.upstream(tensors), "boxes": tensors[1]} | settings


SCHEMA = Schema("paste_masks", schema_arguments, differentiable=("masks",))
BACKWARD = Schema(
    "paste_masks_backward",
    backward_arguments,
    {"grad": faults.WRONG_RANK | faults.NOT_FLOATING, "boxes": {"fewer": faults.fewer_rows}}
    | dict.fromkeys(["height", "width"], faults.WRONG_SIZE),
    differentiable=("grad",),
)
