"""`multiclass_nms`: its rules, its options, and each size at which a kernel changes method.

CUDA settles at most 1,024 candidates at a time, from a list of at most 14,336. The CPU sorts
about 1,024, then twice as many each time, and reads scores in runs of 2,048.
"""

import io
import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import each_metric
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import (
    chained_boxes,
    dense_head,
    disjoint_boxes,
    each_dtype,
    falling_scores,
    floats,
    noise,
    random_groups,
    seeded,
)
from tests.support.strategies import boxes_scores_and_groups

EVERYTHING = MULTICLASS_NMS.but(score_threshold=-math.inf)
each_labelling = pytest.mark.parametrize("multi_label", [True, False], ids=["multi", "best"])


def head(device, *sizes, **options):
    return [tensor.to(device) for tensor in dense_head(*sizes, **options)]


def test_a_worked_example(device):
    boxes = floats([[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]], device)
    scores = floats([[[0.875, 0.25], [0.75, 0.5], [0.125, 0.5]]], device)
    found = ops.multiclass_nms(
        boxes, scores, score_threshold=0.125, iou_threshold=0.5, max_detections=4
    )
    assert found.boxes.tolist() == [[*boxes[0].tolist(), [0, 0, 0, 0]]]
    assert found.scores.tolist() == [[0.875, 0.5, 0.5, 0]]
    assert found.labels.tolist() == [[0, 1, 1, -1]]
    assert found.indices.tolist() == [[0, 1, 2, -1]]
    assert found.counts.tolist() == [3]


def test_detections_pickle_under_their_public_name():
    found = MULTICLASS_NMS(*MULTICLASS_NMS.inputs("cpu"))
    assert b"_multiclass_nms" not in pickle.dumps(found)
    assert isinstance(pickle.loads(pickle.dumps(found)), ops.Detections)
    saved = io.BytesIO()
    torch.save(found, saved)
    assert_equal(torch.load(io.BytesIO(saved.getvalue()), weights_only=True), found)


@given(
    parts=boxes_scores_and_groups(),
    classes=st.integers(1, 3),
    per_class=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "score_threshold": st.sampled_from([-math.inf, -1, -0.0, 0.3, 1, math.inf]),
            "iou_threshold": st.sampled_from([0, 0.25, 1 / 3, 0.5, 1]),
            "max_detections": st.integers(0, 12),
            "pre_nms_top_k": st.none() | st.integers(0, 12),
            "class_agnostic": st.booleans(),
            "multi_label": st.booleans(),
            "box_format": st.sampled_from(["xyxy", "xywh", "cxcywh"]),
            "metric": st.sampled_from(["iou", "ios", "diou"]),
        }
    ),
)
def test_small_problems_full_of_ties_and_odd_values(device, parts, classes, per_class, options):
    boxes, scores, _ = parts
    rows = len(boxes) // classes
    boxes = boxes[: rows * classes].view(1, rows, classes, 4).to(device)
    scores = scores[: rows * classes].view(1, rows, classes).to(device)
    MULTICLASS_NMS.but(**options).check([boxes if per_class else boxes[:, :, 0], scores])


@each_labelling
@each_metric
@pytest.mark.parametrize("class_agnostic", [False, True], ids=["by-class", "agnostic"])
@pytest.mark.parametrize("pre_nms_top_k", [None, 700, 1500])
def test_options(device, multi_label, metric, class_agnostic, pre_nms_top_k):
    op = MULTICLASS_NMS.but(multi_label=multi_label, metric=metric, max_detections=1200)
    op = op.but(class_agnostic=class_agnostic, pre_nms_top_k=pre_nms_top_k)
    op.check(head(device, 2, 1800, 3, per_object=40))


@each_labelling
@each_dtype()
@pytest.mark.parametrize("classes", [1, 15, 16, 33])
def test_yolo_output_as_views(device, multi_label, dtype, classes):
    boxes, scores = head(device, 3, 333, classes)
    centred = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], 2)
    output = torch.cat([centred, scores], 2).to(dtype).transpose(1, 2).contiguous()
    views = [output[:, :4].transpose(1, 2), output[:, 4:].transpose(1, 2)]
    op = MULTICLASS_NMS.but(box_format="cxcywh", multi_label=multi_label, score_threshold=0.7)
    assert_same_bits(op.check(views), op.results([view.contiguous() for view in views]))


