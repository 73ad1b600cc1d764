"""Decides whether a feature that needs private PyTorch names may be used.

It may if all its names exist and pass a trial call, unless DETECTION_OPS_PUBLIC_API=1 at import.
"""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable
from typing import Any

SWITCH = "DETECTION_OPS_PUBLIC_API"
PUBLIC_ONLY = os.environ.get(SWITCH) == "1"

FEATURES: list[Feature] = []


class Feature:
    def __init__(self, loss: str) -> None:
        self.loss = loss  # what users notice without it
        self.names: list[str] = []
        self.why_missing = f"{SWITCH}=1" if PUBLIC_ONLY else None
        FEATURES.append(self)

    @property
    def works(self) -> bool:
        return self.why_missing is None

    def find(self, name: str) -> Any:
        """What "module:attribute" names, or None once the feature is missing."""
        self.names.append(name)
        if self.works:
            try:
                return pkgutil.resolve_name(name)
            except (AttributeError, ImportError):
                self.why_missing = f"this PyTorch has no {name.replace(':', '.')}"
        return None

    def probe(self, trial: Callable[[], object]) -> None:
        """Keeps the feature only if `trial` returns a true value."""
        if self.works:
            try:
                outcome = "" if trial() else "a wrong result"
            except Exception as error:
                outcome = repr(error)
            if outcome:
                self.why_missing = f"a trial of this PyTorch's private API gave {outcome}"

    def error(self) -> NotImplementedError:
        return NotImplementedError(f"detection_ops: {self.loss}, as {self.why_missing}")
