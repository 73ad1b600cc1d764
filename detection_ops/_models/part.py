"""What the accelerated parts share: refusals to be captured, and a test for users' patches."""

from __future__ import annotations

from typing import NoReturn

import torch
from torch import nn

from detection_ops._runtime.naming import home_of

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


def refuse_exporting() -> None:
    """The exporter would fail later, on a count of boxes that it cannot know."""
    if torch.compiler.is_exporting():
        raise RuntimeError(
            "an accelerated R-CNN cannot be exported, as its shapes depend on the images: "
            "export detection_ops.StaticDetector(model)"
        )


def is_stock(function: object) -> bool:
    """Whether torchvision defined it."""
    return home_of(function).startswith("torchvision.")


def is_ours(function: object) -> bool:
    """Whether this package defined it, so that no user has replaced it on a class or an object."""
    return home_of(function).startswith("detection_ops.")


def has_stock_call(module: nn.Module) -> bool:
    """Whether its class leaves `__call__` to PyTorch, which runs the hooks and `forward`."""
    return type(module).__call__ is nn.Module.__call__
