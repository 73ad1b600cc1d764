"""CPU against CUDA, at sizes that the reference would be slow for."""

import pytest
import torch

from detection_ops import _C
from tests.boxes.descriptor_nms import each_metric
from tests.boxes.descriptor_rotated_iou import METRICS, PAIRED_ROTATED_IOU, ROTATED_IOU
from tests.boxes.descriptor_rotated_nms import ROTATED_BATCHED_NMS, ROTATED_NMS, each_rotated_metric
from tests.boxes.hard_pairs import any_size, every_kind, hard_pairs
from tests.boxes.rotated_inputs import each_rotated_format, harbour, rotated_clusters
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal, assert_same_bits, assert_within, rounding_allowance
from tests.support.inputs import clustered_boxes, each_dtype, each_layout
from tests.support.operators import (
    each_nms_op,
    each_of,
    each_op_with,
    each_roi_op,
)

pytestmark = pytest.mark.cuda


def on_cuda(tensors):
    return [tensor.cuda() for tensor in tensors]


@each_roi_op
@each_layout()
@each_dtype()
def test_roi_ops(op, dtype, layout):
    op = op.but(size=(7, 7))
    *maps, rois = tensors = op.inputs("cpu", dtype, layout, channels=72, shape=(50, 84), count=400)
    grad = op.upstream(tensors)
    on_cpu, on_gpu = op.results(tensors, grad), op.results(on_cuda(tensors), grad.cuda())
    wide = [feature.double() for feature in maps]
    magnitudes = op.results([*wide, rois], grad.double().abs())
    magnitudes[0] = op(*(feature.abs() for feature in wide), rois)
    for ours, twin, magnitude in zip(on_gpu, on_cpu, magnitudes, strict=True):
        assert (ours.dtype, ours.stride()) == (twin.dtype, twin.stride())
        # Each twin is within one allowance of the exact value.
        assert_within(ours, twin, 2 * rounding_allowance(twin.double(), magnitude, dtype))
    if op.selects:
        assert_same_bits(on_gpu[0], on_cpu[0])


@each_layout()
@each_dtype()
def test_roi_pool_picks_the_same_pixels(dtype, layout):
    feature, rois = ROI_POOL.inputs("cpu", dtype, layout, channels=72, shape=(50, 84), count=400)
    feature = feature.round()  # ties, with zeros of both signs
    feature[feature > 2] = torch.nan
    on_cpu = _C.roi_pool_forward(feature, rois, 0.5, 7, 7)
    on_gpu = _C.roi_pool_forward(feature.cuda(), rois.cuda(), 0.5, 7, 7)
    assert_same_bits(on_gpu, on_cpu)


@each_nms_op
@each_dtype()
@pytest.mark.parametrize(("count", "offset"), [(12_000, 0), (30_000, 1)])
def test_nms(op, count, offset, dtype):
    boxes, scores = clustered_boxes(count)
    tensors = op.tensors("cpu", boxes.to(dtype), scores.to(dtype), groups=80)
    op = op.but(offset=offset)
    assert_equal(op(*on_cuda(tensors)), op(*tensors))


@each_nms_op
@each_metric
def test_nms_of_a_large_scene(op, metric):
    tensors = op.tensors("cpu", *clustered_boxes(1_100_000))
    op = op.but(metric=metric)
    assert_equal(op(*on_cuda(tensors)), op(*tensors))


@each_of(ROTATED_NMS, ROTATED_BATCHED_NMS)
@each_rotated_metric
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("count", [12_000, 100_000])
@pytest.mark.parametrize("scene", [rotated_clusters, harbour])
def test_rotated_nms(op, scene, count, metric, dtype):
    tensors, op = op.scene("cpu", *scene(count), dtype), op.but(metric=metric)
    assert_equal(op(*on_cuda(tensors)), op(*tensors))


@each_of(ROTATED_IOU, PAIRED_ROTATED_IOU)
@each_rotated_format
@each_dtype()
@pytest.mark.parametrize("metric", METRICS)
def test_hard_pairs_of_rotated_boxes(op, metric, fmt, dtype):
    op, count = op.but(fmt=fmt, metric=metric), 2000 if op.options.get("paired") else 20
    for sets in (every_kind(count, fmt, dtype), hard_pairs(any_size, 10 * count, fmt, dtype)):
        assert_same_bits(op.results(on_cuda(sets)), op.results(sets))


@each_op_with(same_bits_on_both_devices=True)
@each_dtype()
def test_the_same_bits(op, dtype):
    tensors = op.inputs("cpu", dtype, count=4000)
    assert_same_bits(op.results(on_cuda(tensors)), op.results(tensors))
