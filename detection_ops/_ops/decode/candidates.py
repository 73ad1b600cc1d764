"""The private ops that decode an accelerated R-CNN's candidates. `_models` calls them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detection_ops._runtime import arguments as check
from detection_ops._runtime.registry import fake_kernel


@fake_kernel("_decode_proposals")
def _fake_decode_proposals(
    scores: Tensor,
    chosen: list[Tensor],
    deltas: list[Tensor],
    cell_anchors: list[Tensor],
    strides: list[int],
    least_score: float,
    image_sizes: list[int],
    weights: list[float],
    max_growth: float,
    least_side: float,
    widen_exp: bool,
) -> tuple[Tensor, Tensor]:
    check.same_device("_decode_proposals", scores, *chosen, *deltas, *cell_anchors)
    boxes = _empty_boxes(deltas[0], *scores.shape, widen_exp=widen_exp)
    return boxes, scores.new_empty(*scores.shape, len(deltas))


@fake_kernel("_decode_detections")
def _fake_decode_detections(
    scores: Tensor,
    deltas: Tensor,
    proposals: list[Tensor],
    image_sizes: list[int],
    weights: list[float],
    max_growth: float,
    least_side: float,
    widen_exp: bool,
) -> tuple[Tensor, Tensor]:
    check.same_device("_decode_detections", scores, deltas, *proposals)
    rows: Any = 0
    for image in proposals:
        rows = torch.sym_max(rows, image.shape[0])
    shape = len(proposals), rows, scores.shape[1]
    return _empty_boxes(deltas, *shape, widen_exp=widen_exp), scores.new_empty(shape)


def _empty_boxes(deltas: Tensor, *shape: int, widen_exp: bool) -> Tensor:
    dtype = torch.promote_types(deltas.dtype, torch.float32) if widen_exp else deltas.dtype
    return deltas.new_empty(*shape, 4, dtype=dtype)
