"""`box_iou` and `nms` of rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor

from benchmarks.boxes.nms import SuppressionCheck, SuppressionInputs
from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, ready
from benchmarks.harness.proposals import Boxes, draw_proposals, turned
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import (
    Case,
    Count,
    Fraction,
    ImageSize,
    SingleRow,
    Spec,
    Variant,
    Yardstick,
    YardstickRow,
    check_size,
)

_FORMAT = "cxcywhr"
_CHECKED_PAIRS = 200_000


class RotatedIou(SingleRow):
    """The IoU of the first `rows` boxes with each of the others."""

    section = "rotated_iou"
    position = 4.1

    image_size: ImageSize
    boxes: Boxes
    rows: Count

    def __post_init__(self) -> None:
        if self.rows >= self.boxes.count:
            raise ValueError("rows: expected fewer than boxes.count")
        check_size({"rows": self.rows, "boxes.count": self.boxes.count})

    def generate(self, rng: torch.Generator, device: str) -> Sequence[Tensor]:
        boxes, _, owners = draw_proposals(self.boxes, self.image_size, rng)
        return turned(boxes, owners, rng).to(device).tensor_split([self.rows])

    def case(self, inputs: Sequence[Tensor], variant: Variant, seed: int) -> Case:
        rows, columns = inputs
        builders = ready(
            partial(LIBRARIES[OURS].box_iou, rows, columns, fmt=_FORMAT),
            partial(LIBRARIES[BASELINE].box_iou, rows, columns, fmt=_FORMAT),
        )
        moved = rows.nbytes + columns.nbytes + len(rows) * len(columns) * rows.itemsize
        check = partial(_check_iou, rows, columns, seed)
        return Case("box_iou", len(rows) + len(columns), moved, check, builders)


class Harbour(Spec):
    """Detections of ships that are moored side by side, at 45 degrees."""

    count: Count
    ships: Count
    aspect: Annotated[float, Meta(ge=1, le=1e4)]  # a ship's length over its beam


class RotatedSuppression(YardstickRow):
    """NMS. Its yardstick is upright NMS of the same boxes before they were turned."""

    section = "rotated_nms"
    position = 2.1
    peers = False  # torchvision has no such op

    iou_threshold: Fraction
    image_size: ImageSize | None = None
    boxes: Boxes | None = None
    harbour: Harbour | None = None
    metric: Literal["iou", "ios", "probiou"] = "iou"

    def __post_init__(self) -> None:
        if (self.harbour is None) == (self.boxes is None):
            raise ValueError("boxes: expected either this or harbour")
        if (self.image_size is None) != (self.boxes is None):
            raise ValueError("image_size: expected with boxes, and only then")

    def generate(self, rng: torch.Generator, device: str) -> list[Tensor]:
        if self.boxes and self.image_size:
            upright, scores, owners = draw_proposals(self.boxes, self.image_size, rng)
            rotated = turned(upright, owners, rng)
        else:
            assert self.harbour
            upright, rotated, scores = _moored(self.harbour, rng)
        return [tensor.to(device) for tensor in (upright, rotated, scores)]

    def case(self, inputs: list[Tensor], variant: Variant, seed: int) -> Case:
        upright, rotated, scores = inputs
        ops, threshold = LIBRARIES[OURS], self.iou_threshold
        call = partial(ops.nms, rotated, scores, threshold, metric=self.metric, fmt=_FORMAT)

        def overlaps(rows: Tensor, columns: Tensor) -> Tensor:
            found: Tensor = ops.box_iou(
                rotated[rows], rotated[columns], _FORMAT, metric=self.metric
            )
            return found

        # Squares that no box's overlap reaches beyond. ProbIoU's Gaussians have tails.
        reach = rotated[:, 2:4].norm(dim=1, keepdim=True) * (3 if self.metric == "probiou" else 0.5)
        squares = torch.cat([rotated[:, :2] - reach, rotated[:, :2] + reach], 1)
        check = SuppressionCheck(SuppressionInputs(squares, scores, None, threshold, overlaps))
        yardstick = Yardstick("upright", partial(ops.nms, upright, scores, threshold))
        return Case("nms", len(scores), None, check, {OURS: lambda: call}, yardstick=yardstick)


def _moored(spec: Harbour, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Return xyxy boxes in rows of berths, the whole scene turned by 45 degrees, and scores."""
    size = torch.tensor([10 * spec.aspect, 10])
    berths = math.ceil(math.sqrt(spec.ships * spec.aspect))  # in a row, for a square scene
    ship = torch.randint(spec.ships, (spec.count,), generator=rng)
    noise = 0.1 * torch.randn(spec.count, 5, generator=rng)
    centres = (1.2 * torch.stack([ship // berths, ship % berths], 1) + noise[:, :2]) * size
    sizes = size * noise[:, 2:4].exp()
    x, y = (centres / math.sqrt(2)).unbind(1)
    angles = 45 + (noise[:, 4] / spec.aspect).rad2deg()
    rotated = torch.stack([x + y, y - x, *sizes.unbind(1), angles], 1)
    upright = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
    return upright, rotated, torch.rand(spec.count, generator=rng)


def _check_iou(
    rows: Tensor, columns: Tensor, seed: int, results: Sequence[Tensor], exact: bool
) -> None:
    """Compare a sample of the pairs with float64 values."""
    (iou,) = results
    if iou.shape != (len(rows), len(columns)):
        raise WrongResultError(f"the shape is {list(iou.shape)}")
    rng = torch.Generator().manual_seed(seed)
    i, j = (torch.randint(n, (_CHECKED_PAIRS,), generator=rng).to(iou.device) for n in iou.shape)
    a, b = rows[i].double(), columns[j].double()
    shared = (_outline_inside(a, b) + _outline_inside(b, a)) / 2
    expected = shared / (a[:, 2] * a[:, 3] + b[:, 2] * b[:, 3] - shared)
    proper = (a[:, 2:4] > 0).all(1) & (b[:, 2:4] > 0).all(1)
    compare_values(iou[i, j], expected.where(proper, 0), exact)


def _outline_inside(box: Tensor, window: Tensor) -> Tensor:
    """The shoelace sum over the parts of `box`'s edges that are inside `window`.

    Points are complex numbers. No two edges may lie on one line, as is so for random boxes.
    """

    def frame(boxes: Tensor) -> tuple[Tensor, Tensor]:
        axis = torch.polar(torch.ones_like(boxes[:, 4:]), -boxes[:, 4:].deg2rad())
        return torch.complex(boxes[:, :1], boxes[:, 1:2]), axis

    centre, axis = frame(box)
    window_centre, window_axis = frame(window)
    signs = box.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    starts = centre + axis * torch.view_as_complex(signs * box[:, None, 2:4] / 2)
    steps = starts.roll(-1, 1) - starts
    local = torch.view_as_real((starts - window_centre) / window_axis)
    direction, half = torch.view_as_real(steps / window_axis), window[:, None, 2:4] / 2
    low, high = (-half - local) / direction, (half - local) / direction
    enter = torch.minimum(low, high).amax(2).clamp(min=0)
    leave = torch.maximum(low, high).amin(2).clamp(max=1)
    return ((leave - enter).clamp(min=0) * (starts.conj() * steps).imag).sum(1)