def test_a_box_for_each_class(device):
    boxes, scores = head(device, 2, 200, 8)
    boxes = boxes[:, :, None] + 4 * noise(2, 200, 8, 4, device=device)
    MULTICLASS_NMS.check([boxes[:, :, 1:], scores[:, :, 1:]])


def test_integer_boxes_keep_their_halves(device):
    boxes = torch.tensor([[[2**30, 5, 3, 3]]], device=device)
    found = MULTICLASS_NMS.but(box_format="cxcywh")(boxes, torch.ones(1, 1, 1, device=device))
    assert found.boxes[0, 0].tolist() == [2**30 - 1.5, 3.5, 2**30 + 1.5, 6.5]


@each_dtype(dtypes=[torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("count", [511, 1023, 1024, 1025, 2049, 14_336, 14_337, 70_000])
def test_every_candidate_is_reached(device, count, dtype):
    # Few are kept, and the worst box is one of them.
    boxes, scores = head(device, 1, count, 1, per_object=count // 20)
    boxes[0, count // 2], scores[0, count // 2] = floats([-999, -999, -990, -990]), -1
    found = ops.Detections(*EVERYTHING.but(iou_threshold=0.2).check([boxes, scores.to(dtype)]))
    assert found.indices[0, found.counts[0] - 1] == count // 2


@each_labelling
@each_dtype(dtypes=[torch.bfloat16, torch.float64])
@pytest.mark.parametrize("values", [[0.5], [-0.0, 0.0, 0.25, 0.25 + 2**-40, math.nan]], ids=str)
def test_more_ties_than_a_shortlist_holds(device, multi_label, values, dtype):
    boxes, scores = head(device, 1, 36_000, 2, per_object=2000)
    scores = floats(values, dtype=dtype)[random_groups(scores.numel(), len(values))]
    op = EVERYTHING.but(iou_threshold=0.2, multi_label=multi_label)
    op.check([boxes, scores.view(1, -1, 2).to(device)])


@pytest.mark.parametrize("pre_nms_top_k", [1, 1023, 1024, 1025, 14_336, 14_337, 2**40])
def test_the_top_k_is_cut_exactly(device, pre_nms_top_k):
    # All boxes are one but the last within the cut and the first beyond it.
    count = 34_000
    boxes = floats([0, 0, 9, 9]).repeat(count, 1)
    cut = min(pre_nms_top_k, count - 1)
    boxes[cut - 1 : cut + 1] += floats([[20], [40]])
    shuffle = torch.randperm(count, generator=seeded(0))
    tensors = [boxes[None, shuffle], falling_scores(count)[None, shuffle, None]]
    EVERYTHING.but(pre_nms_top_k=pre_nms_top_k).check([tensor.to(device) for tensor in tensors])


@pytest.mark.parametrize("max_detections", [1, 32, 33, 1024, 1025, 2100, 5000])
def test_many_detections(device, max_detections):
    EVERYTHING.but(max_detections=max_detections).check(head(device, 1, 2500, 2, per_object=3))


@pytest.mark.cuda
@each_metric
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize(("images", "class_agnostic"), [(1, False), (40, True)])
def test_tens_of_thousands_of_detections(images, class_agnostic, dtype, metric):
    # From 8,192 kept boxes on, they meet each batch through a BVH.
    boxes, scores = (x.to(dtype) for x in head("cpu", 1, 40_000, 2, per_object=2))
    boxes[0, ::50, 2], boxes[0, 1::999] = math.nan, floats([0, 0, 4000, 9], dtype=dtype)
    op = EVERYTHING.but(max_detections=60_000, metric=metric, class_agnostic=class_agnostic)
    expected = op.results([boxes, scores])
    assert expected[-1] > 12_000
    found = op.results([x.cuda().expand(images, -1, -1) for x in (boxes, scores)])
    assert_same_bits(found, [x.expand(images, *x.shape[1:]) for x in expected])


@pytest.mark.cuda
@each_metric
@pytest.mark.parametrize("scene", ["square", "row", "column", "outlier", "distant"])
def test_tens_of_thousands_of_small_detections(scene, metric):
    # Most kept boxes are rejected on a batch's occupancy grid, which spans its candidates.
    sides = {"row": [2e6, 0], "column": [0, 2e6]}.get(scene, [8000, 8000])
    corners = (torch.rand(20_000, 2, generator=seeded(1)) * floats(sides)).repeat(2, 1)
    boxes = torch.cat([corners, corners + 40], 1) + 4 * noise(40_000, 4, seed=2)
    if scene == "outlier":
        boxes[::500] *= 1e15
    elif scene == "distant":
        boxes += 3e7  # where floats are 2 apart
    tensors = [boxes[None], noise(1, 40_000, 1, seed=3)]
    op = EVERYTHING.but(max_detections=40_000, metric=metric)
    expected = op.results(tensors)
    assert 10_000 < expected[-1] < 30_000
    assert_same_bits(op.results([x.cuda() for x in tensors]), expected)


def test_a_long_chain(device):
    boxes, scores = chained_boxes(5000).to(device), falling_scores(5000, device)
    found = EVERYTHING.but(max_detections=2500)(boxes[None], scores[None, :, None])
    assert_equal(found.indices[0], torch.arange(0, 5000, 2))


def test_images_with_very_different_numbers_of_candidates(device):
    boxes, scores = head(device, 4, 5000, 8, per_object=500)
    scores = scores * floats([0, 0.051, 1, 1e6], device)[:, None, None]
    *_, counts = MULTICLASS_NMS.check([boxes, scores])
    assert counts[0] == 0 < counts[1]


@pytest.mark.cuda
@each_labelling
@pytest.mark.parametrize("order", ["random", "rising", "falling", "tied"])
@pytest.mark.parametrize("images", [1, 70])
def test_far_more_candidates_than_the_list_holds(images, order, multi_label):
    # Few are kept, so the list is refilled many times. One image has many blocks, and 70 one each.
    rows, classes = 80_000, 16
    boxes = head("cpu", 1, rows, 1, per_object=4000)[0]
    scores = torch.rand(rows * classes, generator=seeded(0))
    scores = {"random": scores, "tied": scores.round(decimals=1)}.get(order, scores.sort()[0])
    scores = (1 - scores if order == "falling" else scores).view(1, rows, classes)
    op = MULTICLASS_NMS.but(multi_label=multi_label, iou_threshold=0.1, class_agnostic=True)
    op = op.but(max_detections=5000, pre_nms_top_k=60_000)
    tensors = [tensor.cuda().expand(images, -1, -1) for tensor in (boxes, scores)]
    expected = [x.expand(images, *x.shape[1:]) for x in op.results([boxes, scores])]
    assert_same_bits(op.results(tensors), expected)


def test_more_than_65535_images(device):
    boxes = disjoint_boxes(3).to(device).expand(66_000, 3, 4)
    scores = noise(66_000, 3, 1, device=device)
    found = EVERYTHING.but(max_detections=3)(boxes, scores)
    assert_equal(found.indices, scores[..., 0].argsort(dim=1, descending=True, stable=True))


def test_an_untrained_model(device):
    boxes = head(device, 32, 8400, 1, per_object=700)[0]
    scores = torch.rand(32, 8400, 80, generator=seeded(0)).to(device) / 100 + 0.5
    op = MULTICLASS_NMS.but(iou_threshold=0.6, max_detections=300)
    found = op(boxes, scores)
    assert_equal([result[-1:] for result in found], op.check([boxes[-1:], scores[-1:]]))
    labels = torch.arange(80, device=device).repeat(8400)
    for image in range(0, 32, 5):
        flat = boxes[image].repeat_interleave(80, 0), scores[image].flatten(), labels
        kept = ops.batched_nms(*flat, 0.6, max_output=300)
        assert_equal(found.indices[image] * 80 + found.labels[image], kept)


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("per_class", [False, True], ids=["shared", "per-class"])
def test_derivatives_reach_the_chosen_boxes_and_scores(device, box_format, per_class):
    op = MULTICLASS_NMS.but(box_format=box_format, max_detections=8)
    boxes, scores = (tensor.double() for tensor in head(device, 2, 5, 2))
    tensors = [boxes[:, :, None].repeat(1, 1, 2, 1) if per_class else boxes, scores]
    plain = op.results(tensors)
    tensors = [tensor.requires_grad_() for tensor in tensors]
    assert_same_bits([result.detach() for result in op.results(tensors)], plain)
    assert torch.autograd.gradcheck(lambda *given: op(*given)[:2], tensors, check_forward_ad=True)
