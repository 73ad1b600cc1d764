"""`box_iou`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
import torchvision
from torch import Tensor

from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, ready
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Case, ImageSize, SingleRow, Variant, check_size


class Iou(SingleRow):
    """The IoU of every pair from two sets of boxes."""

    section = "iou"
    position = 4

    image_size: ImageSize
    rows: Boxes
    columns: Boxes

    def __post_init__(self) -> None:
        check_size({"rows.count": self.rows.count, "columns.count": self.columns.count})

    def generate(self, rng: torch.Generator, device: str) -> list[Tensor]:
        sets = (self.rows, self.columns)
        return [draw_proposals(spec, self.image_size, rng).boxes.to(device) for spec in sets]

    def case(self, inputs: list[Tensor], variant: Variant, seed: int) -> Case:
        rows, columns = inputs
        builders = ready(
            partial(LIBRARIES[OURS].box_iou, rows, columns),
            partial(LIBRARIES[BASELINE].box_iou, rows, columns),
        )
        moved = rows.nbytes + columns.nbytes + len(rows) * len(columns) * rows.itemsize
        check = partial(_check, rows, columns)
        return Case("box_iou", len(rows) + len(columns), moved, check, builders)


def _check(rows: Tensor, columns: Tensor, results: Sequence[Tensor], exact: bool) -> None:
    """Compare every pair with float64 values."""
    (iou,) = results
    if iou.shape != (len(rows), len(columns)):
        raise WrongResultError(f"the shape is {list(iou.shape)}")
    expected = torchvision.ops.box_iou(rows.double(), columns.double()).nan_to_num()
    compare_values(iou, expected, exact)
