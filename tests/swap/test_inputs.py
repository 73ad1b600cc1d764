"""What torchvision's functions take besides plain tensors of the documented shapes."""

import pickle

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.boxes.descriptor_nms import BATCHED_NMS
from tests.models.detectors import (
    Pyramid,
    anchors,
    detect,
    detection,
    images_for,
    torchvision,
)
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import noise, split_by_image
from tests.support.operators import each_nms_op, each_of, each_op

tv_tensors = pytest.importorskip("torchvision.tv_tensors")


class Marked(torch.Tensor):
    pass


class Other(torch.Tensor):
    pass


def bounding_boxes(boxes):
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(42, 54))


@each_of(ROI_ALIGN, ROI_POOL.but(size=(2, 4)))
@pytest.mark.parametrize("kind", [tv_tensors.Image, Marked, torch.Tensor])
@pytest.mark.parametrize("tracked", [False, True], ids=["inference", "training"])
def test_features_and_boxes_of_two_subclasses(device, op, kind, tracked):
    maps, rois = op.inputs(device, torch.float64)
    maps = maps.requires_grad_(tracked).as_subclass(kind)
    boxes = [bounding_boxes(own.double()) for own in split_by_image(rois, 2)[0]]
    ours, theirs = op(maps, boxes), op(maps, boxes, library=torchvision.ops)
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours, theirs)
    if tracked:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), maps) for y in (ours, theirs)))


@pytest.mark.compile
def test_two_subclasses_compile(device):
    maps, rois = ROI_ALIGN.inputs(device)
    boxes = split_by_image(rois, 2)[0]
    compiled = torch.compile(ROI_ALIGN.__call__, fullgraph=True, backend="eager")
    pooled = compiled(tv_tensors.Image(maps), [bounding_boxes(own) for own in boxes])
    assert_same_bits(pooled, ROI_ALIGN(maps, boxes))


@each_op
def test_the_first_subclass_handles_any_op(device, op):
    first, *others = tensors = op.inputs(device)
    outputs = op.outputs([first.as_subclass(Marked), *(x.as_subclass(Other) for x in others)])
    assert {type(output) for output in outputs} == {Marked}
    assert_same_bits([output.as_subclass(torch.Tensor) for output in outputs], op.outputs(tensors))


def test_box_iou_takes_one_box_first(device):
    first, second = BOX_IOU.inputs(device, count=30)
    for others in (second, second.view(2, 15, 4)):
        expected = torchvision.ops.box_iou(first[0], others)
        torch.testing.assert_close(ops.box_iou(first[0], others), expected)


@each_nms_op
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_unsigned_scores(device, op, dtype):
    boxes, scores, *groups = op.inputs(device)
    ranks = scores.argsort(stable=True).argsort()
    assert_equal(op(boxes, ranks.to(dtype), *groups), op(boxes, ranks.float(), *groups))


@each_nms_op
def test_integer_scores(device, op):
    boxes, scores, *groups = op.inputs(device)
    ranks = scores.argsort(stable=True).argsort() + 2**40
    assert_equal(op(boxes, ranks, *groups), op(boxes, (ranks - 2**40).float(), *groups))


@pytest.mark.cuda
@pytest.mark.parametrize(("here", "there"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_ids_on_another_device(here, there):
    boxes, scores, groups = BATCHED_NMS.inputs(here)
    kept = BATCHED_NMS(boxes, scores, groups.to(there))
    assert kept.device == boxes.device
    assert_equal(kept, BATCHED_NMS(boxes, scores, groups))


@pytest.mark.parametrize(
    "shapes", [[(0, 4), (0, 1), (0, 1)], [(0,), (0,), (0,)], [(1, 0, 4), (1, 0), (1, 0)]], ids=str
)
def test_no_boxes_in_any_shape(device, shapes):
    tensors = [torch.empty(shape, device=device) for shape in shapes]
    assert_equal(BATCHED_NMS(*tensors), BATCHED_NMS(*tensors, library=torchvision.ops))


def test_no_boxes_with_lists_beside_them(device):
    arguments = torch.empty(0, 4, device=device), [], []
    assert_equal(BATCHED_NMS(*arguments), BATCHED_NMS(*arguments, library=torchvision.ops))


def test_an_output_size_from_an_iterator():
    tensors = ROI_ALIGN.inputs("cpu")
    assert_same_bits(ROI_ALIGN.but(size=map(int, "34"))(*tensors), ROI_ALIGN(*tensors))


@pytest.mark.compile
def test_a_pooler_may_be_made_in_compiled_code():
    def pool(maps, boxes):
        return ops.MultiScaleRoIAlign(["0"], 2, 2)({"0": maps}, [boxes], [(32, 40)])

    tensors = noise(1, 2, 8, 10), torch.tensor([[1.0, 2, 20, 30]])
    expected = pool(*tensors)
    assert_same_bits(torch.compile(pool, fullgraph=True, backend="eager")(*tensors), expected)


@pytest.mark.parametrize("thin", [(54, 430), (13, 425), (61, 978)], ids=str)
@pytest.mark.parametrize("comes_first", [False, True])
def test_a_thin_image_does_not_spoil_a_poolers_scales(thin, comes_first):
    """Strides that round down leave its maps too few rows to judge by."""
    strides = (4, 8, 16, 32)
    pooler = ops.MultiScaleRoIAlign(strides, 2, 2)
    for image in (thin, (480, 640)) if comes_first else ((480, 640), thin):
        maps = {s: noise(1, 1, *(max(side // s, 1) for side in image)) for s in strides}
        pooler(maps, [torch.tensor([[1.0, 1, 9, 9]])], [image])
    assert pooler.scales == [1 / stride for stride in strides]


def test_image_shapes_with_channels(device):
    maps = {"0": noise(1, 2, 8, 10, dtype=torch.float64, device=device)}
    arguments = maps, [maps["0"].new_tensor([[1, 2, 20, 30]])], [(32, 40, 3)]
    ours, theirs = (lib.MultiScaleRoIAlign(["0"], 2, 2) for lib in (ops, torchvision.ops))
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))


@pytest.mark.parametrize(
    ("kind", "argument"),
    [
        ("FasterRCNN", "box_roi_pool"),
        ("MaskRCNN", "mask_roi_pool"),
        ("KeypointRCNN", "keypoint_roi_pool"),
    ],
)
def test_torchvisions_constructors_take_our_pooler(device, kind, argument, caplog):
    def built(library):
        torch.manual_seed(0)
        pooler = library.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=48)
        options = {"min_size": 64, "max_size": 64, "rpn_anchor_generator": anchors(1)}
        options |= {"rpn_post_nms_top_n_test": 5, "box_detections_per_img": 2, argument: pooler}
        return getattr(detection, kind)(Pyramid(), 2, **options).to(device, torch.float64)

    stock, model = built(torchvision.ops), built(ops)
    images = images_for(stock)[:1]
    expected = detect(stock, images)
    assert len(expected[0]["boxes"]) == 2
    torch.testing.assert_close(detect(model, images), expected)
    pooler = getattr(ops.accelerate(model).roi_heads, argument)
    assert type(pooler) is type(pickle.loads(pickle.dumps(pooler))) is ops.MultiScaleRoIAlign
    assert not caplog.records
