"""Checks that a result must pass before it is timed.

detection_ops is held to its contract (`exact`). A peer need only show that it does the same job:
it may round coarsely, and be wrong in a few places.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

from benchmarks import reference
from benchmarks.harness import implementations
from benchmarks.workloads import PasteInputs, PoolingInputs

_SAMPLED_CHANNELS = 16
_PEER_TOLERANCE = 1e-3  # of the largest value
_PEER_WRONG_SHARE = 0.02


class WrongResultError(Exception):
    """A result differs from the reference."""


class PoolingCheck:
    """Compares an output, or given `gradient` the features' gradients, with float64 values.

    It covers every ROI and pixel of a sample of channels, always with the first and the last.
    """

    def __init__(self, inputs: PoolingInputs, gradient: Tensor | None) -> None:
        count = inputs.features[0].shape[1]
        drawn = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        self._channels = sorted({0, count - 1, *drawn[: _SAMPLED_CHANNELS - 2].tolist()})
        self._dtype = inputs.features[0].dtype
        sample = reference.in_float64(inputs, self._channels)
        self._expected: Sequence[Tensor]
        if gradient is None:
            self._shapes = [list(inputs.output_shape)]
            self._expected = [reference.pool(sample)]
        else:
            self._shapes = [list(features.shape) for features in inputs.features]
            sampled = gradient[:, self._channels]
            self._expected = implementations.backward(reference.pool, sample, sampled)()

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        shapes = [list(result.shape) for result in results]
        if shapes != self._shapes:
            raise WrongResultError(f"shapes are {shapes}, expected {self._shapes}")
        if exact and any(result.dtype != self._dtype for result in results):
            raise WrongResultError(f"the result is not {self._dtype}")

        actual = torch.cat([result[:, self._channels].flatten() for result in results])
        expected = torch.cat([values.flatten() for values in self._expected])
        compare_values(actual, expected, exact, self._dtype)


class PasteCheck:
    """Compares every pixel with torchvision's float64 value, an image at a time."""

    def __init__(self, inputs: PasteInputs) -> None:
        self._inputs = inputs

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        (images,) = results
        spec, masks, boxes = self._inputs.spec, self._inputs.masks, self._inputs.boxes
        if images.shape != (len(masks), 1, *spec.image_size):
            raise WrongResultError(f"the shape is {list(images.shape)}")
        for image, mask, box in zip(images, masks.double(), boxes, strict=True):
            expected = paste_masks_in_image(mask[None], box[None], spec.image_size)[0]
            if spec.threshold is not None:  # a value within rounding of it may go either way
                is_close = (expected - spec.threshold).abs() < 1e-5
                expected = torch.where(is_close, image, expected > spec.threshold)
            compare_values(image, expected, exact)


def compare_values(
    actual: Tensor, expected: Tensor, exact: bool, dtype: torch.dtype = torch.float32
) -> None:
    if expected.numel() == 0:
        return
    actual, expected = actual.double(), expected.double()
    # A sum's error grows with its terms, however small the sum. One rounding follows it.
    summation = 1e-10 if dtype == torch.float64 else 1e-5
    atol = (summation if exact else _PEER_TOLERANCE) * float(expected.abs().max())
    close = torch.isclose(actual, expected, rtol=torch.finfo(dtype).eps, atol=atol)
    wrong, count = int((~close).sum()), expected.numel()
    if wrong > allowance(count, exact):
        worst = float((actual - expected).abs().max())
        raise WrongResultError(f"{wrong:,} of {count:,} values are wrong, by up to {worst:.3g}")


def allowance(count: int, exact: bool) -> float:
    return 0 if exact else _PEER_WRONG_SHARE * count
