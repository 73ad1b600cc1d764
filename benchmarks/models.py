"""Whole detectors, after `accelerate` or as one graph, and as they come.

In half precision scores tie, and one rounding can change what NMS keeps and what training then
samples. So the checks show only that the same job is done. The tests compare exactly, in float64.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from msgspec import field
from torch import Tensor, nn
from torchvision.models import detection

from benchmarks import one_graph, transformers_models
from benchmarks.harness.checks import Check, Deferred, WrongResultError
from benchmarks.harness.implementations import LIBRARIES
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import BASELINE, BASELINE_NHWC, OURS, Device
from benchmarks.harness.workload import (
    Case,
    Count,
    ImageSize,
    Positive,
    SingleRow,
    Variant,
    check_size,
)

_KEYPOINTS = 17  # of a person, as Keypoint R-CNN has by default
_TOLERANCE = 0.05  # of a loss, a score, or the sum of a mask or of keypoints
_BOX_TOLERANCE = 2  # pixels, which is two of float16's steps past 1,024
_WRONG_SHARE = 0.1
# With random weights, autocast alone changes half or more of a stock R-CNN's detections.
_ROUNDED_SHARE = 0.75

Architecture = Literal[
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
    "keypointrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "retinanet_resnet50_fpn_v2",
    "fcos_resnet50_fpn",
    "ssd300_vgg16",
    "ssdlite320_mobilenet_v3_large",
    transformers_models.Architecture,
]


class Model(SingleRow):
    """One of torchvision's detectors or transformers' models, with random weights."""

    section = "model"
    position = 6
    profiled = False  # it would build the models again

    architecture: Architecture
    images: Count
    image_size: ImageSize
    mode: Literal["inference", "training", "one graph"] = "inference"
    autocast: dict[Device, Literal["float16", "bfloat16"]] = field(default_factory=dict)
    classes: Count | None = None  # default: the builder's, or 80 for transformers
    candidates: Count = 1000  # in inference, the scores for each image that pass the cut
    objects: Count = 8  # in training, for each image
    max_memory_share: dict[Device, Positive] = field(default_factory=dict)  # of the stock model's

    def __post_init__(self) -> None:
        check_size({"images": self.images, "image_size": self.image_size})
        if (
            self.of_transformers
            and self.mode == "training"
            and self.architecture != "deformable_detr"
        ):
            raise ValueError("mode: of transformers' models, only deformable_detr is trained")
        if self.mode == "one graph" and not self.architecture.startswith(one_graph.FAMILIES):
            raise ValueError(f"mode: one graph is for {', '.join(one_graph.FAMILIES)}")

    @property
    def of_transformers(self) -> bool:
        return self.architecture in transformers_models.RECIPES

    def packages(self) -> tuple[str, ...]:
        return ("transformers",) if self.of_transformers else ()

    def memory_shares(self) -> Mapping[Device, float]:
        return self.max_memory_share

    def generate(self, rng: torch.Generator, device: str) -> ModelInputs:
        images = [
            torch.rand(3, *self.image_size, generator=rng).to(device) for _ in range(self.images)
        ]
        has_targets = self.mode == "training" and not self.of_transformers
        targets = [_target(self, rng) for _ in images] if has_targets else []
        moved = [{name: field.to(device) for name, field in target.items()} for target in targets]
        return ModelInputs(self, images, moved)

    def case(self, inputs: ModelInputs, variant: Variant, seed: int) -> Case:
        if self.mode == "one graph":
            return _one_graph_case(inputs, seed)
        builders = {
            name: partial(step, model, inputs, seed) for name, model in build(inputs, seed).items()
        }

        def check() -> Check:
            expected = builders[BASELINE]()()
            if self.of_transformers:
                return transformers_models.TensorsCheck(expected)
            return LossesCheck(expected) if inputs.targets else DetectionsCheck(expected, inputs)

        return Case("model", len(inputs.images), None, Deferred(check), builders)


@dataclass(frozen=True)
class ModelInputs:
    spec: Model
    images: list[Tensor]
    targets: list[dict[str, Tensor]]  # none in inference, or for transformers


def _one_graph_case(inputs: ModelInputs, seed: int) -> Case:
    """Ours has its weights in the type that the stock model's autocast computes in.

    It rounds in other places than that does, so it is checked against the stock model in float32:
    closely when it is in float32 too, and then as it is timed.
    """
    torch.manual_seed(seed)
    model = _build_detector(inputs)
    dtype = getattr(torch, inputs.spec.autocast.get(_device(inputs), "float32"))
    builders = {
        OURS: partial(one_graph.step, model, inputs.images, dtype),
        BASELINE: partial(step, model, inputs, seed),
        BASELINE_NHWC: partial(step, one_graph.channels_last(model), inputs, seed),
    }

    def check(results: Sequence[Tensor], is_ours: bool) -> None:
        if not is_ours:
            DetectionsCheck(builders[BASELINE]()(), inputs, _ROUNDED_SHARE)(results, False)
            return
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = _fields(model(inputs.images))
            in_float32 = one_graph.step(model, inputs.images, torch.float32)()
        DetectionsCheck(expected, inputs)(one_graph.unpadded(in_float32), True)
        DetectionsCheck(expected, inputs, _ROUNDED_SHARE)(one_graph.unpadded(results), True)

    return Case("model", len(inputs.images), None, check, builders)


def _target(spec: Model, rng: torch.Generator) -> dict[str, Tensor]:
    """Objects of class 1, which every model has. Each one's mask fills its box."""
    boxes = draw_proposals(Boxes(spec.objects, background=1), spec.image_size, rng).boxes
    target = {"boxes": boxes, "labels": torch.ones(spec.objects, dtype=torch.int64)}
    if spec.architecture.startswith("mask"):
        target["masks"] = torch.zeros(spec.objects, *spec.image_size, dtype=torch.uint8)
        for mask, (x1, y1, x2, y2) in zip(target["masks"], boxes.long().tolist(), strict=True):
            mask[y1:y2, x1:x2] = 1
    if spec.architecture.startswith("keypoint"):
        shares = torch.rand(spec.objects, _KEYPOINTS, 2, generator=rng)
        points = boxes[:, None, :2].lerp(boxes[:, None, 2:], shares)
        target["keypoints"] = torch.nn.functional.pad(points, (0, 1), value=1)
    return target


