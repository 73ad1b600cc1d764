"""Spells a plan as compile commands for GCC and Clang, MSVC and nvcc.

No compiler may fuse a multiply and an add: it rounds differently, and the twins must decide alike.
"""

from __future__ import annotations

from itertools import takewhile
from pathlib import Path

from build_support.host import dotted
from build_support.plan import Plan
from build_support.sources import SOURCE_ROOT, Unit

_X86_FLAGS: dict[int | None, tuple[str, ...]] = {
    32: ("-mavx2",),
    64: ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
}


def compile_flags(plan: Plan, unit: Unit) -> list[str]:
    """The whole command for one unit, but for its input and output."""
    return [*(_nvcc(plan) if unit.is_cuda else _cxx(plan, unit)), f"-I{SOURCE_ROOT}"]


def compile_command(plan: Plan, unit: Unit, output: Path) -> list[str]:
    by_cl = plan.compiler.family == "msvc" and not unit.is_cuda
    destination = [f"/Fo{output}"] if by_cl else ["-o", str(output)]
    return [*compile_flags(plan, unit), "-c", str(unit.source), *destination]


def _cxx(plan: Plan, unit: Unit) -> list[str]:
    host = plan.host
    command = [*plan.compiler.command, *_code_generation(plan), *macos_target_flags(plan)]
    if plan.cuda:
        command.append("-DDETECTION_OPS_WITH_CUDA")
    if unit.vector_bytes is not None:
        command.append(f"-DOPS_VECTOR_BYTES={unit.vector_bytes}")
    if unit.is_binding and host.python.is_free_threaded and host.system == "win32":
        command.append("-DPy_GIL_DISABLED=1")  # there, both kinds of Python share one pyconfig.h
    folders = (*(host.python.include_dirs if unit.is_binding else ()), *host.torch.include_dirs)
    if plan.compiler.family == "msvc":
        command += ["/nologo", "/std:c++17", "/permissive-", "/W3", "/external:W0"]
        command += ["/Od", "/Z7"] if plan.debug else ["/O2"]
        return [*command, *(word for folder in folders for word in ("/external:I", str(folder)))]
    if host.machine in ("x86_64", "amd64"):
        command += _X86_FLAGS.get(unit.vector_bytes, ())
    command += [*_language(plan), "-Wall", "-Wextra"]
    # Naming /usr/include would put it before the C++ library, whose #include_next then fails.
    searched = plan.compiler.include_dirs
    return [*command, *(f"-isystem{folder}" for folder in folders if folder not in searched)]


def _nvcc(plan: Plan) -> list[str]:
    """No folder of headers is named: nvcc adds its own, and PyTorch's may hold another CUDA's."""
    assert plan.cuda is not None
    architectures = plan.cuda.architectures
    # nvcc takes one program, so "ccache g++ -m64" gives it g++.
    *_, program = takewhile(lambda word: word[0] != "-", plan.cuda.host_compiler.command)
    return [
        str(plan.cuda.toolkit.nvcc),
        *_language(plan),
        *(f"-gencode=arch=compute_{n},code=sm_{n}" for n in architectures.native),
        *(f"-gencode=arch=compute_{n},code=compute_{n}" for n in architectures.ptx),
        "--fmad=false",
        *([] if plan.host.settings.cuda_lineinfo == "0" else ["-lineinfo"]),
        f"-ccbin={program}",
        *(["--use-local-env"] if plan.host.system == "win32" else []),
        f"-Xcompiler={','.join(_code_generation(plan))}",
    ]


def _language(plan: Plan) -> list[str]:
    return ["-std=c++17", *(["-O0", "-g"] if plan.debug else ["-O3"])]


def _code_generation(plan: Plan) -> list[str]:
    """What every object must agree on, whether the compiler is called by us or by nvcc."""
    if plan.compiler.family == "msvc":
        standard = ["/Zc:__cplusplus", "/Zc:preprocessor", "/utf-8", "/DNOMINMAX"]
        return ["/MD", "/EHsc", "/bigobj", "/fp:precise", *standard]
    position = [] if plan.host.system == "win32" else ["-fPIC"]
    return [*position, "-fvisibility=hidden", "-ffp-contract=off"]


def macos_target_flags(plan: Plan) -> list[str]:
    if plan.macos_target is None:
        return []
    version = dotted(plan.macos_target)
    return ["-arch", plan.host.machine, "-stdlib=libc++", f"-mmacosx-version-min={version}"]
