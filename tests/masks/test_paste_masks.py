"""paste_masks, against the reference and against torchvision."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.masks.descriptor_paste_masks import PASTE_MASKS
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.descriptors import registered
from tests.support.faults import each_fault, refusal
from tests.support.inputs import each_dtype, floats, noise
from tests.support.modes import deterministic, threads
from tests.support.operators import valid_arguments

each_threshold = pytest.mark.parametrize("threshold", [None, 0.5])
each_rule = pytest.mark.parametrize("aligned", [False, True], ids=["snapped", "aligned"])


def test_a_worked_example(device):
    # The box grows from 3..4 to 2..5, and the three bordered cells are 4/3 of a pixel apart.
    image = ops.paste_masks(torch.ones(1, 1, 1, device=device), floats([[3, 0, 4, 0]], device), 7)
    assert image[0, 0].tolist() == [0, 0, 0, 0.625, 0.625, 0, 0]
    assert not image[0, 1:].any()


def test_a_worked_example_when_aligned(device):
    # The one cell's centre is at x = 4, and it fades to zero a cell's width, 2 pixels, from there.
    box = floats([[3, 0, 5, 1]], device)
    image = ops.paste_masks(torch.ones(1, 1, 1, device=device), box, (2, 8), aligned=True)
    assert image[0].tolist() == [[0, 0, 0.25, 0.75, 0.75, 0.25, 0, 0], [0] * 8]


def test_a_disc_in_a_small_box_is_detectron2s_when_aligned(device):
    centres = torch.arange(28, device=device) - 13.5
    disc = (centres.hypot(centres[:, None]) < 12).float()[None]
    op, box = (
        PASTE_MASKS.but(image_size=(40, 40), threshold=0.5),
        floats([[9.3, 7.6, 21.3, 19.6]], device),
    )
    expected = op.but(aligned=True)(disc, box, library=op.reference)
    assert_equal(op.but(aligned=True)(disc, box), expected)
    assert not torch.equal(op(disc, box).cpu(), expected)


@each_rule
def test_pixels_outside_the_box_add_nothing_to_the_gradient(device, aligned):
    op = PASTE_MASKS.but(image_size=(64, 64), aligned=aligned)
    tensors = [
        0.1 + 0.8 * op.inputs(device, count=1, cells=(28, 28))[0],
        floats([[10, 10, 30, 30]], device),
    ]
    images = op(tensors[0].requires_grad_(), tensors[1])
    (gradient,) = torch.autograd.grad(images.sqrt().sum(), tensors[0])
    assert_equal(
        gradient, op.results(tensors, (0.5 / images.detach().sqrt()).where(images > 0, 0))[1]
    )
    assert gradient.isfinite().all()


@each_rule
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 70)),
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    st.integers(0, 1000),
)
def test_any_sizes(device, aligned, image_size, cells, seed):
    op = PASTE_MASKS.but(image_size=image_size, aligned=aligned)
    with deterministic():
        op.check(op.inputs(device, count=4, cells=cells, seed=seed))


@each_dtype()
@each_dtype("box_dtype", [torch.float16, torch.float32, torch.float64, torch.int32])
def test_types_mix(device, dtype, box_dtype):
    masks, boxes = PASTE_MASKS.inputs(device, count=20)
    PASTE_MASKS.check([masks.to(dtype), boxes.to(box_dtype)])


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("cells", [(28, 28), (5, 9)], ids=str)
def test_values_and_gradients_are_torchvisions(device, cells, dtype):
    stock = pytest.importorskip("torchvision.models.detection.roi_heads").paste_masks_in_image
    op = PASTE_MASKS.but(image_size=(90, 133))
    masks, boxes = op.inputs(device, dtype, count=40, cells=cells)
    # torchvision raises for a box that misses the image.
    boxes = boxes.clamp(min=0).minimum(floats([132, 89, 132, 89], device))
    grad = noise(40, 1, 90, 133, dtype=dtype, device=device)
    images = op(masks.requires_grad_(), boxes), stock(masks, boxes, (90, 133))
    torch.testing.assert_close(*images)
    ours, theirs = (torch.autograd.grad(image, masks, grad)[0] for image in images)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2000 * torch.finfo(dtype).eps)


@each_dtype()
@pytest.mark.parametrize("threshold", [-1, 0, 0.3, 0.5, math.inf])
@pytest.mark.parametrize("image_size", [(9, 1), (7, 5), (21, 83)], ids=str)
def test_a_threshold_compares_the_values(device, image_size, threshold, dtype):
    op = PASTE_MASKS.but(image_size=image_size)
    tensors = op.inputs(device, dtype, count=20)
    values = op(*tensors).to(torch.promote_types(dtype, torch.float32))
    assert_equal(op.but(threshold=threshold)(*tensors), values > threshold)


@each_rule
@each_dtype("box_dtype", [torch.float32, torch.float64])
def test_boxes_that_paste_nothing(device, box_dtype, aligned):
    outside = [[-90, 2, -40, 8], [2, -90, 8, -40], [60, 2, 70, 8], [2, 1e30, 8, 2e30]]
    flipped = [[9, 2, 2, 8], [2, 9, 8, 2]]
    not_finite = [[2, 2, side, 8] for side in (math.nan, math.inf, -math.inf)]
    boxes = floats([*outside, *flipped, *not_finite, [-math.inf, 2, 8, 8]], device, box_dtype)
    masks = torch.ones(len(boxes), 4, 4, device=device, requires_grad=True)
    with deterministic():
        images = ops.paste_masks(masks, boxes, 12, aligned=aligned)
    assert_equal(images, torch.zeros(len(boxes), 12, 12))
    assert_equal(torch.autograd.grad(images.sum(), masks)[0], torch.zeros_like(masks))


def test_a_point_takes_one_pixel_and_a_vast_box_takes_all(device):
    boxes = floats([[3, 2, 3, 2], [-1e30, -1e30, 1e30, 1e30]], device)
    point, vast = ops.paste_masks(torch.ones(2, 4, 4, device=device), boxes, (5, 6))
    assert point.nonzero().tolist() == [[2, 3]]
    assert_equal(vast, torch.ones(5, 6))


@each_threshold
@pytest.mark.parametrize(("count", "image_size"), [(0, (5, 6)), (3, (0, 6)), (3, (5, 0))], ids=str)
def test_nothing_to_paste(device, count, image_size, threshold):
    masks, boxes = PASTE_MASKS.inputs(device, count=count)
    images = ops.paste_masks(masks.requires_grad_(), boxes, image_size, threshold=threshold)
    assert (images.shape, images.device) == ((count, 1, *image_size), masks.device)
    if threshold is None:
        assert_equal(torch.autograd.grad(images.sum(), masks)[0], torch.zeros_like(masks))


@pytest.mark.parametrize(
    ("count", "image_size"), [(3, (1100, 1333)), (2, (2, 600_001))], ids=["tall", "wide"]
)
def test_images_of_several_bands(device, count, image_size):
    op = PASTE_MASKS.but(image_size=image_size)
    tensors = op.inputs(device, count=count)
    with deterministic(), threads(3):
        images, _ = op.check(tensors)
        assert_equal(op.but(threshold=0.5)(*tensors), images > 0.5)


def test_many_masks(device):
    op = PASTE_MASKS.but(image_size=(3, 5))
    masks, boxes = op.inputs(device, count=20, cells=(2, 2))
    images = op(masks.repeat(3300, 1, 1, 1), boxes.repeat(3300, 1))
    assert_equal(images, op(masks, boxes).repeat(3300, 1, 1, 1))


@pytest.mark.large
def test_an_image_past_2_to_the_31(device):
    masks, boxes = torch.ones(1, 4, 4, device=device), floats([[8, 8, 24, 24]], device)
    side = 46_400
    image = ops.paste_masks(masks, boxes + (side - 32), side, threshold=0.5)
    assert_equal(image[:, -32:, -32:], ops.paste_masks(masks, boxes, 32, threshold=0.5))


@pytest.mark.cuda
@each_dtype()
@each_threshold
@each_rule
def test_the_twins_give_the_same_bits(aligned, threshold, dtype):
    op = PASTE_MASKS.but(image_size=(203, 333), threshold=threshold, aligned=aligned)
    masks, boxes = op.inputs("cpu", dtype, count=50, cells=(28, 28))
    assert_same_bits(op.results([masks.cuda(), boxes.cuda()]), op.results([masks, boxes]))


@each_rule
def test_masks_wider_than_a_block(device, aligned):
    op = PASTE_MASKS.but(image_size=(5, 700), aligned=aligned)
    op.check(op.inputs(device, count=5, cells=(3, 300)))


@each_rule
def test_derivatives(device, aligned):
    op = PASTE_MASKS.but(image_size=(6, 7), aligned=aligned)
    masks, boxes = op.inputs(device, torch.float64, count=3, cells=(2, 3))
    inputs = masks.requires_grad_(), boxes
    assert torch.autograd.gradcheck(op, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(op, inputs)
    assert not op(masks.detach(), boxes.requires_grad_()).requires_grad


@pytest.mark.compile
@each_threshold
def test_opcheck(device, threshold):
    arguments = valid_arguments("paste_masks", device) | {"threshold": threshold}
    arguments["masks"].requires_grad_()
    torch.library.opcheck(registered("paste_masks"), tuple(arguments.values()))


WRONG_VALUES, WRONG_TYPES = PASTE_MASKS.wrong_values(), PASTE_MASKS.wrong_types()


@each_fault({"paste_masks": {key: WRONG_VALUES[key] | WRONG_TYPES[key] for key in WRONG_VALUES}})
def test_bad_input(device, name, argument, fault):
    masks, boxes = PASTE_MASKS.inputs(device, count=6)
    arguments = {"masks": masks, "boxes": boxes, "image_size": (5, 6), "threshold": None}
    message = refusal((ValueError, TypeError), ops.paste_masks, arguments, argument, fault)
    assert message.startswith(f"{name}: {argument} must be")
