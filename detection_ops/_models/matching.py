"""Choosing what to train on: matching boxes to objects, and sampling from the matches."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, Matcher

from detection_ops._models.host import true_indices
from detection_ops._models.part import is_stock
from detection_ops._ops.boxes.box_iou import box_iou
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedMatcher(Matcher):
    def set_low_quality_matches_(
        self, matches: Tensor, all_matches: Tensor, match_quality_matrix: Tensor
    ) -> None:
        best_for_an_object = match_quality_matrix == match_quality_matrix.amax(1, keepdim=True)
        torch.where(best_for_an_object.any(0), all_matches, matches, out=matches)


def match(
    matcher: Matcher,
    objects: Tensor,
    boxes: Tensor,
    similarity: Callable[[Tensor, Tensor], Tensor] = box_iou,
) -> Tensor:
    """For each box, the index of its object, or one of the matcher's two negative codes."""
    if objects.numel() == 0:
        return boxes.new_full((len(boxes),), Matcher.BELOW_LOW_THRESHOLD, dtype=torch.int64)
    matches: Tensor = matcher(similarity(objects, boxes))
    return matches


def labelled(matcher: Matcher, matches: Tensor, object_labels: Tensor) -> Tensor:
    """Changes `object_labels`, in place, to 0 for background and -1 for boxes to ignore."""
    object_labels.masked_fill_(matches == matcher.BELOW_LOW_THRESHOLD, 0)
    return object_labels.masked_fill_(matches == matcher.BETWEEN_THRESHOLDS, -1)


def sample(
    sampler: BalancedPositiveNegativeSampler, labels: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The indices of each image's sampled objects, and those of its sampled background.

    It draws the same permutations in the same order as `sampler`, so a seed gives the same samples.
    """
    images = len(labels)
    if not is_stock(type(sampler).__call__):
        objects, background = sampler(labels)
        chosen = true_indices([mask.bool() for mask in (*objects, *background)])
        return chosen[:images], chosen[images:]

    pools = true_indices([*(image >= 1 for image in labels), *(image == 0 for image in labels)])
    size = sampler.batch_size_per_image
    objects, background = [], []
    for positives, negatives in zip(pools[:images], pools[images:], strict=True):
        objects.append(_draw(positives, int(size * sampler.positive_fraction)))
        background.append(_draw(negatives, size - len(objects[-1])))
    return objects, background


def _draw(pool: Tensor, most: int) -> Tensor:
    return pool.index_select(0, torch.randperm(len(pool), device=pool.device)[:most])
