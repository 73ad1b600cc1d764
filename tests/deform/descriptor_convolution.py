"""`deform_conv2d` and its schemas, for the suites."""

import torch

from tests.deform.sampling_op import SamplingOp, assert_close, off_pixels
from tests.support import faults
from tests.support.descriptors import Schema
from tests.support.inputs import NCHW, noise

WRONG_TAPS = faults.WRONG_MAPS | {
    "fewer-images": faults.fewer_rows,
    "fewer-channels": faults.fewer_columns,
    "no-channels": lambda x: x[:, :0],
    "lower": lambda x: x[:, :, 1:],
    "narrower": lambda x: x[..., 1:],
}
WRONG_TENSORS = {
    "input": faults.WRONG_MAPS | {"smaller-than-the-kernel": lambda x: x[..., :1]},
    "offset": WRONG_TAPS | {"groups-that-do-not-divide": lambda x: x[:, :12].repeat(1, 3, 1, 1)},
    "weight": faults.WRONG_MAPS
    | {
        "filters-that-do-not-divide": faults.fewer_rows,
        "channels-that-do-not-divide": faults.fewer_columns,
        "more-channels": lambda x: x.repeat(1, 3, 1, 1),
        "no-channels": lambda x: x[:, :0],
        "no-taps": lambda x: x[:, :, :0],
    },
    "bias": faults.WRONG_LENGTH | faults.NOT_FLOATING,
    "mask": WRONG_TAPS,
}
WRONG_STEP = faults.WRONG_SIZE | {"zero": 0}


def pair(value):
    return (value, value) if isinstance(value, int) else value


class Convolution(SamplingOp):
    """Its tensors may stop before the mask, or before the bias. `count` is the images."""

    names = ("input", "offset", "weight", "bias", "mask")
    differentiable = 5
    multiplies_matrices = True
    scriptable = True

    def inputs(
        self,
        device,
        dtype=torch.float32,
        layout=NCHW,
        *,
        count=3,
        seed=0,
        channels=8,
        filters=6,
        groups=2,
        offset_groups=2,
        kernel=(3, 2),
        shape=(7, 5),
    ):
        geometry = (pair(self.options[name]) for name in ("stride", "padding", "dilation"))
        size = [
            (side + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for side, taps, stride, padding, dilation in zip(shape, kernel, *geometry, strict=True)
        ]
        taps = offset_groups * kernel[0] * kernel[1]
        shapes = [
            (count, channels, *shape),
            (count, 2 * taps, *size),
            (filters, channels // groups, *kernel),
            (filters,),
            (count, taps, *size),
        ]
        tensors = [
            noise(*each, dtype=torch.float64, seed=seed + i) for i, each in enumerate(shapes)
        ]
        tensors[1], tensors[2] = off_pixels(1.5 * tensors[1]), tensors[2] / 8
        tensors = [x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in tensors]
        return [tensor.to(dtype).to(device) for tensor in tensors]

    def count_axes(self, tensors):
        return [0, 0, None, None, 0]

    def long_sums(self, tensors):
        return dict.fromkeys(["weight", "bias"], tensors[1][:, 0].numel())

    def operand_dtype(self, first):
        return first.dtype if first.is_cuda and first.dtype.itemsize == 2 else None

    def assert_alike(self, results, expected):
        for result, other in zip(results, expected, strict=True):
            assert result.dtype == other.dtype
            assert_close(result, other, result.dtype)

    def wrong_values(self):
        triple = {"triple": (1, 1, 1)}
        steps = dict.fromkeys(["stride", "dilation"], WRONG_STEP | triple)
        return WRONG_TENSORS | steps | {"padding": faults.WRONG_SIZE | triple}

    def wrong_types(self):
        optional = {label: fault for label, fault in faults.NOT_A_TENSOR.items() if fault}
        return (
            dict.fromkeys(["input", "offset", "weight"], faults.NOT_A_TENSOR)
            | dict.fromkeys(["bias", "mask"], optional)
            | dict.fromkeys(["stride", "padding", "dilation"], faults.NOT_AN_INTEGER)
        )


# Pairs differ, so that a swap of the axes shows.
CONVOLUTION = Convolution(
    "deform_conv2d", {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
)


def forward_arguments(device, dtype):
    tensors = dict(zip(Convolution.names, CONVOLUTION.inputs(device, dtype), strict=True))
    geometry = {
        f"{name}_{axis}": value
        for name, values in CONVOLUTION.options.items()
        for axis, value in zip("hw", values, strict=True)
    }
    return tensors | geometry | {"channels_last": False}


def backward_arguments(device, dtype):
    grad = {"grad": noise(3, 6, 4, 3, dtype=dtype, device=device, seed=9)}
    wanted = {f"by_{name}": True for name in Convolution.names}
    return grad | forward_arguments(device, dtype) | {"channels_last": True} | wanted


FAULTS = (
    WRONG_TENSORS
    | dict.fromkeys(["stride_h", "stride_w", "dilation_h", "dilation_w"], WRONG_STEP)
    | dict.fromkeys(["padding_h", "padding_w"], faults.WRONG_SIZE)
)
BACKWARD_FAULTS = {
    "grad": WRONG_TAPS | {"float64": faults.to(torch.float64)},
    "bias": WRONG_TENSORS["bias"] | {"wanted-but-absent": None},
    "mask": WRONG_TAPS | {"wanted-but-absent": None},
}
FORWARD = Schema("deform_conv2d", forward_arguments, FAULTS, differentiable=Convolution.names)
BACKWARD = Schema("deform_conv2d_backward", backward_arguments, FAULTS | BACKWARD_FAULTS)
