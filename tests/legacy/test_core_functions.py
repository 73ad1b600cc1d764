"""`_C` and `layers`, in maskrcnn-benchmark's conventions."""

import pytest
import torch

import detection_ops as ops
from detection_ops import _C, layers
from tests.boxes import reference_nms
from tests.boxes.descriptor_nms import NMS
from tests.roi import reference_single_level
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, each_layout, falling_scores, floats, ramp
from tests.support.views import strided

# float32 cannot hold the scale, and the original rounds it.
SCALE = 0.3
ROUNDED_SCALE = floats(SCALE).item()
ALIGN = ROI_ALIGN.but(scales=(ROUNDED_SCALE,), sampling_ratio=2, aligned=False)
POOL = ROI_POOL.but(scales=(ROUNDED_SCALE,))

each_nms = pytest.mark.parametrize("nms", [_C.nms, layers.nms], ids=["_C", "layers"])


def assert_plain(*results):
    for result in results:
        assert result.is_contiguous()
        assert not result.requires_grad


@each_nms
@each_dtype()
def test_nms_adds_one_and_returns_ascending_indices(device, nms, dtype):
    boxes, scores = NMS.inputs(device, dtype)
    expected = reference_nms.nms(boxes, scores, 0.5, offset=1).sort().values
    assert expected.tolist() != sorted(reference_nms.nms(boxes, scores, 0.5).tolist())
    kept = nms(boxes, scores, 0.5)
    assert kept.device == boxes.device
    assert_equal(kept, expected)


@each_nms
def test_nms_ignores_a_fifth_column(device, nms):
    boxes, scores = NMS.inputs(device)
    dets = torch.cat([boxes, -scores[:, None]], 1)
    assert_equal(nms(dets, scores, 0.5), nms(boxes, scores, 0.5))


@each_nms
@pytest.mark.parametrize("shape", [(0,), (0, 4), (0, 5)], ids=str)
def test_nms_of_nothing(device, nms, shape):
    dets = torch.empty(shape, device=device)
    kept = nms(dets, torch.empty(0, device=device), 0.5)
    assert (kept.shape, kept.dtype, kept.device) == ((0,), torch.int64, dets.device)


@each_nms
def test_nms_keeps_an_overlap_equal_to_the_threshold(device, nms):
    boxes = floats([[0, 0, 9, 9], [0, 0, 9, 4]], device)
    assert nms(boxes, falling_scores(2, device), 0.5).tolist() == [0, 1]


@each_nms
def test_nms_rounds_its_threshold_to_float32(device, nms):
    # The overlap is 0.7 in float64, and float32's 0.7 is less.
    boxes = floats([[0, 0, 9, 9], [0, 0, 9, 6]], device, torch.float64)
    assert nms(boxes, falling_scores(2, device), 0.7).tolist() == [0]


@each_layout()
@each_dtype()
def test_roi_align_forward_and_backward(device, dtype, layout):
    feature, rois = tensors = ALIGN.inputs(device, dtype, layout)
    expected = ALIGN.check(tensors)
    grad = strided(ALIGN.upstream(tensors)).requires_grad_()
    output = _C.roi_align_forward(feature.requires_grad_(), rois, SCALE, *ALIGN.size, 2)
    gradient = _C.roi_align_backward(grad, rois, SCALE, *ALIGN.size, *feature.shape, 2)
    assert_plain(output, gradient)
    assert_same_bits([output, gradient], expected)


@each_layout()
@each_dtype()
def test_roi_pool_forward_and_backward(device, dtype, layout):
    feature, rois = tensors = POOL.inputs(device, dtype, layout)
    rois[0, 0] = -1
    expected = POOL.check(tensors)
    grad = strided(POOL.upstream(tensors)).requires_grad_()
    output, argmax = _C.roi_pool_forward(feature.requires_grad_(), rois, SCALE, *POOL.size)
    assert_equal(
        argmax,
        reference_single_level.roi_pool_argmax(feature, rois, POOL.size, ROUNDED_SCALE).int(),
    )
    unused = torch.empty(0)
    gradient = _C.roi_pool_backward(grad, unused, rois, argmax, SCALE, *POOL.size, *feature.shape)
    assert_plain(output, argmax, gradient)
    assert_same_bits([output, gradient], expected)


def test_argmax_counts_along_rows_and_marks_empty_bins(device):
    roi = floats([[1, 0, 0, 5, 1]], device)
    output, argmax = _C.roi_pool_forward(ramp(2, 4, device=device).repeat(2, 1, 1, 1), roi, 1, 1, 3)
    assert argmax.flatten().tolist() == [5, 7, -1]
    assert output.flatten().tolist() == [5, 7, 0]


def test_roi_pool_rounds_its_scale_to_float32(device):
    # 5 * 0.7 is 3.5 in float64, and less with float32's 0.7.
    feature, roi = ramp(1, 6, device=device), floats([[0, 5, 0, 5, 0]], device)
    assert ops.roi_pool(feature, roi, 1, 0.7).item() == 4
    assert _C.roi_pool_forward(feature, roi, 0.7, 1, 1)[0].item() == 3
    assert layers.roi_pool(feature, roi, 1, 0.7).item() == 3


def test_no_rois(device):
    feature, rois = ALIGN.inputs(device, count=0)
    nothing, zeros = torch.zeros(0, 5, 3, 4, device=device), torch.zeros_like(feature)
    assert_equal(_C.roi_align_forward(feature, rois, SCALE, 3, 4, 2), nothing)
    assert_equal(_C.roi_align_backward(nothing, rois, SCALE, 3, 4, *feature.shape, 2), zeros)
    output, argmax = _C.roi_pool_forward(feature, rois, SCALE, 3, 4)
    assert_equal([output, argmax], [nothing, nothing.int()])
    gradient = _C.roi_pool_backward(nothing, feature, rois, argmax, SCALE, 3, 4, *feature.shape)
    assert_equal(gradient, zeros)


@each_layout()
@pytest.mark.parametrize(
    ("op", "settings"), [(ALIGN, (SCALE, 2)), (POOL, (SCALE,))], ids=["roi_align", "roi_pool"]
)
def test_layers_have_autograd_and_contiguous_results(device, op, settings, layout):
    feature, rois = tensors = op.inputs(device, torch.float64, layout)
    expected = op.results(tensors)
    output = getattr(layers, op.name)(feature.requires_grad_(), rois, op.size, *settings)
    assert output.is_contiguous()
    assert_same_bits(
        [output, *torch.autograd.grad(output, feature, op.upstream(tensors))], expected
    )
