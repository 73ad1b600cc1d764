"""The schemas of the decoding ops, for the suites. They have no public function."""

import torch

from tests.support.descriptors import Schema
from tests.support.inputs import (
    clustered_boxes,
    noise,
)


def coding():
    """The arguments that both end with, for two images."""
    limits = {"max_growth": 4.0, "least_side": 0.01, "widen_exp": False}
    return {"image_sizes": [32, 48, 30, 40], "weights": [10.0, 10.0, 5.0, 5.0]} | limits


def proposal_arguments(device, dtype):
    """4 anchors from each of 2 levels."""
    boxes = clustered_boxes(8)[0].to(device, dtype)
    return {
        "scores": noise(2, 8, dtype=dtype, device=device),
        "chosen": [torch.arange(8, device=device).view(2, 4)] * 2,
        "deltas": [noise(2, 12, *size, dtype=dtype, device=device) for size in [(4, 6), (2, 3)]],
        "cell_anchors": [boxes[:3], boxes[3:6]],
        "strides": [8, 8, 16, 16],
        "least_score": -9.0,
    } | coding()


def detection_arguments(device, dtype):
    """5 and 3 proposals in 3 classes."""
    return {
        "scores": noise(8, 3, dtype=dtype, device=device),
        "deltas": noise(8, 12, dtype=dtype, device=device),
        "proposals": [*clustered_boxes(8)[0].to(device, dtype).split(5)],
    } | coding()


PROPOSALS = Schema("_decode_proposals", proposal_arguments)
DETECTIONS = Schema("_decode_detections", detection_arguments)
