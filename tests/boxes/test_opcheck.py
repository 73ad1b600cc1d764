"""The box ops' fake kernels and autograd, over options and types of boxes."""

import pytest
import torch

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
