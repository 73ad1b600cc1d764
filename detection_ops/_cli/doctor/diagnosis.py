"""Compares a build with the machine that it runs on. Nothing here touches the machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detection_ops._cli.doctor.record import Record
from detection_ops._driver import Driver, Gpu
from detection_ops._runtime.loader import BUILD

_OLDEST_ARCHITECTURE = 75
_NEWEST_IN_EVERY_TOOLKIT = 90
_FIRST_TOOLKIT = {
    100: (12, 8),
    101: (12, 8),
    103: (12, 9),
    110: (13, 0),
    120: (12, 8),
    121: (12, 9),
}
_ORIN, _THOR = 87, (101, 110)  # Jetson's GPUs. CUDA 13 renamed Thor
_FIRST_TOOLKIT_WITH_ORIN_IN_ITS_FAMILY = (13, 2)


@dataclass(frozen=True)
class Machine:
    torch: str | None  # None if it cannot be imported
    torch_cuda: Sequence[int]  # empty if it has no CUDA
    driver: Driver | None
    torch_hip: str | None = None  # its version, in a PyTorch for ROCm

    @property
    def gpus(self) -> Sequence[Gpu]:
        return self.driver.gpus if self.driver else ()


@dataclass(frozen=True)
class Finding:
    text: str  # what is wrong, then the remedy
    is_problem: bool = True


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def diagnose(
    record: Record | None, machine: Machine, has_cuda: bool | None = None
) -> Iterator[Finding]:
    """`has_cuda` is what `_C` says of itself, if it loads. The record may be missing."""
    if has_cuda is None and record:
        has_cuda = bool(record.toolkit)
    if machine.torch_hip:
        yield _note(
            "this PyTorch is for ROCm, and detection_ops has no ROCm kernels. "
            "Move the ops' tensors to the CPU"
        )
        return
    if not machine.torch_cuda:
        if machine.torch and machine.gpus:
            yield _note("this PyTorch has no CUDA. To use the GPU, install one that has")
        return
    major = machine.torch_cuda[0]
    if has_cuda is False:
        yield Finding(
            f"this build is CPU only, and will refuse CUDA tensors. Set CUDA_HOME to a CUDA "
            f"{major} toolkit and FORCE_CUDA=1, then {BUILD}",
            is_problem=bool(machine.gpus),
        )
    if machine.driver is None or not machine.gpus:
        hint = "check CUDA_VISIBLE_DEVICES" if machine.driver else "it needs NVIDIA's driver"
        yield _note(f"no GPU is visible. If there is one, {hint} (in Docker, --gpus all)")
        return
    if machine.driver.cuda[0] < major:
        yield Finding(
            f"the driver supports CUDA {dotted(machine.driver.cuda)}, too old for PyTorch's CUDA "
            f"{major}. Upgrade the driver, or install a PyTorch for CUDA {machine.driver.cuda[0]}"
        )
    if has_cuda and record and record.toolkit:
        yield from _diagnose_kernels(record, machine.driver, major)


def _diagnose_kernels(record: Record, driver: Driver, torch_major: int) -> Iterator[Finding]:
    toolkit = dotted(record.toolkit)
    # A driver runs machine code from any toolkit of its own major version.
    if driver.cuda[0] < record.toolkit[0]:
        yield Finding(
            f"the driver supports CUDA {dotted(driver.cuda)}, too old for this build's toolkit, "
            f"{toolkit}. Upgrade the driver, or set CUDA_HOME to a CUDA {driver.cuda[0]} toolkit, "
            f"then {BUILD}"
        )
        return
    if record.toolkit[0] != torch_major:
        yield _note(
            f"this build's toolkit is CUDA {toolkit} and PyTorch's is CUDA {torch_major}. Each has "
            "its own runtime, so nothing need be done while the ops pass"
        )
    for gpu in dict.fromkeys(driver.gpus):
        if finding := _diagnose_gpu(record, driver, gpu):
            yield finding


def _diagnose_gpu(record: Record, driver: Driver, gpu: Gpu) -> Finding | None:
    own = gpu.architecture
    if any(_machine_code_runs(built, own, record.toolkit) for built in record.architectures):
        return None
    name = f"{gpu.name} (sm_{own})"
    rebuild = f"{_settings_to_build_for(own, record)}, then {BUILD}"
    if own < _OLDEST_ARCHITECTURE:
        return Finding(
            f"{name} is older than sm_{_OLDEST_ARCHITECTURE}, which the kernels need. "
            "Use another device, and hide this one with CUDA_VISIBLE_DEVICES"
        )
    if not any(built <= own for built in record.ptx):  # PTX runs on every later GPU
        return Finding(f"{name} cannot run code built for {record.targets()}. Set {rebuild}")
    if driver.cuda < tuple(record.toolkit):
        return Finding(
            f"{name} has only PTX from CUDA {dotted(record.toolkit)} to run, and the driver "
            f"compiles PTX up to {dotted(driver.cuda)}. Upgrade the driver, or set {rebuild}"
        )
    return _note(f"{name} runs from PTX, so the first call is slow. To avoid that, set {rebuild}")


def _machine_code_runs(built: int, gpu: int, toolkit: Sequence[int]) -> bool:
    """It runs on the later members of its own family, but Jetson's GPUs stand apart."""
    if built in _THOR or gpu in _THOR:
        return built in _THOR and gpu in _THOR
    if built == _ORIN or (gpu == _ORIN and tuple(toolkit) < _FIRST_TOOLKIT_WITH_ORIN_IN_ITS_FAMILY):
        return built == gpu
    return built // 10 == gpu // 10 and built <= gpu


def _settings_to_build_for(architecture: int, record: Record) -> str:
    listed = f"TORCH_CUDA_ARCH_LIST={architecture / 10}"
    first = _FIRST_TOOLKIT.get(architecture)
    if first and tuple(record.toolkit) < first:
        return f"CUDA_HOME to a newer toolkit (CUDA {dotted(first)} or later) and {listed}"
    if first is None and architecture > _NEWEST_IN_EVERY_TOOLKIT:
        return f"CUDA_HOME to a toolkit new enough for sm_{architecture} and {listed}"
    return listed


def _note(text: str) -> Finding:
    return Finding(text, is_problem=False)
