"""`mmcv._ext`, through the wrappers of the real mmcv-lite, against the references."""

import importlib
import inspect
import math
import sys
from functools import partial

import pytest
import torch

from detection_ops.legacy import _importer
from detection_ops.legacy._mmcv import PROFILE, interface
from tests.boxes import reference_nms
from tests.boxes.reference_box_iou import box_iou
from tests.deform import reference_deform
from tests.legacy.support import assert_all_close, assert_close, exact_results, require_mmcv
from tests.losses.reference_focal_loss import focal_loss
from tests.roi import reference_rotated, reference_single_level
from tests.support.checks import assert_equal
from tests.support.inputs import clustered_boxes, noise, random_rois

# The second is half of the first, so their IoU is exactly 0.5.
HALVES = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 2]]), torch.tensor([1.0, 0.5])


@pytest.fixture(scope="module")
def mmcv():
    """`mmcv.ops`, without the shims, which would change this process for the other tests."""
    require_mmcv()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", sys.meta_path.copy())
        _importer.serve(PROFILE.extension, PROFILE.interface)
        return importlib.import_module("mmcv.ops")


def assert_follows(reference, function, *tensors):
    """Compares the results, and the gradient of each tensor."""
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*tensors)
    upstream = noise(*result.shape, seed=9).to(result)
    actual = [result.detach(), *torch.autograd.grad(result, tensors, upstream)]
    assert_all_close(actual, exact_results(reference, upstream, *tensors))


def rotated_boxes(count, seed=0):
    """Elongated and crowded, so that the angle's sign matters."""
    spread, least = torch.tensor([[12, 12, 10, 4, 2 * math.pi], [4, 4, 6, 2, -math.pi]])
    return torch.rand(count, 5, generator=torch.Generator().manual_seed(seed)) * spread + least


def mirrored(boxes):
    return torch.cat([boxes[:, :-1], -boxes[:, -1:]], 1)


@pytest.mark.parametrize("offset", [0, 1])
def test_nms(mmcv, offset, device):
    boxes, scores = clustered_boxes(200)
    on_device = boxes.to(device).requires_grad_(), scores.to(device)
    kept = mmcv.nms(*on_device, 0.4, offset)[1]
    assert_equal(kept, reference_nms.nms(boxes, scores, 0.4, offset=offset))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_soft_nms(mmcv, method, offset, device):
    boxes, scores = clustered_boxes(100)
    dets, kept = mmcv.soft_nms(boxes.to(device), scores.to(device), 0.4, 0.25, 0.1, method, offset)
    settings = {"iou_threshold": 0.4, "sigma": 0.25, "score_threshold": 0.1, "offset": offset}
    expected, lowered = reference_nms.soft_nms(boxes, scores, method=method, **settings)
    assert_equal(kept, expected)
    assert_equal(dets[:, :4], boxes[expected])
    assert_close(dets[:, 4], lowered.double())


@pytest.mark.parametrize(
    ("method", "threshold", "min_score", "scores"),
    [
        ("linear", 0.5, 0.1, [1, 0.25]),
        ("linear", 0.5001, 0.1, [1, 0.5]),
        ("linear", 0, 0.1, [1, 0.25]),
        ("naive", 0.5, 0.1, [1]),
        ("naive", 0.5, 0, [1, 0]),
        ("naive", 0.5001, 0.1, [1, 0.5]),
        ("naive", 0.5001, 0.6, [1]),
        ("naive", 0.5, 2, [1]),
        ("gaussian", 0.5, 2, [1]),
    ],
)
def test_soft_nms_at_its_thresholds(mmcv, method, threshold, min_score, scores):
    boxes, given = (tensor.flip(0) for tensor in HALVES)
    dets, kept = mmcv.soft_nms(boxes, given, threshold, min_score=min_score, method=method)
    assert dets[:, 4].tolist() == scores
    assert kept.tolist() == [1, 0][: len(scores)]


