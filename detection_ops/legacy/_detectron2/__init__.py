"""detectron2's extension and ops, for a checkout that has not been built."""

from __future__ import annotations

from detection_ops.legacy import _shims
from detection_ops.legacy._detectron2 import deformable, rotated, shims
from detection_ops.legacy._import_order import not_yet_imported
from detection_ops.legacy._profile import Profile

PROFILE = Profile(
    "detectron2._C",
    f"{__name__}.interface",
    (
        not_yet_imported("detectron2.layers"),
        rotated.register_ops,
        deformable.convolution_on_the_cpu,
        shims.coco_evaluation,
        _shims.jit_script,
        _shims.numpy_aliases,
        _shims.pkg_resources,
        shims.model_zoo_configs,
        _shims.numpy_in_checkpoints,
    ),
)
