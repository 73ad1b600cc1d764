"""Types mix freely, results are rounded once, and autocast changes nothing."""

import torch

from tests.support.checks import assert_same_bits
from tests.support.inputs import FLOATS, each_dtype, split_by_image
from tests.support.modes import changed
from tests.support.operators import each_box_op, each_op, each_op_with, each_roi_op

HALVES = [torch.float16, torch.bfloat16]


@each_op
@each_dtype()
def test_every_floating_type_gives_the_references_results(device, op, dtype):
    op.check(op.inputs(device, dtype))


@each_roi_op
@each_dtype()
@each_dtype("box_dtype", [*HALVES, torch.float64, torch.int16, torch.int32, torch.int64])
def test_features_and_rois_mix(device, op, dtype, box_dtype):
    *maps, rois = op.inputs(device, dtype, count=12)
    op.check([*maps, rois.to(box_dtype)])


@each_box_op
@each_dtype("box_dtype", [*FLOATS, torch.int32])
@each_dtype("score_dtype")
def test_boxes_and_scores_mix(device, op, box_dtype, score_dtype):
    boxes, scores, *groups = op.inputs(device)
    op.check([boxes.to(box_dtype), scores.to(score_dtype), *groups])


@each_roi_op
def test_a_list_of_boxes_may_mix_types(device, op):
    *maps, rois = op.inputs(device)
    (first, second), rois = split_by_image(rois.round(), 2)
    assert_same_bits(op.results([*maps, [first.half(), second.long()]]), op.results([*maps, rois]))


@each_roi_op
def test_a_list_of_half_boxes_keeps_its_image_indices(device, op):
    # bfloat16 cannot hold 257, so the index must not pass through the boxes' type.
    *maps, _ = op.inputs(device, images=260, channels=1, shape=(4, 4))
    box = op.rows([[0, 0, 0, 6, 6]], device)[:, 1:].bfloat16().float()
    rois = torch.cat([torch.arange(260, device=device)[:, None], box.expand(260, -1)], 1)
    assert_same_bits(op(*maps, [box.bfloat16()] * 260), op(*maps, rois))


@each_roi_op
@each_dtype(dtypes=HALVES)
def test_half_results_are_the_float32_results_rounded(device, op, dtype):
    *maps, rois = tensors = op.inputs(device, dtype, channels=40)
    grad = op.upstream(tensors)
    wide = op.results([*(feature.float() for feature in maps), rois], grad.float())
    assert_same_bits(op.results(tensors, grad), [result.to(dtype) for result in wide])


@each_roi_op
@each_dtype()
def test_features_near_the_largest_value(device, op, dtype):
    *maps, rois = op.inputs(device, dtype, channels=9)
    op.check([*(feature * (torch.finfo(dtype).max / 8) for feature in maps), rois])


@each_roi_op
def test_subnormal_float16_features(device, op):
    *maps, rois = op.inputs(device, torch.float16, channels=9)
    op.check([*(feature * 2**-17 for feature in maps), rois])


@each_op_with(multiplies_matrices=False)
@each_dtype("autocast_dtype", HALVES)
@each_dtype(dtypes=[*HALVES, torch.float32])
def test_autocast_changes_nothing(device, op, dtype, autocast_dtype):
    tensors = op.inputs(device, dtype)
    with torch.autocast(device, autocast_dtype):
        results = op.results(tensors)
    assert_same_bits(results, op.results(tensors))


@each_op
def test_the_default_dtype_changes_nothing(device, op):
    tensors = op.inputs(device)
    expected = op(*tensors)
    with changed(torch.get_default_dtype, torch.set_default_dtype, torch.bfloat16):
        assert_same_bits(op(*tensors), expected)
