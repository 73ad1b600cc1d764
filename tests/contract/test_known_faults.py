"""Small inputs that other libraries get wrong. Each comment names a public report of the kind."""

import math

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_equal, assert_rounds_to, assert_same_bits
from tests.support.inputs import disjoint_boxes, falling_scores, floats, noise, ramp, seeded


def test_half_areas_do_not_overflow(device):  # vision#3371
    boxes = floats([[0, 0, 400, 400], [4, 4, 404, 404]], device, torch.float16)
    assert ops.nms(boxes, falling_scores(2, device).half(), 0.5).tolist() == [0]


def test_bfloat16_is_accepted(device):  # tt-xla#1816
    feature = ramp(4, 4, torch.bfloat16, device)
    roi = floats([[0, 0, 0, 2, 2]], device, torch.bfloat16)
    assert ops.roi_align(feature, roi, 1).item() == 5
    assert ops.roi_pool(feature, roi, 1).item() == 10


def test_mixed_types_are_accepted(device):  # vision#1335, mmdetection#9727
    roi = floats([[0, 0, 0, 2, 2]], device)
    assert ops.roi_align(ramp(4, 4, torch.float16, device), roi, 1).item() == 5
    boxes = floats([[0, 0, 400, 400], [4, 4, 404, 404]], device)
    assert ops.nms(boxes, falling_scores(2, device).half(), 0.5).tolist() == [0]


def test_sums_are_not_kept_in_half(device):
    ones = torch.ones(1, 1, 64, 64, dtype=torch.float16, device=device)
    assert ops.roi_align(ones, floats([[0, 0, 0, 63, 63]], device, torch.float16), 1).item() == 1


@pytest.mark.parametrize(
    ("boxes", "classes", "expected"),
    [
        # After vision#7659.
        pytest.param([[0, 0, 10, 10], [-11, -11, -1, -1]], [0, 1], [0, 1], id="negative-boxes"),
        # After yolov5#6178.
        pytest.param(
            [[0, 0, 4, 4], [0, 0, 4, 4], [99990, 99990, 1e5, 1e5]],
            [1200, 1200, 0],
            [0, 2],
            id="large-images",
        ),
    ],
)
def test_classes_do_not_shift_coordinates(device, boxes, classes, expected):
    scores, idxs = falling_scores(len(boxes), device), torch.tensor(classes, device=device)
    assert ops.batched_nms(floats(boxes, device), scores, idxs, 0.5).tolist() == expected


def test_ties_keep_their_order(device):  # vision#2157
    kept = BATCHED_NMS(*BATCHED_NMS.tensors(device, disjoint_boxes(1001), torch.full((1001,), 0.9)))
    assert_equal(kept, torch.arange(1001))


def test_an_overlap_equal_to_the_threshold_is_kept(device):  # vision#7165
    boxes = floats([[0, 0, 10, 10], [0, 0, 10, 3]], device)
    assert ops.nms(boxes, falling_scores(2, device), 0.3).tolist() == [0, 1]


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_a_bad_image_index_is_not_followed(device, function):  # after vision#4828
    arguments = ramp(4, 4, device=device), floats([[1_000_000, 0, 0, 2, 2]], device), 1
    if device == "cpu":
        with pytest.raises(IndexError, match="1000000"):
            function(*arguments)
    else:
        assert function(*arguments).isnan().all()


def test_a_non_finite_roi_gives_nan(device):  # vision#9273
    ones, roi = torch.ones(1, 1, 5, 5, device=device), floats([[0, 1, 1, math.nan, 3]], device)
    output = ops.roi_align(ones, roi, 2, sampling_ratio=2, aligned=True)
    assert_equal(output, torch.full((1, 1, 2, 2), math.nan))


def test_an_roi_far_outside_the_map(device):  # OBBDetection#99
    ones, roi = torch.ones(1, 1, 8, 8, device=device), floats([[0, 0, 0, 2e4, 2e4]], device)
    expected = torch.zeros(7, 7, dtype=torch.float64)
    expected[0, 0] = (8 / 2858) ** 2  # of a bin's 2,858 samples on each axis, 8 are on the map
    assert_rounds_to(ops.roi_align(ones, roi, 7), expected)


def test_the_last_pooling_bin_ends_with_the_roi(device):  # after vision#923
    output = ops.roi_pool(ramp(1, 60, device=device), floats([[0, 0, 0, 56, 0]], device), (1, 7))
    assert output[0, 0, 0, -1] == 56


def test_a_five_dimensional_input_is_refused(device):
    with pytest.raises(ValueError, match=r"^roi_align: input"):
        ops.roi_align(ramp(4, 4, device=device)[None], floats([[0, 0, 0, 2, 2]], device), 1)


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_second_derivatives(device, function):  # vision#1982
    feature = ramp(4, 4, torch.float64, device).requires_grad_()
    roi = floats([[0, 0, 0, 2, 2]], device)
    assert torch.autograd.gradgradcheck(lambda x: function(x, roi, 2), feature)


def test_the_gradient_repeats_at_a_detectors_size(device):  # detectron2#4723
    # Level P3 of two 800 x 1344 images, with 512 proposals each around 20 objects.
    g = seeded(0)
    objects = torch.rand(20, 2, generator=g) * floats([1344, 800])
    centre = objects.repeat(52, 1)[:1024] + 15 * torch.randn(1024, 2, generator=g)
    half = 16 * 7 ** torch.rand(1024, 2, generator=g)
    rois = torch.cat([torch.arange(1024)[:, None] // 512, centre - half, centre + half], 1)
    op = ROI_ALIGN.but(size=(7, 7), scales=(1 / 8,), sampling_ratio=2, aligned=False)
    tensors = [noise(2, 256, 100, 168, device=device), rois.to(device)]
    grad = op.upstream(tensors)
    assert_same_bits(op.results(tensors, grad)[1], op.results(tensors, grad)[1])


@pytest.mark.compile
@pytest.mark.parametrize("strict", [False, True], ids=["traced", "strict"])
def test_export_does_not_branch_on_the_number_of_boxes(device, strict):  # pytorch#146152
    class FilterThenSuppress(torch.nn.Module):
        def forward(self, boxes, scores, labels):
            confident = scores > 0.5
            return ops.batched_nms(boxes[confident], scores[confident], labels[confident], 0.5)

    model = FilterThenSuppress()
    boxes, scores, labels = BATCHED_NMS.inputs(device)
    exported = torch.export.export(model, (boxes, scores, labels), strict=strict).module()
    for other in (scores, 1 - scores, torch.zeros_like(scores)):
        assert_equal(exported(boxes, other, labels), model(boxes, other, labels))
