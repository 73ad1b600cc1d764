"""Fake kernels of the private ops that decode an accelerated R-CNN's candidates."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detection_ops._runtime import arguments as check


@torch.library.register_fake("detection_ops::_decode_proposals")
def _fake_decode_proposals(
    scores: Tensor, chosen: list[Tensor], deltas: list[Tensor], cells: list[Tensor], *settings: Any
) -> tuple[Tensor, Tensor]:
    check.same_device("_decode_proposals", scores, *chosen, *deltas, *cells)
    boxes = _empty_boxes(deltas[0], *scores.shape, widen_exp=settings[-1])
    return boxes, scores.new_empty(*scores.shape, len(deltas))


@torch.library.register_fake("detection_ops::_decode_detections")
def _fake_decode_detections(
    scores: Tensor, deltas: Tensor, proposals: list[Tensor], *settings: Any
) -> tuple[Tensor, Tensor]:
    check.same_device("_decode_detections", scores, deltas, *proposals)
    rows: Any = 0
    for image in proposals:
        rows = torch.sym_max(rows, image.shape[0])
    shape = len(proposals), rows, scores.shape[1]
    return _empty_boxes(deltas, *shape, widen_exp=settings[-1]), scores.new_empty(shape)


def _empty_boxes(deltas: Tensor, *shape: int, widen_exp: bool) -> Tensor:
    dtype = torch.promote_types(deltas.dtype, torch.float32) if widen_exp else deltas.dtype
    return deltas.new_empty(*shape, 4, dtype=dtype)
