"""Finds out what this machine has. Every look at the environment is in this file."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path


class BuildError(Exception):
    """A failure whose message tells the user what to fix."""


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    library_dir: Path  # holds the static CUDA runtime
    architectures: tuple[int, ...]  # that this nvcc compiles for, such as 90


@dataclass(frozen=True)
class Host:
    system: str  # as sys.platform
    machine: str
    compiler: tuple[str, ...]
    include_dirs: tuple[Path, ...]  # of Python and PyTorch
    torch_library_dir: Path
    torch_has_cuda: bool
    toolkit: Toolkit | None
    gpus: tuple[int, ...]  # the architectures of the visible GPUs
    force_cuda: str | None  # FORCE_CUDA
    arch_list: str | None  # TORCH_CUDA_ARCH_LIST
    debug: bool
    jobs: int


def inspect_host() -> Host:
    try:
        import torch
    except ImportError as error:
        raise BuildError("PyTorch 2.10 or later is needed: pip install torch") from error
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 10):
        raise BuildError(f"PyTorch 2.10 or later is needed, found {torch.__version__}")

    torch_dir = Path(torch.__file__).parent
    force_cuda = os.environ.get("FORCE_CUDA") or None
    gpus = (torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count()))
    return Host(
        system=sys.platform,
        machine=platform.machine().lower(),
        compiler=_find_compiler(),
        include_dirs=(Path(sysconfig.get_path("include")), torch_dir / "include"),
        torch_library_dir=torch_dir / "lib",
        torch_has_cuda=torch.version.cuda is not None,
        toolkit=None if force_cuda == "0" else _find_toolkit(),
        gpus=tuple(sorted({10 * major + minor for major, minor in gpus})),
        force_cuda=force_cuda,
        arch_list=os.environ.get("TORCH_CUDA_ARCH_LIST") or None,
        debug=os.environ.get("DEBUG", "0") not in ("", "0"),
        jobs=int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1),
    )


def _find_compiler() -> tuple[str, ...]:
    name, *arguments = shlex.split(os.environ.get("CXX") or "c++")
    path = shutil.which(name)
    if path is None:
        raise BuildError(f"no C++ compiler '{name}' was found: install GCC or Clang, or set CXX")
    return (path, *arguments)


def _find_toolkit() -> Toolkit | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    candidates = [
        *(Path(home, "bin", "nvcc") for home in homes if home),
        *(Path(found) for found in [shutil.which("nvcc")] if found),
        Path("/usr/local/cuda/bin/nvcc"),
        *Path(sysconfig.get_path("purelib")).glob("nvidia/cu*/bin/nvcc"),
    ]
    nvcc = next((path.resolve() for path in candidates if path.is_file()), None)
    if nvcc is None:
        return None

    root = nvcc.parents[1]
    folders = ("lib64", "lib", "targets/*/lib", "lib/*")
    runtimes = (path for folder in folders for path in root.glob(f"{folder}/libcudart_static.a"))
    runtime = next(runtimes, None)
    if runtime is None:
        raise BuildError(
            f"{nvcc} was found, but no libcudart_static.a under {root}: "
            "set CUDA_HOME to a whole CUDA toolkit, or FORCE_CUDA=0 for a CPU-only build"
        )
    listing = subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True, check=True)
    numbers = (name.removeprefix("sm_") for name in listing.stdout.split())
    return Toolkit(nvcc, runtime.parent, tuple(sorted(int(n) for n in numbers if n.isdigit())))
