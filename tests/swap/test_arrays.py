"""NumPy arrays in, and arrays out."""

import numpy as np
import pytest
import torch

import detection_ops as ops
from tests.support.inputs import clustered_boxes

CALLS = {
    "nms": lambda boxes, scores, _: ops.nms(boxes, scores, 0.4, max_output=9, metric="ios"),
    "batched_nms": lambda *given: ops.batched_nms(*given, 0.4, offset=1),
    "soft_nms": lambda *given: ops.soft_nms(*given, method="linear", score_threshold=0.2),
    "merge_boxes": lambda *given: ops.merge_boxes(*given[:2], 0.4, given[2], method="weighted"),
    "box_iou": lambda boxes, *_: ops.box_iou(boxes, boxes[:7], "xywh"),
}
each_call = pytest.mark.parametrize("name", CALLS)


def inputs(count=60):
    return [*clustered_boxes(count), torch.arange(count) % 3]


def read_only(array):
    return np.broadcast_to(array, array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@each_call
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "stored",
    [
        np.asarray,
        read_only,
        field_of_records,
        pytest.param(lambda array: array[::-1].copy()[::-1], id="reversed"),
        pytest.param(lambda array: array.astype(array.dtype.newbyteorder()), id="byte-swapped"),
    ],
)
@pytest.mark.parametrize("count", [0, 1, 60])
def test_arrays_give_the_tensors_results(name, stored, count):
    tensors = inputs(count)
    results, expected = CALLS[name](*(stored(x.numpy()) for x in tensors)), CALLS[name](*tensors)
    if isinstance(expected, tuple):
        assert type(results) is type(expected)
    else:
        results, expected = [results], [expected]
    for result, tensor in zip(results, expected, strict=True):
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, tensor.numpy(), strict=True)


@each_call
@pytest.mark.parametrize("dtype", [object, str, complex])
def test_an_array_of_another_type(name, dtype):
    boxes, *others = (tensor.numpy() for tensor in inputs())
    with pytest.raises(ValueError, match=f"^{name}: boxes1? must be of a floating-point or int"):
        CALLS[name](boxes.astype(dtype), *others)


def test_arrays_and_tensors_do_not_mix():
    boxes, scores, _ = inputs()
    with pytest.raises(TypeError, match=r"^nms: as boxes .* scores must be one too, got Tensor"):
        ops.nms(boxes.numpy(), scores, 0.5)
