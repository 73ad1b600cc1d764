"""The variables that the docs' code assumes. `count` is the number of boxes, and may be zero."""

import shutil
from pathlib import Path

import torch
import torchvision
from torchvision.models import detection

import detection_ops as ops
from tests.docs.pages import run
from tests.models.static import batch_of, discerning, images_of
from tests.support.inputs import clustered_boxes, dense_head, noise, random_groups, random_rois
from tests.support.processes import ROOT

YOLO = "post-processing#yolo"
OBB = "rotated#a-yolo-obb-head"


def assumed_by(section, count, device):
    """Every page gets the common names, then its own, then its section's."""
    makers = (_OWN[name] for name in (section.partition("#")[0], section) if name in _OWN)
    variables = _common(count, device)
    for make in makers:
        variables |= make(count, device)
    return variables


def detections(count, device, seed=0):
    boxes, scores = clustered_boxes(count, seed=seed)
    return boxes.to(device), scores.to(device), random_groups(count, 3).to(device)


def yolo_head(count, extras, device, num_classes=5):
    """Three images, of which the last shows nothing. Many extras would pass for scores."""
    boxes, scores = dense_head(3, count, num_classes)
    scores[-1] = 0
    boxes = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh")
    rows = torch.cat([boxes, scores, noise(3, count, extras)], 2)
    return {"output": rows.mT.contiguous().to(device), "num_classes": num_classes}


def segment_head(count, device):
    found = run(YOLO, device, **yolo_head(count, 32, device))
    return found | {"prototypes": noise(3, 32, 12, 20, device=device), "stride": 4}


def pose_head(count, device):
    return run(YOLO, device, **yolo_head(count, 17 * 3, device))


def box_head(count, device, class_agnostic=False):
    (boxes,), (scores,) = dense_head(1, count, 3 + 1)
    if not class_agnostic:
        boxes = (boxes[:, None] + noise(count, 3, 4)).flatten(1)
    return {"boxes": boxes.to(device), "scores": scores.to(device)}


def _common(count, device):
    boxes, scores, labels = detections(count, device)
    batch_boxes, class_scores = dense_head(2, count, 3)
    return {
        "torch": torch,
        "ops": ops,
        "features": noise(2, 4, 10, 12, device=device),
        "rois": random_rois(count, 2, (160, 192)).to(device),
        "boxes": boxes,
        "scores": scores,
        "labels": labels,
        "batch_boxes": batch_boxes.to(device),
        "class_scores": class_scores.to(device),
        "logits": noise(count, 3, device=device),
        "positives": max(count, 1),
        "masks": noise(count, 7, 7, device=device).sigmoid(),
        "image_size": (48, 64),
    }


def _torchvision_detector(count, device):
    return {"model": detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=2)}


def _static_detector(count, device):
    model = discerning("mask", device)
    images, sizes = batch_of(model, images_of(model, "xx" if count else "--"))
    return {
        "model": model,
        "images": images,
        "image_sizes": sizes,
        "next_images": images.flip(0),
        "next_sizes": sizes.flip(0),
    }


class _SecondStage(torch.nn.Module):
    def forward(self, features, boxes, scores):
        return ops.roi_align(features, [boxes[ops.nms(boxes, scores, 0.5)]], 2)


def _model_to_export(count, device):
    example = noise(1, 4, 10, 12, device=device), *detections(count, device)[:2]
    free = {0: torch.export.Dim.AUTO}
    return {"model": _SecondStage(), "example_inputs": example, "shapes": (None, free, free)}


def _exported_file(count, device):
    made = _model_to_export(count, device)
    torch.export.save(torch.export.export(made["model"], made["example_inputs"]), "detector.pt2")
    return {}


def _samples(count, device):
    return {
        "weight": noise(4, 1, 1, device=device),
        "all_maps": noise(2, 4, 10, 12, device=device),
        "all_boxes": dense_head(2, count, 1)[0].to(device),
    }


def _benchmark_configs(count, device):
    shutil.copytree(ROOT / "configs", Path("configs"))
    return {}


def _tiles(count, device):
    return {"tiles": [((x, 0), *detections(count, device, seed=x)) for x in (0, 384)]}


def _ensemble(count, device):
    return {"predictions": [detections(count, device, seed) for seed in range(2)]}


def _rotated_pairs(count, device):
    targets = noise(count, 5, device=device).exp()
    return {"predicted": (targets + 0.1).requires_grad_(), "targets": targets}


_OWN = {
    "README": _torchvision_detector,
    "models": _torchvision_detector,
    "models#one-graph": _static_detector,
    "benchmarks": _benchmark_configs,
    "deployment": _model_to_export,
    "deployment#a-whole-detector": _static_detector,
    "deployment#compiling-and-exporting": _exported_file,
    "deployment#torchfunc": _samples,
    "migration#a-box-heads-post-processing": box_head,
    "post-processing": lambda count, device: yolo_head(count, 0, device),
    "post-processing#segment-heads": segment_head,
    "post-processing#pose-heads": pose_head,
    "post-processing#tiles-of-a-large-image": _tiles,
    "post-processing#ensembles": _ensemble,
    "rotated#as-a-loss": _rotated_pairs,
    OBB: lambda count, device: yolo_head(count, 1, device),
}
