"""Grounding DINO's extension, which is Deformable DETR's inside a package."""

from detection_ops.legacy import _deformable_attention
from detection_ops.legacy._deformable_detr import arguments_in_checkpoints
from detection_ops.legacy._import_order import not_yet_imported
from detection_ops.legacy._profile import Profile

PROFILE = Profile(
    "groundingdino._C",
    _deformable_attention.__name__,
    (not_yet_imported("groundingdino.models"), arguments_in_checkpoints),
)
