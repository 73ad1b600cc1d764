"""What every op that takes a format does with it."""

import pytest
import torch
import torchvision

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.boxes.descriptor_soft_nms import SOFT_NMS
from tests.support.checks import assert_equal
from tests.support.operators import each_of

COLUMNS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8, "cxcywha": 5}
LIMITS = {"score_threshold": 0, "iou_threshold": 0.5, "max_detections": 3}
CALLS = {
    "box_iou": lambda boxes, _, fmt: ops.box_iou(boxes, boxes, fmt),
    "box_iou-batched": lambda boxes, _, fmt: ops.box_iou(boxes[None], boxes[None], fmt),
    "nms": lambda boxes, scores, fmt: ops.nms(boxes, scores, 0.5, fmt=fmt),
    "batched_nms": lambda boxes, scores, fmt: ops.batched_nms(boxes, scores, scores, 0.5, fmt=fmt),
    "soft_nms": lambda boxes, scores, fmt: ops.soft_nms(boxes, scores, fmt=fmt),
    "multiclass_nms": lambda boxes, scores, fmt: ops.multiclass_nms(
        boxes[None], scores[None, :, None], box_format=fmt, **LIMITS
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_number_of_columns_is_named_with_the_format(device, name):
    scores = torch.ones(3, device=device)
    for fmt, right in COLUMNS.items():
        for wrong in {4, 5, 6, 8} - {right}:
            message = (
                rf"^{name.split('-')[0]}: boxes1? must .*, {right}\].*'{fmt}'.*got.* {wrong}\]"
            )
            with pytest.raises(ValueError, match=message):
                CALLS[name](torch.ones(3, wrong, device=device), scores, fmt)


@each_of(NMS, BATCHED_NMS, SOFT_NMS)
@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_nms_of_the_other_upright_formats(device, op, fmt):
    boxes, *rest = op.inputs(device)
    written = torchvision.ops.box_convert(boxes.round(), "xyxy", fmt)
    assert_equal(op.but(fmt=fmt)(written, *rest), op(boxes.round(), *rest))


@each_of(NMS, BATCHED_NMS, SOFT_NMS)
def test_a_tensor_of_no_numbers_is_no_boxes_in_any_format(device, op):
    _, *rest = op.inputs(device, count=0)
    for fmt in COLUMNS:
        assert op.but(fmt=fmt).outputs([torch.tensor([], device=device), *rest])[0].shape == (0,)
