"""The parts of setuptools' former `pkg_resources` that the frameworks use."""

from __future__ import annotations

import importlib.metadata
import importlib.resources
from importlib.metadata import PackageNotFoundError as DistributionNotFound

__all__ = ["DistributionNotFound", "get_distribution", "resource_filename"]


class _Distribution:
    def __init__(self, name: str) -> None:
        self._distribution = importlib.metadata.distribution(name)
        self.version = self._distribution.version
        self.location = str(self._distribution.locate_file(""))

    def has_metadata(self, name: str) -> bool:
        return self._distribution.read_text(name) is not None

    def get_metadata(self, name: str) -> str:
        return self._distribution.read_text(name) or ""


def get_distribution(name: str) -> _Distribution:
    return _Distribution(name)


def resource_filename(package: str, name: str) -> str:
    return str(importlib.resources.files(package).joinpath(name))
