"""The ROI ops' fake kernels and autograd, over layouts and forms of boxes."""

import pytest
import torch

from tests.support.inputs import NCHW, NHWC, each_layout
from tests.support.opcheck import opcheck
from tests.support.operators import (
    SCHEMAS,
    each_roi_op,
    valid_arguments,
)


def check(name, arguments):
    opcheck(name, arguments, SCHEMAS[name].differentiable)


@pytest.mark.compile
@pytest.mark.parametrize(
    "name",
    [
        op + way
        for op in ("roi_align", "roi_align_rotated", "roi_pool")
        for way in ("", "_backward")
    ],
)
@pytest.mark.parametrize(
    ("dtype", "layout", "per_image"),
    [(torch.float32, NCHW, False), (torch.bfloat16, NHWC, True)],
    ids=["float32-nchw-tensor", "bfloat16-nhwc-list"],
)
def test_roi_ops(device, name, dtype, layout, per_image):
    check(name, valid_arguments(name, device, dtype, layout, per_image))


@pytest.mark.compile
def test_roi_align_with_chosen_levels(device):
    levels = torch.arange(6, device=device) % 3
    check("roi_align", valid_arguments("roi_align", device) | {"levels": levels})


@pytest.mark.compile
def test_roi_pool_without_its_argmax(device):
    check("roi_pool", valid_arguments("roi_pool", device) | {"with_argmax": False})


@pytest.mark.compile
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_no_boxes(device, name):
    check(name, valid_arguments(name, device, layout=NHWC) | {"boxes": [], "per_image": True})


@each_roi_op
@each_layout()
@pytest.mark.parametrize("sizes", [{}, {"channels": 1}, {"count": 1}], ids=str)
def test_meta_tensors_predict_shapes_and_strides(op, sizes, layout):
    def described(device):
        results = op.results(op.inputs(device, torch.float16, layout, **sizes))
        return [(result.shape, result.stride(), result.dtype) for result in results]

    assert described("meta") == described("cpu")
