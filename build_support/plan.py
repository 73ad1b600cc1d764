"""Decides what to build and with what. Nothing here touches the machine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from build_support import toolchain
from build_support.architectures import Architectures, choose_architectures
from build_support.host import BuildError, Compiler, Host, Toolkit, Version, dotted
from build_support.sources import Unit

_OLDEST_MACOS = (11, 0)  # of any PyTorch that is supported


@dataclass(frozen=True)
class Cuda:
    toolkit: Toolkit
    host_compiler: Compiler
    architectures: Architectures


@dataclass(frozen=True)
class Plan:
    host: Host
    compiler: Compiler
    cuda: Cuda | None
    why_cpu_only: str | None
    macos_target: Version | None
    debug: bool
    jobs: int

    def compiler_for(self, unit: Unit) -> Compiler:
        return self.cuda.host_compiler if self.cuda and unit.is_cuda else self.compiler


def make_plan(host: Host) -> Plan:
    if not host.python.include_dirs:
        raise BuildError(
            "Python.h was not found: install Python's headers "
            f"(`apt install python{dotted(host.python.version)}-dev`, `dnf install python3-devel`)"
        )
    why_cpu_only = _why_cpu_only(host)
    compiler = toolchain.choose_compiler(host)
    return Plan(
        host=host,
        compiler=compiler,
        cuda=None if why_cpu_only else _plan_cuda(host, compiler),
        why_cpu_only=why_cpu_only,
        macos_target=max(_macos_targets(host)) if host.system == "darwin" else None,
        debug=host.settings.debug not in (None, "0"),
        jobs=_jobs(host),
    )


def requested_macos_target(host: Host) -> Version | None:
    text = host.settings.macosx_deployment_target
    if text is None:
        return None
    if not re.fullmatch(r"\d+(\.\d+){0,2}", text):
        raise BuildError(f"MACOSX_DEPLOYMENT_TARGET must be a version like 14.0, got '{text}'")
    return tuple(map(int, (text if "." in text else f"{text}.0").split(".")))


def _macos_targets(host: Host) -> Iterator[Version]:
    yield _OLDEST_MACOS
    yield from filter(None, (host.torch.oldest_macos, requested_macos_target(host)))


def _why_cpu_only(host: Host) -> str | None:
    force = host.settings.force_cuda
    if force not in (None, "0", "1"):
        raise BuildError(f"FORCE_CUDA must be 0 or 1, got '{force}'")
    if force == "0":
        return "FORCE_CUDA=0"
    if host.system == "darwin":
        if force:
            raise BuildError("FORCE_CUDA=1, but PyTorch has no CUDA on macOS: unset it")
        return "PyTorch has no CUDA on macOS"
    if host.torch.is_rocm:
        reason = "this PyTorch is for ROCm, and detection_ops has no ROCm kernels"
        if force:
            raise BuildError(f"FORCE_CUDA=1, but {reason}: unset it to build for the CPU alone")
        return reason
    if host.torch.cuda is None and not force:
        return "this PyTorch has no CUDA"
    if not host.toolkits:
        objection = toolchain.objection_to_cuda_home(host)
        reason = "nvcc was not found" + (f" ({objection})" if objection else "")
        if force:
            raise BuildError(f"FORCE_CUDA=1, but {reason}: {toolchain.how_to_get_a_toolkit(host)}")
        return reason
    return None


def _plan_cuda(host: Host, compiler: Compiler) -> Cuda:
    toolkit, host_compiler = toolchain.choose_cuda_tools(host, compiler)
    return Cuda(toolkit, host_compiler, choose_architectures(host, toolkit))


def _jobs(host: Host) -> int:
    text = host.settings.max_jobs
    if text is None:
        return host.cores
    try:
        return max(int(text), 1)
    except ValueError:
        raise BuildError(f"MAX_JOBS must be a number, got '{text}'") from None
