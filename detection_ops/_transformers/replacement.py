"""The base of the classes that replace a `forward` of transformers'."""

from __future__ import annotations

from typing import ClassVar

from torch import nn


class Replacement(nn.Module):
    """Goes before a stock class among an accelerated module's bases, and adds no state.

    It says what the stock `forward` is like. A version that differs would do something else.
    """

    stock_attributes: ClassVar[str] = ""  # those of the instance that it reads
    stock_constants: ClassVar[tuple[float, ...]] = ()  # that it must hold
    stock_function: ClassVar[str | None] = None  # of its file, which the op takes the place of
