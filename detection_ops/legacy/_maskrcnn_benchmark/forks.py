"""Tells a fork of maskrcnn-benchmark, whatever its name, from a package with another `_C`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from detection_ops.legacy._maskrcnn_benchmark import interface, shims
from detection_ops.legacy._profile import Profile

# Their sources alone do not tell: they share some of its functions' names, or have no `_C`.
_OTHERS = {
    *("adet", "detectron2", "detrex", "groundingdino", "MultiScaleDeformableAttention"),
    *("mmcv", "mmdet", "mmdet3d", "mmrotate", "torch", "torchvision"),
}
# detectron2 and its relatives have the deformable convolutions too, with other arguments.
_DISTINCTIVE = {name for name in interface.__all__ if "deform_conv" not in name}


def profile(package: str) -> Profile:
    return Profile(f"{package}._C", interface.__name__, shims.SHIMS)


def refuse_by_name(package: str, frameworks: Iterable[str]) -> None:
    if package.partition(".")[0] in {"mmcv", "mmdet", "mmrotate"}:
        raise ValueError(f"install: package must be 'mmcv' to run '{package}'")
    if _OTHERS.intersection(package.split(".")):
        others = ", ".join(frameworks)
        raise _refusal(package, f"whose extension has other functions. Also served: {others}")


def refuse_by_sources(package: str, folders: Iterable[str]) -> None:
    """A fork may add functions of its own, so one of the original's is enough."""
    used = {name for folder in folders for name in _functions_used(Path(folder))}
    lacking = sorted(used.difference(interface.__all__))
    if lacking and not used & _DISTINCTIVE:
        raise _refusal(package, f"which uses _C.{lacking[0]}")


def _functions_used(folder: Path) -> Iterable[str]:
    for path in folder.rglob("*.py"):
        try:
            source = path.read_text(encoding="utf-8", errors="replace")
        except OSError:  # such as a dangling link
            continue
        # Only where it is imported, since yacs configs are named `_C` too.
        if re.search(r"^\s*from (?!torch\b)\S+ import .*\b_C\b", source, re.MULTILINE):
            yield from re.findall(r"(?<![\w.])_C\.([A-Za-z]\w*)", source)


def _refusal(package: str, reason: str) -> ValueError:
    return ValueError(
        f"install: package must be maskrcnn-benchmark or a fork of it, got '{package}', {reason}"
    )
