"""The proposals and detections of a trained R-CNN, on two images.

The file is not part of the repository. DETECTION_OPS_TEST_DATA names the directory that holds it.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from detection_ops import _C
from tests.boxes import reference_nms
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal
from tests.support.inputs import each_dtype
from tests.support.operators import each_of


@pytest.fixture(scope="module")
def outputs():
    default = Path(__file__).resolve().parents[3] / "shared" / "data"
    path = Path(os.environ.get("DETECTION_OPS_TEST_DATA", default)) / "rcnn_outputs.npz"
    if not path.is_file():
        pytest.skip("rcnn_outputs.npz not found: set DETECTION_OPS_TEST_DATA to its directory")
    with np.load(path) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays}


def proposals(outputs, image, device):
    return [outputs[name][image].to(device) for name in ("rpn_boxes", "rpn_scores")]


def detections(outputs, image, least_score, device):
    boxes, scores = (outputs[name][image, :, 1:] for name in ("head_boxes", "head_scores"))
    rows, labels = (scores > least_score).nonzero(as_tuple=True)  # without the background
    return [tensor.to(device) for tensor in (boxes[rows, labels], scores[rows, labels], labels)]


@pytest.mark.parametrize(("image", "count"), [(0, 257), (1, 220)])
def test_proposals(outputs, device, image, count):
    (kept,) = NMS.but(iou_threshold=0.7).check(proposals(outputs, image, device))
    assert len(kept) == count


@pytest.mark.parametrize(
    ("image", "least_score", "count"), [(0, 0.05, 9), (1, 0.05, 35), (0, 1e-3, 84), (1, 1e-3, 317)]
)
def test_detections(outputs, device, image, least_score, count):
    (kept,) = BATCHED_NMS.check(detections(outputs, image, least_score, device))
    assert len(kept) == count


@pytest.mark.parametrize(("least_score", "counts"), [(0.05, [9, 35]), (1e-3, [84, 317])])
def test_detections_of_the_whole_batch(outputs, device, least_score, counts):
    tensors = [outputs[name].to(device)[:, :, 1:] for name in ("head_boxes", "head_scores")]
    *_, found = MULTICLASS_NMS.but(score_threshold=least_score).check(tensors)
    assert found.tolist() == counts


def test_proposals_of_the_whole_batch(outputs, device):
    tensors = [outputs["rpn_boxes"].to(device), outputs["rpn_scores"].to(device)[..., None]]
    *_, found = MULTICLASS_NMS.but(score_threshold=-torch.inf, iou_threshold=0.7).check(tensors)
    assert found.tolist() == [257, 220]


@each_dtype(dtypes=[torch.bfloat16, torch.float32])
def test_all_80000_detections(outputs, device, dtype):
    boxes, scores, labels = detections(outputs, 1, -1, device)
    BATCHED_NMS.check([boxes.to(dtype), scores.to(dtype), labels])


def test_legacy_nms(outputs, device):
    boxes, scores = proposals(outputs, 0, device)
    expected = reference_nms.nms(boxes, scores, 0.7, offset=1).sort().values
    assert_equal(_C.nms(boxes, scores, 0.7), expected)


@each_of(
    ROI_ALIGN.but(scales=(1 / 16,)),
    ROI_POOL.but(scales=(1 / 16,)),
    MULTILEVEL.but(scales=(1 / 8, 1 / 16, 1 / 32), canonical_scale=224, canonical_level=4),
)
def test_pooling_the_proposals(outputs, device, op):
    # They are not clipped, so some reach hundreds of pixels past the maps.
    boxes = outputs["rpn_boxes"]
    images = torch.arange(2).repeat_interleave(boxes.shape[1])
    rois = torch.cat([images[:, None], boxes.flatten(0, 1)], 1)
    shape = (int(800 * op.scales[0]), int(1216 * op.scales[0]))
    *maps, _ = op.inputs(device, channels=3, shape=shape)
    op.check([*maps, rois.to(device)])
