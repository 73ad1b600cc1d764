"""Puts a plan into words for the user, and into the record that `doctor` reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from build_support import toolchain
from build_support.host import Host, dotted
from build_support.plan import Cuda, Plan, requested_macos_target


def describe(plan: Plan) -> str:
    devices = "CPU and CUDA" if plan.cuda else f"CPU only, as {plan.why_cpu_only}"
    lines = [f"detection_ops: {devices}", *(f"  {name:15}{text}" for name, text in _rows(plan))]
    return "\n".join([*lines, *notices(plan)])


def notices(plan: Plan) -> list[str]:
    """What the user may not expect."""
    return [f"*** detection_ops NOTICE: {text}" for text in _surprises(plan)]


def record(plan: Plan) -> dict[str, object]:
    """Other releases read this: keys may be added, but none may change its meaning."""
    cuda = plan.cuda
    return {
        "format": 1,
        "platform": f"{plan.host.system} {plan.host.machine}",
        "torch": plan.host.torch.version,
        "compiler": str(plan.compiler),
        "debug": plan.debug,
        "why_cpu_only": plan.why_cpu_only,
        "toolkit": cuda.toolkit.version if cuda else (),
        "nvcc": str(cuda.toolkit.nvcc) if cuda else None,
        "architectures": cuda.architectures.native if cuda else (),
        "ptx": cuda.architectures.ptx if cuda else (),
    }


def _rows(plan: Plan) -> Iterator[tuple[str, str]]:
    host = plan.host
    yield "platform", f"{host.system} {host.machine}, Python {dotted(host.python.version)}"
    yield "PyTorch", f"{host.torch.version} ({host.torch.library_dir})"
    yield "compiler", f"{plan.compiler}, from {plan.compiler.origin}"
    if target := plan.macos_target:
        requested = target == requested_macos_target(host)
        reason = "from MACOSX_DEPLOYMENT_TARGET" if requested else "the oldest that PyTorch runs on"
        yield "macOS target", f"{dotted(target)}, {reason}"
    if cuda := plan.cuda:
        yield "toolkit", f"{cuda.toolkit}, from {cuda.toolkit.origin}"
        yield "CUDA runtime", f"static, from {cuda.toolkit.library_dir}"
        yield "nvcc's host", f"{cuda.host_compiler}, the first that nvcc accepts"
        yield "architectures", f"{cuda.architectures}: {cuda.architectures.reason}"
    if plan.debug:
        yield "optimisation", "none, from DEBUG"
    yield "jobs", f"{plan.jobs}, {'from MAX_JOBS' if host.settings.max_jobs else 'one per core'}"


def _surprises(plan: Plan) -> Iterator[str]:
    host = plan.host
    if host.settings.cc and host.compilers[0].origin not in ("CXX", "CC"):
        yield f"CC={host.settings.cc} is passed over: no C++ compiler was found beside it"
    for compiler in host.compilers[: host.compilers.index(plan.compiler)]:
        objection = toolchain.objection_to_compiler(host, compiler)
        yield f"{compiler} is passed over: {_gist(objection or '')}"
    if plan.macos_target and (asked := requested_macos_target(host)) and asked < plan.macos_target:
        yield (
            f"MACOSX_DEPLOYMENT_TARGET={dotted(asked)} is too low for this PyTorch, "
            f"and is raised to {dotted(plan.macos_target)}"
        )
    if plan.cuda:
        yield from _cuda_surprises(host, plan.cuda)
    elif host.torch.is_rocm and host.settings.force_cuda is None:
        yield f"THE BUILD IS CPU ONLY and will refuse GPU tensors, as {plan.why_cpu_only}"
    elif host.torch.cuda and host.settings.force_cuda is None:
        yield (
            "this PyTorch has CUDA, but THE BUILD IS CPU ONLY and will refuse CUDA tensors, as "
            f"{plan.why_cpu_only}: {toolchain.how_to_get_a_toolkit(host)}, and build again"
        )


def _cuda_surprises(host: Host, cuda: Cuda) -> Iterator[str]:
    toolkit = cuda.toolkit
    if objection := toolchain.objection_to_cuda_home(host):
        yield f"{objection}, and is passed over"
    for other in host.toolkits[: host.toolkits.index(toolkit)]:
        if objection := toolchain.objection_to_toolkit(other):
            yield f"{other} is passed over: {objection}"
    for rejection in host.rejections:
        if rejection.toolkit:
            yield f"{rejection.toolkit} rejects {rejection.compiler}: {_gist(rejection.output)}"
    if host.torch.cuda and not toolchain.matches_torch(host, toolkit):
        yield (
            f"the toolkit is CUDA {dotted(toolkit.version)}, and PyTorch uses CUDA "
            f"{dotted(host.torch.cuda)}. The driver must support both. To avoid that, set "
            f"CUDA_HOME to a CUDA {host.torch.cuda[0]} toolkit"
        )
    if host.driver and host.driver[0] < toolkit.version[0]:
        yield (
            f"this machine's driver supports CUDA {dotted(host.driver)}, so the kernels will not "
            f"run here. Upgrade it, or set CUDA_HOME to a CUDA {host.driver[0]} toolkit"
        )
    if left_out := cuda.architectures.left_out:
        names = ", ".join(f"sm_{n}" for n in left_out)
        yield f"left out {names}: the kernels need sm_75 or later, and an nvcc that knows it"


def _gist(output: str) -> str:
    """The first error in a compiler's output, or else its last line."""
    error = re.search(r"\b(?:fatal )?error(?: \w+)?: .*", output)
    return error[0] if error else output.strip().rpartition("\n")[2]
