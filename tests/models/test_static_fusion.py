"""The fused blocks that `StaticDetector` runs in half precision, against the modules themselves."""

import copy
import math
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

import detection_ops as ops
from tests.models.detectors import detection, images_for, torchvision
from tests.models.static import assert_as_stock, stock_results, with_varied_norms
from tests.support.inputs import NHWC, noise

fusion = pytest.importorskip("detection_ops._models.static.fusion")
resnet = torchvision.models.resnet
FROZEN = torchvision.ops.FrozenBatchNorm2d


@pytest.fixture
def fused_calls(monkeypatch):
    """Stands in for cuDNN's two calls on the CPU, and counts them."""
    calls = Counter()

    def convolve(x, weight, bias, *settings):
        assert [len(pair) for pair in settings[:3]] == [2, 2, 2]
        return functional.conv2d(x, weight, bias, *settings)

    def relu(x, weight, bias, *settings):
        calls["relu"] += 1
        return convolve(x, weight, bias, *settings).relu()

    def add_relu(x, weight, residual, alpha, bias, *settings):
        calls["add_relu"] += 1
        return (convolve(x, weight, bias, *settings) + alpha * residual).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", relu)
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", add_relu)
    monkeypatch.setattr(fusion, "_suits_cudnn", lambda *_: True)
    return calls


def backbone(block=resnet.Bottleneck, norm=FROZEN, pyramid_norm=None, **options):
    """The first two stages of a ResNet, and a pyramid."""
    torch.manual_seed(0)
    body = resnet.ResNet(block, [2, 1, 1, 1], num_classes=1, norm_layer=norm, **options)
    channels = [64 * block.expansion, 128 * block.expansion]
    maps = {"layer1": "0", "layer2": "1"}
    made = detection.backbone_utils.BackboneWithFPN(body, maps, channels, 16, None, pyramid_norm)
    return with_varied_norms(made).eval()


def mask_rcnn():
    features = backbone()
    return detection.MaskRCNN(
        features,
        min_size=64,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator([8, 16, 32], [0.5, 1, 2]),
        rpn_post_nms_top_n_test=30,
        box_head=detection.faster_rcnn.FastRCNNConvFCHead((16, 7, 7), [16], [8], nn.BatchNorm2d),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
        box_detections_per_img=5,
        mask_head=detection.mask_rcnn.MaskRCNNHeads(16, [16, 16], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(16, 8, 3),
    ).eval()


@torch.no_grad()
def assert_runs_alike(module, size=(32, 48)):
    module, images = module.double(), noise(2, 3, *size, dtype=torch.float64)
    fused = fusion.Fuser(module, torch.float64)(module, images)
    torch.testing.assert_close(fused, module(images))
    assert list(fused) == list(module(images))


@pytest.mark.parametrize(
    ("options", "relu", "add_relu"),
    [
        ({}, 6, 3),
        ({"block": resnet.BasicBlock, "norm": nn.BatchNorm2d, "pyramid_norm": FROZEN}, 3, 3),
        ({"groups": 2, "width_per_group": 4}, 3, 3),
        ({"norm": lambda channels: with_eps(FROZEN(channels), 1 / channels)}, 6, 3),
        ({"norm": lambda channels: nn.BatchNorm2d(channels, track_running_stats=False)}, 0, 0),
    ],
    ids=["bottleneck", "basic", "grouped", "eps", "batch-statistics"],
)
@pytest.mark.parametrize("size", [(32, 48), (36, 20)], ids=["even", "odd"])
def test_a_backbone(fused_calls, options, relu, add_relu, size):
    assert_runs_alike(backbone(**options), size)
    assert (fused_calls["relu"], fused_calls["add_relu"]) == (relu, add_relu)


def with_eps(norm, eps):
    norm.eps = eps
    return norm


def test_hooks_and_patches_on_any_layer_are_kept(fused_calls):
    module = backbone(resnet.BasicBlock)
    for layer in module.modules():
        with layer.register_forward_hook(lambda *call: halved(call[-1])):
            assert_runs_alike(module, (8, 8))
        if not isinstance(layer, nn.ModuleList):
            layer.forward = lambda *given, stock=layer.forward: halved(stock(*given))
            assert_runs_alike(module, (8, 8))
            del layer.forward


@pytest.mark.parametrize(
    ("path", "method"),
    [
        ("body.layer1.0.conv1", "_conv_forward"),
        ("body.layer1.0.bn1", "__call__"),
        ("fpn", "get_result_from_inner_blocks"),
        ("fpn", "get_result_from_layer_blocks"),
    ],
)
def test_a_replaced_method_other_than_forward_is_kept(fused_calls, path, method):
    module = backbone(resnet.BasicBlock)
    layer = module.get_submodule(path)
    kind = type(layer)
    if kind is nn.Conv2d:  # whose subclasses are never fused
        setattr(layer, method, lambda *given: halved(getattr(kind, method)(layer, *given)))
    else:
        methods = {method: lambda *given: halved(getattr(kind, method)(*given))}
        layer.__class__ = type("Mine", (kind,), methods)
    assert_runs_alike(module, (8, 8))


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("body.layer1.0.conv1", "stride", 1),
        ("body.layer1.0.conv1", "dilation", (1,)),
        ("body.layer1.0.conv2", "padding", "same"),
        ("body.layer1.0.bn2", "bias", None),
        ("fpn.layer_blocks", "2", nn.Identity()),
    ],
)
def test_layers_that_cannot_be_fused(fused_calls, path, name, value):
    module = backbone(resnet.BasicBlock, nn.BatchNorm2d)
    setattr(module.get_submodule(path), name, value)
    assert_runs_alike(module, (8, 8))


def halved(output):
    return output / 2 if isinstance(output, torch.Tensor) else output


def test_a_whole_detector(fused_calls):
    model = with_varied_norms(mask_rcnn()).double()
    images = images_for(model, [(64, 64)] * 2)
    found = ops.StaticDetector(model)(torch.stack(images))
    assert_as_stock(found, stock_results(model, images))
    assert found["counts"].all()
    assert fused_calls == {"relu": 6 + 3 + 1 + 2, "add_relu": 3}


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
@torch.no_grad()
def test_cudnn_rounds_no_worse_than_the_modules(dtype, autocast):
    module, images = backbone().cuda().to(memory_format=NHWC), noise(2, 3, 64, 96, device="cuda")
    exact = copy.deepcopy(module).double()(images.double())
    if not autocast:
        module, images = module.to(dtype), images.to(dtype)
    # cuDNN is handed its unwritten output as an operand, so leave NaN in the allocator's blocks.
    torch.cuda.empty_cache()
    stale = [torch.full([2**18], math.nan, dtype=dtype, device="cuda") for _ in range(64)]
    del stale
    with torch.autocast("cuda", dtype, enabled=autocast):
        run = fusion.runner_for(module, images)
        assert isinstance(run, fusion.Fuser)
        fused, plain = run(module, images), module(images)
    for name, maps in exact.items():
        assert fused[name].dtype == plain[name].dtype
        assert (fused[name] - maps).norm() < 2 * (plain[name] - maps).norm()


@pytest.mark.cuda
def test_a_cuda_graph_folds_the_present_weights():
    model = mask_rcnn().to("cuda", torch.float16, memory_format=NHWC)
    static, images = (
        ops.StaticDetector(model, paste=True),
        torch.stack(images_for(model, [(64, 64)])),
    )
    first = static(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = static(images)
    with_varied_norms(model)
    graph.replay()
    torch.testing.assert_close(found, static(images))
    assert not torch.equal(found["scores"], first["scores"])
