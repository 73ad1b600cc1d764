"""Turns host facts into compiler commands. Nothing here touches the machine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from build_support.host import BuildError, Host, Toolkit

SOURCE_ROOT = Path("csrc")

_OLDEST_ARCHITECTURE = 75
# With no GPU to look at: one for each family. Later members of a family run the same code.
_DEFAULT_ARCHITECTURES = (75, 80, 90, 100, 120)
_X86_FLAGS = {
    "avx2.cpp": ("-mavx2",),
    "avx512.cpp": ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
}


@dataclass(frozen=True)
class Plan:
    host: Host
    toolkit: Toolkit | None  # None for a CPU-only build
    gencodes: tuple[str, ...]
    summary: str

    def builds(self, source: Path) -> bool:
        return self.toolkit is not None or source.parent.name != "cuda"

    def compile_flags(self, source: Path) -> list[str]:
        """The whole command for one file, but for its input and outputs."""
        host = self.host
        flags = ["-std=c++17", f"-I{SOURCE_ROOT}", *(["-O0", "-g"] if host.debug else ["-O3"])]
        # A fused multiply-add rounds differently, and the twins must decide alike.
        native = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
        if self.toolkit and source.suffix == ".cu":
            return [
                str(self.toolkit.nvcc),
                *flags,
                *self.gencodes,
                "--fmad=false",
                "-lineinfo",
                # nvcc takes one program, so a CXX such as "ccache g++" leaves it to its default.
                *([f"-ccbin={host.compiler[0]}"] if len(host.compiler) == 1 else []),
                f"-Xcompiler={','.join(native)}",
            ]
        if self.toolkit:
            flags.append("-DDETECTION_OPS_WITH_CUDA")
        if host.machine in ("x86_64", "amd64"):
            flags.extend(_X86_FLAGS.get(source.name, ()))
        includes = [f"-isystem{folder}" for folder in host.include_dirs]
        return [*host.compiler, *flags, *native, "-Wall", "-Wextra", *includes]

    def link_command(self, objects: Sequence[Path], target: Path) -> list[str]:
        command = [*self.host.compiler, "-shared", *map(str, objects), "-o", str(target)]
        # No RPATH: the package imports torch, which loads this library, before it imports `_C`.
        command += [f"-L{self.host.torch_library_dir}", "-ltorch_cpu"]
        if self.toolkit:
            command += [f"-L{self.toolkit.library_dir}", "-lcudart_static", "-ldl", "-lrt"]
            command += ["-pthread", "-Wl,--exclude-libs,ALL"]
        if self.host.system == "darwin":
            command += ["-undefined", "dynamic_lookup"]  # Python's own symbols
        return command


def make_plan(host: Host) -> Plan:
    if host.force_cuda not in (None, "0", "1"):
        raise BuildError(f"FORCE_CUDA must be 0 or 1, got '{host.force_cuda}'")
    if host.force_cuda == "1" and host.toolkit is None:
        raise BuildError("FORCE_CUDA=1, but nvcc was not found: set CUDA_HOME to a CUDA toolkit")
    if host.force_cuda == "0":
        return Plan(host, None, (), "CPU only, as FORCE_CUDA=0")
    if not host.torch_has_cuda and host.force_cuda is None:
        return Plan(host, None, (), "CPU only, as this PyTorch has no CUDA")
    if host.toolkit is None:
        return Plan(host, None, (), "CPU ONLY, as nvcc was not found (set CUDA_HOME for CUDA)")

    native, ptx = _architectures(host, host.toolkit)
    gencodes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in native]
    gencodes += [f"-gencode=arch=compute_{n},code=compute_{n}" for n in ptx]
    names = ", ".join([*(f"sm_{n}" for n in native), *(f"PTX {n}" for n in ptx)])
    return Plan(host, host.toolkit, tuple(gencodes), f"CPU and CUDA ({names}; {host.toolkit.nvcc})")


def _architectures(host: Host, toolkit: Toolkit) -> tuple[list[int], list[int]]:
    """The architectures to build machine code for, and those to build PTX for."""
    usable = [n for n in toolkit.architectures if n >= _OLDEST_ARCHITECTURE]
    if host.arch_list is None:
        wanted = [n for n in host.gpus if n in usable]
        if not wanted or len(wanted) < len(host.gpus):
            wanted = sorted({*wanted, *(n for n in _DEFAULT_ARCHITECTURES if n in usable)})
        return wanted, wanted[-1:]

    native, ptx = set(), set()
    for entry in re.split(r"[;,\s]+", host.arch_list.strip(";, ")):
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry)
        if match is None:
            raise BuildError(
                f"TORCH_CUDA_ARCH_LIST takes entries like 8.6 or 9.0+PTX, got '{entry}'"
            )
        number = int(match[1] + match[2])
        # Lists are often shared between projects, so entries that cannot be built are passed over.
        if number in usable:
            native.add(number)
            if match[3]:
                ptx.add(number)
    if not native:
        choices = ", ".join(str(n / 10) for n in usable)
        raise BuildError(f"TORCH_CUDA_ARCH_LIST must name one of {choices}, got '{host.arch_list}'")
    return sorted(native), sorted(ptx)
