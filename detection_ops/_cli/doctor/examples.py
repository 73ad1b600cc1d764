"""One small call of each op, with its known answer. A new op adds a row to EXAMPLES."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

import detection_ops as ops


class Inputs:
    def __init__(self, device: str) -> None:
        def tensor(values: object) -> Tensor:
            return torch.tensor(values, device=device)

        self.image = tensor([[[[1.0, 2.0], [3.0, 4.0]]]]).requires_grad_()
        self.rois = tensor([[0.0, 0, 0, 1, 1]])  # from the first pixel to the last
        # The first two have an IoU of 0.75, and the third meets neither.
        self.boxes = tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]])
        self.scores = tensor([0.8, 0.9, 0.7])
        self.labels = tensor([0, 1, 0])

    def gradient(self, output: Tensor) -> Tensor:
        return torch.autograd.grad(output.sum(), self.image)[0]


def _detect(boxes: Tensor, scores: Tensor) -> ops.Detections:
    return ops.multiclass_nms(
        boxes[None], scores[None, :, None], score_threshold=0, iou_threshold=0.5, max_detections=2
    )


# Answers are flattened, and rounded to four places.
EXAMPLES: dict[str, tuple[Callable[[Inputs], Tensor], list[float]]] = {
    "roi_align": (lambda x: ops.roi_align(x.image, x.rois, 1), [2.5]),
    "roi_align backward": (lambda x: x.gradient(ops.roi_align(x.image, x.rois, 1)), [0.25] * 4),
    "multilevel_roi_align": (lambda x: ops.multilevel_roi_align([x.image], x.rois, 1, [1]), [2.5]),
    "roi_pool": (lambda x: ops.roi_pool(x.image, x.rois, 1), [4]),
    "roi_pool backward": (lambda x: x.gradient(ops.roi_pool(x.image, x.rois, 1)), [0, 0, 0, 1]),
    "nms": (lambda x: ops.nms(x.boxes, x.scores, 0.5), [1, 2]),
    "batched_nms": (lambda x: ops.batched_nms(x.boxes, x.scores, x.labels, 0.5), [1, 0, 2]),
    "multiclass_nms": (lambda x: _detect(x.boxes, x.scores).scores, [0.9, 0.7]),
    "soft_nms": (lambda x: ops.soft_nms(x.boxes, x.scores, method="linear")[1], [0.9, 0.7, 0.2]),
    "box_iou": (lambda x: ops.box_iou(x.boxes[:1], x.boxes), [1, 0.75, 0]),
    "paste_masks": (lambda x: ops.paste_masks(x.image, x.rois[:, 1:], 2), [0.25, 0.5, 0.75, 1]),
}


def devices() -> list[str]:
    gpus = torch.cuda.device_count() if ops._C.has_cuda else 0
    return ["cpu", *(f"cuda:{index}" for index in range(gpus))]


def failure(name: str, device: str) -> str | None:
    call, expected = EXAMPLES[name]
    try:
        answer = call(Inputs(device)).flatten().tolist()
    except Exception as error:
        return "FAILED: " + f"{type(error).__name__}: {error}".splitlines()[0]
    if [round(value, 4) for value in answer] != expected:
        return f"FAILED: gave {answer}, not {expected}"
    return None
