"""Offers the rest of `torchvision.ops` under this package's name, importing it on first use."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from functools import cache, partial
from importlib.machinery import ModuleSpec
from typing import Any

# Each submodule of torchvision.ops, with the names that the package takes from it.
_EXPORTS = {
    "boxes": "batched_nms box_area box_convert box_iou clip_boxes_to_image complete_box_iou"
    " distance_box_iou generalized_box_iou masks_to_boxes nms remove_small_boxes",
    "ciou_loss": "complete_box_iou_loss",
    "deform_conv": "DeformConv2d deform_conv2d",
    "diou_loss": "distance_box_iou_loss",
    "drop_block": "DropBlock2d DropBlock3d drop_block2d drop_block3d",
    "feature_pyramid_network": "FeaturePyramidNetwork",
    "focal_loss": "sigmoid_focal_loss",
    "giou_loss": "generalized_box_iou_loss",
    "misc": "Conv2dNormActivation Conv3dNormActivation FrozenBatchNorm2d MLP Permute"
    " SqueezeExcitation",
    "poolers": "MultiScaleRoIAlign",
    "ps_roi_align": "PSRoIAlign ps_roi_align",
    "ps_roi_pool": "PSRoIPool ps_roi_pool",
    "roi_align": "RoIAlign roi_align",
    "roi_pool": "RoIPool roi_pool",
    "stochastic_depth": "StochasticDepth stochastic_depth",
}
# What programs take from a submodule besides. Names are listed, and not forwarded blindly, as
# pickle and other tools ask every loaded module for names of their own.
_INNER = {
    "boxes": "_batched_nms_coordinate_trick _batched_nms_vanilla _box_inter_union _upcast",
    "feature_pyramid_network": "ExtraFPNBlock LastLevelMaxPool LastLevelP6P7",
    "misc": "ConvNormActivation interpolate",
    "poolers": "LevelMapper initLevelMapper roi_align",
}

SUBMODULES = tuple(_EXPORTS)
NAMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def is_installed() -> bool:
    # `find_spec` raises for a stand-in that a program has put in `sys.modules`.
    return bool(sys.modules.get("torchvision") or importlib.util.find_spec("torchvision"))


def resolve(submodule: str, name: str) -> Any:
    """Our object of that name, or else torchvision's."""
    ours = vars(sys.modules["detection_ops"])
    if name in ours:
        return ours[name]
    if not is_installed():
        raise ModuleNotFoundError(
            f"detection_ops takes {name} from torchvision: pip install torchvision",
            name="torchvision",
        )
    return getattr(importlib.import_module(f"torchvision.ops.{submodule}"), name)


@cache
def derive_from_torchvisions(ours: type) -> None:
    """Makes one of our modules a subclass of torchvision's of that name, for `isinstance`.

    Call it on first use, as naming the base in the class would import torchvision with the package.
    """
    # A torchvision that is absent, or built for another PyTorch, has no caller to satisfy.
    with contextlib.suppress(Exception):
        stock = getattr(importlib.import_module("torchvision.ops"), ours.__name__)
        if not issubclass(stock, ours):  # a program may have put ours there
            ours.__bases__ = (stock,)


def available(submodule: str | None = None) -> list[str]:
    """For `__all__` and `dir`, whose readers fetch every name."""
    ours, installed = vars(sys.modules["detection_ops"]), is_installed()
    names = NAMES if submodule is None else _names_in(submodule)
    return [name for name in names if not name.startswith("_") and (installed or name in ours)]


def attribute(submodule: str, name: str) -> Any:
    """A submodule's `__getattr__`."""
    if name == "__all__":
        return available(submodule)
    if name not in _names_in(submodule):
        raise AttributeError(f"module 'detection_ops.{submodule}' has no attribute {name!r}")
    return resolve(submodule, name)


def _names_in(submodule: str) -> list[str]:
    return f"{_EXPORTS[submodule]} {_INNER.get(submodule, '')}".split()


def install_submodules() -> None:
    """They have no files, as importing a `roi_align.py` would hide the function `roi_align`."""
    for submodule in SUBMODULES:
        if submodule != "boxes":  # it has one, for type checkers
            module = importlib.util.module_from_spec(ModuleSpec(f"detection_ops.{submodule}", None))
            vars(module).update(
                __getattr__=partial(attribute, submodule), __dir__=partial(available, submodule)
            )
            sys.modules[module.__name__] = module
    # `ops.focal_loss` is a module in torchvision, and a function here.
    vars(sys.modules["detection_ops"].focal_loss)["sigmoid_focal_loss"] = _sigmoid_focal_loss


def _sigmoid_focal_loss(*arguments: Any, **keywords: Any) -> Any:
    return sys.modules["detection_ops"].sigmoid_focal_loss(*arguments, **keywords)
