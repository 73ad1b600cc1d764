"""The `nn.Module` forms: they call their functions, and survive copying and pickling."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import detection_ops as ops
from detection_ops import layers
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import noise, random_rois, split_by_image
from tests.support.operators import each_roi_op

IMAGE = (128, 160)

each_single_level_module = pytest.mark.parametrize(
    ("module_class", "function", "settings"),
    [
        (ops.RoIAlign, ops.roi_align, ((3, 4), 0.5, 2, True)),
        (ops.RoIAlign, ops.roi_align, (3, 0.5, -1)),
        (ops.RoIPool, ops.roi_pool, ((3, 4), 0.5)),
        (layers.ROIAlign, layers.roi_align, ((3, 4), 0.5, 2)),
        (layers.ROIPool, layers.roi_pool, ((3, 4), 0.5)),
    ],
    ids=["RoIAlign", "RoIAlign-defaults", "RoIPool", "layers.ROIAlign", "layers.ROIPool"],
)


def copies_of(module):
    saved = io.BytesIO()
    torch.save(module, saved)
    saved.seek(0)
    return [
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        torch.load(saved, weights_only=False),
    ]


def pyramid(device, images=2):
    return {
        f"p{level}": noise(images, 3, IMAGE[0] >> level, IMAGE[1] >> level, device=device)
        for level in (2, 3, 4, 5)
    }


def proposals(device):
    return split_by_image(random_rois(30, 2, IMAGE).to(device), 2)[0]


def pooler():
    return ops.MultiScaleRoIAlign(["p4", "p2", "p3"], 3, 2, canonical_scale=40, canonical_level=3)


@each_single_level_module
def test_a_module_calls_its_function(device, module_class, function, settings):
    feature, rois = ROI_ALIGN.inputs(device)
    module = module_class(*settings)
    for each in (module, *copies_of(module)):
        assert_same_bits(each(feature, rois), function(feature, rois, *settings))


@each_single_level_module
def test_a_module_shows_its_settings_and_has_no_state(module_class, function, settings):
    module = module_class(*settings)
    expected = f"{module_class.__name__}(output_size={settings[0]}, spatial_scale=0.5"
    assert repr(module).startswith(expected)
    assert not module.state_dict()


def test_multi_scale_takes_the_named_maps_in_the_dicts_order(device):
    maps, boxes = pyramid(device), proposals(device)
    features, scales = [maps["p2"], maps["p3"], maps["p4"]], [1 / 4, 1 / 8, 1 / 16]
    expected = ops.multilevel_roi_align(
        features, boxes, 3, scales, 2, canonical_scale=40, canonical_level=3
    )
    module = pooler()
    unused = copies_of(module)
    assert_same_bits(module(maps, boxes, [IMAGE, (100, 120)]), expected)
    assert module.scales == scales
    for each in (*unused, *copies_of(module)):
        assert_same_bits(each(maps, boxes, [IMAGE, (100, 120)]), expected)


def test_multi_scale_is_not_misled_by_an_empty_first_batch(device):
    module = pooler()
    assert_equal(module(pyramid(device, images=0), [], []), torch.zeros(0, 3, 3, 3))
    arguments = pyramid(device), proposals(device), [IMAGE] * 2
    assert_same_bits(module(*arguments), pooler()(*arguments))


@pytest.mark.parametrize(
    ("changes", "error", "name"),
    [
        ({"x": [torch.ones(2, 3, 8, 8)]}, TypeError, "x"),
        ({"x": {"other": torch.ones(2, 3, 8, 8)}}, ValueError, "x"),
        ({"x": {"p2": torch.ones(3, 8, 8)}}, ValueError, "x"),
        ({"x": {"p2": None}}, TypeError, "x"),
        ({"image_shapes": []}, ValueError, "image_shapes"),
        ({"image_shapes": [(0, 0)]}, ValueError, "image_shapes"),
        ({"image_shapes": None}, (TypeError, ValueError), "image_shapes"),
        ({"image_shapes": IMAGE}, (TypeError, ValueError), "image_shapes"),
    ],
)
def test_multi_scale_refuses_bad_input(changes, error, name):
    arguments = {"x": pyramid("cpu"), "boxes": proposals("cpu"), "image_shapes": [IMAGE] * 2}
    with pytest.raises(error, match=rf"^MultiScaleRoIAlign: {name}\b"):
        pooler()(**arguments | changes)


@each_roi_op
@pytest.mark.parametrize(
    "size",
    [3, [3, 3], torch.Size([3, 3]), np.int64(3), np.array([3, 3]), torch.tensor(3)],
    ids=lambda size: type(size).__name__,
)
def test_ways_to_spell_the_output_size(op, size):
    tensors = op.inputs("cpu")
    assert_same_bits(op.but(size=size)(*tensors), op.but(size=(3, 3))(*tensors))
