"""Installs what the wheels are built with, each in a folder of its own."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

FOLDER = Path("build/wheels").absolute()
PLATFORM = "manylinux_2_28_x86_64"

# CUDA 12 code runs on the drivers of both CUDA 12 and 13, and so beside any supported PyTorch.
_TOOLCHAIN = (
    "gxx_impl_linux-64=12.4",
    "sysroot_linux-64=2.28",
    "cuda-nvcc-impl=12.9",
    "cuda-cudart-static=12.9",
)
_PLATFORMS_LIBSTDCXX = "libstdcxx-ng=8.5"
# Linking to the oldest proves that the library needs nothing of a later one.
_OLDEST_TORCH = "torch==2.10.0"


def python(version: str) -> Path:
    """`version` is like 3.12, or 3.14t for free threading."""
    abi = f"cp{version.replace('.', '')}"
    packages = (f"python={version.removesuffix('t')}", f"python_abi=*=*_{abi}")
    return _conda(abi, *packages, "pip", "setuptools>=77") / "bin/python"


def auditwheel() -> Path:
    """The folder that holds it, and the patchelf that it runs."""
    return _conda("auditwheel", "auditwheel>=6.4", "patchelf") / "bin"


def torch() -> Path:
    """A folder for PYTHONPATH. The build reads PyTorch's files, and never imports it."""
    pip = (python("3.12"), "-m", "pip", "install", "-q", "--no-deps", "--no-compile")
    return _install("torch", [_OLDEST_TORCH], lambda folder: (*pip, "--target", folder))


def toolchain() -> dict[str, str]:
    """The variables that make the build use it."""
    prefix = _conda("toolchain", *_TOOLCHAIN)
    [gcc] = prefix.glob("lib/gcc/*/*")
    (gcc / "specs").unlink(missing_ok=True)  # it would give each binary a run path into `prefix`

    # As in Red Hat's toolsets, `-lstdc++` finds a linker script: the platform's old shared library,
    # then a static one for what that lacks. Exceptions cross into PyTorch, so both must share the
    # system's runtime, which -static-libstdc++ would not do.
    old = _conda("libstdcxx", "--no-deps", _PLATFORMS_LIBSTDCXX)
    script = f'INPUT("{old}/lib/libstdc++.so.6" "{gcc}/libstdc++.a")\n'
    (old / "libstdc++.so").write_text(script, encoding="utf-8")

    programs = f"{prefix}/bin/{gcc.parent.name}"
    return {
        "CXX": f'"{programs}-g++" -s "-L{old}"',
        "NM": f"{programs}-nm",
        "CUDA_HOME": str(prefix),
    }


def _conda(name: str, *packages: str) -> Path:
    create = ("micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge")
    return _install(name, packages, lambda folder: (*create, "-p", folder))


def _install(
    name: str, packages: Sequence[str], installer: Callable[[Path], Sequence[str | Path]]
) -> Path:
    """Does nothing if the same packages were installed there, and to the end."""
    folder, stamp, wanted = FOLDER / name, FOLDER / f"{name}.txt", "\n".join(packages)
    if not (stamp.is_file() and stamp.read_text() == wanted):
        print(f"installing {name}", flush=True)
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run([*installer(folder), *packages], check=True)
        stamp.write_text(wanted)
    return folder
