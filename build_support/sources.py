"""Lists what there is to compile."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

SOURCE_ROOT = Path("csrc")

# See csrc/cpu/simd/dispatch.h. A width that the target lacks gives an empty object.
_VECTOR_BYTES = (64, 32, 16, 0)


@dataclass(frozen=True)
class Unit:
    """A translation unit. A `*.simd.cpp` file has one for each vector width."""

    source: Path
    vector_bytes: int | None = None

    @property
    def is_cuda(self) -> bool:
        return self.source.suffix == ".cu"

    @property
    def is_binding(self) -> bool:
        """Whether it belongs to `_C`. The rest is the library, which never sees Python."""
        return SOURCE_ROOT / "python" in self.source.parents

    def __str__(self) -> str:
        width = "" if self.vector_bytes is None else f".{self.vector_bytes}"
        return f"{self.source}{width}"


def find_units(with_cuda: bool) -> list[Unit]:
    """CUDA files come first, since they take longest."""
    units = [Unit(source) for source in sorted(SOURCE_ROOT.rglob("*.cu")) if with_cuda]
    for source in sorted(SOURCE_ROOT.rglob("*.cpp")):
        widths = _VECTOR_BYTES if source.name.endswith(".simd.cpp") else (None,)
        units += [Unit(source, width) for width in widths]
    return units
