"""The checks of whole models, against the stock model's results. See checks.py.

In half precision scores tie, and one rounding can change what NMS keeps and what training then
samples. So these show that the same job is done. The tests compare exactly, in float64.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from benchmarks.harness.checks import WrongResultError
from benchmarks.workloads import ModelInputs

_TOLERANCE = 0.05  # of a loss, a score, or the sum of a mask or of keypoints
_BOX_TOLERANCE = 2  # pixels, which is two of float16's steps past 1,024
_WRONG_SHARE = 0.1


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

    def __init__(self, expected: Sequence[Tensor], inputs: ModelInputs) -> None:
        self._images = len(inputs.images)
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
        if wrong > _WRONG_SHARE * count:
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
