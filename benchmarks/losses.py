"""`focal_loss`, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, backward, random_gradient, ready
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Case, Count, Fraction, MultiRow, Variant, check_size


class FocalLoss(MultiRow):
    """A logit for each anchor and class."""

    section = "focal_loss"

    anchors: Count
    classes: Count
    foreground: Fraction = 0.01  # share of anchors that have a class

    def __post_init__(self) -> None:
        check_size({"anchors": self.anchors, "classes": self.classes})

    def generate(self, rng: torch.Generator, device: str) -> tuple[Tensor, Tensor]:
        logits = torch.randn(self.anchors, self.classes, generator=rng) * 2 - 4
        labels = torch.randint(self.classes, (self.anchors,), generator=rng)
        labels[torch.rand(self.anchors, generator=rng) >= self.foreground] = self.classes
        return logits.to(device), labels.to(device)

    def case(self, inputs: tuple[Tensor, Tensor], variant: Variant, seed: int) -> Case:
        logits, labels = inputs[0].to(getattr(torch, variant.dtype)), inputs[1]
        # torchvision's one-hot targets are made off the clock.
        targets = (labels[:, None] == torch.arange(self.classes, device=labels.device)).to(logits)
        ours = partial(LIBRARIES[OURS].focal_loss, labels=labels)
        theirs = partial(LIBRARIES[BASELINE].sigmoid_focal_loss, targets=targets)
        reference: Callable[[Tensor], Tensor] = partial(theirs, targets=targets.double())
        if variant.direction == "fwd":
            builders = ready(partial(ours, logits), partial(theirs, logits))
            expected, moved = reference(logits.double()), 2 * logits.nbytes
        else:
            gradient = random_gradient(logits, logits.shape, seed)
            builders = {
                name: partial(backward, forward, [logits], gradient)
                for name, forward in ((OURS, ours), (BASELINE, theirs))
            }
            (expected,) = backward(reference, [logits.double()], gradient)()
            moved = 3 * logits.nbytes

        def check(results: Sequence[Tensor], exact: bool) -> None:
            if results[0].shape != expected.shape:
                raise WrongResultError(f"the shape is {list(results[0].shape)}")
            compare_values(results[0], expected, exact, logits.dtype)

        return Case("focal_loss", self.anchors, moved + labels.nbytes, check, builders)
