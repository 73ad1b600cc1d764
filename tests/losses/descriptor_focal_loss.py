"""`focal_loss` and its schemas, for the suites."""

import math

import torch

from tests.losses import reference_focal_loss
from tests.support import faults
from tests.support.checks import assert_within, roundoff
from tests.support.descriptors import Descriptor, Schema
from tests.support.inputs import noise, random_groups

WRONG_TENSORS = {
    "logits": faults.WRONG_RANK | {"integers": lambda x: x.long()},
    "labels": faults.WRONG_RANK | {"floats": lambda x: x.float(), "too-few": lambda x: x[1:]},
}
NOT_FINITE = {"nan": math.nan, "infinite": math.inf}


class FocalLoss(Descriptor):
    """Its tensors are the logits and the labels."""

    reference = reference_focal_loss
    differentiable = 1
    backward_kernel = True
    needs_scratch = False

    def inputs(self, device, dtype=torch.float32, *, count=300, classes=7, seed=0):
        logits = (3 * noise(count, classes, dtype=torch.float64, seed=seed)).to(device, dtype)
        return [logits, (random_groups(count, classes + 2, seed) - 1).to(device)]

    def compare(self, tensors, results, expected):
        logits = tensors[0]
        gamma = self.options.get("gamma", 2)
        wide = torch.promote_types(logits.dtype, torch.float32)
        # A dozen roundings in each factor, and an exp multiplies its argument's by that argument.
        roundings = 32 + 4 * gamma * (3 + logits.detach().cpu().double().abs().clamp(max=800))
        for result, exact in zip(results, expected, strict=True):
            assert result.dtype == logits.dtype
            error = roundings * roundoff(wide) + roundoff(logits.dtype)
            underflow = 16 * torch.finfo(wide).tiny + torch.finfo(logits.dtype).tiny * roundoff(
                logits.dtype
            )
            assert_within(result, exact, error * exact.abs() + underflow, "focal loss")

    def wrong_values(self):
        alpha = NOT_FINITE | {"over-one": 1.5, "negative": -0.5}
        return WRONG_TENSORS | {"alpha": alpha, "gamma": NOT_FINITE | {"negative": -1}}

    def wrong_types(self):
        tensors = dict.fromkeys(["logits", "labels"], faults.NOT_A_TENSOR)
        return tensors | dict.fromkeys(["alpha", "gamma"], faults.NOT_A_NUMBER)


FOCAL_LOSS = FocalLoss("focal_loss")


def forward_arguments(device, dtype):
    logits, labels = FOCAL_LOSS.inputs(device, dtype, count=30)
    return {"logits": logits, "labels": labels, "alpha": 0.25, "gamma": 2.0}


def backward_arguments(device, dtype):
    forward = forward_arguments(device, dtype)
    return {"grad": noise(*forward["logits"].shape, dtype=dtype, device=device, seed=9)} | forward


FAULTS = WRONG_TENSORS | dict.fromkeys(["alpha", "gamma"], NOT_FINITE)
WRONG_GRAD = faults.WRONG_RANK | {"narrow": lambda x: x[:, 1:], "float64": lambda x: x.double()}
FORWARD = Schema("focal_loss", forward_arguments, FAULTS, differentiable=("logits",))
BACKWARD = Schema(
    "focal_loss_backward",
    backward_arguments,
    FAULTS | {"grad": WRONG_GRAD},
    differentiable=("grad", "logits"),
)