def test_linear_soft_nms_needs_no_sigma(mmcv):
    assert mmcv.soft_nms(*HALVES, sigma=0)[0][:, 4].tolist() == [1, 0.25]
    with pytest.raises(ValueError, match="sigma must be more than zero"):
        mmcv.soft_nms(*HALVES, sigma=0, method="gaussian")


def test_nms_match(mmcv, device):
    boxes, scores = clustered_boxes(100)
    overlaps = box_iou(boxes, boxes)
    left, expected = scores.argsort(descending=True, stable=True).tolist(), []
    while left:
        expected.append([i for i in left if overlaps[left[0], i] >= 0.4])
        left = [i for i in left if i not in expected[-1]]
    groups = mmcv.nms_match(torch.column_stack([boxes, scores]).to(device), 0.4)
    assert [group.tolist() for group in groups] == expected
    assert max(map(len, expected)) > 2
    assert [len(mmcv.nms_match(torch.column_stack(HALVES), t)) for t in (0.5, 0.5001)] == [1, 2]


@pytest.mark.parametrize("clockwise", [True, False])
def test_nms_rotated(mmcv, clockwise, device):
    boxes, scores = rotated_boxes(40), noise(40)
    expected = reference_nms.nms(
        boxes if clockwise else mirrored(boxes), scores, 0.2, fmt="cxcywha"
    )
    call = partial(mmcv.nms_rotated, boxes.to(device), scores.to(device), 0.2, clockwise=clockwise)
    assert_equal(call()[1], expected)
    with pytest.warns(UserWarning, match="labels have no effect"):
        assert_equal(call(labels=torch.arange(40, device=device))[1], expected)


def test_no_boxes(mmcv, device):
    def none(*shape):
        return torch.zeros(0, *shape, device=device)

    assert mmcv.nms(none(4), none(), 0.5)[0].shape == (0, 5)
    for method in ("naive", "linear"):
        assert mmcv.soft_nms(none(4), none(), method=method)[0].shape == (0, 5)
    assert mmcv.box_iou_rotated(none(5), rotated_boxes(3).to(device)).shape == (0, 3)
    maps = noise(1, 2, 4, 4, device=device).requires_grad_()
    pooled = mmcv.roi_align(maps, none(5), 2) + mmcv.roi_align_rotated(maps, none(6), 2, 1.0)
    assert not torch.autograd.grad(pooled.sum(), maps)[0].any()


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (2, False)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_roi_align(mmcv, ratio, aligned, dtype, device):
    rois, settings = random_rois(12, 2, (40, 48)), ((3, 2), 0.25, ratio)
    assert_follows(
        lambda maps: reference_single_level.roi_align(maps, rois, *settings, aligned),
        lambda maps: mmcv.roi_align(maps, rois.to(device), *settings, "avg", aligned),
        noise(2, 3, 10, 12).to(device, dtype),
    )


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (2, False)])
@pytest.mark.parametrize("clockwise", [True, False])
def test_roi_align_rotated(mmcv, ratio, aligned, clockwise, device):
    rois = torch.column_stack([torch.arange(8) % 2, rotated_boxes(8)])
    theirs, settings = (rois if clockwise else mirrored(rois)), ((3, 2), 0.5, ratio, aligned)
    assert_follows(
        lambda maps: reference_rotated.roi_align_rotated(maps, rois, *settings, fmt="cxcywha"),
        lambda maps: mmcv.roi_align_rotated(maps, theirs.to(device), *settings, clockwise),
        noise(2, 3, 10, 12, device=device),
    )


def test_roi_align_rotated_takes_one_half_type_under_the_others_autocast(mmcv, device):
    maps = noise(1, 3, 10, 12, device=device).half()
    rois = torch.column_stack([torch.zeros(8), rotated_boxes(8)]).to(maps)
    expected = mmcv.roi_align_rotated(maps, rois, 2, 0.5)
    with torch.autocast(maps.device.type, torch.bfloat16):
        assert_equal(mmcv.roi_align_rotated(maps, rois, 2, 0.5), expected)


