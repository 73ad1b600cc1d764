"""Serves our functions as a framework's extension, in this process and in its workers."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import sys
from collections.abc import Iterable
from pathlib import Path

from detection_ops._runtime import arguments as check
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy import _importer, _workers
from detection_ops.legacy._maskrcnn_benchmark import forks
from detection_ops.legacy._profile import Profile

# The module that holds each name's `PROFILE`. Any other name is a fork of maskrcnn-benchmark.
_FRAMEWORKS = {
    "detectron2": "._detectron2",
    "groundingdino": "._grounding_dino",
    "mmcv": "._mmcv",
    "MultiScaleDeformableAttention": "._deformable_detr",
}

_logger = logging.getLogger("detection_ops.legacy")
_installed: set[str] = set()


@stored_as("detection_ops.legacy")
def install(package: str = "maskrcnn_benchmark") -> None:
    """Stands in for a framework's compiled extension, and supplies what else is missing.

    Call it before anything imports that extension. It logs what it supplied, and holds in
    data-loader workers too. A second call for the same package does nothing.

    Args:
        package: "mmcv", "detectron2", "groundingdino", "MultiScaleDeformableAttention", or the
            name that a fork of maskrcnn-benchmark is imported by, such as "fcos_core".

    Raises:
        ModuleNotFoundError: if there is no such package on `sys.path`.
        RuntimeError: if the framework has already imported another extension.
        ValueError: if it is none of these.
    """
    require_package(package)
    if supplied := _supply(package):
        # A warning, so that it shows in a program that has not set logging up yet.
        _logger.warning("detection_ops.legacy supplied %s", ", ".join(supplied))


def require_package(package: str) -> None:
    if not isinstance(package, str):
        raise check.wrong_type("install", "package", "a package's name", package)
    if not all(part.isidentifier() for part in package.split(".")):
        raise ValueError(
            f"install: package must be a name to import, such as 'fcos_core', got '{package}'"
        )
    profile = _profile(package)
    if package not in _FRAMEWORKS:
        forks.refuse_by_name(package, _FRAMEWORKS)
        forks.refuse_by_sources(package, _require_folders(profile))
    elif profile.package:
        _require_folders(profile)


def _profile(package: str) -> Profile:
    if package in _FRAMEWORKS:
        return importlib.import_module(_FRAMEWORKS[package], __package__).PROFILE
    return forks.profile(package)


def _require_folders(profile: Profile) -> Iterable[str]:
    name = profile.package
    folders = _folders(name)
    if folders is None:
        raise ModuleNotFoundError(
            f"cannot find a package named '{name}': {profile.remedy or _remedy(name)}", name=name
        )
    return folders


def _folders(name: str) -> Iterable[str] | None:
    """Where a package's modules are, or None if there is no such package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__path__", None)
    parent = name.rpartition(".")[0]
    if parent and _folders(parent) is None:
        return None
    spec = importlib.util.find_spec(name)
    return None if spec is None else spec.submodule_search_locations


def _remedy(package: str) -> str:
    for folder in (Path(), Path("lib")):
        if folder.joinpath(*package.split("."), "__init__.py").is_file():
            return f"its folder is not on the path, so set PYTHONPATH={folder.resolve()}"
    return "check the name, and put the folder that holds it on PYTHONPATH"


def _supply(package: str) -> list[str]:
    """Returns the names of what it supplied."""
    if package in _installed:
        return []
    profile = _profile(package)
    shims = [name for shim in profile.shims for name in shim()]
    _importer.serve(profile.extension, profile.interface)
    _workers.call_at_start(_supply, package)
    _installed.add(package)
    return [profile.extension, *shims]
