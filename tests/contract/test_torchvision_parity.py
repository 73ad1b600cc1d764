"""Changing the import is the whole port: same signatures, and torchvision's float64 answers."""

import inspect

import pytest
import torch

import detection_ops as ops
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal, assert_within
from tests.support.inputs import each_dtype, each_layout, noise, random_rois, split_by_image
from tests.support.operators import each_nms_op

torchvision = pytest.importorskip("torchvision")


def assert_matches_torchvision(op, tensors):
    """torchvision runs on the CPU in float64, where its own rounding is negligible."""
    grad = op.upstream(tensors)
    wide = [tensor.cpu().double().contiguous() for tensor in tensors]
    theirs = op.results(wide, grad.cpu().double(), library=torchvision.ops)
    allowances = op.expected(tensors, grad)[1]
    for ours, exact, allowance in zip(op.results(tensors, grad), theirs, allowances, strict=True):
        assert_within(ours, exact, allowance)


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "nms", "batched_nms", "deform_conv2d"])
def test_functions_take_the_same_arguments(name):
    theirs, ours = parameters(getattr(torchvision.ops, name)), parameters(getattr(ops, name))
    assert ours[: len(theirs)] == theirs
    for _, kind, default in ours[len(theirs) :]:
        assert kind == inspect.Parameter.KEYWORD_ONLY
        assert default is not inspect.Parameter.empty


@pytest.mark.parametrize("method", ["__init__", "forward"])
@pytest.mark.parametrize("name", ["RoIAlign", "RoIPool", "MultiScaleRoIAlign", "DeformConv2d"])
def test_modules_take_the_same_arguments(name, method):
    theirs, ours = (getattr(getattr(library, name), method) for library in (torchvision.ops, ops))
    assert parameters(ours) == parameters(theirs)


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 2, 3])
def test_roi_align(device, sampling_ratio, aligned, dtype):
    op = ROI_ALIGN.but(size=(7, 7), sampling_ratio=sampling_ratio, aligned=aligned)
    feature, rois = op.inputs(device, dtype)
    assert_matches_torchvision(op, [feature, torch.cat([rois, rois.round()])])


@each_layout()
@each_dtype(dtypes=[torch.float32, torch.float64])
def test_roi_pool(device, dtype, layout):
    # torchvision's bin edges are exact only when the output's sides are powers of two.
    op = ROI_POOL.but(size=(4, 8))
    assert_matches_torchvision(op, op.inputs(device, dtype, layout))


@each_nms_op
@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
def test_nms(device, op, threshold):
    op = op.but(iou_threshold=threshold)
    boxes, *rest = op.inputs(device, torch.float64, count=800)
    tensors = [boxes - boxes.min(), *rest]  # torchvision's groups need positive coordinates
    assert_equal(op(*tensors), op(*(tensor.cpu() for tensor in tensors), library=torchvision.ops))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["0", "1", "2", "3"], {}),
        (["3", "1", "2"], {"canonical_scale": 100, "canonical_level": 3}),
        (["2"], {}),
    ],
    ids=["fpn", "some-maps", "one-map"],
)
def test_multi_scale_roi_align(device, names, options):
    # The images are padded to 512 x 640, and the last map is not for pooling.
    image_shapes = [(500, 610), (470, 633)]
    strides = {"0": 4, "1": 8, "2": 16, "3": 32, "pool": 64}
    boxes, _ = split_by_image(random_rois(60, 2, (500, 610)).double(), 2)

    def results(library, where):
        maps = {
            name: noise(2, 3, 512 // s, 640 // s, dtype=torch.float64, device=where)
            for name, s in strides.items()
        }
        leaves = [maps[name].requires_grad_() for name in names]
        pooler = library.MultiScaleRoIAlign(names, 5, 2, **options)
        output = pooler(maps, [part.to(where) for part in boxes], image_shapes)
        grad = noise(*output.shape, dtype=torch.float64, device=where)
        return [output, *torch.autograd.grad(output, leaves, grad)], pooler.scales

    (ours, our_scales), (theirs, their_scales) = (
        results(ops, device),
        results(torchvision.ops, "cpu"),
    )
    assert our_scales == their_scales
    # float64 rounding of coordinates below 640, times values below 10.
    torch.testing.assert_close(ours, theirs, rtol=0, atol=6400 * 2**-52, check_device=False)


def test_the_pooler_serves_torchvisions_faster_rcnn(device):
    torch.manual_seed(0)
    detection = torchvision.models.detection
    backbone = torch.nn.Conv2d(3, 8, 8, stride=8)
    backbone.out_channels = 8
    anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    model = detection.FasterRCNN(backbone, 3, 64, 64, rpn_anchor_generator=anchors)
    model = model.eval().double().to(device)
    images = [noise(3, 64, 64, dtype=torch.float64, device=device)]
    expected = model(images)
    model.roi_heads.box_roi_pool = ops.MultiScaleRoIAlign(["0"], 7, 2)
    assert len(expected[0]["boxes"]) > 0
    torch.testing.assert_close(model(images), expected)
