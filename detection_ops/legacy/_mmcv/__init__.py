"""`mmcv._ext`, which is all that mmcv-lite lacks, for MMDetection and MMRotate."""

from detection_ops.legacy._mmcv.shims import SHIMS
from detection_ops.legacy._profile import Profile

PROFILE = Profile("mmcv._ext", f"{__name__}.interface", SHIMS, "pip install mmcv-lite==2.1.0")
