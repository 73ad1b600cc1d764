"""The modules that pickles name: each release's still load, and new pickles name no moving file."""

import importlib
import pickle

import pytest

import detection_ops as ops
from detection_ops import _aliases, legacy
from detection_ops.legacy._maskrcnn_benchmark import interface
from tests.support.processes import run_python

# As 75cf54a pickled its functions, where that was not by the package's own name.
STORED = {
    "_accelerate": "accelerate restore",
    "_extension": "simd_path",
    "_multiclass_nms": "multiclass_nms",
    "_multilevel": "infer_scales named_maps",
    "_paste_masks": "paste_masks",
    "_soft_nms": "soft_nms",
    "legacy._amp": "float_function half_function initialize scale_loss",
    "legacy._deform_conv": "deform_conv_backward_input deform_conv_backward_parameters"
    " deform_conv_forward modulated_deform_conv_backward modulated_deform_conv_forward",
    "legacy._deform_pool": "deform_psroi_pooling_backward deform_psroi_pooling_forward",
    "legacy._focal_loss": "sigmoid_focalloss_backward sigmoid_focalloss_forward",
    "legacy._install": "_supply install",
    "legacy._suppression": "ml_nms soft_nms",
}
NAMES = [(module, name) for module, names in STORED.items() for name in names.split()]


def pickled(module, name):
    return f"c{module}\n{name}\n.".encode()


def dumps(named):
    return pickle.dumps(named, 0).replace(b"p0\n", b"")


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_stored_name_loads_todays_function(module, name):
    loaded = pickle.loads(pickled(f"detection_ops.{module}", name))
    home = importlib.import_module(f"detection_ops.{_aliases.MOVED.get(module, module)}")
    assert loaded.__name__ == name
    assert loaded is getattr(home, name)


def test_a_pickle_may_be_the_first_to_import_the_package():
    stored = [pickled(f"detection_ops.{module}", name) for module, name in reversed(NAMES)]
    done = run_python("-c", f"import pickle; print(len([*map(pickle.loads, {stored})]))")
    assert done.stdout == f"{len(NAMES)}\n", done.stderr


@pytest.mark.parametrize("name", [name for name in ops.__all__ if callable(vars(ops).get(name))])
def test_a_new_pickle_names_the_package(name):
    assert dumps(getattr(ops, name)) == pickled("detection_ops", name)


def test_a_new_pickle_of_a_legacy_function_keeps_a_released_name():
    assert dumps(legacy.install) == pickled("detection_ops.legacy", "install")
    for module, name in NAMES:
        if module.startswith("legacy") and name in interface.__all__:
            assert dumps(getattr(interface, name)) == pickled(f"detection_ops.{module}", name)
