"""The kinds of NMS that forks added to `_C`."""

from __future__ import annotations

from functools import partial

from torch import Tensor

import detection_ops as ops
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import float32, without_scores
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops.legacy._suppression")
def ml_nms(dets: Tensor, scores: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """`_C.nms` for each label. Returns the kept indices in ascending order."""
    op = "ml_nms"
    kept = ops.batched_nms(
        without_scores(op, dets),
        check.tensor(op, "scores", scores),
        check.tensor(op, "labels", labels),
        float32(op, "threshold", threshold),
        offset=1,
    )
    return kept.sort().values


@stored_as("detection_ops.legacy._suppression")
def soft_nms(dets: Tensor, scores: Tensor, threshold: float, sigma: float) -> tuple[Tensor, Tensor]:
    """Gaussian Soft-NMS down to a score of `threshold`. Returns indices and scores, best first."""
    op = "soft_nms"
    choose = partial(
        ops.soft_nms,
        without_scores(op, dets).detach(),
        check.tensor(op, "scores", scores).detach(),
        sigma=float32(op, "sigma", sigma),
        offset=1,
    )
    indices, lowered = choose(score_threshold=float32(op, "threshold", threshold))
    if len(indices) == 0:
        # GLIP takes the best box before it looks at the threshold.
        return choose(score_threshold=0.0, max_output=1)
    return indices, lowered
