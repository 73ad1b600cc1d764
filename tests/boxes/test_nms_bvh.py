"""NMS through a BVH, which must prune nothing that could matter, whatever the scene.

A node has 32 children on CUDA and 16 on the CPU. The same scenes test the pruning in CUDA's
pairwise kernel.
"""

import math

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS, each_metric
from tests.support.checks import assert_equal
from tests.support.inputs import (
    chained_boxes,
    clustered_boxes,
    disjoint_boxes,
    each_dtype,
    falling_scores,
    floats,
    random_groups,
    seeded,
)
from tests.support.variants import expecting

each_path = pytest.mark.parametrize(
    ("device", "count"),
    [
        ("cpu", 16_500),
        pytest.param("cuda", 8000, marks=pytest.mark.cuda),
        pytest.param("cuda", 32_000, marks=pytest.mark.cuda),
    ],
    ids=["cpu", "cuda-pairwise", "cuda-bvh"],
)
# Boxes apart from all others, ranked first, that send the CPU to its BVH.
LEADERS = 1536


def behind_leaders(device, boxes, scores):
    leaders = (disjoint_boxes(LEADERS) - 10**6).to(boxes.dtype)
    tensors = torch.cat([boxes, leaders]), torch.cat([scores, torch.full([LEADERS], 9.0)])
    return [tensor.to(device) for tensor in tensors]


def through_bvh(device, count):
    return expecting(device, {"cpu.nms.bvh": True, "cuda.nms.bvh": count + LEADERS > 32_768})


def crowds(count):
    return clustered_boxes(count, per_object=count // 80)


def sized(boxes, sizes):
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


def scene(name, count):
    boxes, scores = crowds(count)
    uniform = torch.rand(count, 2, generator=seeded(1))
    if name == "all-sizes":
        boxes[::7] = sized(boxes, 2 ** (20 * uniform[:, :1] - 6))[::7]
    elif name == "slivers":
        boxes[::9] = sized(boxes, 2 ** (16 * uniform - 4))[::9]
    elif name == "far-from-the-origin":
        boxes += 2**23
    elif name == "subnormal-areas":
        boxes *= 2**-76
    elif name == "overflowing-areas":
        boxes[::9] *= 2**58
    elif name == "odd-values":
        odd = floats([math.nan, math.inf, -math.inf, 3e38, -3e38, 0])
        boxes.view(-1)[::23] = odd[random_groups(len(boxes.view(-1)[::23]), len(odd))]
    elif name == "whole-numbers":  # so that many overlaps equal the threshold
        boxes = (boxes / 8).round()
    return boxes, scores


@each_path
@each_metric
@pytest.mark.parametrize(
    "name",
    [
        "all-sizes",
        "slivers",
        "far-from-the-origin",
        "subnormal-areas",
        "overflowing-areas",
        "odd-values",
        "whole-numbers",
    ],
)
def test_scenes(device, count, name, metric):
    op = NMS.but(metric=metric, offset=int(name == "whole-numbers"))
    with through_bvh(device, count):
        op.check(behind_leaders(device, *scene(name, count)))


@each_path
@each_dtype(dtypes=[torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("threshold", [0, 0.75])
def test_thresholds_and_types(device, count, threshold, dtype):
    boxes, scores = crowds(count)
    with through_bvh(device, count):
        NMS.but(iou_threshold=threshold).check(behind_leaders(device, boxes.to(dtype), scores))


@pytest.mark.parametrize("total", [32_768, 32_769, 65_536, 65_537])
def test_either_side_of_a_new_path_or_level(device, total):
    variants = {
        "cpu.nms.bvh": True,
        "cuda.nms.bvh": total > 32_768,
        "cuda.nms.rank_sort": total <= 65_536,
    }
    with expecting(device, variants):
        NMS.but(iou_threshold=0.3).check(behind_leaders(device, *crowds(total - LEADERS)))


def test_several_groups_with_a_bvh_each(device):
    boxes, scores = behind_leaders(device, *crowds(9500))
    groups = torch.arange(3, device=device).repeat_interleave(len(boxes))
    jitter = groups[:, None] * floats([0, 0, 3, 0], device)
    BATCHED_NMS.check([boxes.repeat(3, 1) + jitter, scores.repeat(3), groups])


def test_groups_that_share_a_hash(device):
    # CUDA's BVH tells only 1,024 groups apart.
    count = 60_000
    groups = torch.randint(2**62, (count,), generator=seeded(0)).repeat(2).to(device)
    boxes = floats([0, 0, 9, 9], device).expand(2 * count, 4)
    result = ops.batched_nms(boxes, torch.ones(2 * count, device=device), groups, 0.5)
    assert_equal(result, torch.arange(count))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_chain_along_or_against_morton_order(device, direction):
    boxes = chained_boxes(100_001).to(device)
    result = ops.nms(boxes, direction * falling_scores(100_001, device).double(), 0.5)
    assert result.tolist() == list(range(0, 100_001, 2))[::direction]


@pytest.mark.parametrize("limit", [None, 77])
@pytest.mark.parametrize("reach", [2, 31, 32, 200])
def test_a_chain_in_which_each_box_would_drop_the_next_few(device, reach, limit):
    # On CUDA, boxes depend on their own chunk, and on more undecided boxes than a warp has lanes.
    left = torch.arange(40_001.0, device=device)[:, None] * floats([1, 0, 1, 0], device)
    boxes = left + floats([0, 0, reach + 1, 1], device)
    result = ops.nms(boxes, falling_scores(40_001, device), 0, max_output=limit)
    assert result.tolist() == list(range(0, 40_001, reach + 1))[:limit]


@pytest.mark.parametrize(
    ("scale", "origin", "offset"), [(1, 2**40, 0), (1e-7, 139.7, 0), (0, 0, 1)], ids=str
)
def test_the_bvh_prunes_wherever_a_scene_lies_and_however_small(device, scale, origin, offset):
    # Without pruning, these would take 1e11 comparisons. The last is of single pixels.
    boxes = disjoint_boxes(500_000)[torch.randperm(500_000, generator=seeded(0))].double()
    boxes = boxes * scale + origin if scale else boxes[:, [0, 1, 0, 1]]
    result = ops.nms(boxes.to(device), torch.ones(500_000, device=device), 0, offset=offset)
    assert_equal(result, torch.arange(500_000))


def test_a_limit_that_is_slow_to_be_reached(device):
    tensors = behind_leaders(device, *clustered_boxes(60_000, per_object=300))
    full = ops.nms(*tensors, 0.3)
    assert_equal(ops.nms(*tensors, 0.3, max_output=len(full) - 1), full[:-1])


def test_a_pile_behind_the_leaders(device):
    tensors = behind_leaders(device, floats([0, 0, 9, 9]).expand(300_000, 4), torch.ones(300_000))
    assert ops.nms(*tensors, 0.5)[LEADERS:].tolist() == [0]


@pytest.mark.parametrize("count", [2**20, 2**20 + 1])
def test_a_million_boxes(device, count):
    # Each box has a twin, and the better of the two is kept.
    shuffle = torch.randperm(count, generator=seeded(0))
    boxes = disjoint_boxes(count // 2 + 1).repeat_interleave(2, 0)[:count]
    better = shuffle < shuffle[(torch.arange(count) ^ 1).clamp(max=count - 1)] + 0.5
    expected = shuffle.argsort()[better[shuffle.argsort()]]
    tensors = boxes.to(device), -shuffle.float().to(device)
    assert_equal(ops.nms(*tensors, 0.5), expected)
    assert_equal(ops.nms(*tensors, 0.5, max_output=200_001), expected[:200_001])
