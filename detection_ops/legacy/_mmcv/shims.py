"""What else mmengine, MMDetection and MMRotate expect of their environment."""

from __future__ import annotations

import importlib.abc
import importlib.util
import pickle
import pkgutil
from collections.abc import Iterator
from typing import Any

import torch

from detection_ops.legacy import _shims
from detection_ops.legacy._import_order import not_yet_imported


def _pkgutil() -> Iterator[str]:
    """Python 3.14 has no `find_loader`, with which they look for the extension."""
    return _shims.add_attributes(pkgutil, find_loader=_find_loader)


def _find_loader(name: str) -> importlib.abc.Loader | None:
    spec = importlib.util.find_spec(name)
    return None if spec is None else spec.loader


def _history_in_checkpoints() -> Iterator[str]:
    """A checkpoint holds the training log, as `HistoryBuffer`s."""
    from mmengine.logging import HistoryBuffer

    def statistic(owner: object, name: str) -> Any:
        """A buffer pickles four methods as calls of `getattr`, which could reach anything."""
        is_statistic = owner is HistoryBuffer and name in ("current", "max", "mean", "min")
        if not (is_statistic or getattr in torch.serialization.get_safe_globals()):
            raise pickle.UnpicklingError(
                f"getattr is allowed only for the statistics of a HistoryBuffer, got '{name}'"
            )
        return getattr(owner, name)

    names: dict[str, Any] = {
        "mmengine.logging.history_buffer.HistoryBuffer": HistoryBuffer,
        "builtins.getattr": statistic,
    }
    return _shims.allow_in_checkpoints("mmengine's HistoryBuffer", names)


SHIMS = (
    not_yet_imported("mmcv.ops"),  # which would keep the binary of a full mmcv
    _pkgutil,
    _shims.pkg_resources,
    _shims.numpy_aliases,
    _shims.numpy_in_checkpoints,
    _history_in_checkpoints,
)
