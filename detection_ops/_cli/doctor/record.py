"""Reads what the build wrote about itself, in `_C.<tag>.json` beside the extension."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path


@dataclass(frozen=True)
class Record:
    platform: str = "unknown"
    torch: str = "unknown"
    compiler: str = "unknown"
    debug: bool = False
    why_cpu_only: str | None = None
    toolkit: Sequence[int] = ()  # its version, or empty in a CPU-only build
    nvcc: str | None = None
    architectures: Sequence[int] = ()  # that have machine code
    ptx: Sequence[int] = ()

    def targets(self) -> str:
        return ", ".join(
            [*(f"sm_{n}" for n in self.architectures), *(f"PTX {n}" for n in self.ptx)]
        )


def read_record(package: Path) -> Record | None:
    """The record may be from another release, so keys may be missing or unknown."""
    path = (package / f"_C{EXTENSION_SUFFIXES[0]}").with_suffix(".json")
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        return Record(**{f.name: stored[f.name] for f in fields(Record) if f.name in stored})
    except (OSError, ValueError, TypeError):
        return None
