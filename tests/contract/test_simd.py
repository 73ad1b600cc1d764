"""Every CPU path gives the same bits, and the switch between them works."""

import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_box_iou import BOX_IOU, PAIRED_IOU
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import NMS, each_metric
from tests.boxes.descriptor_rotated_iou import METRICS, PAIRED_ROTATED_IOU, ROTATED_IOU
from tests.boxes.descriptor_rotated_nms import ROTATED_NMS, ROTATED_SOFT_NMS, each_rotated_metric
from tests.boxes.hard_pairs import every_kind
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_same_bits
from tests.support.inputs import (
    clustered_boxes,
    disjoint_boxes,
    each_dtype,
    each_layout,
    floats,
    seeded,
)
from tests.support.modes import simd_path
from tests.support.operators import each_op_with, each_roi_op
from tests.support.processes import TIMEOUT
from tests.support.variants import forcing

PATHS = ops._C._simd_paths()

# The import must need neither an earlier `import torch` nor torchvision.
IMPORT = """
import sys
sys.modules["torchvision"] = None
import detection_ops
print(detection_ops.simd_path())
"""


def assert_paths_agree(op, tensors):
    """Check the portable path against the reference, and the others against it."""
    with simd_path("portable"):
        expected = op.check(tensors)
    for path in PATHS:
        with simd_path(path):
            assert ops.simd_path() == path
            assert_same_bits(op.results(tensors), expected)


def fresh_import(**environment):
    inherited = {key: value for key, value in os.environ.items() if key != "DETECTION_OPS_SIMD"}
    return subprocess.run(
        [sys.executable, "-c", IMPORT],
        cwd=Path(ops.__file__).parents[1],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


@each_roi_op
@each_layout()
@each_dtype()
@pytest.mark.parametrize(("channels", "count"), [(1, 12), (45, 1), (45, 24), (300, 6)])
def test_roi_ops(op, channels, count, dtype, layout):
    assert_paths_agree(op, op.inputs("cpu", dtype, layout, channels=channels, count=count))


@each_layout()
@each_dtype(dtypes=[torch.float16, torch.bfloat16])
def test_every_half_value_survives_a_round_trip(dtype, layout):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 64, 32, 32)
    values = values.contiguous(memory_format=layout)
    op = ROI_POOL.but(size=(32, 32), scales=(1.0,))
    for path in PATHS:
        with simd_path(path):
            assert_same_bits(op(values, floats([[0, 0, 0, 31, 31]])), values)


@each_layout()
@each_dtype()
def test_roi_pool_of_ties_and_nan(dtype, layout):
    feature, rois = ROI_POOL.inputs("cpu", dtype, layout, channels=45)
    feature = feature.round()
    feature[feature > 2] = math.nan
    assert_paths_agree(ROI_POOL, [feature, rois])


@each_op_with(variable_length=True, rotated=False)
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("count", [7, 100, 3000])
def test_nms(op, count, offset, dtype):
    boxes, scores = clustered_boxes(count, per_object=4)
    boxes[::5, 2] = math.nan
    # Whole pixels make some overlaps equal to the threshold.
    assert_paths_agree(
        op.where_taken(offset=offset), op.tensors("cpu", boxes.round().to(dtype), scores)
    )


@each_metric
@each_dtype(dtypes=[torch.float32, torch.float64])
def test_nms_through_a_tree(metric, dtype):
    assert_paths_agree(NMS.but(metric=metric), NMS.inputs("cpu", dtype, count=12_500))


@each_dtype()
def test_multiclass_nms(dtype):
    op = MULTICLASS_NMS.but(score_threshold=0.8)
    assert_paths_agree(op, op.inputs("cpu", dtype, count=901))


@each_dtype(dtypes=[torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("cut", [-1.0, 0.5, 0.96875])
@pytest.mark.parametrize("count", [15, 17, 513, 2048, 4203])
def test_every_score_above_the_cut_is_found_and_ranked(count, cut, dtype):
    # Coarse scores tie with each other and with the cut. No box drops another.
    scores = (torch.randint(65, (count,), generator=seeded(count)) / 64).to(dtype)
    scores[3::101] = math.nan
    order = scores.sort(descending=True, stable=True).indices
    expected = order[scores[order] > cut].tolist()
    op = MULTICLASS_NMS.but(score_threshold=cut, max_detections=count)
    for path in PATHS:
        with simd_path(path):
            found = op(disjoint_boxes(count)[None], scores[None, :, None])
        assert found.indices[0, : found.counts[0]].tolist() == expected


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("metric", ["iou", "ios", "iof", "diou"])
def test_box_iou(metric, dtype):
    for op in (BOX_IOU, PAIRED_IOU):
        assert_paths_agree(op.but(metric=metric), op.inputs("cpu", dtype, count=101))


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_rotated_box_iou(metric, dtype):
    for op in (ROTATED_IOU.but(metric=metric), PAIRED_ROTATED_IOU.but(metric=metric)):
        sets = every_kind(15, op.options["fmt"], dtype)
        expected = op(*sets)
        for path in PATHS:
            with simd_path(path):
                assert_same_bits(op(*sets), expected)


@each_rotated_metric
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("bvh", [False, True], ids=["pairwise", "bvh"])
def test_rotated_nms(bvh, metric, dtype):
    with forcing({"cpu.nms.bvh": bvh}):
        op = ROTATED_NMS.but(metric=metric)
        assert_paths_agree(op, op.inputs("cpu", dtype, count=601))


@each_dtype(dtypes=[torch.float32, torch.float64])
def test_rotated_soft_nms(dtype):
    assert_paths_agree(ROTATED_SOFT_NMS, ROTATED_SOFT_NMS.inputs("cpu", dtype, count=201))


def test_the_paths_suit_this_cpu():
    capability = torch.backends.cpu.get_cpu_capability().lower()
    if sys.platform == "win32":
        expected = {"portable"}
    elif platform.machine() in ("arm64", "aarch64"):
        expected = {"neon", "portable"}
    else:
        expected = {"portable"} | ({capability, "avx2", "sse2"} if "avx" in capability else set())
    assert expected <= set(PATHS) <= {"avx512", "avx2", "sse2", "neon", "portable"}


def test_a_fresh_import_takes_the_widest_path():
    widest = next(p for p in ("avx512", "avx2", "sse2", "neon", "portable") if p in PATHS)
    assert fresh_import().stdout.strip() == widest


def test_the_environment_forces_a_path():
    assert fresh_import(DETECTION_OPS_SIMD="portable").stdout.strip() == "portable"


def test_a_path_that_this_cpu_lacks_fails_the_import():
    lacking = "avx2" if "neon" in PATHS else "neon"
    process = fresh_import(DETECTION_OPS_SIMD=lacking)
    assert process.returncode == 1
    message = process.stderr.strip().splitlines()[-1]
    assert all(word in message for word in ["DETECTION_OPS_SIMD", lacking, *PATHS])


def test_an_unknown_path_changes_nothing():
    before = ops.simd_path()
    with pytest.raises(ValueError, match=r"portable.*mmx"):
        ops._C._set_simd_path("mmx")
    assert ops.simd_path() == before
