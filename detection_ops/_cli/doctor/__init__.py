"""`python -m detection_ops doctor`. Its own imports need neither PyTorch nor `_C`."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from detection_ops._cli.doctor.diagnosis import Finding, Machine, diagnose, dotted
from detection_ops._cli.doctor.record import Record, read_record
from detection_ops._cli.output import escape_what_cannot_be_encoded
from detection_ops._driver import find_driver
from detection_ops._runtime.loader import BUILD


def run(load_error: Exception | None = None) -> int:
    """Prints the report, and returns the exit status: 1 if there is a problem."""
    escape_what_cannot_be_encoded()
    package = Path(__file__).parents[2]
    record, machine = read_record(package), _inspect_machine()
    _print_section("Built", _build_rows(record))
    _print_section("Running", _machine_rows(machine, package, loaded=load_error is None))

    findings = list(diagnose(record, machine, _has_cuda() if load_error is None else None))
    if load_error is None:
        findings += [*_missing_features(), *_try_ops()]
    elif machine.torch is None:
        remedy = "Install it again: pip install torch"
        findings.insert(0, Finding(f"PyTorch cannot be imported: {load_error}. {remedy}"))
    else:
        findings.insert(0, Finding(str(load_error)))

    for finding in findings:
        print(f"{'PROBLEM' if finding.is_problem else 'note'}: {finding.text}")
    if any(finding.is_problem for finding in findings):
        return 1
    print("No problems found.")
    return 0


def run_if_requested(load_error: Exception) -> None:
    """`python -m` imports the package before `__main__`, which a failed import never reaches."""
    if sys.argv == ["-m", "doctor"] and sys.orig_argv[-2].endswith("detection_ops"):
        sys.exit(run(load_error))


def _has_cuda() -> bool:
    from detection_ops import _C

    return bool(_C.has_cuda)


def _inspect_machine() -> Machine:
    torch = sys.modules.get("torch")  # loading the package has tried to import it
    cuda = torch.version.cuda if torch else None
    return Machine(
        torch=str(torch.__version__) if torch else None,
        torch_cuda=tuple(map(int, cuda.split("."))) if cuda else (),
        driver=find_driver(),
        torch_hip=torch.version.hip if torch else None,
    )


def _build_rows(record: Record | None) -> Iterator[tuple[str, str]]:
    if record is None:
        yield "record", "none for this Python"
        return
    yield "platform", record.platform
    yield "PyTorch", record.torch
    yield "compiler", record.compiler + (", unoptimised (DEBUG)" if record.debug else "")
    if record.toolkit:
        yield "toolkit", f"CUDA {dotted(record.toolkit)} ({record.nvcc})"
        yield "architectures", record.targets()
    else:
        yield "toolkit", f"none: CPU only, as {record.why_cpu_only}"


def _machine_rows(machine: Machine, package: Path, loaded: bool) -> Iterator[tuple[str, str]]:
    system = f"{sys.platform} {platform.machine().lower()}"
    yield "platform", f"{system}, Python {platform.python_version()}"
    yield "package", str(package)
    cuda = f"CUDA {dotted(machine.torch_cuda)}" if machine.torch_cuda else "no CUDA"
    gpu_support = f"ROCm (HIP {machine.torch_hip})" if machine.torch_hip else cuda
    yield "PyTorch", f"{machine.torch}, with {gpu_support}" if machine.torch else "none"
    if loaded:
        from detection_ops import _C

        yield "SIMD path", f"{_C._simd_path()} (this CPU runs {', '.join(_C._simd_paths())})"
        yield "dispatch", _dispatch_mode()
    yield "driver", f"supports CUDA {dotted(machine.driver.cuda)}" if machine.driver else "none"
    for index, gpu in enumerate(machine.gpus):
        yield f"GPU {index}", f"{gpu.name}, sm_{gpu.architecture}"


def _dispatch_mode() -> str:
    from detection_ops._runtime.torch_private import FAST_PATH

    if FAST_PATH.works:
        return "fast path, by PyTorch's private API"
    return f"fallback, by PyTorch's public API, as {FAST_PATH.why_missing}"


def _missing_features() -> Iterator[Finding]:
    from detection_ops._runtime.probe import FEATURES

    for feature in FEATURES:
        if not feature.works:
            yield Finding(f"{feature.loss}, as {feature.why_missing}", is_problem=False)


def _try_ops() -> list[Finding]:
    from detection_ops._cli.doctor import examples

    findings = []
    for device in examples.devices():
        failures = {name: examples.failure(name, device) for name in sorted(examples.EXAMPLES)}
        rows = ((name, failure or "ok") for name, failure in failures.items())
        _print_section(f"Ops on {device}", rows)
        if failed := [name for name, failure in failures.items() if failure]:
            remedy = f"If nothing above explains it, delete build/, then {BUILD}"
            findings.append(Finding(f"{', '.join(failed)} failed on {device}. {remedy}"))
    return findings


def _print_section(title: str, rows: Iterator[tuple[str, str]]) -> None:
    table = list(rows)
    width = max([20, *(len(name) for name, _ in table)]) + 2
    print(title, *(f"  {name:{width}}{text}" for name, text in table), "", sep="\n", flush=True)
