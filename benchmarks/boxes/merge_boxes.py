"""`merge_boxes`. torchvision has no such op, so the yardstick is our NMS of the same boxes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from benchmarks.boxes.nms import SuppressionCheck, SuppressionInputs, first_suppressors
from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import OURS
from benchmarks.harness.workload import Case, Fraction, ImageSize, Variant, Yardstick, YardstickRow


class Merge(YardstickRow):
    """Merging each box that NMS drops into the one that suppresses it."""

    section = "merge"
    position = 2.5

    image_size: ImageSize
    boxes: Boxes
    iou_threshold: Fraction
    method: Literal["union", "weighted"] = "union"

    def generate(self, rng: torch.Generator, device: str) -> SuppressionInputs:
        boxes, scores, _ = draw_proposals(self.boxes, self.image_size, rng)
        return SuppressionInputs(boxes.to(device), scores.to(device), None, self.iou_threshold)

    def case(self, inputs: SuppressionInputs, variant: Variant, seed: int) -> Case:
        ops, arguments = LIBRARIES[OURS], (inputs.boxes, inputs.scores, self.iou_threshold)
        ours = partial(ops.merge_boxes, *arguments, method=self.method)
        return Case(
            "merge_boxes",
            len(inputs.boxes),
            None,
            partial(self._check, inputs),
            {OURS: lambda: ours},
            yardstick=Yardstick("nms", partial(ops.nms, *arguments)),
        )

    def _check(self, inputs: SuppressionInputs, results: Sequence[Tensor], exact: bool) -> None:
        """Prove the selection and the groups, then compare the boxes with float64 values."""
        merged, scores, kept, owners = results
        SuppressionCheck(inputs)([kept], exact)
        groups = first_suppressors(inputs, kept)
        groups[kept] = torch.arange(len(kept), device=kept.device)
        if not (owners.equal(groups) and scores.equal(inputs.scores[kept])):
            raise WrongResultError("the owners or scores are not those of the best suppressors")
        if merged.shape != (len(kept), 4):
            raise WrongResultError(f"the shape is {list(merged.shape)}")

        boxes, weights = inputs.boxes.double(), inputs.scores.double()[:, None]
        if self.method == "union":
            index = groups[:, None].expand(-1, 2)
            low = boxes[kept, :2].scatter_reduce(0, index, boxes[:, :2], "amin")
            high = boxes[kept, 2:].scatter_reduce(0, index, boxes[:, 2:], "amax")
            expected = torch.cat([low, high], 1)
        else:
            terms = torch.cat([boxes * weights, weights], 1)
            sums = terms.new_zeros(len(kept), 5).index_add_(0, groups, terms)
            expected = sums[:, :4] / sums[:, 4:]
        compare_values(merged, expected, exact)
