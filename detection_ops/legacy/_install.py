"""Serves our functions as a package's `_C`, in this process and in its workers."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import logging
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from detection_ops._runtime import arguments as check
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy import _forks, _shims, _workers
from detection_ops.legacy._maskrcnn_benchmark import interface as _interface

_logger = logging.getLogger("detection_ops.legacy")
_installed: set[str] = set()


@stored_as("detection_ops.legacy")
def install(package: str = "maskrcnn_benchmark") -> None:
    """Makes `from <package> import _C` give our functions, and supplies what else is missing.

    Call it before anything imports that `_C`. It logs what it supplied, and holds in data-loader
    workers too. A second call for the same package does nothing.

    Args:
        package: the name that the fork is imported by, such as "fcos_core".

    Raises:
        ModuleNotFoundError: if there is no such package on `sys.path`.
        ValueError: if it is not maskrcnn-benchmark or a fork, as detectron2 and mmcv are not.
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
    _forks.refuse_by_name(package)
    folders = _folders(package)
    if folders is None:
        raise ModuleNotFoundError(
            f"cannot find a package named '{package}': {_remedy(package)}", name=package
        )
    _forks.refuse_by_sources(package, folders)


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
    shims = _shims.supply_missing()
    extension = f"{package}._C"
    # First, so that a binary left from an old build is never loaded.
    sys.meta_path.insert(0, _ExtensionImporter(extension))
    if sys.modules.pop(extension, None) is not None:
        importlib.import_module(extension)
    _workers.call_at_start(_supply, package)
    _installed.add(package)
    return [extension, *shims]


class _ExtensionImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin="detection_ops") if name == self._name else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: getattr(_interface, name) for name in _interface.__all__})
