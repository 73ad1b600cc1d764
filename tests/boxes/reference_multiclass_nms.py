"""A detector's post-processing, an image and a step at a time."""

import torch

from tests.boxes.reference_nms import batched_nms, in_working_type, ranking, xyxy_or_rotated
from tests.boxes.rotated_inputs import ROTATED_FORMATS


def multiclass_nms(
    boxes,
    scores,
    *,
    score_threshold,
    iou_threshold,
    max_detections,
    pre_nms_top_k=None,
    class_agnostic=False,
    multi_label=True,
    box_format="xyxy",
    metric="iou",
):
    shape = len(scores), max_detections
    box_dtype = boxes.dtype if boxes.is_floating_point() else torch.float64
    found_boxes = torch.zeros(*shape, boxes.shape[-1], dtype=box_dtype)
    found_scores = torch.zeros(shape, dtype=scores.dtype)
    found_labels, found_rows = torch.full(shape, -1), torch.full(shape, -1)
    boxes = torch.from_numpy(xyxy_or_rotated(boxes, box_format))
    fmt = box_format if box_format in ROTATED_FORMATS else "xyxy"
    scores = torch.from_numpy(in_working_type(scores))
    cut = torch.tensor(score_threshold, dtype=torch.float64).to(scores.dtype)

    for image, table in enumerate(scores):
        passes = table > cut
        if not multi_label and table.numel():
            best = torch.where(passes, table, -torch.inf).numpy().argmax(1)
            passes &= torch.arange(table.shape[1]) == torch.from_numpy(best)[:, None]
        rows, labels = passes.nonzero(as_tuple=True)
        order = torch.from_numpy(ranking(table[rows, labels]))[:pre_nms_top_k]
        rows, labels = rows[order], labels[order]
        own = boxes[image, rows] if boxes.dim() == 3 else boxes[image, rows, labels]
        groups = labels * 0 if class_agnostic else labels
        options = {"max_output": max_detections, "metric": metric, "fmt": fmt}
        kept = batched_nms(own, table[rows, labels], groups, iou_threshold, **options)
        found = image, slice(len(kept))
        found_boxes[found], found_scores[found] = own[kept], table[rows, labels][kept]
        found_labels[found], found_rows[found] = labels[kept], rows[kept]
    return found_boxes, found_scores, found_labels, found_rows, (found_rows >= 0).sum(1)
