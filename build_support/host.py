"""The facts that a build is planned from. `find.inspect_host` gathers them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Version = tuple[int, ...]


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


class BuildError(Exception):
    """A failure whose message tells the user what to fix."""


@dataclass(frozen=True)
class Python:
    version: Version
    include_dirs: tuple[Path, ...]  # empty if Python.h is missing
    library: Path | None = None  # the import library, which only Windows links to
    is_free_threaded: bool = False


@dataclass(frozen=True)
class Torch:
    version: str
    include_dirs: tuple[Path, ...]  # of PyTorch and pybind11
    library_dir: Path
    cuda: Version | None = None
    oldest_macos: Version | None = None  # that its wheel runs on
    is_rocm: bool = False

    @property
    def is_prerelease_of_2_10(self) -> bool:
        """As in NVIDIA's containers. pip counts it as too old, though it may have all we need."""
        return re.match(r"2\.10\.0\.?(a|b|rc|dev)", self.version) is not None


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    family: Literal["gcc", "clang", "msvc"]
    version: Version = ()
    origin: str = "PATH"  # where it was found, or the variable that named it
    environment: Mapping[str, str] = field(default_factory=dict)  # added to ours: MSVC needs one
    machine: str | None = None  # that MSVC compiles for, named as `Host.machine` is
    include_dirs: tuple[Path, ...] = ()  # that it searches by itself
    is_mingw: bool = False  # or Cygwin: for Windows, but without MSVC's C++ ABI

    def __str__(self) -> str:
        return f"{self.family} {dotted(self.version)} ({' '.join(self.command)})"


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: Version  # empty if nvcc does not run
    header_version: Version | None  # None if there are no headers
    library_dir: Path | None  # holds the static CUDA runtime
    architectures: tuple[int, ...]  # that this nvcc compiles for, such as 90
    origin: str = "PATH"

    def __str__(self) -> str:
        return f"CUDA {dotted(self.version) or '?'} ({self.nvcc})"


@dataclass(frozen=True)
class Settings:
    """The environment variables of the same names, or None where they are unset."""

    cc: str | None = None
    cuda_home: str | None = None
    force_cuda: str | None = None
    torch_cuda_arch_list: str | None = None
    macosx_deployment_target: str | None = None
    max_jobs: str | None = None
    debug: str | None = None
    cuda_lineinfo: str | None = None


@dataclass(frozen=True)
class Rejection:
    """A trial that failed: by the compiler alone, or as the host of a toolkit's nvcc."""

    compiler: Compiler
    toolkit: Toolkit | None
    output: str


@dataclass(frozen=True)
class Host:
    system: str  # as sys.platform
    machine: str  # that Python runs as, named as by platform.machine(), in lower case
    python: Python
    torch: Torch
    compilers: tuple[Compiler, ...]  # those of CXX and CC, then the system's, then the rest
    toolkits: tuple[Toolkit, ...] = ()  # in the order that they were looked for
    nm: str | None = None  # the program that lists an object's symbols
    driver: Version | None = None  # the newest CUDA that the NVIDIA driver supports
    gpus: tuple[int, ...] = ()  # the architectures of the visible GPUs
    cores: int = 1
    settings: Settings = Settings()
    rejections: tuple[Rejection, ...] = ()
