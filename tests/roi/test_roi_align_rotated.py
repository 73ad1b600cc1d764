"""What rotated ROIAlign computes, forward and backward, alone and over a pyramid."""

import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.rotated_inputs import each_rotated_format
from tests.roi import reference_rotated
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL, Multilevel
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_align_rotated import ROI_ALIGN_ROTATED as ROTATED
from tests.roi.descriptor_roi_align_rotated import turned
from tests.support import strategies
from tests.support.checks import assert_equal, assert_rounds_to, assert_same_bits, assert_within
from tests.support.inputs import each_dtype, each_layout, floats, noise, ramp, split_by_image

each_alignment = pytest.mark.parametrize("aligned", [False, True], ids=["legacy", "aligned"])


class RotatedMultilevel(Multilevel):
    reference = reference_rotated


def converted(rois, fmt):
    """From cxcywhr. torchvision defines all but one of the formats."""
    rois = rois.double()
    if fmt == "cxcywha":
        return torch.cat([rois[:, :5], -rois[:, 5:].deg2rad()], 1)
    box_convert = pytest.importorskip("torchvision").ops.box_convert
    return torch.cat([rois[:, :1], box_convert(rois[:, 1:], "cxcywhr", fmt)], 1)


@pytest.mark.parametrize(("fmt", "angle"), [("cxcywhr", 45), ("cxcywha", -math.pi / 4)])
def test_an_arrow_that_points_up_and_right_comes_out_pointing_right(device, fmt, angle):
    picture = torch.zeros(1, 1, 21, 21, device=device)
    picture[..., 2:7, 14:19] = 1  # the head, at the top right
    picture[..., 14:19, 2:7] = 2  # the tail
    picture[..., 2:7, 2:7] = 3  # a mark on its left
    side = 18 * math.sqrt(2)
    box = floats([[0, 10.5, 10.5, side, side, angle]], device)
    crop = ops.roi_align_rotated(picture, box, 3, sampling_ratio=1, fmt=fmt)
    assert_rounds_to(crop, [[0, 3, 0], [2, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize("turns", [-1, 0, 1, 2, 3, 4001])
def test_quarter_turns_are_exact(device, turns):
    picture = noise(1, 3, 4, 6, device=device)
    upright = picture.rot90(-turns, (2, 3))
    height, width = upright.shape[2:]
    box = floats([[0, 3, 2, width, height, 90 * turns]], device)
    assert_equal(ops.roi_align_rotated(picture, box, (height, width)), upright)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
def test_no_angle_gives_roi_align(device, sampling_ratio, aligned):
    settings = {"sampling_ratio": sampling_ratio, "aligned": aligned}
    maps, rois = ROI_ALIGN.inputs(device)
    rois = rois.double()
    rois[:, 3:] += 2  # without `aligned`, the two grow a thin box differently
    rotated = turned(rois)
    rotated[:, 5] = 0
    grad = ROI_ALIGN.upstream([maps, rois])
    results = ROTATED.but(**settings).results([maps, rotated], grad)
    expected = ROI_ALIGN.but(**settings).expected([maps, rois], grad)
    for result, exact, allowance in zip(results, *expected, strict=True):
        assert_within(result, exact, allowance)


def test_a_legacy_roi_grows_to_one_pixel_about_its_centre(device):
    feature, point = ramp(5, 5, device=device) ** 2, floats([[0, 2, 2, 0, 0, 90]], device)
    grown = ops.roi_align(feature, floats([[0, 1.5, 1.5, 2.5, 2.5]], device), 1, 1.0, 2)
    assert ops.roi_align_rotated(feature, point, 1, 1.0, 2, aligned=False) == grown != 12**2
    assert ops.roi_align_rotated(feature, point, 1).item() == 0  # takes no sample


@pytest.mark.parametrize(
    ("sample", "expected"), [(-1.001, 0), (-1, 1), (-0.5, 1), (3.5, 4), (4, 4), (4.001, 0)]
)
def test_samples_count_up_to_one_pixel_outside_the_map(device, sample, expected):
    row = ramp(1, 4, device=device) + 1
    for feature, centre in ((row, [sample, 0]), (row.mT, [0, sample])):
        roi = floats([[0, *centre, 3, 3, 30]], device)
        assert ops.roi_align_rotated(feature, roi, 1, 1.0, 1, aligned=False).item() == expected


@each_dtype()
@each_alignment
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 2, 11])
def test_matches_the_reference(device, sampling_ratio, aligned, dtype):
    op = ROTATED.but(sampling_ratio=sampling_ratio, aligned=aligned)
    op.check(op.inputs(device, dtype))


@given(
    strategies.maps_and_rois(),
    st.lists(st.integers(-8, 8).map(lambda n: 45 * n) | st.floats(-720, 720), min_size=6),
    strategies.output_sizes,
    strategies.spatial_scales,
    strategies.sampling_ratios,
    st.booleans(),
)
def test_matches_the_reference_on_any_input(device, tensors, angles, size, scale, ratio, aligned):
    maps, rois = tensors  # whose far corners now stand for sides, negative ones included
    rois = torch.cat([rois, floats(angles[: len(rois)], dtype=rois.dtype)[:, None]], 1)
    op = ROTATED.but(size=size, scales=(scale,), sampling_ratio=ratio, aligned=aligned)
    op.check([maps.to(device), rois.to(device)])


@each_rotated_format
def test_every_format_means_the_same_rectangle(device, fmt):
    maps, rois = ROTATED.inputs(device, torch.float64)
    results = ROTATED.but(fmt=fmt).check([maps, converted(rois, fmt)])
    torch.testing.assert_close(results, ROTATED.results([maps, rois]), rtol=0, atol=1e-11)


@each_rotated_format
def test_a_non_finite_field_gives_a_nan_row(device, fmt):
    maps, rois = ROTATED.inputs(device, count=10)
    rois = converted(rois, fmt)
    fields = rois.shape[1] - 1
    rois[range(fields), range(1, fields + 1)] = math.inf
    output = ROTATED.but(fmt=fmt)(maps, rois)
    assert output[:fields].isnan().all()
    assert output[fields:].isfinite().all()


@each_layout()
@pytest.mark.parametrize("channels", [12, 40])
@pytest.mark.parametrize("sampling_ratio", [-1, 3])
def test_non_finite_values_stay_where_they_have_weight(device, sampling_ratio, channels, layout):
    op = ROTATED.but(size=(2, 2), scales=(1.0,), sampling_ratio=sampling_ratio)
    maps, _ = op.inputs(device, layout=layout, images=1, channels=channels, shape=(8, 8))
    rois = floats([[0, 4, 4, 2, 2, 90]], device)
    reach = op.results([maps, rois], torch.ones(1, channels, 2, 2, device=device))[1] != 0
    grad = torch.full((1, channels, 2, 2), math.inf, device=device)
    output, gradient = op.results([maps.where(reach, math.nan), rois], grad)
    assert_same_bits(output, op(maps, rois))
    assert_equal(gradient.isfinite(), ~reach)


@each_layout()
@pytest.mark.parametrize("channels", [1, 12])
@pytest.mark.parametrize("sampling_ratio", [-1, 2**31 - 1])
def test_work_is_bounded_by_the_map(device, sampling_ratio, channels, layout):
    op = ROTATED.but(size=(1, 1), scales=(1.0,), sampling_ratio=sampling_ratio)
    maps, _ = op.inputs(device, layout=layout, images=1, channels=channels, shape=(2, 3000))
    sides = [2.0**30, 2.0**30 + 2**7, 1e30]
    rois = floats([[0, 9, 1, side, side, 43] for side in sides], device)
    output, gradient = op.results([maps.fill_(1), rois], maps.new_ones(3, channels, 1, 1))
    # There is a sample for each unit of area, out to a pixel past the map's outer centres.
    expected = floats([3 * 3001 / 2**60, 0, 0])
    torch.testing.assert_close(output[:, 0, 0, 0].cpu(), expected, rtol=1e-2, atol=0)
    torch.testing.assert_close(gradient[0, 0].sum().cpu(), expected[0], rtol=1e-2, atol=0)


@pytest.mark.parametrize(("side", "counted_as"), [(9, 64), (70, 70), (200, 100)])
def test_a_ratio_past_64_takes_no_more_than_a_sample_for_each_pixel(device, side, counted_as):
    op = ROTATED.but(size=(1, 1), scales=(1.0,))
    maps, _ = op.inputs(device, torch.float64)
    tensors = [maps, floats([[0, 12, 9, side, side, 20]], device)]
    grad = op.upstream(tensors)
    expected = op.but(sampling_ratio=counted_as).expected(tensors, grad)
    results = op.but(sampling_ratio=100).results(tensors, grad)
    for result, exact, allowance in zip(results, *expected, strict=True):
        assert_within(result, exact, allowance)


@pytest.mark.parametrize("channels", [1, 12])
def test_a_bin_of_many_samples_keeps_its_precision(device, channels):
    maps = torch.full((1, 1, 1, 1), 0.1, device=device).expand(1, channels, 440, 440)
    mean = ops.roi_align_rotated(maps, floats([[0, 220, 220, 300, 300, 33]], device), 1)
    # Each of the two levels of the sum adds 300 terms.
    torch.testing.assert_close(mean, torch.full_like(mean, 0.1), rtol=600 * 2**-24, atol=0)


@each_rotated_format
@each_layout()
def test_a_pyramid(device, fmt, layout):
    options = MULTILEVEL.options | {"fmt": fmt, "aligned": True}
    op = RotatedMultilevel(MULTILEVEL.name, options, MULTILEVEL.scales)
    *maps, rois = op.inputs(device, layout=layout, channels=12)
    boxes, rois = split_by_image(converted(turned(rois), fmt), 2)
    results = op.check([*maps, rois])
    assert all(gradient.any() for gradient in results[1:])
    assert_same_bits(op.results([*maps, boxes]), results)


def test_a_pyramid_with_chosen_levels(device):
    *maps, rois = MULTILEVEL.inputs(device, count=6)
    rois, levels = turned(rois), torch.arange(6, device=device) % 3
    op = MULTILEVEL.but(fmt="cxcywhr", levels=levels)
    for level, scale in enumerate(op.scales):
        alone = ops.roi_align_rotated(maps[level], rois[level::3], op.size, scale, 2, False)
        assert_same_bits(op(*maps, rois)[level::3], alone)
    levels[4] = 3
    if device == "cpu":
        with pytest.raises(IndexError, match=r"^multilevel_roi_align: levels\[4\]"):
            op(*maps, rois)
    else:
        assert op(*maps, rois)[4].isnan().all()


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_a_pyramid_of_upright_boxes_in_another_format(device, fmt):
    *maps, rois = MULTILEVEL.inputs(device)
    rois = split_by_image((rois * 4).round() / 4, 2)[1]  # so that converting them is exact
    image, low, high = rois.split([1, 2, 2], 1)
    given = torch.cat([image, low if fmt == "xywh" else (low + high) / 2, high - low], 1)
    expected = MULTILEVEL.results([*maps, rois])
    for boxes in (given, split_by_image(given, 2)[0]):
        assert_same_bits(MULTILEVEL.but(fmt=fmt).results([*maps, boxes]), expected)


@pytest.mark.parametrize(
    ("fmt", "fields"), [("xyxy", 4), ("cxcywh", 4), ("cxcywhr", 5), ("xyxyxyxy", 8)]
)
def test_a_wrong_number_of_columns_is_named_with_the_format(fmt, fields):
    *maps, _ = MULTILEVEL.inputs("cpu")
    for boxes, shape in (
        (torch.zeros(2, 7), f"K, {fields + 1}"),
        ([torch.zeros(2, 7)], f"L, {fields}"),
    ):
        with pytest.raises(ValueError, match=rf"^multilevel.*\[{shape}\].*'{fmt}'.*got \[2, 7\]"):
            MULTILEVEL.but(fmt=fmt)(*maps, boxes)


def test_the_module_calls_the_function(device):
    maps, rois = ROTATED.inputs(device)
    module = ops.RoIAlignRotated((3, 4), 0.5, 2, fmt="cxcywha")
    expected = ops.roi_align_rotated(maps, rois, (3, 4), 0.5, 2, True, fmt="cxcywha")
    for each in (module, pickle.loads(pickle.dumps(module)), torch.fx.symbolic_trace(module)):
        assert_same_bits(each(maps, rois), expected)
    assert repr(module).endswith("sampling_ratio=2, aligned=True, fmt='cxcywha')")


@pytest.mark.compile
@pytest.mark.parametrize("fmt", ["cxcywh", "cxcywhr"])
def test_a_compiled_pyramid(device, fmt):
    op = MULTILEVEL.but(fmt=fmt)
    *maps, rois = op.inputs(device)
    rois = turned(rois)[:, : 5 if fmt == "cxcywh" else 6]
    compiled = torch.compile(op.__call__, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(*maps, rois), op(*maps, rois))
