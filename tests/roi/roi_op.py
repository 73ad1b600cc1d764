"""What the descriptors of the ROI ops share."""

import dataclasses
import math

import torch

import detection_ops
from tests.support.checks import assert_within, rounding_allowance
from tests.support.descriptors import Descriptor
from tests.support.inputs import (
    NCHW,
    NHWC,
    floats,
    noise,
    random_rois,
    split_by_image,
)


@dataclasses.dataclass(frozen=True, eq=False)
class RoiOp(Descriptor):
    """Its tensors are the feature maps, finest first, and then the ROIs."""

    scales: tuple = (0.5,)
    size: tuple = (3, 4)

    differentiable = 1
    backward_kernel = True
    same_bits_on_both_devices = False
    scriptable = True
    pools_rois = True

    def but(self, **changes):
        fields = {name: changes.pop(name) for name in ("size", "scales") if name in changes}
        return dataclasses.replace(self, **fields, options=self.options | changes)

    def inputs(
        self,
        device,
        dtype=torch.float32,
        layout=NCHW,
        *,
        images=2,
        channels=5,
        shape=(21, 27),
        count=24,
        seed=0,
    ):
        image_size = [side / self.scales[0] for side in shape]
        maps = []
        for level, scale in enumerate(self.scales):
            sides = [math.ceil(side * scale) for side in image_size]
            values = noise(images, channels, *sides, dtype=dtype, device=device, seed=seed + level)
            maps.append(values.contiguous(memory_format=layout))
        return [*maps, random_rois(count, max(images, 1), image_size, seed).to(device)]

    def rows(self, values, device="cpu"):
        """Lists of (image, x1, y1, x2, y2) as this op's ROIs. A rotated op gives them angles."""
        return floats(values, device)

    def sized_inputs(self, device, **sizes):
        return self.inputs(device, channels=9, **sizes)

    def tiny_inputs(self, device):
        return self.inputs(device, torch.float64, channels=2, shape=(4, 3), count=4)

    def __call__(self, maps, boxes, *, library=detection_ops):
        return getattr(library, self.name)(maps, boxes, self.size, self.scales[0], **self.options)

    def arguments(self, device, spoiling=None):
        feature, rois = self.inputs(device, count=6)
        return {"input": feature, "boxes": rois, "output_size": 2, "spatial_scale": 0.5}

    def tensor_faults(self, label, spoil):
        in_a_list = {f"{label}-in-a-list": lambda rois: [rois[:, 1:], spoil(rois[:, 1:])]}
        return super().tensor_faults(label, spoil) | {"boxes": {label: spoil} | in_a_list}

    def differentiated(self, tensors):
        return len(tensors) - 1

    def count_axes(self, tensors):
        return [None] * (len(tensors) - 1) + [0]

    def upstream(self, tensors):
        finest, boxes = tensors[0], tensors[-1]
        count = len(boxes) if isinstance(boxes, torch.Tensor) else sum(map(len, boxes))
        shape = (count, finest.shape[1], *self.size)
        return noise(*shape, dtype=finest.dtype, device=finest.device, seed=99)

    def expected(self, tensors, grad):
        """Return the exact results, and how far rounding may move each element."""
        *maps, boxes = tensors
        wide = [feature.detach().cpu().double().requires_grad_() for feature in maps]
        grad = grad.cpu().double()
        output = self(*wide, boxes, library=self.reference)
        exact = [output.detach(), *torch.autograd.grad(output, wide, grad, retain_graph=True)]
        magnitudes = torch.autograd.grad(output, wide, grad.abs())

        all_double = all(feature.dtype == torch.float64 for feature in maps)
        bounds = {
            "sum_dtype": torch.float64 if all_double else torch.float32,
            "extent": 4 * max(*maps[0].shape[2:], 16),  # ROIs reach past the map
        }
        if self.selects:
            allowances = [0.0]
        else:
            magnitude = self(*(x.detach().abs() for x in wide), boxes, library=self.reference)
            allowances = [rounding_allowance(exact[0], magnitude, maps[0].dtype, **bounds)]
        for feature, gradient, magnitude in zip(maps, exact[1:], magnitudes, strict=True):
            allowances.append(rounding_allowance(gradient, magnitude, feature.dtype, **bounds))
        return exact, allowances

    def check(self, tensors, grad=None):
        grad = self.upstream(tensors) if grad is None else grad
        results = self.results(tensors, grad)
        exact, allowances = self.expected(tensors, grad)
        for i, like in enumerate([tensors[0], *tensors[:-1]]):
            assert (results[i].dtype, results[i].device) == (like.dtype, like.device)
            what = f"gradient of level {i - 1}" if i else "output"
            assert_within(results[i], exact[i], allowances[i], what)
        return results


def schema_problem(op, device, dtype, layout, per_image):
    """Maps, boxes, bins and a gradient: 6 ROIs in 2 images of 5 channels, and 3 x 4 bins."""
    *maps, rois = tensors = op.inputs(device, dtype, layout, count=6)
    boxes = split_by_image(rois, 2)[0] if per_image else [rois]
    bins = {"height": 3, "width": 4, "channels_last": layout == NHWC}
    return maps, boxes, bins, op.upstream(tensors).contiguous(memory_format=layout)
