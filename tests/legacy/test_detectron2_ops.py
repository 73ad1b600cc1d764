"""`torch.ops.detectron2` and its CPU convolutions. `_C`'s are in test_deform_conv.py."""

import functools
import io

import pytest
import torch

from detection_ops.legacy._deformable_convolution import deform_conv_backward_input
from detection_ops.legacy._detectron2 import deformable
from detection_ops.legacy._detectron2.rotated import register_ops
from tests.boxes.reference_rotated_iou import overlap
from tests.boxes.rotated_inputs import rotated_clusters
from tests.legacy.reference_deformable import deform_conv
from tests.legacy.support import assert_all_close, exact_results
from tests.roi.reference_rotated import roi_align_rotated
from tests.support.checks import assert_equal, assert_within
from tests.support.inputs import each_dtype, each_layout, floats, noise

ROIS = [[1, 14, 9, 20, 7, 30], [0, 6, 12, 9, 15, -115], [1, 25, 3, 12, 12, 200]]


@pytest.fixture(scope="module")
def ops():
    list(register_ops())
    return torch.ops.detectron2


def test_ops_that_exist_are_left_alone(ops):
    assert list(register_ops()) == []


@each_dtype(dtypes=(torch.float32, torch.float64))
def test_box_iou(ops, device, dtype):
    boxes = rotated_clusters(20)[0].to(dtype)
    exact = overlap(boxes[:8, None].double(), boxes[8:].double(), "cxcywhr", "iou")
    assert exact.max() > 0.5
    actual = ops.box_iou_rotated(boxes[:8].to(device), boxes[8:].to(device))
    assert actual.dtype == dtype
    assert_within(actual, exact, 1e-4)


@each_dtype("score_dtype")
def test_nms(ops, device, score_dtype):
    """Under autocast, detectron2 passes float32 boxes and half scores."""
    boxes, scores = rotated_clusters(60)
    boxes, scores = boxes.float(), scores.to(score_dtype)
    ious = overlap(boxes[:, None].double(), boxes.double(), "cxcywhr", "iou")
    kept = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if (ious[index, kept] <= 0.5).all():
            kept.append(index)
    assert 1 < len(kept) < 50
    assert_equal(ops.nms_rotated(boxes.to(device), scores.to(device), 0.5), torch.tensor(kept))


@each_dtype()
@each_layout()
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_and_gradient(ops, device, dtype, layout, sampling_ratio):
    maps, upstream = (
        noise(*shape, dtype=dtype, device=device).contiguous(memory_format=layout)
        for shape in ((2, 4, 10, 14), (3, 4, 2, 3))
    )
    rois = floats(ROIS, device)
    actual = [
        ops.roi_align_rotated_forward(maps, rois, 0.5, 2, 3, sampling_ratio),
        ops.roi_align_rotated_backward(upstream, rois, 0.5, 2, 3, *maps.shape, sampling_ratio),
    ]

    def reference(maps):
        return roi_align_rotated(maps, rois, (2, 3), 0.5, sampling_ratio)

    assert_all_close(actual, exact_results(reference, upstream, maps))
    assert all(result.is_contiguous(memory_format=layout) for result in actual)


def test_no_boxes(ops, device):
    boxes, rois, maps = (torch.ones(shape, device=device) for shape in ((0, 5), (0, 6), (1,) * 4))
    assert ops.nms_rotated(boxes, boxes[:, 0], 0.5).shape == (0,)
    assert ops.box_iou_rotated(boxes, boxes.new_ones(3, 5)).shape == (0, 3)
    pooled = ops.roi_align_rotated_forward(maps, rois, 1.0, 2, 3, 0)
    assert pooled.shape == (0, 1, 2, 3)
    assert ops.roi_align_rotated_backward(pooled, rois, 1.0, 2, 3, *maps.shape, 0).item() == 0


def test_bad_input_is_named(ops):
    with pytest.raises(ValueError, match=r"grad must be of shape \[\*, 4, 2, 3\]"):
        ops.roi_align_rotated_backward(noise(3, 4, 3, 2), floats(ROIS), 1.0, 2, 3, 2, 4, 9, 9, 0)
    with pytest.raises(ValueError, match=r"boxes must be of shape \[N, 5\]"):
        ops.nms_rotated(noise(3, 4), noise(3), 0.5)


def pool_and_compare(maps, rois):
    ops = torch.ops.detectron2
    boxes = rois[:, 1:]
    return (
        ops.roi_align_rotated_forward(maps, rois, 0.5, 2, 3, 0),
        ops.box_iou_rotated(boxes, boxes),
        ops.nms_rotated(boxes, rois[:, 1], 0.01),
    )


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_a_saved_trace_follows_its_input(ops, device):
    maps, rois = noise(2, 4, 10, 14, device=device), floats(ROIS, device)
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(pool_and_compare, (maps * 0, rois[:1])), saved)
    traced = torch.jit.load(io.BytesIO(saved.getvalue()))
    for actual, expected in zip(traced(maps, rois), pool_and_compare(maps, rois), strict=True):
        assert_equal(actual, expected)


def convolution_inputs():
    """Input, offset, mask, weight and bias, for two groups and three deformable groups."""
    shapes = (2, 6, 7, 8), (2, 36, 4, 2), (2, 18, 4, 2), (4, 3, 2, 3), (4,)
    return [noise(*shape, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("modulated", [False, True], ids=["plain", "modulated"])
def test_convolution_on_the_cpu(modulated):
    input, offset, mask, weight, bias = convolution_inputs()
    tensors = [input, offset, weight, *([mask, bias] if modulated else [])]
    geometry = {"stride": (2, 3), "padding": (1, 0), "dilation": (2, 1)}
    if modulated:
        output = deformable._modulated(input, offset, mask, weight, bias, *geometry.values(), 2, 3)
    else:
        output = deformable._plain(input, offset, weight, *geometry.values(), 2, 3)
    upstream = noise(*output.shape)
    actual = [output.detach(), *torch.autograd.grad(output, tensors, upstream)]
    exact = exact_results(functools.partial(deform_conv, **geometry), upstream, *tensors)
    assert_all_close(actual, exact)


def test_offsets_get_one_gradient_on_both_devices_at_whole_pixels():
    """A layer starts there, with samples at -1. On CUDA it calls `_C`'s function."""
    input, offset, mask, weight, bias = convolution_inputs()
    offset = offset.detach().round().requires_grad_()
    settings = (2, 3), (1, 0), (2, 1), 2, 3
    plain = deformable._plain(input, offset, weight, *settings)
    modulated = deformable._modulated(input, offset, mask**0, weight, bias, *settings)
    upstream, expected = noise(*plain.shape), torch.zeros_like(offset)
    tensors = input, offset, upstream, torch.zeros_like(input), expected, weight, None
    deform_conv_backward_input(*tensors, 3, 2, 3, 2, 0, 1, 1, 2, 2, 3, 64)
    for output in (plain, modulated):
        torch.testing.assert_close(torch.autograd.grad(output, offset, upstream)[0], expected)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ((1, 3), r"input must be of shape \[\*, 3, "),
        ((2, 1), r"offset must be of shape \[\*, 12, "),
    ],
)
def test_groups_that_the_shapes_contradict_are_refused(groups, message):
    input, offset, mask, weight, bias = convolution_inputs()
    with pytest.raises(ValueError, match=f"^deform_conv: {message}"):
        deformable._plain(input, offset, weight, 1, 0, 1, *groups)
    with pytest.raises(ValueError, match=f"^modulated_deform_conv: {message}"):
        deformable._modulated(input, offset, mask, weight, bias, 1, 0, 1, *groups)