def test_a_clockwise_quarter_turn_reads_down_the_image(mmcv, device):
    column = torch.tensor([1.0, 2, 3], device=device).view(1, 1, 3, 1)
    roi = torch.tensor([[0, 0.5, 1.5, 3, 1, math.pi / 2]], device=device)
    pooled = mmcv.RoIAlignRotated((1, 3), 1, 1, clockwise=True)(column, roi)
    assert pooled.flatten().tolist() == pytest.approx([1, 2, 3], abs=1e-5)


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("aligned", [True, False])
def test_box_iou_rotated(mmcv, mode, aligned, device):
    a, b = rotated_boxes(9), rotated_boxes(9 if aligned else 7, seed=1)
    overlaps = mmcv.box_iou_rotated(a.to(device), b.to(device), mode, aligned)
    assert_close(overlaps, box_iou(a, b, "cxcywha", metric=mode, paired=aligned))


def test_box_iou_rotated_takes_boxes_with_their_scores(mmcv, device):
    a, b = rotated_boxes(9), rotated_boxes(7, seed=1)
    dets = torch.column_stack([a, noise(9)]).to(device)
    assert_close(mmcv.box_iou_rotated(dets, b.to(device)), box_iou(a, b, "cxcywha"))
    with pytest.raises(ValueError, match=r"got \[9, 8\]"):
        mmcv.box_iou_rotated(noise(9, 8), b)  # quadrilaterals


def test_diff_iou_rotated(mmcv, device):
    a, b = (rotated_boxes(200, seed).double().view(2, -1, 5).to(device) for seed in range(2))
    a[0, 0], b[0, 0] = a.new_tensor([[0, 0, 4, 4, 0], [0, 0, 4, 4, 0.7]])  # an octagon
    a, b = a.requires_grad_(), b.requires_grad_()
    overlaps = mmcv.diff_iou_rotated_2d(a, b)
    actual = overlaps, *torch.autograd.grad(overlaps.sum(), (a, b))
    reference = partial(box_iou, fmt="cxcywha", paired=True)
    exact = exact_results(reference, torch.ones_like(overlaps), a, b)
    # mmcv adds 1e-8 to a divisor.
    torch.testing.assert_close(actual, exact, atol=1e-6, rtol=0, check_device=False)


@pytest.mark.parametrize("turn", [0, 1e-7, math.pi / 2, math.pi])
def test_diff_iou_rotated_of_squares_that_coincide(mmcv, turn, device):
    """Their corners are doubled, and with the crossings may be more than a polygon can have."""
    a = rotated_boxes(50).double()[None, :, [0, 1, 2, 2, 4]].to(device)
    overlaps = mmcv.diff_iou_rotated_2d(a, a + a.new_tensor([0, 0, 0, 0, turn]))
    assert (overlaps - 1).abs().max() < 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_focal_loss_takes_any_other_target_as_background(mmcv, dtype, device):
    targets, labels = torch.tensor([[0, 2, 1, 3, -1, -5, 9], [0, 2, 1, 3, 3, 3, 3]])
    logits = noise(7, 3).to(device, dtype).requires_grad_()
    losses = mmcv.sigmoid_focal_loss(logits, targets.to(device), 1.5, 0.25, None, "none")
    actual = losses.detach(), *torch.autograd.grad(losses.sum(), logits)
    reference = partial(focal_loss, labels=labels, gamma=1.5)
    assert_all_close(actual, exact_results(reference, torch.ones(7, 3), logits))


def test_focal_loss_with_class_weights(mmcv, device):
    targets, weights = torch.tensor([0, 2, 1, 2]), torch.tensor([0.5, 2, 3])
    loss = mmcv.SigmoidFocalLoss(2, 0.25, weights, "none").to(device)
    logits = noise(4, 3, device=device)
    assert_follows(
        lambda x: focal_loss(x, targets) * weights[targets, None],
        lambda x: loss(x, targets.to(device)),
        logits,
    )
    with pytest.raises(ValueError, match=r"an index into the 3 weights, got \[3\]"):
        loss(logits, targets.to(device) + 1)


