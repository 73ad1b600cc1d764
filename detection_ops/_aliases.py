"""Keeps the private modules that older pickles name importable.

A pickle stores a function as its module and its name, and so does a pickled torch.fx graph.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from functools import partial
from importlib.machinery import ModuleSpec

# Released module: its present place, both inside `detection_ops`. Entries are never removed.
MOVED = {
    "_extension": "_runtime.extension",
    "_multiclass_nms": "_ops.boxes.multiclass_nms",
    "_multilevel": "_ops.roi.multilevel",
    "_paste_masks": "_ops.masks.paste_masks",
    "_soft_nms": "_ops.boxes.soft_nms",
    "legacy._deform_conv": "legacy._deformable_convolution",
    "legacy._deform_pool": "legacy._maskrcnn_benchmark.deform_pool",
    "legacy._focal_loss": "legacy._maskrcnn_benchmark.focal_loss",
    "legacy._suppression": "legacy._maskrcnn_benchmark.suppression",
}


def install() -> None:
    for released, present in MOVED.items():
        name = f"detection_ops.{released}"
        alias = importlib.util.module_from_spec(ModuleSpec(name, None))
        vars(alias)["__getattr__"] = partial(_forward, f"detection_ops.{present}")
        sys.modules[name] = alias


def _forward(module: str, name: str) -> object:
    """Imports on first use, so that `legacy` adds nothing to the package's import."""
    if name.startswith("_"):  # tools that search every module ask for these
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)
