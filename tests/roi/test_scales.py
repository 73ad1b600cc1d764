"""The scales that `MultiScaleRoIAlign` and an accelerated pooler work out and keep."""

import math

import pytest
import torch

import detection_ops as ops
from tests.support.checks import assert_same_bits
from tests.support.inputs import floats, noise

torchvision = pytest.importorskip("torchvision")

STRIDES = (4, 8, 16, 32)
RIGHT = [1 / stride for stride in STRIDES]
NAMES = [str(stride) for stride in STRIDES]


def accelerated(*settings):
    from detection_ops._models import AcceleratedMultiScaleRoIAlign

    return AcceleratedMultiScaleRoIAlign(*settings)


@pytest.fixture(params=[ops.MultiScaleRoIAlign, accelerated])
def new_pooler(request):
    return lambda: request.param(NAMES, 2, 2)


def batch(image, device="cpu", multiple=32):
    """One image, padded to a multiple. With a multiple of 1, the strides round down."""
    height, width = (math.ceil(side / multiple) * multiple for side in image)
    maps = {str(s): noise(1, 1, height // s, width // s, device=device) for s in STRIDES}
    boxes = floats([[1, 1, side, side] for side in (9, 120, 230, 460)], device)
    return maps, [boxes], [image]


@pytest.mark.parametrize("image", [(10, 160), (10, 64), (160, 10), (33, 96), (1, 800)], ids=str)
def test_padding_on_the_short_side_does_not_mislead(new_pooler, image):
    pooler = new_pooler()
    pooler(*batch(image))
    assert pooler.scales == RIGHT


@pytest.mark.parametrize(
    ("first", "second", "multiple"),
    [
        ((10, 160), (480, 640), 32),
        ((10, 10), (480, 640), 32),
        ((65, 65), (64, 64), 32),
        ((63, 63), (480, 640), 1),
    ],
    ids=str,
)
def test_a_first_image_does_not_spoil_later_ones(device, new_pooler, first, second, multiple):
    pooler, later = new_pooler(), batch(second, device, multiple)
    pooler(*batch(first, device, multiple))
    assert_same_bits(pooler(*later), new_pooler()(*later))
    assert pooler.scales == RIGHT


@pytest.mark.parametrize("multiple", [1, 32, 128])
def test_right_scales_stay_whatever_follows(new_pooler, multiple):
    pooler = new_pooler()
    pooler(*batch((128, 128), multiple=multiple))
    for side in (33, 47, 63, 65, 130, 257, 513):
        pooler(*batch((side, side), multiple=multiple))
        assert pooler.scales == RIGHT, side


@pytest.mark.parametrize("multiple", [1, 32, 128])
def test_where_torchvision_is_right_so_are_we(multiple):
    sides, right = (32, 47, 63, 65, 95, 130, 200, 333), 0
    for image in ((height, width) for height in sides for width in sides):
        ours, theirs = (lib.MultiScaleRoIAlign(NAMES, 2, 2) for lib in (ops, torchvision.ops))
        for pooler in (ours, theirs):
            pooler(*batch(image, multiple=multiple))
        if theirs.scales == RIGHT:
            right += 1
            assert ours.scales == RIGHT, image
    assert right >= 16


def test_a_users_scales_are_kept(new_pooler):
    pooler = new_pooler()
    pooler(*batch((10, 10)))
    pooler.scales = mine = [scale * 2 for scale in RIGHT]
    pooler(*batch((480, 640)))
    assert pooler.scales == mine


@pytest.mark.compile
def test_the_width_may_be_free_in_an_export_before_any_call():
    class Pooling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pooler = ops.MultiScaleRoIAlign(["4"], 2, 2)

        def forward(self, maps, boxes):
            return self.pooler({"4": maps}, [boxes], [(64, 96)])

    maps, (boxes,), _ = batch((64, 96))
    shapes = {3: torch.export.Dim("width")}, None
    module = torch.export.export(Pooling(), (maps["4"], boxes), dynamic_shapes=shapes).module()
    wider = batch((64, 160))[0]["4"]
    assert_same_bits(module(wider, boxes), Pooling()(wider, boxes))
