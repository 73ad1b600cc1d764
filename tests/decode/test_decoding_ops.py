"""The private ops that decode an R-CNN's candidates, as `torch.ops` offers them to any caller."""

import math

import pytest
import torch

from tests.support.checks import assert_equal
from tests.support.descriptors import registered
from tests.support.operators import valid_arguments

PROPOSALS, DETECTIONS = "_decode_proposals", "_decode_detections"

each_op = pytest.mark.parametrize("name", [PROPOSALS, DETECTIONS])


def changed(value, change):
    return [*value[:-1], change(value[-1])] if isinstance(value, list) else change(value)


def tensor_names(arguments):
    leaves = torch.utils._pytree.tree_leaves
    return [key for key, value in arguments.items() if torch.is_tensor(leaves(value)[0])]


@each_op
@pytest.mark.parametrize(
    "fault",
    [lambda x: x[..., None], lambda x: x[1:], lambda x: x.to(torch.complex64), lambda x: None],
    ids=["extra axis", "short", "complex", "none"],
)
def test_a_bad_tensor_is_refused(device, name, fault):
    arguments = valid_arguments(name, device)
    for key in tensor_names(arguments):
        faulty = changed(arguments[key], fault)
        # PyTorch refuses some Nones itself.
        is_none = fault(arguments["scores"]) is None
        with pytest.raises((ValueError, RuntimeError) if is_none else ValueError):
            registered(name)(**arguments | {key: faulty})


@each_op
def test_a_list_of_the_wrong_length_is_refused(device, name):
    arguments = valid_arguments(name, device)
    for key, value in arguments.items():
        for faulty in ([], value[1:], value * 5) if isinstance(value, list) else ():
            with pytest.raises(ValueError, match=f"^{name}: "):
                registered(name)(**arguments | {key: faulty})


@pytest.mark.parametrize("key", ["strides", "image_sizes"])
@pytest.mark.parametrize("size", [-1, 2**31])
def test_a_size_out_of_range_is_refused(device, key, size):
    with pytest.raises(ValueError, match=f"{key} must be from 0"):
        registered(PROPOSALS)(**valid_arguments(PROPOSALS, device) | {key: [size] * 4})


@pytest.mark.cuda
@each_op
def test_a_tensor_on_another_device_is_refused(name):
    arguments = valid_arguments(name, "cuda")
    for key in tensor_names(arguments):
        with pytest.raises(ValueError, match="same device"):
            registered(name)(**arguments | {key: changed(arguments[key], torch.Tensor.cpu)})


@pytest.mark.parametrize("shape", [(12, 2, 3), (12, 2, 0), (0, 2, 3)], ids=str)
def test_anchors_that_do_not_exist_are_dropped(device, shape):
    arguments = valid_arguments(PROPOSALS, device)
    numbers = [[-1, math.prod(shape) // 4, 2**32, 2**63 - 1]] * 2
    arguments["chosen"][1] = torch.tensor(numbers, device=device)
    arguments["deltas"][1] = torch.zeros(2, *shape, device=device)
    arguments["cell_anchors"][1] = arguments["cell_anchors"][1][: shape[0] // 4]
    boxes, scores = registered(PROPOSALS)(**arguments | {"least_side": 0.0})
    assert not boxes[:, 4:].any()
    assert scores[:, 4:].isneginf().all()
    assert scores[:, :4, 0].isfinite().all()


@pytest.mark.parametrize(("images", "classes"), [(0, 3), (2, 3), (2, 0)])
def test_no_proposals(device, images, classes):
    empty = {
        "scores": torch.empty(0, classes, device=device),
        "deltas": torch.empty(0, 4 * classes, device=device),
        "proposals": [torch.empty(0, 4, device=device)] * images,
        "image_sizes": [9, 9] * images,
    }
    boxes, scores = registered(DETECTIONS)(**valid_arguments(DETECTIONS, device) | empty)
    assert (boxes.shape, scores.shape) == ((images, 0, classes, 4), (images, 0, classes))


@each_op
def test_any_view_will_do(device, name):
    arguments = valid_arguments(name, device)
    gapped = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda x: torch.stack([-x, x], -1)[..., 1], arguments
    )
    assert_equal(registered(name)(**gapped), registered(name)(**arguments))


@pytest.mark.compile
@each_op
@pytest.mark.parametrize("widen_exp", [False, True])
def test_opcheck(device, name, widen_exp):
    arguments = valid_arguments(name, device, torch.float16) | {"widen_exp": widen_exp}
    outcomes = torch.library.opcheck(registered(name), tuple(arguments.values()))
    assert set(outcomes.values()) == {"SUCCESS"}
