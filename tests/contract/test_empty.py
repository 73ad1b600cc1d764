"""Empty input gives an empty result, and a zero gradient that is still in the graph."""

import pytest
import torch

from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, each_layout, split_by_image
from tests.support.modes import deterministic
from tests.support.operators import (
    each_op,
    each_roi_op,
    each_variable_length_op,
)


def assert_all_zero(op, maps, boxes, rows):
    with deterministic():
        output, *gradients = op.results([*maps, boxes])
    assert output.device == maps[0].device
    assert_equal(output, maps[0].new_zeros(rows, maps[0].shape[1], *op.size))
    assert_equal(gradients, [torch.zeros_like(feature) for feature in maps])


@each_op
def test_a_count_of_zero(device, op):
    with deterministic():
        op.check(op.inputs(device, count=0))


@each_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize("form", ["tensor", "empty-list", "list-of-empties"])
def test_no_boxes(device, op, form, dtype, layout):
    *maps, rois = op.inputs(device, dtype, layout, count=0)
    boxes = {"tensor": rois, "empty-list": [], "list-of-empties": [rois[:, 1:]] * 2}[form]
    assert_all_zero(op, maps, boxes, rows=0)


@each_roi_op
@each_layout()
def test_no_images(device, op, layout):
    *maps, rois = op.inputs(device, layout=layout, images=0, count=3)
    assert_all_zero(op, maps, rois[:0], rows=0)
    assert_all_zero(op, maps, [], rows=0)
    rois[:, 0] = -1
    assert_all_zero(op, maps, rois, rows=3)


@each_roi_op
@each_layout()
def test_no_channels(device, op, layout):
    *maps, rois = op.inputs(device, layout=layout, channels=0)
    assert_all_zero(op, maps, rois, rows=len(rois))


@each_roi_op
@each_layout()
@pytest.mark.parametrize("shape", [(0, 9), (9, 0), (0, 0)], ids=str)
def test_no_pixels(device, op, shape, layout):
    op = op.but(size=(14, 14))
    *maps, _ = op.inputs(device, layout=layout, channels=32, shape=shape)
    rois = op.inputs(device, count=48)[-1]
    assert_all_zero(op, maps, rois, rows=len(rois))


@each_roi_op
def test_images_without_boxes(device, op):
    *maps, rois = op.inputs(device, images=4)
    boxes, rois = split_by_image(rois[rois[:, 0] % 2 == 1], 4)
    assert_same_bits(op.results([*maps, boxes]), op.check([*maps, rois]))


@each_variable_length_op
@pytest.mark.parametrize("options", [{}, {"max_output": 5, "offset": 1}], ids=["plain", "options"])
def test_nothing_to_suppress(device, op, options):
    results = op.where_taken(**options).check(op.inputs(device, count=0))
    assert all(len(result) == 0 for result in results)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("missing", ["images", "count", "classes"])
def test_nothing_to_detect(device, missing, multi_label):
    op = MULTICLASS_NMS.but(multi_label=multi_label)
    tensors = [tensor.requires_grad_() for tensor in op.inputs(device, **{missing: 0})]
    boxes, scores, *_, counts = op.check(tensors)
    assert not counts.any()
    gradients = torch.autograd.grad(boxes.sum() + scores.sum(), tensors)
    assert_equal(gradients, [torch.zeros_like(tensor) for tensor in tensors])


@pytest.mark.parametrize(("rows", "columns"), [(0, 5), (5, 0), (0, 0)])
def test_no_pairs(device, rows, columns):
    first, second = (tensor.requires_grad_() for tensor in BOX_IOU.inputs(device))
    (iou,) = BOX_IOU.check([first[:rows], second[:columns]])
    assert_equal(torch.autograd.grad(iou.sum(), [first, second]), [torch.zeros_like(first)] * 2)