@pytest.mark.parametrize("modulated", [False, True])
def test_deform_conv(mmcv, modulated, device):
    """No height equals its width, so a swap would show."""
    settings = (2, 1), (1, 0), (1, 2)
    shapes = [(2, 4, 7, 8), (2, 24, 4, 6), (6, 2, 3, 2), (2, 12, 4, 6), (6,)]
    tensors = [noise(*shape, seed=seed, device=device) for seed, shape in enumerate(shapes)]

    def reference(input, offset, weight, mask=None, bias=None):
        return reference_deform.deform_conv2d(input, offset, weight, bias, *settings, mask)

    def function(input, offset, weight, mask=None, bias=None):
        if modulated:
            return mmcv.modulated_deform_conv2d(input, offset, mask, weight, bias, *settings, 2, 2)
        return mmcv.deform_conv2d(input, offset, weight, *settings, 2, 2)

    assert_follows(reference, function, *tensors[: 5 if modulated else 3])


def test_ms_deform_attn(mmcv, device):
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    function = mmcv.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    assert_follows(
        lambda value, *points: reference_deform.ms_deform_attn(value, shapes, *points),
        lambda value, *points: function(value, shapes.to(device), starts.to(device), *points, 64),
        noise(2, 26, 2, 4, device=device),
        noise(2, 5, 2, 2, 3, 2, seed=1, device=device).sigmoid(),
        noise(2, 5, 2, 2, 3, seed=2, device=device),
    )


@pytest.mark.filterwarnings("ignore:This overload of addmm")
def test_masked_conv(mmcv, device):
    maps, mask, weight, bias = noise(1, 2, 5, 6), noise(1, 5, 6), noise(3, 2, 3, 5), noise(3)
    output = mmcv.masked_conv2d(*(x.to(device) for x in (maps, mask, weight, bias)), (1, 2))
    whole = torch.conv2d(maps.double(), weight.double(), bias.double(), padding=(1, 2))
    assert_close(output, whole * (mask > 0))


def test_active_rotated_filter(mmcv, device):
    def quarter_turns(filters):
        turned = [filters.rot90(k, (3, 4)).roll(k, 2) for k in range(4)]
        return torch.stack(turned, 1).flatten(0, 1).flatten(1, 2)

    sources = quarter_turns(torch.arange(4 * 3 * 3).view(1, 1, 4, 3, 3))
    indices = (sources.flatten(1).argsort() + 1).T.reshape(4, 3, 3, 4).to(device, torch.int32)
    filters = noise(2, 3, 4, 3, 3, device=device)
    assert_follows(quarter_turns, lambda x: mmcv.active_rotated_filter(x, indices), filters)


def test_what_cannot_be_honoured_raises(mmcv):
    maps, rois = noise(1, 2, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]])
    with pytest.raises(NotImplementedError, match=r"roi_align_forward.*only pool_mode='avg'"):
        mmcv.RoIAlign(2, pool_mode="max")(maps, rois)
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.roi_pool_forward"):
        mmcv.RoIPool(2)(maps, rois)
    with pytest.raises(ValueError, match="min_score must be at least 0"):
        mmcv.soft_nms(*HALVES, min_score=-1)
    with pytest.raises(ValueError, match="softnms: iou_threshold must be above 0"):
        mmcv.soft_nms(*HALVES, 0, method="naive")
    with pytest.raises(ValueError, match="nms_match: iou_threshold must be above 0"):
        mmcv.nms_match(torch.column_stack(HALVES), 0)
    with pytest.raises(TypeError, match=r"expected the keywords \['im2col_step'\], got \['kW'\]"):
        interface.deform_conv_forward(maps, kW=3)


def test_the_module_can_be_inspected(mmcv):
    extension = sys.modules["mmcv._ext"]
    assert inspect.unwrap(extension) is extension
    assert mmcv.get_compiler_version().startswith("detection_ops")
