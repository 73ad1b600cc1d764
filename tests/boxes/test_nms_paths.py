"""NMS on both sides of every size at which the kernels change method.

CUDA decides 32 boxes at a time. After 6,144 it ranks them in tiles of 1,024 and sorts them by
group, and after 32,768 it builds a BVH. The CPU changes its sort at 256, threads within a group
after a thousand kept boxes, and builds a BVH if 1,536 are kept with 8,192 to go.
test_nms_bvh.py has more on those.
"""

import math

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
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
from tests.support.operators import each_nms_op
from tests.support.variants import expecting

EDGES = [1, 2, 31, 32, 33, 255, 256, 257, 1023, 1024, 1025, 2049, 6143, 6144, 6145, 7169, 16417]
each_size = pytest.mark.parametrize("count", [33, 1025, 6200, 32768])


@each_nms_op
@pytest.mark.parametrize("count", EDGES)
def test_clustered_boxes(device, op, count):
    variants = {
        "cpu.nms.radix_sort": count >= 256,
        "cuda.nms.rank_sort": True,
        "cuda.nms.tiled_rank_sort": count > 6144,
        "cuda.nms.group_sort": count >= 6144 and op is BATCHED_NMS,
        "cuda.nms.bvh": False,
    }
    with expecting(device, variants):
        op.check(op.tensors(device, *clustered_boxes(count, per_object=12 + count // 100)))


@each_nms_op
@each_dtype()
@pytest.mark.parametrize("count", [200, 2500, 16500])
def test_ties_and_special_scores(device, op, count, dtype):
    boxes, _ = clustered_boxes(count, per_object=12 + count // 20)
    palette = floats([math.nan, -math.inf, -1, -0.0, 0.0, 0.5, 1 - 2**-40], dtype=torch.float64)
    scores = palette[random_groups(count, len(palette), seed=2)]
    op.but(iou_threshold=0.3).check(op.tensors(device, boxes.to(dtype), scores.to(dtype)))


@each_size
def test_a_long_chain(device, count):
    # Each decision depends on the one before it, through the whole input.
    shuffle = torch.randperm(count, generator=seeded(0))
    boxes, scores = chained_boxes(count)[shuffle], falling_scores(count)[shuffle]
    assert_equal(ops.nms(boxes.to(device), scores.to(device), 0.5), shuffle.argsort()[::2])


@each_size
def test_two_interleaved_chains(device, count):
    boxes = chained_boxes(count).repeat_interleave(2, 0)[:count].to(device)
    index = torch.arange(count)
    result = ops.batched_nms(boxes, falling_scores(count, device), (index % 2).to(device), 0.5)
    assert_equal(result, index[index % 4 < 2])


@each_size
def test_identical_boxes(device, count):
    boxes = floats([0, 0, 9, 9], device).repeat(count, 1)
    assert ops.nms(boxes, -falling_scores(count, device), 0.5).tolist() == [count - 1]


@each_size
def test_disjoint_boxes_with_equal_scores(device, count):
    result = ops.nms(disjoint_boxes(count).to(device), torch.ones(count, device=device), 0.5)
    assert_equal(result, torch.arange(count))


@each_size
def test_duplicates_ranked_far_behind_their_originals(device, count):
    boxes = disjoint_boxes(count // 2 + 1).repeat(2, 1).to(device)
    result = ops.nms(boxes, falling_scores(len(boxes), device), 0.5)
    assert_equal(result, torch.arange(count // 2 + 1))


@pytest.mark.parametrize("count", [33, 1025, 6200, 32768, 70_000])
def test_one_box_per_group(device, count):
    boxes = floats([0, 0, 9, 9], device).repeat(count, 1)
    groups = torch.randperm(count, generator=seeded(0)).to(device)
    result = ops.batched_nms(boxes, -falling_scores(count, device), groups, 0.5)
    assert_equal(result, torch.arange(count).flip(0))


@pytest.mark.parametrize("repeats", [1, 3])
def test_groups_of_very_different_sizes(device, repeats):
    sizes = torch.tensor([1, 31, 2049, 32, 1, 1024, 33, 2, 2500] * repeats)
    groups = torch.arange(len(sizes)).repeat_interleave(sizes) * -977
    groups = groups[torch.randperm(len(groups), generator=seeded(0))]
    tensors = [*clustered_boxes(len(groups), per_object=200), groups]
    BATCHED_NMS.check([tensor.to(device) for tensor in tensors])


@each_nms_op
@pytest.mark.parametrize("count", [5000, 17000, 33000])
def test_max_output_on_either_side_of_a_block(device, op, count):
    tensors = op.tensors(device, *clustered_boxes(count, per_object=min(count // 1500, 11)))
    full = op(*tensors)
    assert len(full) > 2049
    for limit in (1, 32, 33, 1023, 1024, 1025, 2048, 2049, len(full) - 1, len(full), len(full) + 1):
        assert_equal(op.but(max_output=limit)(*tensors), full[:limit])


def test_max_output_stops_early(device):
    # Concentric, of one area and none alike, so that no BVH can spare the 5e11 comparisons.
    width = 1 + torch.randperm(10**6, generator=seeded(0)).double() / 10**6
    boxes = torch.stack([-width, -1 / width, width, 1 / width], 1).to(device)
    scores = torch.ones(10**6, device=device)
    assert ops.nms(boxes, scores, 1 - 1e-9, max_output=3).tolist() == [0, 1, 2]


def test_thousands_kept_in_one_group(device):
    (kept,) = NMS.check(NMS.tensors(device, *clustered_boxes(12_000, per_object=3)))
    assert 6000 < len(kept) < 11_000


def test_there_is_no_cap_on_the_number_of_boxes(device):
    # The best box of each of 500 piles, among more boxes than a 16-bit index can count.
    count, piles = 140_000, 500
    boxes = disjoint_boxes(piles).repeat(count // piles, 1).to(device)
    result = ops.nms(boxes, torch.arange(count, device=device).float(), 0.5)
    assert_equal(result, torch.arange(count - piles, count).flip(0))
