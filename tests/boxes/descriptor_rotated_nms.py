"""The NMS ops on rotated boxes, for the suites. Each takes another format."""

import pytest
import torch

from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS, MulticlassNms
from tests.boxes.descriptor_nms import BatchedNms, Nms
from tests.boxes.descriptor_soft_nms import SoftNms
from tests.boxes.rotated_inputs import rotated_clusters, rotated_head, written_as
from tests.support import faults

WRONG_METRIC = {"upright": "diou", "asymmetric": "iof"}
WRONG_COLUMNS = {
    "upright": lambda boxes: boxes[..., :4],
    "with-a-score": lambda boxes: torch.cat([boxes, boxes[..., :1]], -1),
}

each_rotated_metric = pytest.mark.parametrize("metric", ["iou", "ios", "probiou"])


class Rotated:
    """Its faults are those that upright boxes cannot show."""

    form = "rotated"
    rotated = True
    exports_to_onnx = False
    greedy_nms = False  # those tests draw upright boxes

    def scene(self, device, boxes, scores, dtype=torch.float32):
        """The tensors for these "cxcywhr" boxes."""
        return self.tensors(device, written_as(boxes, self.options["fmt"], dtype), scores)

    def inputs(self, device, dtype=torch.float32, *, count=100, seed=0):
        boxes, scores = rotated_clusters(count, seed=seed)
        return self.scene(device, boxes, scores.to(dtype), dtype)

    def where_taken(self, offset=None, **options):
        return super().where_taken(**options)

    def wrong_values(self):
        return {"boxes": faults.WRONG_BOXES | WRONG_COLUMNS, "offset": {"one": 1}}

    def wrong_types(self):
        return {"boxes": faults.NOT_A_TENSOR}


class RotatedNms(Rotated, Nms):
    def wrong_values(self):
        return super().wrong_values() | {"metric": WRONG_METRIC}


class RotatedBatchedNms(RotatedNms, BatchedNms):
    pass


class RotatedSoftNms(Rotated, SoftNms):
    pass


class RotatedMulticlassNms(Rotated, MulticlassNms):
    def inputs(self, device, dtype=torch.float32, *, count=40, images=2, classes=3, seed=0):
        boxes, scores = rotated_head(images, count, classes, seed=seed)
        boxes = written_as(boxes, self.options["box_format"], dtype)
        return [boxes.to(device), scores.to(device, dtype)]

    def wrong_values(self):
        return {"boxes": WRONG_COLUMNS, "metric": WRONG_METRIC}


ROTATED_NMS = RotatedNms("nms", {"iou_threshold": 0.5, "fmt": "cxcywhr"})
ROTATED_BATCHED_NMS = RotatedBatchedNms("batched_nms", {"iou_threshold": 0.5, "fmt": "cxcywha"})
ROTATED_SOFT_NMS = RotatedSoftNms("soft_nms", {"fmt": "xywhr"})
ROTATED_MULTICLASS_NMS = RotatedMulticlassNms(
    "multiclass_nms", MULTICLASS_NMS.options | {"box_format": "xyxyxyxy"}
)
