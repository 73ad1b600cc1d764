"""`ms_deform_attn` and its schemas, for the suites."""

import torch

from tests.deform.sampling_op import SamplingOp, off_pixels
from tests.support import faults
from tests.support.descriptors import Schema
from tests.support.inputs import noise, seeded

# Their areas are equal, so that the first may stand for all.
SHAPES = [(5, 12), (10, 6), (3, 20)]


def fewer_heads(tensor):
    return tensor[:, :, 1:]


WRONG_POINTS = faults.WRONG_MAPS | {"fewer-images": faults.fewer_rows, "fewer-heads": fewer_heads}
WRONG_TENSORS = {
    "value": faults.WRONG_MAPS | {"shorter": faults.fewer_columns},
    "sampling_locations": WRONG_POINTS
    | {"only-x": lambda x: x[..., :1], "fewer-levels-or-points": lambda x: x[:, :, :, 1:]},
    "attention_weights": WRONG_POINTS
    | {"fewer-queries": faults.fewer_columns, "fewer-points": lambda x: x[..., 1:]},
}
WRONG_LIST = {
    "empty": [],
    "17-levels": [(1, 1)] * 16 + [(1, 164)],
    "too-small": [*SHAPES[:2], (3, 19)],
    "negative": [*SHAPES[:2], (-3, -20)],
    "overflowing": [(2**32, 2**32), (10, 12), (3, 20)],
    "past-64-bits": [*SHAPES[:2], (2**64, 1)],
    "triples": [(*shape, 1) for shape in SHAPES],
}
# Those that show on any device.
WRONG_TABLE = faults.WRONG_RANK | {
    "floats": faults.to(torch.float32),
    "one-column": faults.fewer_columns,
    "empty": lambda x: x[:0],
    "18-levels": lambda x: x.repeat(6, 1),
}
WRONG_COUNTS = {"fewer": [3, 6], "empty": [], "negative": [9, -1, 1], "vast": [2**62, 2**62, 9]}


class Attention(SamplingOp):
    """Its tensors are the value, the locations and the weights. `count` is the queries."""

    names = ("value", "sampling_locations", "attention_weights")
    differentiable = 3

    def inputs(
        self,
        device,
        dtype=torch.float32,
        *,
        count=40,
        seed=0,
        images=2,
        heads=3,
        channels=8,
        points=4,
    ):
        shapes = self.options.get("spatial_shapes", SHAPES)
        counts = self.options.get("points_per_level")
        each = (images, count, heads, *((len(shapes), points) if counts is None else [sum(counts)]))
        length = sum(height * width for height, width in shapes)
        tensors = [
            noise(images, length, heads, channels, dtype=torch.float64, seed=seed),
            off_pixels(1.4 * torch.rand(*each, 2, generator=seeded(seed + 1)) - 0.2),
            noise(*each, dtype=torch.float64, seed=seed + 2) / 4,
        ]
        return [tensor.to(dtype).to(device) for tensor in tensors]

    def long_sums(self, tensors):
        value, _, weights = tensors[:3]
        return {"value": 4 * weights.numel() / max(value.shape[:3].numel(), 1)}

    def count_axes(self, tensors):
        return [None, 1, 1, None][: len(tensors)]

    def sized_inputs(self, device, *, images, shape, count, seed=0):
        return self.inputs(device, images=images, count=count, seed=seed)

    def wrong_values(self):
        # A value that is too short shows as shapes that do not add up.
        return WRONG_TENSORS | {"value": faults.WRONG_MAPS, "spatial_shapes": WRONG_LIST}

    def wrong_types(self):
        shapes = {"none": None, "flat": [5, 12], "fractions": [(5.0, 36.0)], "text": "5x36"}
        counts = {"number": 4, "fractions": [4.0] * 3, "tensor": torch.tensor([4, 4, 4])}
        tensors = dict.fromkeys(self.names[:3], faults.NOT_A_TENSOR)
        return tensors | {"spatial_shapes": shapes, "points_per_level": counts}


class RaggedAttention(Attention):
    """With `points_per_level`, and the shapes as a fourth tensor."""

    form = "ragged"
    names = (*Attention.names, "spatial_shapes")

    def inputs(self, device, *arguments, **sizes):
        return [*super().inputs(device, *arguments, **sizes), torch.tensor(SHAPES, device=device)]

    def wrong_values(self):
        own = {"spatial_shapes": WRONG_TABLE, "points_per_level": WRONG_COUNTS}
        return super().wrong_values() | own

    def wrong_types(self):
        return {}


ATTENTION = Attention("ms_deform_attn", {"spatial_shapes": SHAPES})
RAGGED_ATTENTION = RaggedAttention("ms_deform_attn", {"points_per_level": [3, 5, 1]})


def forward_arguments(device, dtype):
    value, locations, weights = ATTENTION.inputs(device, dtype, count=7)
    return {
        "value": value,
        "spatial_shapes": None,
        "level_sizes": [size for shape in SHAPES for size in shape],
        "sampling_locations": locations,
        "attention_weights": weights,
        "points_per_level": None,
    }


def backward_arguments(device, dtype):
    grad = {"grad": noise(2, 7, 24, dtype=dtype, device=device, seed=9)}
    wanted = {"by_value": True, "by_locations": False, "by_weights": True}
    return grad | forward_arguments(device, dtype) | wanted


FAULTS = WRONG_TENSORS | {
    "spatial_shapes": {"beside-sizes": torch.tensor(SHAPES)},
    "level_sizes": {"odd": faults.fewer_rows, "empty": [], "too-small": [5, 12, 10, 6, 3, 19]},
    "points_per_level": WRONG_COUNTS | {"beside-an-axis-of-levels": [4, 4, 4]},
}
WRONG_GRAD = faults.WRONG_LENGTH | {"narrow": fewer_heads, "float64": faults.to(torch.float64)}
FORWARD = Schema("ms_deform_attn", forward_arguments, FAULTS, differentiable=Attention.names)
BACKWARD = Schema("ms_deform_attn_backward", backward_arguments, FAULTS | {"grad": WRONG_GRAD})
