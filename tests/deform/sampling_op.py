"""What the descriptors of both deformable ops share."""

import inspect
import math

import torch

import detection_ops
from tests.deform import reference_deform
from tests.support.checks import assert_within, roundoff
from tests.support.descriptors import Descriptor

# Of a result's largest value, for a short sum of terms of random sign and about eight factors.
ROUNDINGS = 64


def off_pixels(positions):
    """Odd multiples of 2^-13. They are exact in float32, also times a size, and never on a pixel.

    There the derivative jumps, so rounding would decide it and finite differences would miss it.
    """
    return ((positions.double() * 2**12).floor() + 0.5) / 2**12


def assert_close(actual, exact, sum_dtype, operand_dtype=None, what="result", terms=0):
    """Sums are in `sum_dtype`, of terms that may have been rounded to `operand_dtype`.

    In a long sum, the roundings of the running total make a random walk of `terms` steps.
    """
    exact = exact.detach().cpu().double()
    peak = exact.nan_to_num(0.0).abs().max() if exact.numel() else 0
    error = (ROUNDINGS + math.sqrt(terms)) * roundoff(sum_dtype)
    error += 4 * roundoff(operand_dtype) if operand_dtype else 0
    magnitude = exact.abs().clamp(min=torch.finfo(actual.dtype).smallest_normal)
    assert_within(actual, exact, error * peak + roundoff(actual.dtype) * magnitude, what)


class SamplingOp(Descriptor):
    """`names` are the arguments that its tensors go to."""

    reference = reference_deform
    second_derivative = False
    backward_kernel = True
    same_bits_on_both_devices = False
    names = ()

    def keywords(self, tensors):
        return dict(zip(self.names, tensors, strict=False)) | self.options

    def __call__(self, *tensors, library=detection_ops):
        return getattr(library, self.name)(**self.keywords(tensors))

    def arguments(self, device, spoiling=None):
        signature = inspect.signature(getattr(detection_ops, self.name))
        call = signature.bind(**self.keywords(self.inputs(device, count=30)))
        call.apply_defaults()
        return dict(call.arguments)

    def differentiated(self, tensors):
        return min(self.differentiable, len(tensors))

    def operand_dtype(self, first):
        """The type that terms are rounded to before they are summed, if any."""
        return None

    def long_sums(self, tensors):
        """The arguments whose gradients add up many terms, and how many."""
        raise NotImplementedError

    def compare(self, tensors, results, expected):
        """The output may come alone, or with the gradients of the leading tensors."""
        first, terms = tensors[0], self.long_sums(tensors)
        sums, operands = torch.promote_types(first.dtype, torch.float32), self.operand_dtype(first)
        names, likes = ["output", *self.names], [first, *tensors]
        for place, (result, exact) in enumerate(zip(results, expected, strict=True)):
            name = names[place]
            assert result.dtype == likes[place].dtype, name
            assert_close(result, exact, sums, operands, name, terms.get(name, 0))