def build(inputs: ModelInputs, seed: int) -> dict[str, nn.Module]:
    """Return the accelerated model and the stock one, with the same random weights."""
    spec = inputs.spec
    torch.manual_seed(seed)
    if spec.of_transformers:
        autocast = partial(_autocast, inputs)
        model = transformers_models.build(spec.architecture, spec.classes, inputs.images, autocast)
        model.train(spec.mode == "training")
    else:
        model = _build_detector(inputs)
    return {OURS: LIBRARIES[OURS].accelerate(copy.deepcopy(model)), BASELINE: model}


def _build_detector(inputs: ModelInputs) -> nn.Module:
    spec = inputs.spec
    # SSD resizes every image to its own fixed size. The others are told to keep the one given.
    sizes = {"min_size": min(spec.image_size), "max_size": max(spec.image_size)}
    options = {} if spec.architecture.startswith("ssd") else sizes
    if spec.classes:
        options["num_classes"] = spec.classes
    model = getattr(detection, spec.architecture)(weights=None, weights_backbone=None, **options)
    model.to(inputs.images[0].device).train(spec.mode == "training")
    if not model.training:
        _set_score_cut(model, inputs)
    return model


def step(model: nn.Module, inputs: ModelInputs, seed: int) -> Callable[[], list[Tensor]]:
    """Return the call to time."""
    torch.manual_seed(seed)  # so that both models' first steps sample and drop out alike
    if inputs.spec.of_transformers:
        autocast = partial(_autocast, inputs)
        return transformers_models.step(inputs.spec.architecture, model, inputs.images, autocast)
    return _detector_step(model, inputs)


def _detector_step(model: nn.Module, inputs: ModelInputs) -> Callable[[], list[Tensor]]:
    """Return a call that gives every field of each image's detections in turn, or the losses."""

    @torch.no_grad()
    def infer() -> list[Tensor]:
        with _autocast(inputs):
            detections = model(inputs.images)
        return _fields(detections)

    def train() -> list[Tensor]:
        with _autocast(inputs):
            losses = list(model(inputs.images, inputs.targets).values())
        torch.stack(losses).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
        return [loss.detach() for loss in losses]

    # A rate of 0 does all of a step's work, and leaves the next one the same workload.
    optimiser = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    return train if model.training else infer


def _fields(detections: list[dict[str, Tensor]]) -> list[Tensor]:
    return [image[field] for image in detections for field in sorted(image)]


def _device(inputs: ModelInputs) -> Any:
    return inputs.images[0].device.type


def _autocast(inputs: ModelInputs) -> AbstractContextManager[object]:
    device = _device(inputs)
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


class LossesCheck:
    def __init__(self, expected: Sequence[Tensor]) -> None:
        self._expected = torch.stack(list(expected))

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        losses = torch.stack(list(results))
        if not torch.allclose(losses, self._expected, rtol=_TOLERANCE, atol=1e-3):
            raise WrongResultError(
                f"the losses are {losses.tolist()}, not {self._expected.tolist()}"
            )


class DetectionsCheck:
    """Looks for each of the stock model's detections among those given."""

    def __init__(
        self, expected: Sequence[Tensor], inputs: ModelInputs, wrong_share: float = _WRONG_SHARE
    ) -> None:
        self._images, self._wrong_share = len(inputs.images), wrong_share
        self._expected = self._summaries(expected)

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        wrong = count = 0
        for found, expected in zip(self._summaries(results), self._expected, strict=True):
            gaps = (found[None] - expected[:, None]).abs()
            allowed = _TOLERANCE * expected.abs()
            allowed[:, :4], allowed[:, 4] = _BOX_TOLERANCE, 0
            matched = int((gaps <= allowed[:, None]).all(-1).any(-1).sum())
            wrong += max(len(found), len(expected)) - matched
            count += len(expected)
        if count == 0:
            raise WrongResultError("the stock model detects nothing, so there is nothing to time")
        if wrong > self._wrong_share * count:
            raise WrongResultError(f"{wrong:,} of {count:,} detections are not the stock model's")

    def _summaries(self, results: Sequence[Tensor]) -> list[Tensor]:
        """For each image, rows of a box, its label, and the sum of each other field."""
        size = len(results) // self._images
        summaries = []
        for start in range(0, len(results), size):
            boxes, *others = results[start : start + size]
            others.sort(key=lambda field: field.is_floating_point())  # the labels come first
            sums = [field[..., None].flatten(1).sum(1, dtype=torch.float32) for field in others]
            summaries.append(torch.column_stack([boxes.float(), *sums]))
        return summaries
