"""What the forks expect of their environment. Each is supplied only where it is missing."""

from __future__ import annotations

import collections.abc
import math
from collections.abc import Iterator
from typing import NoReturn

import torch.hub

from detection_ops.legacy import _amp, _shims
from detection_ops.legacy._shims import add_attributes, add_module, exists, imports


def _torch_six() -> Iterator[str]:
    if not imports("torch._six"):
        add_module(
            "torch._six",
            PY2=False,
            PY3=True,
            PY37=True,
            container_abcs=collections.abc,
            inf=math.inf,
            int_classes=int,
            nan=math.nan,
            string_classes=(str, bytes),
        )
        yield "torch._six"


def _download_url_to_file() -> Iterator[str]:
    return add_attributes(torch.hub, _download_url_to_file=torch.hub.download_url_to_file)


def _apex() -> Iterator[str]:
    if not imports("apex.amp"):
        # An apex that has lost only `amp` keeps the rest.
        if not imports("apex"):
            add_module("apex")
        add_module("apex.amp", **{name: getattr(_amp, name) for name in _amp.__all__})
        yield "apex.amp"


def _cityscapes() -> Iterator[str]:
    """The original imports these helpers whichever data set it is given."""
    if not exists("cityscapesscripts"):
        add_module("cityscapesscripts")
        add_module("cityscapesscripts.helpers")
        add_module("cityscapesscripts.helpers.csHelpers", __getattr__=_cityscapes_helper)
        yield "a placeholder for cityscapesscripts"


def _cityscapes_helper(name: str) -> _MissingHelper:
    if name.startswith("_"):
        raise AttributeError(name)
    return _MissingHelper()


class _MissingHelper:
    """Can be imported, and nothing more."""

    def _refuse(self, *_arguments: object, **_options: object) -> NoReturn:
        raise ModuleNotFoundError(
            "Cityscapes needs its own package: pip install cityscapesscripts",
            name="cityscapesscripts",
        )

    __call__ = __getitem__ = __iter__ = __len__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        # Tools that search every module probe for private names, and expect the usual error.
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


# apex comes after the names that a real one would need in order to import.
SHIMS = (
    *(_torch_six, _download_url_to_file, _shims.jit_script, _shims.numpy_aliases),
    *(_apex, _cityscapes, _shims.local_rank),
)
