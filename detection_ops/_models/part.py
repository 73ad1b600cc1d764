"""What the accelerated parts share: their refusal of TorchScript, and a test for users' patches."""

from __future__ import annotations

from typing import NoReturn

import torch

_NO_TORCHSCRIPT = (
    "an accelerated model cannot be scripted or traced: call detection_ops.restore(model) first"
)


class EagerModule:
    """Goes before the stock class among an accelerated module's bases."""

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(_NO_TORCHSCRIPT)


def refuse_tracing() -> None:
    """A trace would keep one input's sizes and counts as constants, and be silently wrong."""
    if torch.jit.is_tracing():
        raise RuntimeError(_NO_TORCHSCRIPT)


def is_stock(function: object) -> bool:
    """Whether torchvision defined it. A wrapper can copy `__module__`, but not the globals."""
    return _home(function).startswith("torchvision.")


def is_ours(function: object) -> bool:
    """Whether this package defined it, so that no user has replaced it on a class or an object."""
    return _home(function).startswith("detection_ops.")


def _home(function: object) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__"))
