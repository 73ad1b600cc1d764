"""Turn a row and its inputs into what is measured: the calls, their check and the work done."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

from benchmarks import loops, models, reference
from benchmarks.box_checks import HeadCheck, IouCheck, SoftSuppressionCheck, SuppressionCheck
from benchmarks.harness import implementations, peers
from benchmarks.harness.checks import PasteCheck, PoolingCheck
from benchmarks.harness.config import Variant
from benchmarks.harness.implementations import LIBRARIES
from benchmarks.harness.measure import Call
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.model_checks import DetectionsCheck, LossesCheck
from benchmarks.workloads import (
    HeadInputs,
    Inputs,
    IouInputs,
    ModelInputs,
    PasteInputs,
    PoolingInputs,
    SuppressionInputs,
)

_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


@dataclass(frozen=True)
class Case:
    op: str
    items: int  # ROIs or boxes
    bytes_moved: int | None  # the least that any implementation must read and write
    check: Callable[[Sequence[Tensor], bool], None]
    # By implementation. Building a call may run a forward pass, which a peer may refuse.
    builders: dict[str, Callable[[], Call]]
    # Entered around the calls, so that its own cost is not timed.
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    # Timed beside the calls, where writing the output is nearly all the work.
    fill: Call | None = None
    max_fills: float | None = None


def build_case(inputs: Inputs, variant: Variant, seed: int) -> Case:
    if isinstance(inputs, SuppressionInputs):
        case = _soft_suppression(inputs, inputs.soft) if inputs.soft else _suppression(inputs)
        return case if inputs.peers else replace(case, builders={OURS: case.builders[OURS]})
    if isinstance(inputs, HeadInputs):
        return _head(inputs)
    if isinstance(inputs, IouInputs):
        return _iou(inputs)
    if isinstance(inputs, PasteInputs):
        return _paste(inputs)
    if isinstance(inputs, ModelInputs):
        return _model(inputs, seed)
    dtype = getattr(torch, variant.dtype)
    features = [
        f.to(dtype).contiguous(memory_format=_LAYOUTS[variant.layout]) for f in inputs.features
    ]
    # Boxes stay float32 beside half-precision features, as they do in a detector.
    boxes = [b.to(torch.promote_types(dtype, torch.float32)) for b in inputs.boxes]
    inputs = replace(inputs, features=features, boxes=boxes)
    return _forward(inputs, variant) if variant.direction == "fwd" else _backward(inputs, seed)


def _forward(inputs: PoolingInputs, variant: Variant) -> Case:
    builders: dict[str, Callable[[], Call]] = {
        name: partial(implementations.pooling, ops, inputs) for name, ops in LIBRARIES.items()
    }
    first = inputs.features[0]
    plain = len(inputs.features) == 1 and (variant.layout, variant.dtype) == ("nchw", "float32")
    if plain and first.is_cpu:
        builders |= {name: partial(p.pooling, inputs) for name, p in peers.installed().items()}
    rois, channels, _, _ = inputs.output_shape
    elements = reference.pixels_read(inputs) * channels + math.prod(inputs.output_shape)
    check = PoolingCheck(inputs, gradient=None)
    return Case(
        inputs.spec.op, rois, elements * first.itemsize, check, builders, partial(_autocast, first)
    )


def _backward(inputs: PoolingInputs, seed: int) -> Case:
    first = inputs.features[0]
    rng = torch.Generator(first.device).manual_seed(seed)
    gradient = first.new_empty(inputs.output_shape).normal_(generator=rng)

    def forward(ops: ModuleType, leaves: PoolingInputs) -> Tensor:
        with _autocast(first):
            return implementations.pooling(ops, leaves)()

    builders: dict[str, Callable[[], Call]] = {
        name: partial(implementations.backward, partial(forward, ops), inputs, gradient)
        for name, ops in LIBRARIES.items()
    }
    moved = gradient.nbytes + sum(features.nbytes for features in inputs.features)
    return Case(inputs.spec.op, len(gradient), moved, PoolingCheck(inputs, gradient), builders)


def _suppression(inputs: SuppressionInputs) -> Case:
    builders: dict[str, Callable[[], Call]] = {
        name: partial(implementations.suppression, ops, inputs) for name, ops in LIBRARIES.items()
    }
    if inputs.groups is None and inputs.boxes.is_cpu:
        builders |= {name: partial(p.suppression, inputs) for name, p in peers.installed().items()}
    # NMS is bound by comparisons and not by memory, so a floor in bytes would mean nothing.
    return Case("nms", len(inputs.boxes), None, SuppressionCheck(inputs), builders)


def _soft_suppression(inputs: SuppressionInputs, method: str) -> Case:
    tensors = inputs.boxes, inputs.scores, inputs.groups
    ours = partial(
        LIBRARIES[OURS].soft_nms, *tensors, method=method, iou_threshold=inputs.iou_threshold
    )
    builders = _ready(ours, partial(loops.soft_nms, inputs))
    return Case("soft_nms", len(inputs.boxes), None, SoftSuppressionCheck(inputs), builders)


def _head(inputs: HeadInputs) -> Case:
    spec = inputs.spec
    ours = partial(
        LIBRARIES[OURS].multiclass_nms,
        inputs.boxes,
        inputs.scores,
        score_threshold=spec.score_threshold,
        iou_threshold=spec.iou_threshold,
        max_detections=spec.max_detections,
    )
    builders = _ready(ours, partial(loops.detect, inputs))
    items = spec.images * spec.boxes.count
    return Case("multiclass_nms", items, inputs.scores.nbytes, HeadCheck(inputs), builders)


def _iou(inputs: IouInputs) -> Case:
    rows, columns = inputs.rows, inputs.columns
    builders = _ready(
        *(partial(LIBRARIES[name].box_iou, rows, columns) for name in (OURS, BASELINE))
    )
    moved = rows.nbytes + columns.nbytes + len(rows) * len(columns) * rows.itemsize
    return Case("box_iou", len(rows) + len(columns), moved, IouCheck(inputs), builders)


def _paste(inputs: PasteInputs) -> Case:
    spec, masks = inputs.spec, inputs.masks
    ours = partial(
        LIBRARIES[OURS].paste_masks, masks, inputs.boxes, spec.image_size, threshold=spec.threshold
    )
    shape = (len(masks), 1, *spec.image_size)
    dtype = masks.dtype if spec.threshold is None else torch.bool
    return Case(
        "paste_masks",
        len(masks),
        masks.nbytes + math.prod(shape) * dtype.itemsize,
        PasteCheck(inputs),
        _ready(ours, partial(implementations.stock_paste, inputs)),
        fill=partial(masks.new_zeros, shape, dtype=dtype),
        max_fills=spec.max_fills,
    )


def _model(inputs: ModelInputs, seed: int) -> Case:
    builders = {
        name: partial(models.step, model, inputs, seed)
        for name, model in models.build(inputs, seed).items()
    }
    expected = builders[BASELINE]()()
    check = LossesCheck(expected) if inputs.targets else DetectionsCheck(expected, inputs)
    return Case("model", len(inputs.images), None, check, dict(builders))


def _ready(ours: Call, baseline: Call) -> dict[str, Callable[[], Call]]:
    return {OURS: lambda: ours, BASELINE: lambda: baseline}


def _autocast(features: Tensor) -> AbstractContextManager[object]:
    """Half-precision features come from autocast, and torchvision needs it to pool them."""
    if features.dtype in (torch.float16, torch.bfloat16):
        return torch.autocast(features.device.type, features.dtype)
    return nullcontext()
