"""Whole detectors: building one twice, and the step that is timed."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection

from benchmarks.harness.implementations import LIBRARIES
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.workloads import ModelInputs


def build(inputs: ModelInputs, seed: int) -> dict[str, nn.Module]:
    """Return the accelerated model and the stock one, with the same random weights."""
    spec = inputs.spec
    # SSD resizes every image to its own fixed size. The others are told to keep the one given.
    sizes = {"min_size": min(spec.image_size), "max_size": max(spec.image_size)}
    options = {} if spec.architecture.startswith("ssd") else sizes
    torch.manual_seed(seed)
    model = getattr(detection, spec.architecture)(weights=None, weights_backbone=None, **options)
    model.to(inputs.images[0].device).train(spec.mode == "training")
    if not model.training:
        _set_score_cut(model, inputs)
    return {OURS: LIBRARIES[OURS].accelerate(copy.deepcopy(model)), BASELINE: model}


def step(model: nn.Module, inputs: ModelInputs, seed: int) -> Callable[[], list[Tensor]]:
    """Return a call that gives every field of each image's detections in turn, or the losses."""

    @torch.no_grad()
    def infer() -> list[Tensor]:
        with _autocast(inputs):
            detections = model(inputs.images)
        return [image[field] for image in detections for field in sorted(image)]

    def train() -> list[Tensor]:
        with _autocast(inputs):
            losses = list(model(inputs.images, inputs.targets).values())
        torch.stack(losses).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
        return [loss.detach() for loss in losses]

    # A rate of 0 does all of a step's work, and leaves the next one the same workload.
    optimiser = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    torch.manual_seed(seed)  # so that both models' first steps sample alike
    return train if model.training else infer


def _autocast(inputs: ModelInputs) -> AbstractContextManager[object]:
    device: Any = inputs.images[0].device.type
    dtype = inputs.spec.autocast.get(device)
    return torch.autocast(device, getattr(torch, dtype or "bfloat16"), enabled=dtype is not None)


def _set_score_cut(model: Any, inputs: ModelInputs) -> None:
    """Random weights give scores of any size, so the cut goes where the wanted number pass."""
    is_two_stage = hasattr(model, "roi_heads")
    final_stage = model.roi_heads if is_two_stage else model
    scorer = model.roi_heads.box_predictor if is_two_stage else model.head
    scores = []
    final_stage.score_thresh = 1.0
    with scorer.register_forward_hook(lambda *call: scores.append(_scores(model, call[-1]))):
        step(model, inputs, seed=0)()
    table = scores[0].flatten()
    last = table.topk(min(inputs.spec.candidates * len(inputs.images), len(table))).values[-1]
    # In the gap under the last of those, so that its ties pass and rounding moves no score across.
    final_stage.score_thresh = float(table.where(table < last, 0).max().lerp(last, 0.25))


def _scores(model: nn.Module, outputs: Any) -> Tensor:
    scores: Tensor
    if isinstance(model, detection.FCOS):
        scores = (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()
    elif isinstance(model, detection.RetinaNet):
        scores = outputs["cls_logits"].sigmoid()
    else:
        logits = outputs["cls_logits"] if isinstance(outputs, dict) else outputs[0]
        scores = logits.softmax(-1)[..., 1:]
    return scores
