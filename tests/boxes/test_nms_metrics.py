"""The measures that NMS can threshold in place of IoU."""

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS, each_metric
from tests.support.inputs import clustered_boxes, disjoint_boxes, each_dtype, falling_scores, floats
from tests.support.operators import each_nms_op
from tests.support.strategies import boxes_scores_and_groups


@pytest.mark.parametrize(
    ("metric", "offset", "value"),
    [
        ("iou", 0, 24 / 72),
        ("ios", 0, 24 / 32),
        ("ios", 1, 35 / 45),
        ("diou", 0, 24 / 72 - (2**2 + 2**2) / (10**2 + 8**2)),
        ("diou", 1, 35 / 91 - (2**2 + 2**2) / (11**2 + 9**2)),
    ],
)
def test_worked_examples(device, metric, offset, value):
    boxes = floats([[0, 0, 8, 8], [2, 0, 10, 4]], device)
    for threshold, kept in ((value * 0.999, [0]), (value * 1.001, [0, 1])):
        options = {"metric": metric, "offset": offset}
        assert ops.nms(boxes, falling_scores(2, device), threshold, **options).tolist() == kept


def test_diou_is_torchvisions(device):
    boxes = clustered_boxes(40, per_object=40)[0].double()
    pairs = torch.combinations(torch.arange(40))
    diou = torchvision.ops.distance_box_iou(boxes, boxes)[pairs[:, 0], pairs[:, 1]]
    groups = torch.arange(len(pairs)).repeat_interleave(2)
    tensors = boxes[pairs.flatten()], torch.ones(len(groups)), groups
    for threshold in (0.1, 0.3, 0.5):
        kept = ops.batched_nms(*(x.to(device) for x in tensors), threshold, metric="diou").cpu()
        assert (kept[kept % 2 == 1] // 2).tolist() == (diou <= threshold).nonzero()[:, 0].tolist()


@each_metric
@given(
    tensors=boxes_scores_and_groups(),
    threshold=st.sampled_from([0, 0.25, 1 / 3, 0.5, 1]),
    offset=st.integers(0, 1),
)
def test_small_problems_full_of_ties_and_odd_values(device, metric, tensors, threshold, offset):
    op = BATCHED_NMS.but(iou_threshold=threshold, offset=offset, metric=metric)
    op.check([tensor.to(device) for tensor in tensors])


@each_metric
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("threshold", [0, 1e-42, 0.01, 0.5, 0.999])
@pytest.mark.parametrize(("origin", "side"), [(0, 100), (-0.3, 0.7), (2**20, 3), (0, 1e-21)])
def test_slices_of_a_box_around_the_threshold(device, origin, side, threshold, offset, metric):
    # A slice reaches no further into its box than it must, which tries CUDA's quick rejection.
    shares = (threshold + torch.linspace(-0.02, 0.02, 16, dtype=torch.float64)).repeat(4)
    boxes = floats([0, 0, 1, 1], dtype=torch.float64).repeat(len(shares), 2, 1) * side
    edges = torch.arange(4).repeat_interleave(16)
    reach = shares * (side + offset) - offset
    boxes[torch.arange(len(shares)), 0, edges] = torch.where(edges < 2, side - reach, reach)
    op = NMS.but(iou_threshold=threshold, offset=offset, metric=metric)
    # Among boxes far away, since a few are tested without the rejection.
    others = disjoint_boxes(30) - 10**4
    for pair in (boxes + origin).float():
        op.check([torch.cat([others, pair]).to(device), falling_scores(32, device)])


@each_nms_op
@each_metric
@each_dtype(dtypes=[torch.float32, torch.float64])
def test_thousands_of_boxes(device, op, metric, dtype):
    op.but(metric=metric).check(op.inputs(device, dtype, count=4200))
