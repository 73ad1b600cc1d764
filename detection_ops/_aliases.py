"""Keeps the private modules that older pickles name importable.

A pickle stores a function as its module and its name, and so does a pickled torch.fx graph.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Released module: its present place, both inside `detection_ops`. Entries are never removed.
MOVED = {
    "_extension": "_runtime.extension",
    "_multiclass_nms": "_ops.boxes.multiclass_nms",
    "_multilevel": "_ops.roi.multilevel",
    "_paste_masks": "_ops.masks.paste_masks",
    "_soft_nms": "_ops.boxes.soft_nms",
    "legacy._deform_conv": "legacy._maskrcnn_benchmark.deform_conv",
    "legacy._deform_pool": "legacy._maskrcnn_benchmark.deform_pool",
    "legacy._focal_loss": "legacy._maskrcnn_benchmark.focal_loss",
    "legacy._suppression": "legacy._maskrcnn_benchmark.suppression",
}

_PREFIX = "detection_ops."


class _AliasImporter:
    """A finder and loader, so that an alias imports nothing until it is asked for."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        present = importlib.import_module(_PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(module).update(vars(present) | vars(module))


def install() -> None:
    sys.meta_path.append(_AliasImporter())
