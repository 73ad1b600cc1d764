"""The box ops' fake kernels and autograd, over options and types of boxes."""

import pytest
import torch

from tests.boxes.rotated_inputs import rotated_clusters, written_as
from tests.support.inputs import each_dtype
from tests.support.opcheck import opcheck
from tests.support.operators import (
    valid_arguments,
)


@pytest.mark.compile
@pytest.mark.parametrize(
    "changes", [{}, {"idxs": None, "max_output": 3, "offset": 1}], ids=["groups", "limit"]
)
@pytest.mark.parametrize("requires_grad", [False, True], ids=["plain", "requires_grad"])
def test_nms(device, requires_grad, changes):
    arguments = valid_arguments("nms", device) | changes
    arguments["scores"].requires_grad_(requires_grad)
    opcheck("nms", arguments)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("name", "requires_grad"), [("box_iou", True), ("multiclass_nms", True), ("soft_nms", False)]
)
@each_dtype(dtypes=[torch.bfloat16, torch.int32, torch.float64])
def test_box_ops(device, name, requires_grad, dtype):
    arguments = valid_arguments(name, device)
    first, second, *_ = arguments
    arguments[first] = arguments[first].to(dtype).clone()
    arguments[first].requires_grad_(requires_grad and dtype.is_floating_point)
    arguments[second] = arguments[second].clone().requires_grad_(requires_grad)
    opcheck(name, arguments)


@pytest.mark.compile
@pytest.mark.parametrize("name", ["box_iou_rotated", "box_iou_rotated_backward"])
def test_rotated_pairs_of_mixed_types_in_a_batch(device, name):
    arguments = valid_arguments(name, device) | {"paired": True}
    arguments["boxes1"] = arguments["boxes1"][None, :23].bfloat16()
    arguments["boxes2"] = arguments["boxes2"][None].int()
    if "grad" in arguments:
        arguments["grad"] = arguments["grad"][:1]
    opcheck(name, arguments)


@pytest.mark.compile
@pytest.mark.parametrize("name", ["nms", "soft_nms", "multiclass_nms"])
def test_nms_of_rotated_boxes(device, name):
    arguments = valid_arguments(name, device) | {"box_format": 5}
    boxes = rotated_clusters(arguments["boxes"][..., 0].numel())[0]
    shape = *arguments["boxes"].shape[:-1], 8
    arguments["boxes"] = written_as(boxes, "xyxyxyxy").view(shape).to(device)
    opcheck(name, arguments)
