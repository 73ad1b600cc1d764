"""The `detectron2` profile, beside a checkout that imports things where detectron2 does."""

import sys

import pytest

from detection_ops import legacy
from tests.legacy.test_install import python, write

CHECKOUT = {
    "configs/Misc/rotated.yaml": "MODEL: {}",
    "detectron2/__init__.py": "",
    "detectron2/layers/__init__.py": "from .deform_conv import convolve",
    "detectron2/layers/deform_conv.py": """
        def convolve(*tensors):
            return deform_conv(*tensors)

        def deform_conv(*tensors):
            raise NotImplementedError

        modulated_deform_conv = deform_conv
        from detectron2 import _C
    """,
    "detectron2/evaluation/__init__.py": "",
    "detectron2/evaluation/fast_eval_api.py": "COCOeval_opt = 'needs the C++ port'",
    "detectron2/model_zoo/__init__.py": "from .model_zoo import find",
    "detectron2/model_zoo/model_zoo.py": """
        import pkg_resources

        def find(name):
            return pkg_resources.resource_filename("detectron2.model_zoo", f"configs/{name}")
    """,
    "pycocotools/__init__.py": "",
    "pycocotools/cocoeval.py": "class COCOeval: ...",
}

SCRIPT = """
    import importlib.util, inspect, pathlib, pytest, torch
    import detection_ops
    from detectron2 import _C, layers, model_zoo
    from detectron2.evaluation.fast_eval_api import COCOeval_opt
    from pycocotools.cocoeval import COCOeval

    assert COCOeval_opt is COCOeval
    with pytest.raises(AttributeError, match="does not supply detectron2._C.COCOevalAccumulate"):
        _C.COCOevalAccumulate

    # What collect_env reads. Its cuobjdump needs the file that holds the kernels.
    assert pathlib.Path(_C.__file__).stem == "libdetection_ops"
    assert importlib.util.find_spec("detectron2._C").origin
    assert "unknown" not in _C.get_compiler_version()
    assert _C.get_cuda_version().startswith("CUDA 1") == _C.has_cuda() == detection_ops._C.has_cuda

    assert pathlib.Path(model_zoo.find("Misc/rotated.yaml")).read_text() == "MODEL: {}"

    @torch.jit.script
    def overlap(boxes):
        return torch.ops.detectron2.box_iou_rotated(boxes[:1], boxes[1:])

    assert overlap(torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 90]])) == pytest.approx(1 / 3)

    weight = torch.ones(1, 1, 2, 2, requires_grad=True)
    layers.convolve(weight.detach() * 3, torch.zeros(1, 8, 1, 1), weight).backward()
    assert weight.grad.eq(3).all()
    assert "NotImplementedError" in inspect.getsource(layers.deform_conv)

    gradient = torch.zeros_like(weight)
    tensors = weight * 3, torch.zeros(1, 8, 1, 1), torch.ones(1, 1, 1, 1), gradient, None, None
    _C.deform_conv_backward_filter(*tensors, 2, 2, 1, 1, 0, 0, 1, 1, 1, 1, 1, 64)
    assert gradient.eq(3).all()
"""


def test_an_unbuilt_checkout_runs(tmp_path):
    write(tmp_path, CHECKOUT | {"tools/train_net.py": SCRIPT})
    run = "-m", "detection_ops", "run", "--package", "detectron2"
    log = python(tmp_path, *run, "tools/train_net.py").stderr
    for name in ("detectron2._C", "torch.ops.detectron2", "COCOeval", "convolution on the CPU"):
        assert name in log


@pytest.mark.parametrize("module", ["detectron2.layers", "groundingdino.models"])
def test_it_is_too_late_once_the_layers_are_imported(module, tmp_path, monkeypatch):
    package = module.partition(".")[0]
    write(tmp_path, {f"{package}/__init__.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, module, object())
    finders = list(sys.meta_path)
    with pytest.raises(RuntimeError, match=f"{module} has been imported already.*install first"):
        legacy.install(package)
    assert sys.meta_path == finders


@pytest.mark.parametrize("package", ["detectron2", "groundingdino"])
def test_a_missing_checkout_is_named(package, monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ModuleNotFoundError, match=f"package named '{package}'.*PYTHONPATH"):
        legacy.install(package)
