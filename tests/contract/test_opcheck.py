"""Schemas, fake kernels and autograd registrations, by `torch.library.opcheck`."""

import pytest
import torch

from tests.support.inputs import NCHW, NHWC, each_dtype, each_layout
from tests.support.operators import each_roi_op
from tests.support.registered import NAMES, registered, valid_arguments

ROI_NAMES = [name for name in NAMES if name.startswith("roi")]


def opcheck(name, arguments, **options):
    for key in ("features", "input", "grad"):
        for tensor in torch.utils._pytree.tree_leaves(arguments.get(key, [])):
            tensor.requires_grad_()
    outcomes = torch.library.opcheck(registered(name), tuple(arguments.values()), **options)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_every_registered_op_is_listed():
    names = torch._C._dispatch_get_all_op_names()
    assert sorted(n.split("::")[1] for n in names if n.startswith("detection_ops::")) == NAMES


@pytest.mark.compile
@pytest.mark.parametrize("name", ROI_NAMES)
@pytest.mark.parametrize(
    ("dtype", "layout", "per_image"),
    [(torch.float32, NCHW, False), (torch.bfloat16, NHWC, True)],
    ids=["float32-nchw-tensor", "bfloat16-nhwc-list"],
)
def test_roi_ops(device, name, dtype, layout, per_image):
    opcheck(name, valid_arguments(name, device, dtype, layout, per_image))


@pytest.mark.compile
def test_roi_align_with_chosen_levels(device):
    levels = torch.arange(6, device=device) % 3
    opcheck("roi_align", valid_arguments("roi_align", device) | {"levels": levels})


@pytest.mark.compile
def test_roi_pool_without_its_argmax(device):
    opcheck("roi_pool", valid_arguments("roi_pool", device) | {"with_argmax": False})


@pytest.mark.compile
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_no_boxes(device, name):
    opcheck(name, valid_arguments(name, device, layout=NHWC) | {"boxes": [], "per_image": True})


@pytest.mark.compile
@pytest.mark.parametrize(
    "changes", [{}, {"idxs": None, "max_output": 3, "offset": 1}], ids=["groups", "limit"]
)
@pytest.mark.parametrize("requires_grad", [False, True], ids=["plain", "requires_grad"])
def test_nms(device, requires_grad, changes):
    arguments = valid_arguments("nms", device) | changes
    arguments["scores"].requires_grad_(requires_grad)
    opcheck("nms", arguments)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("name", "requires_grad"), [("box_iou", True), ("multiclass_nms", True), ("soft_nms", False)]
)
@each_dtype(dtypes=[torch.bfloat16, torch.int32, torch.float64])
def test_box_ops(device, name, requires_grad, dtype):
    arguments = valid_arguments(name, device)
    first, second, *_ = arguments
    arguments[first] = arguments[first].to(dtype).clone()
    arguments[first].requires_grad_(requires_grad and dtype.is_floating_point)
    arguments[second] = arguments[second].clone().requires_grad_(requires_grad)
    opcheck(name, arguments)


@each_roi_op
@each_layout()
@pytest.mark.parametrize("sizes", [{}, {"channels": 1}, {"count": 1}], ids=str)
def test_meta_tensors_predict_shapes_and_strides(op, sizes, layout):
    def described(device):
        results = op.results(op.inputs(device, torch.float16, layout, **sizes))
        return [(result.shape, result.stride(), result.dtype) for result in results]

    assert described("meta") == described("cpu")
