"""A captured `StaticDetector` gives the stock model's results, on images that it has not seen."""

import functools
import io

import pytest
import torch
from torch._dynamo.utils import counters
from torch.export import Dim

import detection_ops as ops
from tests.deployment import runtimes
from tests.models.detectors import KINDS, each_kind
from tests.models.static import assert_detects_as_stock, batch_of, discerning, images_of
from tests.support.modes import on_gpu_wait

pytestmark = pytest.mark.compile

ONE_SIZE = ["xx", "x-", "--"]
ANY_SIZE = ["x-x", "--", "x", "-", "xxxx"]
IN_FLOAT32 = {"rtol": 1e-4, "atol": 1e-3}


@pytest.fixture(autouse=True)
def fresh_compiler_and_full_precision():
    torch.compiler.reset()
    counters.clear()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def example_for(model):
    return batch_of(model, images_of(model, "xx"))


@functools.cache
def exported(kind, device):
    """A model, and its program for any batch size."""
    model, batch = discerning(kind, device), {0: Dim("batch", max=64)}
    static = ops.StaticDetector(model)
    return model, torch.export.export(static, example_for(model), dynamic_shapes=(batch, batch))


@pytest.mark.cuda
@each_kind
def test_one_cuda_graph(kind):
    model = discerning(kind, "cuda")
    static, inputs = ops.StaticDetector(model), example_for(model)
    with on_gpu_wait("error"):
        static(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = static(*inputs)

    def replay(images, sizes):
        inputs[0].copy_(images.flip(0))  # so that the sizes are new too
        inputs[1].copy_(sizes.flip(0))
        graph.replay()
        return {name: field.flip(0) for name, field in found.items()}

    assert_detects_as_stock(replay, model, ONE_SIZE, **IN_FLOAT32)


@each_kind
def test_torch_compile_makes_one_graph(kind):
    model = discerning(kind)
    compiled = torch.compile(ops.StaticDetector(model), fullgraph=True, backend="eager")
    compiled(*example_for(model))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_detects_as_stock(compiled, model, ONE_SIZE, **IN_FLOAT32)


@pytest.mark.cuda
@each_kind
def test_inductor_with_cuda_graphs(kind):
    model = discerning(kind, "cuda")
    compiled = torch.compile(ops.StaticDetector(model), fullgraph=True, mode="reduce-overhead")
    assert_detects_as_stock(compiled, model, ONE_SIZE * 2, **IN_FLOAT32)
    assert counters["inductor"]["cudagraph_skips"] == 0


@each_kind
def test_torch_export_with_a_free_batch_size(kind, device):
    (model, program), file = exported(kind, device), io.BytesIO()
    torch.export.save(program, file)
    assert_detects_as_stock(torch.export.load(file).module(), model, ANY_SIZE, **IN_FLOAT32)


@pytest.mark.parametrize(
    ("kind", "device"),  # one on the CPU, where each takes half a minute to compile
    [("mask", "cpu"), *(pytest.param(kind, "cuda", marks=pytest.mark.cuda) for kind in KINDS)],
)
def test_an_aotinductor_package(kind, device, tmp_path):
    (model, program), path = exported(kind, device), str(tmp_path / "detector.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    package = torch._inductor.aoti_load_package(path)
    assert_detects_as_stock(package, model, ANY_SIZE, **IN_FLOAT32)


@functools.cache
def in_onnx(kind):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    model, program = exported(kind, "cpu")
    names = list(ops.StaticDetector(model)(*example_for(model)))
    proto = torch.onnx.export(program, output_names=names, verbose=False).model_proto
    onnx.checker.check_model(proto, full_check=True)
    return model, proto


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "faster"])  # "mask" holds it
@pytest.mark.parametrize("runtime", [runtimes.onnx_runtime, runtimes.openvino])
def test_onnx_in_standard_operators(kind, runtime):
    model, proto = in_onnx(kind)
    assert {node.domain for node in proto.graph.node} == {""}
    assert not proto.functions
    infer, names = runtime(proto), [output.name for output in proto.graph.output]

    def run(*inputs):
        outputs = infer([tensor.numpy() for tensor in inputs])
        return dict(zip(names, map(torch.from_numpy, outputs), strict=True))

    assert_detects_as_stock(run, model, ANY_SIZE, **IN_FLOAT32)


@pytest.mark.parametrize(
    "export",
    [torch.export.export, functools.partial(torch.export.export, strict=True), torch.onnx.export],
    ids=["export", "strict", "onnx"],
)
def test_exporting_an_accelerated_rcnn_points_here(export):
    pytest.importorskip("onnxscript")
    model = ops.accelerate(discerning("mask"))
    with pytest.raises(RuntimeError, match=r"export detection_ops.StaticDetector\(model\)"):
        export(model, (images_of(model, "x"),))
