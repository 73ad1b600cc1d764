"""An R-CNN stage's boxes and scores for `suppress`, decoded, clipped and filtered in one launch.

These replace the anchor generator and the box coder, so each has a test for when it may.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torchvision.models.detection import rpn as stock
from torchvision.models.detection.image_list import ImageList

from detection_ops._models.anchors import AcceleratedAnchorGenerator
from detection_ops._models.box_coder import AcceleratedBoxCoder
from detection_ops._models.part import is_ours, is_stock, refuse_tracing
from detection_ops._models.suppression import ImageSizes
from detection_ops._runtime.torch_private import may_have_forward_hooks

_MAX_LEVELS = 8  # that `_decode_proposals` takes


def can_fuse_proposals(
    rpn: Any, maps: list[Tensor], logits: list[Tensor], deltas: list[Tensor]
) -> bool:
    generator = rpn.anchor_generator
    return (
        isinstance(generator, AcceleratedAnchorGenerator)
        and is_ours(generator.forward)
        and is_stock(generator.grid_anchors)
        and is_stock(generator.set_cell_anchors)
        and not any(cell.requires_grad for cell in generator.cell_anchors)
        and not may_have_forward_hooks(generator)
        and is_ours(rpn.filter_proposals)
        and is_stock(rpn._get_top_n_idx)
        and is_stock(stock.concat_box_prediction_layers)
        and is_stock(stock.permute_and_flatten)
        and _has_a_map_per_anchor(generator.cell_anchors, maps, logits, deltas)
        and _can_skip_coder(rpn.box_coder, [*logits, *deltas])
    )


def proposal_candidates(
    rpn: Any, images: ImageList, maps: list[Tensor], logits: list[Tensor], deltas: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """[B, N, 4] boxes for each level's best anchors, and [B, N, levels] scores."""
    rpn.anchor_generator.set_cell_anchors(maps[0].dtype, maps[0].device)
    height, width = images.tensors.shape[-2:]
    strides = [(height // level.shape[-2], width // level.shape[-1]) for level in maps]
    scores, chosen = best_anchors(logits, rpn.pre_nms_top_n())
    found: tuple[Tensor, Tensor] = torch.ops.detection_ops._decode_proposals.default(
        scores.sigmoid(),
        chosen,
        deltas,
        rpn.anchor_generator.cell_anchors,
        _flat(strides),
        rpn.score_thresh,
        *_decoding(rpn.box_coder, deltas[0], images.image_sizes, rpn.min_size),
    )
    return found


def best_anchors(logits: list[Tensor], limit: int) -> tuple[Tensor, list[Tensor]]:
    """The [B, N] best logits of each level in turn, and their anchors' numbers in each level."""
    # In the stock order of anchors, so that `topk` settles ties as it does there.
    rows = [level.permute(0, 2, 3, 1).flatten(1) for level in logits]
    best = [level.topk(min(limit, level.shape[1])) for level in rows]
    return torch.cat([level.values for level in best], 1), [level.indices for level in best]


def can_fuse_detections(
    coder: Any, scores: Tensor, deltas: Tensor, proposals: list[Tensor]
) -> bool:
    is_flat = scores.dim() == deltas.dim() == 2
    return is_flat and _can_skip_coder(coder, [scores, deltas, *proposals])


def detection_candidates(
    coder: Any,
    scores: Tensor,
    deltas: Tensor,
    proposals: list[Tensor],
    image_sizes: ImageSizes,
    least_side: float,
) -> tuple[Tensor, Tensor]:
    """[B, N, C, 4] boxes and [B, N, C] scores. The background's column passes no cut."""
    found: tuple[Tensor, Tensor] = torch.ops.detection_ops._decode_detections.default(
        scores, deltas, proposals, *_decoding(coder, deltas, image_sizes, least_side)
    )
    return found


def _decoding(
    coder: Any, deltas: Tensor, image_sizes: ImageSizes, least_side: float
) -> tuple[Any, ...]:
    """The arguments that both ops end with."""
    refuse_tracing()
    widen_exp = deltas.is_cuda and torch.is_autocast_enabled("cuda")
    return _flat(image_sizes), list(coder.weights), coder.bbox_xform_clip, least_side, widen_exp


def _flat(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [number for pair in pairs for number in pair]


def _can_skip_coder(coder: object, inputs: list[Tensor]) -> bool:
    return (
        isinstance(coder, AcceleratedBoxCoder)
        and is_stock(coder.decode)
        and is_ours(coder.decode_single)
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs))
        and all(forward_ad.unpack_dual(tensor).tangent is None for tensor in inputs)
    )


def _has_a_map_per_anchor(
    cells: list[Tensor], maps: list[Tensor], logits: list[Tensor], deltas: list[Tensor]
) -> bool:
    """Whether the head's output is laid out as the stock head's is, for few enough levels."""
    if not len(cells) == len(maps) == len(logits) == len(deltas) <= _MAX_LEVELS:
        return False
    return all(
        its_logits.shape[1:] == (cell.shape[0], *level.shape[-2:])
        and its_deltas.shape[1:] == (4 * cell.shape[0], *level.shape[-2:])
        and (its_logits.dtype, its_deltas.dtype) == (logits[0].dtype, deltas[0].dtype)
        for cell, level, its_logits, its_deltas in zip(cells, maps, logits, deltas, strict=True)
    )
